package catalog

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"geminga/internal/base/name"
)

func TestTheIndexFollowsTheCatalog(t *testing.T) {
	run(t, func(f fixture) {
		ctx, random := f.Context(), rand.New(rand.NewPCG(1, 2))
		must(f.c.EnsureGroupLog(ctx, must(f.c.Namespace(ctx, name.Default()))))
		listed := func(index *Index) (all []string) {
			for _, t := range index.Namespaces[0].Topics {
				all = append(all, fmt.Sprint(t.Name, t.ID, t.Partitions))
			}
			return all
		}
		// The last round makes more changes than the cache remembers.
		for _, changes := range []int{0, 1, 5, 20, 1, 0, 20, 600} {
			before := must(f.c.Index())
			shown := listed(before)
			for range changes {
				t := fmt.Sprint([]string{"persistent", "non-persistent"}[random.IntN(2)], "://public/default/t", random.IntN(8))
				if found, err := f.c.ResolveCached(topicName(t)); err == nil {
					f.ok(f.c.DeleteTopic(ctx, found.Topic))
				} else {
					f.createTopic(t, random.IntN(3))
				}
			}
			topics := must(f.c.CachedTopics(name.Default()))
			slices.SortFunc(topics, func(a, b Topic) int { return a.Name.Compare(b.Name) })
			var want []string
			for _, t := range topics {
				want = append(want, fmt.Sprint(t.Name, t.ID, t.Partitions))
			}
			f.equal(listed(must(f.c.Index())), want)
			f.equal(listed(before), shown)
		}
	})
}
