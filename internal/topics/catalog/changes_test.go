package catalog

import (
	"testing"

	"geminga/internal/base/meta"
	"geminga/internal/base/name"
	"geminga/internal/topics/policy"
)

func TestTopicChangesNameOnlyWhatChanged(t *testing.T) {
	run(t, func(f fixture) {
		ctx := f.Context()
		ns, mine := must(f.c.Namespace(ctx, name.Default())), f.createTopic("mine", 2)
		f.createTopic("bystander", 0)
		var mark meta.Mark
		f.equal(f.c.TopicChangesSince(&mark), TopicChanges{All: true})

		none := map[ID]bool{}
		f.equal(f.c.TopicChangesSince(&mark), TopicChanges{Topics: none, Namespaces: none})
		f.ok(f.c.SetPolicy(ctx, ns.Scope(), policy.Persistence, copies(2)))
		f.equal(f.c.TopicChangesSince(&mark), TopicChanges{Topics: none, Namespaces: map[ID]bool{ns.ID: true}})

		for _, change := range []func() error{
			func() error { return f.c.SetPolicy(ctx, mine.Scope(), policy.Persistence, copies(3)) },
			func() error { return f.c.SetPolicy(ctx, mine.GlobalScope(), policy.Persistence, copies(3)) },
			func() error { return f.c.HoldForGroups(ctx, []Topic{mine}) },
			func() error { return f.c.DeleteTopic(ctx, mine) },
		} {
			f.ok(change())
			f.ok(f.c.Barrier(ctx))
			f.equal(f.c.TopicChangesSince(&mark), TopicChanges{Topics: map[ID]bool{mine.ID: true}, Namespaces: none})
		}

		for range 600 { // More changes than the cache remembers.
			f.createTopic(NewID().String(), 0)
		}
		f.equal(f.c.TopicChangesSince(&mark), TopicChanges{All: true})
	})
}
