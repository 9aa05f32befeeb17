package policy

import (
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"geminga/internal/base/config"
)

// Description is all that is particular to one policy. Its type, as stored and
// as JSON, is that of its field in Overrides.
type Description struct {
	Kind Kind
	// About completes "Get ..." and "Set ...".
	About string
	// Settings give the broker's default, if it has one.
	Settings []string
	// Inert says why the policy has no effect, though it is kept.
	Inert string
	// Least is the lowest value of a policy that is a number. TooLow is the
	// refusal of a lower one, where clients compare it with Pulsar's.
	Least  int64
	TooLow string

	Form
	rule behaviour
}

// Form is how a policy looks in Pulsar's admin API.
type Form struct {
	// Namespace and Topic are its path under each. Either is empty if it cannot be set there.
	Namespace, Topic string
	// OwnRoutes says that its routes are not the usual GET, POST and DELETE.
	OwnRoutes bool
	// Put says that PUT sets it too, Query that the parameter named like Topic may stand
	// for the body, NullRemoves that no body is like DELETE, and Implied that none means true.
	Put, Query, NullRemoves, Implied bool
	// Unset is a namespace's answer while it does not set the policy, if that is not
	// an empty body. With InForce, the answer is always the value that applies.
	Unset   any
	InForce bool

	// Member is its name in a namespace's document, where it may lie under a
	// further Key. Off are the values that do not set it there.
	Member, Key string
	Off         []any

	// Aliases maps other names of its fields to the usual ones, Harmless lists the values
	// of further fields that ask for nothing, and Words stand for a field's false and true.
	Aliases  map[string]string
	Harmless map[string][]any
	Words    map[string][2]string
}

// ByCluster is the Key of a policy that lies under its cluster's name.
const ByCluster = "{cluster}"

// Descriptions has a row for each field of Overrides. Within a layer, a later row wins.
var Descriptions = slices.Concat(
	storagePolicies, kafkaPolicies, lifetimePolicies, admissionPolicies, dispatchPolicies, ratePolicies, backlogPolicies, namespacePolicies,
	offloadPolicies, inertPolicies)

// Description returns the policy's row.
func (k Kind) Description() Description {
	return Descriptions[slices.IndexFunc(Descriptions, func(d Description) bool { return d.Kind == k })]
}

// behaviour is a rule of any type.
type behaviour interface {
	checkValue(protoreflect.Value) (warning string, err error)
	checkFit(*Policies) error
	applyValue(protoreflect.Value, *Policies)
	readValue(*Policies) (_ protoreflect.Value, found bool)
	applyDefault(*config.Settings, *Policies)
}

// rule is what a policy of type T does. Any of its functions may be nil.
type rule[T any] struct {
	// check may accept a value and still have a warning about it. Stored values
	// pass through it too, so it must never become stricter.
	check func(T) (warning string, err error)
	// fit judges a new value among the other overrides and the BrokerLimits.
	fit   func(*Policies) error
	apply func(T, *Policies)
	// read reverses apply.
	read     func(*Policies) T
	fallback func(*config.Settings) T
}

func unwrap[T any](v protoreflect.Value) T {
	if m, isMessage := v.Interface().(protoreflect.Message); isMessage {
		return m.Interface().(T)
	}
	return v.Interface().(T)
}

func (r rule[T]) checkValue(v protoreflect.Value) (warning string, err error) {
	if r.check == nil {
		return "", nil
	}
	return r.check(unwrap[T](v))
}

func (r rule[T]) checkFit(p *Policies) error {
	if r.fit == nil {
		return nil
	}
	return r.fit(p)
}

func (r rule[T]) applyValue(v protoreflect.Value, p *Policies) {
	if r.apply != nil {
		r.apply(unwrap[T](v), p)
	}
}

func (r rule[T]) readValue(p *Policies) (_ protoreflect.Value, found bool) {
	if r.read == nil {
		return protoreflect.Value{}, false
	}
	value := any(r.read(p))
	if m, isMessage := value.(proto.Message); isMessage {
		value = m.ProtoReflect()
	}
	return protoreflect.ValueOf(value), true
}

func (r rule[T]) applyDefault(s *config.Settings, p *Policies) {
	if r.fallback != nil {
		r.apply(r.fallback(s), p)
	}
}

// plain is the rule of a policy that is kept in one field as it is.
func plain[T any](field func(*Policies) *T, fallback func(*config.Settings) T) rule[T] {
	return rule[T]{apply: func(v T, p *Policies) { *field(p) = v }, read: func(p *Policies) T { return *field(p) }, fallback: fallback}
}

// most is the rule of a count, for which 0 is no limit.
func most(field func(*Policies) *int, fallback func(*config.Settings) int) rule[int32] {
	return rule[int32]{
		apply:    func(n int32, p *Policies) { *field(p) = int(n) },
		read:     func(p *Policies) int32 { return int32(*field(p)) },
		fallback: func(s *config.Settings) int32 { return int32(max(fallback(s), 0)) },
	}
}
