package broker_test

import (
	"log/slog"
	"testing"
	"time"

	"geminga/internal/base/bundle"
	"geminga/internal/base/name"
	"geminga/internal/cluster/directory"
	"geminga/internal/topics/catalog"
)

// ageBundle gives a topic's bundle an epoch above all others in its namespace.
func (r *rig) ageBundle(t name.Topic) {
	r.t.Helper()
	d := directory.Open(r.store, slog.New(slog.DiscardHandler))
	defer d.Close()
	_, err := d.Edit(r.t.Context(), r.catalog, t.Namespace, func(c *directory.Change) error {
		for _, span := range c.Namespace.Bundles.Ranges() {
			if !span.Contains(bundle.Hash(t)) {
				c.Give(span, "b", false)
			}
		}
		c.Give(c.Namespace.Bundles.Find(bundle.Hash(t)), "b", false)
		return nil
	})
	r.must(err)
	time.Sleep(time.Second)
}

func (r *rig) epochOf(t name.Topic) int32 {
	r.t.Helper()
	found, err := r.catalog.ResolveFresh(r.t.Context(), t)
	r.must(err)
	served, err := r.Serve(r.t.Context(), found)
	r.must(err)
	return served.Epoch
}

func TestAPartitionsEpochNeverFallsInARestore(t *testing.T) {
	for label, c := range map[string]struct {
		partition, purge bool
		as               name.Topic
	}{
		"in another namespace":             {as: name.Topic{Domain: name.Persistent, Namespace: name.Default(), Local: "back"}},
		"once its own namespace is purged": {purge: true, as: name.Topic{Domain: name.Persistent, Namespace: name.Default(), Local: "back"}},
		"in another bundle":                {},
		"of one partition, as a topic":     {partition: true},
	} {
		t.Run(label, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				r.startWithTrash()
				ns, was, as := r.openShop(), inShop("orders"), c.as
				if c.partition {
					_, err := r.catalog.CreateTopic(t.Context(), was, catalog.TopicSpec{Partitions: 2})
					r.must(err)
					was = was.Partition(1)
				}
				for other := "a"; as.Local == ""; other += "a" {
					if ns.Bundles.Find(bundle.Hash(inShop(other))) != ns.Bundles.Find(bundle.Hash(was)) {
						as = inShop(other)
					}
				}
				r.ageBundle(was)
				want := r.stock(was, 2)
				before := r.epochOf(was)
				r.discard(was)
				item := r.trashItems()[0]
				if c.purge {
					_, err := r.store.Commit(t.Context(), directory.Erase(ns.ID))
					r.must(err)
				}
				r.restoreItem(item, as.String())
				r.expectStock(as, want)
				if after := r.epochOf(as); after <= before {
					t.Fatalf("the epoch went from %d to %d", before, after)
				}
			})
		})
	}
}
