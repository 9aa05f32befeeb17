package admin

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"reflect"
	"slices"

	"google.golang.org/protobuf/proto"

	"geminga/internal/topics/catalog"
	"geminga/internal/topics/policy"
)

// documentForms are the policies that a namespace's document shows.
func documentForms() (all []policyForm) {
	for _, d := range policy.Descriptions {
		if d.Member != "" {
			all = append(all, policyForm{d})
		}
	}
	return all
}

func (s *Server) keyOf(f policyForm) string {
	if f.Key == policy.ByCluster {
		return s.opts.Cluster
	}
	return f.Key
}

// takePolicies removes the policies from a namespace's document, and leaves what
// lies under keys that none of them has. It returns nil if the document sets none.
func (s *Server) takePolicies(ctx context.Context, r *request, members map[string]json.RawMessage) (_ *policy.Overrides, err error) {
	set := &policy.Overrides{}
	for _, f := range documentForms() {
		document, err := takeMember(members, f.Member, s.keyOf(f))
		if err != nil {
			return nil, err
		}
		if f.isOff(document) {
			continue
		}
		if err := f.parse(document, set); err != nil {
			return nil, err
		}
		if err := s.checkClusterPolicy(ctx, f.Kind, set, http.StatusPreconditionFailed); err != nil {
			return nil, err
		}
	}
	// The list can only be the one that every namespace has. Stored, it would make
	// the record one that earlier versions refuse.
	if set = policy.Replication.Replace(set, nil); proto.Size(set) == 0 {
		return nil, nil
	}
	if r.warnings, err = policy.Check(set); err == nil && slices.ContainsFunc(offloadKinds, func(k policy.Kind) bool { return k.SetIn(set) }) {
		err = s.judgeOffload(r, catalog.Layers{set}, set.GetOffload(), nil)
	}
	return set, err
}

// isOff reports whether a member of the document leaves the policy to be inherited.
func (f policyForm) isOff(document json.RawMessage) bool {
	var value any
	if isNull(document) || json.Unmarshal(document, &value) != nil {
		return isNull(document)
	}
	if members, isObject := value.(map[string]any); isObject {
		maps.DeleteFunc(members, func(_ string, member any) bool { return member == nil })
		return len(members) == 0
	}
	return isEmpty(value) || slices.Contains(f.Off, value)
}

// takeMember removes and returns a member, or given a key, what it has under that.
func takeMember(members map[string]json.RawMessage, member, key string) (document json.RawMessage, err error) {
	document = members[member]
	delete(members, member)
	if key == "" || isNull(document) {
		return document, nil
	}
	var byKey map[string]json.RawMessage
	if err := unmarshal("The field "+member, document, &byKey); err != nil {
		return nil, err
	}
	document = byKey[key]
	delete(byKey, key)
	members[member], err = json.Marshal(byKey)
	return document, err
}

// putPolicies adds the policies that a namespace sets to its document.
func (s *Server) putPolicies(members map[string]any, set *policy.Overrides) {
	for _, f := range documentForms() {
		switch {
		case f.Kind.SetIn(set) && f.Key != "":
			byKey, _ := members[f.Member].(map[string]any)
			if byKey == nil {
				byKey = map[string]any{}
			}
			byKey[s.keyOf(f)], members[f.Member] = f.describe(set), byKey
		case f.Kind.SetIn(set):
			members[f.Member] = f.describe(set)
		case len(f.Off) > 0 && f.Off[0] == f.Unset: // Clients read an absent one as some other value.
			members[f.Member] = f.Unset
		}
	}
}

func (f policyForm) keyedSample() any {
	return reflect.Zero(reflect.MapOf(reflect.TypeFor[string](), reflect.TypeOf(f.sample()))).Interface()
}

// documentSample returns a value whose Go type has the shape of a namespace's document.
func documentSample() any {
	members := []reflect.StructField{jsonField(0, "bundles", bundlesData{}), jsonField(1, "auth_policies", authPolicies{})}
	for _, f := range slices.CompactFunc(documentForms(), func(a, b policyForm) bool { return a.Member == b.Member }) {
		sample := f.sample()
		if f.Key != "" {
			sample = f.keyedSample()
		}
		members = append(members, jsonField(len(members), f.Member, sample))
	}
	return reflect.Zero(reflect.StructOf(members)).Interface()
}
