package directory

import (
	"errors"
	"testing"

	"geminga/internal/base/bundle"
	"geminga/internal/base/meta"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/base/name"
	"geminga/internal/topics/catalog"
)

type editRig struct {
	*testing.T
	*Directory
	topics *catalog.Catalog
	ns     catalog.Namespace
}

func newEditRig(t *testing.T) *editRig {
	store := memstore.New()
	r := &editRig{T: t, Directory: Open(store, nil), topics: catalog.New(store, catalog.Options{})}
	t.Cleanup(r.topics.Close)
	t.Cleanup(r.Close)
	r.must(r.topics.Bootstrap(t.Context()))
	var err error
	r.ns, err = r.topics.Namespace(t.Context(), name.Default())
	r.must(err)
	return r
}

func (r *editRig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *editRig) edit(plan func(*Change) error) error {
	_, err := r.Edit(r.Context(), r.topics, name.Default(), plan)
	return err
}

func (r *editRig) give(span bundle.Range, broker string) error {
	return r.edit(func(c *Change) error { c.Give(span, broker, false); return nil })
}

func TestAChangeReadsOnlyTheBundlesThatItNames(t *testing.T) {
	r := newEditRig(t)
	ranges := r.ns.Bundles.Ranges()
	_, err := r.store.Commit(t.Context(), meta.Txn{Then: []meta.Op{meta.Put(bundleKey(BundleID{r.ns.ID, ranges[1]}), []byte("junk"))}})
	r.must(err)
	r.must(r.give(ranges[0], "a"))
	r.must(r.give(ranges[2], "a"))
	if err := r.give(ranges[1], "a"); !errors.Is(err, meta.ErrBadRecord) {
		t.Fatalf("an unreadable record was taken for none: %v", err)
	}
}

func TestAPlanThatMeetsASplitIsMadeAgain(t *testing.T) {
	r := newEditRig(t)
	whole := r.ns.Bundles.Ranges()[0]
	r.must(r.give(whole, "a"))
	plans := 0
	r.must(r.edit(func(c *Change) error {
		if plans++; plans == 1 {
			r.must(r.edit(func(c *Change) error { _, err := c.Split(whole, []uint32{whole.Low + 16}); return err }))
		}
		if o, owned := c.Owned(c.Namespace.Bundles.Find(whole.Low)); owned {
			c.Give(o.Range, "b", false)
		}
		return nil
	}))
	owned, err := r.Ownerships()
	if r.must(err); len(owned) != 2 || owned[0].Broker != "b" || owned[1].Broker != "a" {
		t.Fatalf("the owners are %+v", owned)
	}
}
