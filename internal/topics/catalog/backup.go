package catalog

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"geminga/internal/base/meta"
	"geminga/internal/base/name"
)

// Saved is a tenant, namespace or topic with all that it sets. It only points to the
// cache's values, so a whole catalog of them is small beside the cache.
type Saved struct {
	// Value is a Tenant, Namespace or Topic.
	Value     any
	GroupHold bool

	policies, globalPolicies, grants proto.Message
}

// Record returns its own record.
func (s Saved) Record() []byte {
	switch v := s.Value.(type) {
	case Tenant:
		return meta.Encode(v.record())
	case Namespace:
		return meta.Encode(v.record())
	}
	return meta.Encode(s.Value.(Topic).record())
}

// Settings returns its other records. One that is absent is nil.
func (s Saved) Settings() (policies, globalPolicies, grants []byte) {
	encode := func(record proto.Message) []byte {
		if record == nil {
			return nil
		}
		return meta.Encode(record)
	}
	return encode(s.policies), encode(s.globalPolicies), encode(s.grants)
}

// Save returns some namespaces, or with none named all, as they are at one current
// revision. Each follows its tenant, and is followed by its group log and, if withTopics,
// its other topics. Any of those that cannot be read is an error.
func (c *Catalog) Save(ctx context.Context, namespaces []name.Namespace, withTopics bool) ([]Saved, error) {
	return readFresh(ctx, c, func(v view) ([]Saved, error) {
		s := saver{view: v, withTopics: withTopics}
		if len(namespaces) > 0 {
			err := s.chosen(namespaces)
			return s.saved, err
		}
		err := s.all()
		return s.saved, err
	})
}

type saver struct {
	view
	withTopics bool
	saved      []Saved
}

func (s *saver) chosen(namespaces []name.Namespace) error {
	seen := map[ID]bool{}
	for _, n := range namespaces {
		ns, err := s.namespace(n)
		if err == nil && !seen[ns.TenantID] {
			err = s.add(tenantKey(ns.TenantID))
		}
		if err == nil && !seen[ns.ID] {
			err = s.addNamespace(ns.ID)
		}
		if err != nil {
			return err
		}
		seen[ns.TenantID], seen[ns.ID] = true, true
	}
	return nil
}

func (s *saver) all() error {
	err := s.eachNamed(tenantNames, func(tenant ID) error {
		if err := s.add(tenantKey(tenant)); err != nil {
			return err
		}
		return s.eachNamed(namespaceNames(tenant), s.addNamespace)
	})
	if err != nil || !s.withTopics {
		return err
	}
	return s.checkNoneLeftOut()
}

func (s *saver) addNamespace(id ID) error {
	if err := s.add(namespaceKey(id)); err != nil {
		return err
	}
	if err := s.checkShown(s.saved[len(s.saved)-1].Value.(Namespace)); err != nil {
		return err
	}
	domains := []name.Domain{name.Internal, name.Persistent, name.NonPersistent}
	if !s.withTopics {
		domains = domains[:1]
	}
	for _, domain := range domains {
		if err := s.eachNamed(topicNames(id)+string(domain)+"/", func(topic ID) error { return s.add(topicKey(topic)) }); err != nil {
			return err
		}
	}
	return nil
}

func (s *saver) eachNamed(prefix string, visit func(ID) error) error {
	links, err := s.records.List(prefix)
	for _, link := range links {
		if err := visit(link.Value.(ID)); err != nil {
			return err
		}
	}
	return err
}

func (s *saver) add(key string) error {
	value, found, err := get[any](s.view, key)
	if err != nil {
		return err
	} else if !found {
		return fmt.Errorf("%w: a name points to %q, which is missing; see `geminga doctor`", meta.ErrBadRecord, key)
	}
	saved, id := Saved{Value: value}, objectOf(value).ID
	var errs [4]error
	saved.policies, _, errs[0] = get[proto.Message](s.view, policyKey(id))
	saved.globalPolicies, _, errs[1] = get[proto.Message](s.view, globalPolicyKey(id))
	saved.grants, _, errs[2] = get[proto.Message](s.view, grantKey(id))
	_, saved.GroupHold, errs[3] = get[any](s.view, groupHoldKey(id))
	s.saved = append(s.saved, saved)
	return errors.Join(errs[:]...)
}

// checkNoneLeftOut finds a record that has lost its name, and may still have messages.
func (s *saver) checkNoneLeftOut() error {
	var records []meta.Record[any]
	for _, prefix := range []string{tenantPrefix, namespacePrefix, topicPrefix} {
		some, err := s.records.List(prefix)
		if err != nil {
			return err
		}
		records = append(records, some...)
	}
	if len(records) <= len(s.saved) {
		return nil
	}
	reached := make(map[ID]bool, len(s.saved))
	for _, saved := range s.saved {
		reached[objectOf(saved.Value).ID] = true
	}
	for _, r := range records {
		if o := objectOf(r.Value); !reached[o.ID] {
			return fmt.Errorf("%w: no name leads to %q, which is %s; see `geminga doctor`", meta.ErrBadRecord, r.Key, o.Name)
		}
	}
	return nil
}
