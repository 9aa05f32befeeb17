package policy

import "testing"

// A field with no rule would be stored and never enforced.
func TestEveryFieldOfOverridesHasARule(t *testing.T) {
	fields := (*Overrides)(nil).ProtoReflect().Descriptor().Fields()
	if fields.Len() != len(rules) {
		t.Fatalf("%d fields, and %d rules", fields.Len(), len(rules))
	}
	for i, r := range rules {
		if field := fields.Get(i); r.kind.field() != field || !field.HasPresence() {
			t.Errorf("the rule for %s does not fit the field %s, or that cannot be absent", r.kind, field.Name())
		}
	}
}
