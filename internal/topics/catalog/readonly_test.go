package catalog

import (
	"testing"

	"geminga/internal/base/bundle"
	"geminga/internal/base/meta"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/base/name"
	"geminga/internal/topics/policy"
)

// frozenChanges prepares every kind of change that the switch refuses.
func (f fixture) frozenChanges() map[string]func() error {
	ctx, ring := f.Context(), must(bundle.Even(1))
	f.ok(errOf(f.c.CreateTenant(ctx, "old", TenantSpec{})))
	ns := must(f.c.CreateNamespace(ctx, name.Namespace{Tenant: "public", Name: "old"}, ring, nil))
	topic := f.createTopic("t", 0)
	setPolicy := func(s Scope) func() error {
		return func() error { return f.c.SetPolicy(ctx, s, policy.Persistence, copies(2)) }
	}
	return map[string]func() error{
		"create tenant": func() error { return errOf(f.c.CreateTenant(ctx, "new", TenantSpec{})) },
		"update tenant": func() error { return f.c.UpdateTenant(ctx, "public", TenantSpec{AdminRoles: []string{"r"}}) },
		"delete tenant": func() error { return f.c.DeleteTenant(ctx, "old") },
		"create namespace": func() error {
			return errOf(f.c.CreateNamespace(ctx, name.Namespace{Tenant: "public", Name: "new"}, ring, nil))
		},
		"delete namespace": func() error { return f.c.DeleteNamespace(ctx, ns, meta.Txn{}) },
		"namespace policy": setPolicy(must(f.c.Namespace(ctx, name.Default())).Scope()),
		"topic policy":     setPolicy(topic.Scope()),
	}
}

func TestSwitchRefusesEvenAChangeThatItOvertakes(t *testing.T) {
	run(t, func(f fixture) {
		for label, change := range f.frozenChanges() {
			f.Log(label)
			f.onNextCommit(memstore.Fault{}, func() { f.ok(f.other.SetReadOnly(f.Context(), true)) })
			f.fails(change(), ErrReadOnly)
			f.fails(change(), ErrReadOnly)
			f.ok(f.other.SetReadOnly(f.Context(), false))
			f.ok(change())
		}
	})
}

func TestTopicsComeAndGoWhileReadOnly(t *testing.T) {
	run(t, func(f fixture) {
		f.ok(f.other.SetReadOnly(f.Context(), true))
		f.ok(f.c.Bootstrap(f.Context(), "standalone"))
		topic := f.createTopic("t", 2)
		f.ok(f.c.DeleteTopic(f.Context(), topic))
		f.ok(f.c.FinishDeletion(f.Context(), topic.ID))
	})
}
