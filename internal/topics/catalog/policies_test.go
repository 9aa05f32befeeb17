package catalog

import (
	"testing"

	"geminga/internal/base/bundle"
	"geminga/internal/base/meta"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/base/name"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/policy/policypb"
)

func copies(n int32) *policy.Overrides {
	return &policy.Overrides{Persistence: &policypb.Persistence{Ensemble: n, WriteQuorum: n, AckQuorum: n}}
}

func (f fixture) copies(s Scope) int {
	f.Helper()
	layers, err := f.other.Policies(f.Context(), s)
	f.ok(err)
	return policy.Policies{}.With(layers...).Quorums.Write
}

func TestPoliciesGoWithTheirHolder(t *testing.T) {
	run(t, func(f fixture) {
		ctx := f.Context()
		ns := must(f.c.CreateNamespace(ctx, name.Namespace{Tenant: "public", Name: "n"}, must(bundle.Even(1)), copies(2)))
		old := f.createTopic("public/n/t", 0)
		f.ok(f.c.SetPolicy(ctx, old.Scope(), policy.Persistence, copies(3)))
		f.fails(f.c.SetPolicy(ctx, old.Scope(), policy.Persistence, copies(0)), policy.ErrInvalid)
		f.equal(f.copies(old.Scope()), 3)

		f.ok(f.c.DeleteTopic(ctx, old))
		again := f.createTopic("public/n/t", 0)
		f.equal(f.copies(again.Scope()), 2)
		f.fails(errOf(f.c.CachedPolicies(old.Scope())), ErrTopicNotFound)
		f.fails(f.c.SetPolicy(ctx, old.Scope(), policy.Persistence, copies(3)), ErrTopicNotFound)

		f.ok(f.c.DeleteTopic(ctx, again))
		f.ok(f.c.DeleteNamespace(ctx, ns, meta.Txn{}))
		f.equal(len(f.keys(policyPrefix)), 0)
	})
}

func TestAPolicyCannotOutliveADeletionThatOvertakesIt(t *testing.T) {
	run(t, func(f fixture) {
		topic := f.createTopic("t", 0)
		f.store.SetFault(func(call memstore.Call) memstore.Fault {
			if call.Writes(policyPrefix) {
				f.store.SetFault(nil)
				f.ok(f.other.DeleteTopic(f.Context(), topic))
			}
			return memstore.Fault{}
		})
		f.fails(f.c.SetPolicy(f.Context(), topic.Scope(), policy.Persistence, copies(2)), ErrTopicNotFound)
		f.equal(len(f.keys(policyPrefix)), 0)
	})
}
