// Package policytext gives policies the form in which people type and read them, such as
// "retention time=7d size=10G", and converts that to and from Pulsar's JSON. It does no I/O.
//
// Invariants:
//   - Every row of the policy table is here. Names, fields and units follow from the stored
//     form, so a new policy needs no entry unless those read badly.
//   - What Format writes for an object, Parse reads as the same value.
package policytext

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"geminga/internal/topics/policy"
)

// Policy is a row of the policy table, with its typed form.
type Policy struct {
	policy.Description
	Name string

	shape shape
	// fields are an object's members, or the one value of a scalar.
	fields []field
}

// shape is a policy's type in JSON.
type shape int

const (
	scalar shape = iota
	object
	list
	pairs
)

// All returns the policies, by name.
func All() []Policy {
	var all []Policy
	for _, d := range policy.Descriptions {
		all = append(all, Of(d.Kind))
	}
	slices.SortFunc(all, func(a, b Policy) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

// Of returns the policy of a kind that the table has.
func Of(kind policy.Kind) Policy {
	p, stored := Policy{Description: kind.Description(), shape: object}, kind.Field()
	whole := newField(stored, p.Form)
	p.Name = whole.name
	members := stored.Message()
	if kind == policy.NamedDispatchRates { // They are set one at a time.
		members = members.Fields().Get(0).MapValue().Message()
	}
	switch {
	case members == nil:
		p.shape, p.fields = scalar, []field{whole}
	case members.Fields().Get(0).IsList():
		p.shape = list
	case members.Fields().Get(0).IsMap():
		p.shape = pairs
	default:
		p.addMembers(members.Fields())
	}
	return p
}

// unusedFields are in a quota's JSON only because both quotas have one type.
var unusedFields = map[policy.Kind]protoreflect.Name{policy.BacklogSize: "seconds", policy.BacklogAge: "bytes"}

func (p *Policy) addMembers(members protoreflect.FieldDescriptors) {
	for i := range members.Len() {
		if member := members.Get(i); member.JSONName() != "-" && member.Name() != unusedFields[p.Kind] {
			p.fields = append(p.fields, newField(member, p.Form))
		}
	}
}

// Find returns the policy with a name, which may also be its kind or its path in
// Pulsar's API. Case, dashes and underscores do not count.
func Find(name string) (Policy, error) {
	var similar []string
	wanted := fold(name)
	for _, d := range policy.Descriptions {
		p := Of(d.Kind)
		if wanted != "" && slices.Contains([]string{fold(p.Name), fold(string(d.Kind)), fold(d.Namespace), fold(d.Topic)}, wanted) {
			return p, nil
		}
		if len(wanted) > 2 && (strings.Contains(fold(p.Name), wanted) || strings.Contains(wanted, fold(p.Name))) {
			similar = append(similar, p.Name)
		}
	}
	if len(similar) > 0 {
		return Policy{}, fmt.Errorf("there is no policy %.60q; did you mean %s?", name, strings.Join(similar, " or "))
	}
	return Policy{}, fmt.Errorf("there is no policy %.60q; geminga policies list names them all", name)
}

var separators = strings.NewReplacer("-", "", "_", "", ".", "")

func fold(name string) string { return separators.Replace(strings.ToLower(name)) }

// Syntax shows what Parse takes.
func (p Policy) Syntax() string {
	switch p.shape {
	case scalar:
		return p.fields[0].placeholder()
	case list:
		return "NAME,..."
	case pairs:
		return "KEY=VALUE..."
	}
	var words []string
	for _, f := range p.fields {
		words = append(words, f.name+"="+f.placeholder())
	}
	return strings.Join(words, " ")
}

// FieldNames lists what may stand before an equals sign.
func (p Policy) FieldNames() (names []string) {
	for _, f := range p.fields {
		if p.shape == object {
			names = append(names, f.name)
		}
	}
	return names
}

// ByField reports whether a field that is left out is inherited, as in no other policy.
func (p Policy) ByField() bool { return p.Kind == policy.OffloadKind || p.Kind == policy.KafkaConfigs }
