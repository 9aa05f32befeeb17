package policy

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"slices"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	"geminga/internal/topics/policy/policypb"
)

// ErrInvalid means that a policy has a value that cannot be enforced.
var ErrInvalid = errors.New("invalid policy")

// Refusal is an ErrInvalid for a value that is well formed and out of bounds. Its
// text stands alone, since clients compare some with Pulsar's.
type Refusal struct {
	Reason string
	// Partitions says that the bound is that on a topic's partitions.
	Partitions bool
}

func (r *Refusal) Error() string { return r.Reason }
func (r *Refusal) Unwrap() error { return ErrInvalid }

func refuse(format string, args ...any) error { return &Refusal{Reason: fmt.Sprintf(format, args...)} }

// maxBytes bounds one policy as it is stored, since every broker keeps them all.
const maxBytes = 32 << 10

// Overrides are the policies that one namespace or topic sets. Nil sets none.
// They are shared, and never changed in place.
type Overrides = policypb.Overrides

// Kind is a policy that can be overridden: the name of its field in Overrides.
type Kind protoreflect.Name

// Field returns the policy's field in Overrides.
func (k Kind) Field() protoreflect.FieldDescriptor {
	return (*Overrides)(nil).ProtoReflect().Descriptor().Fields().ByName(protoreflect.Name(k))
}

// SetIn reports whether the overrides set this policy.
func (k Kind) SetIn(o *Overrides) bool { return o.ProtoReflect().Has(k.Field()) }

// Replace returns old, with this policy as value has it: set, or inherited.
func (k Kind) Replace(old, value *Overrides) *Overrides {
	changed := &Overrides{}
	proto.Merge(changed, old)
	if k.SetIn(value) {
		changed.ProtoReflect().Set(k.Field(), value.ProtoReflect().Get(k.Field()))
	} else {
		changed.ProtoReflect().Clear(k.Field())
	}
	return changed
}

// Applied returns overrides that set this policy as it is in force under the
// layers, or nil if it has no value there. OffloadKind takes its fields from all of them.
func (k Kind) Applied(defaults Policies, layers ...*Overrides) *Overrides {
	d := k.Description()
	for i := len(layers) - 1; i >= 0 && !d.InForce && k != OffloadKind; i-- {
		if !k.SetIn(layers[i]) {
			if KafkaConfigs.SetIn(layers[i]) && (k == RetentionKind || k == InactivityKind) {
				break // They may stand in for what a lower layer sets.
			}
			continue
		}
		if i > 0 && defaults.TopicLevelOff {
			break
		}
		return layers[i]
	}
	value, found := d.rule.readValue(new(defaults.With(layers...)))
	if !found {
		return nil
	}
	applied := &Overrides{}
	applied.ProtoReflect().Set(k.Field(), value)
	return applied
}

// fields are those of Descriptions, in order. They are looked up once, because each
// change to the catalog resolves the policies of every loaded partition.
var fields = func() (all []protoreflect.FieldDescriptor) {
	for _, d := range Descriptions {
		all = append(all, d.Kind.Field())
	}
	return all
}()

// each yields the policies that o sets.
func each(o *Overrides) iter.Seq2[*Description, protoreflect.Value] {
	return func(yield func(*Description, protoreflect.Value) bool) {
		if o == nil {
			return
		}
		m := o.ProtoReflect()
		for i, field := range fields {
			if m.Has(field) && !yield(&Descriptions[i], m.Get(field)) {
				return
			}
		}
	}
}

// With returns the policies under layers of overrides. A later layer wins, and
// replaces a policy whole, except for OffloadKind.
func (p Policies) With(layers ...*Overrides) Policies {
	inherited := p
	for i, layer := range layers {
		for d, value := range each(layer) {
			d.rule.applyValue(value, &p)
		}
		if i == 0 {
			inherited = p
		}
	}
	if p.Cleanup.Compact && p.CompactionThreshold == 0 {
		p.CompactionThreshold = cleanupThreshold // With none, trimming would take what has yet to be compacted.
	}
	if p.TopicLevelOff {
		p = p.withoutTopicLevel(inherited)
	}
	if p.InDoubt {
		p.keepEverything()
	}
	return p
}

// Check refuses overrides that cannot be enforced, and warns of unwise ones.
func Check(o *Overrides) (warnings []string, err error) {
	if err := protorange.Range(o.ProtoReflect(), refuseUnknown); err != nil {
		return nil, err
	}
	for d, value := range each(o) {
		warning, err := d.check(value)
		if err != nil && !errors.Is(err, ErrInvalid) {
			err = fmt.Errorf("%w: %s: %w", ErrInvalid, d.Kind, err)
		}
		if err != nil {
			return nil, err
		}
		if warning = cmp.Or(warning, d.Inert); warning != "" {
			warnings = append(warnings, warning)
		}
	}
	return slices.Compact(warnings), nil
}

func (d *Description) check(value protoreflect.Value) (warning string, err error) {
	var stored []byte
	isText := true
	switch v := value.Interface().(type) {
	case int32, int64:
		if value.Int() < d.Least {
			return "", refuse("%s", cmp.Or(d.TooLow, fmt.Sprintf("The policy must be %d or more, not %d", d.Least, v)))
		}
	case string:
		stored, isText = []byte(v), utf8.ValidString(v)
	case protoreflect.Message:
		stored, err = proto.Marshal(v.Interface())
		isText = err == nil
	}
	if !isText || len(stored) > maxBytes {
		return "", refuse("The policy %s must be UTF-8, and fit in %d KiB", d.Kind, maxBytes>>10)
	}
	return d.rule.checkValue(value)
}

// CheckChange refuses a policy that the last layer sets anew, and old did not, if it
// is at odds with the others or with the broker's limits. The broker's defaults do not
// count, and neither do older misfits, so that neither blocks a change.
func CheckChange(limits BrokerLimits, old *Overrides, layers ...*Overrides) error {
	p := Policies{Broker: limits}.With(layers...)
	for d, value := range each(layers[len(layers)-1]) {
		if d.Kind.SetIn(old) && value.Equal(old.ProtoReflect().Get(d.Kind.Field())) {
			continue
		}
		if err := d.rule.checkFit(&p); err != nil {
			return err
		}
	}
	return nil
}

// refuseUnknown keeps a policy from a newer version from passing for one that
// is not set. It may be what keeps data from being deleted (P4).
func refuseUnknown(path protopath.Values) error {
	if path.Index(-1).Step.Kind() == protopath.UnknownAccessStep {
		return fmt.Errorf("%w: it is of an unknown kind; run a newer geminga", ErrInvalid)
	}
	return nil
}

func oneOf[T ~string](text string, choices ...T) error {
	for _, choice := range choices {
		if text == string(choice) {
			return nil
		}
	}
	return fmt.Errorf("%.40q is not one of %v", text, choices)
}
