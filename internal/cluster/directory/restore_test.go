package directory

import (
	"testing"

	"geminga/internal/base/bundle"
	"geminga/internal/base/meta"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/base/name"
	"geminga/internal/topics/catalog"
)

func TestEpochsAfterARestoreAreAboveThoseThatWereLost(t *testing.T) {
	for label, ownedThen := range map[string]int{"with no owner in the backup": 0, "with some": 2} {
		t.Run(label, func(t *testing.T) {
			must := func(err error) {
				t.Helper()
				if err != nil {
					t.Fatal(err)
				}
			}
			ctx, store := t.Context(), memstore.New()
			topics, d := catalog.New(store, catalog.Options{}), Open(store, nil)
			defer topics.Close()
			defer d.Close()
			must(topics.Bootstrap(ctx))
			ns, err := topics.Namespace(ctx, name.Default())
			must(err)
			give := func(to string, ranges []bundle.Range) {
				_, err := d.Edit(ctx, topics, ns.Name, func(c *Change) error {
					for _, r := range ranges {
						c.Give(r, to, false)
					}
					return nil
				})
				must(err)
			}
			ranges := ns.Bundles.Ranges()
			give("a", ranges[:ownedThen])
			backup, _, err := store.List(ctx, prefix)
			must(err)
			give("b", ranges)
			lost, err := LastEpoch(ctx, store, ns.ID)
			must(err)

			_, err = store.Commit(ctx, meta.Txn{Then: []meta.Op{meta.DeletePrefix(prefix)}})
			must(err)
			for _, kv := range backup {
				_, err = store.Commit(ctx, meta.Txn{Then: []meta.Op{meta.Put(kv.Key, kv.Value)}})
				must(err)
			}
			must(AfterRestore(ctx, store))
			must(d.Barrier(ctx))
			give("a", ranges[ownedThen:])
			must(d.Barrier(ctx))
			for _, r := range ranges {
				if o, _, err := d.Find(ns, r.Low); err != nil || o.Broker != "a" || o.Epoch <= lost {
					t.Errorf("%s has %+v, %v, after clients saw the epoch %d", r, o, err, lost)
				}
			}
		})
	}
}
