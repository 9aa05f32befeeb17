package directory

import (
	"math"
	"reflect"
	"slices"
	"testing"

	"geminga/internal/base/meta"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/base/name"
	"geminga/internal/topics/catalog"
)

func TestAFinderAgreesWithFindAcrossChanges(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	store := memstore.New()
	topics, d := catalog.New(store, catalog.Options{}), Open(store, nil)
	defer topics.Close()
	defer d.Close()
	must(topics.Bootstrap(t.Context()))
	must(d.Barrier(t.Context()))
	ns, err := topics.Namespace(t.Context(), name.Default())
	must(err)
	ranges, finder := ns.Bundles.Ranges(), d.NewFinder()
	cut := ranges[1].Low + 16
	var mark meta.Mark
	if _, all := d.MovedSince(&mark); !all {
		t.Error("a new mark has missed nothing")
	}
	expect := func(step string, recorded bool) {
		t.Helper()
		must(d.Barrier(t.Context()))
		hashes := []uint32{cut - 1, cut, math.MaxUint32}
		for _, r := range ranges {
			hashes = append(hashes, r.Low, r.High-1)
		}
		for _, hash := range hashes {
			want, wantOwned, wantErr := d.Find(ns, hash)
			if got, owned, err := finder.Find(ns, hash); !reflect.DeepEqual(got, want) || owned != wantOwned || (err == nil) != (wantErr == nil) {
				t.Errorf("%s: %#x has %+v, %v; want %+v, %v", step, hash, got, err, want, wantErr)
			}
		}
		if moved, all := d.MovedSince(&mark); all || slices.Contains(moved, ns.ID) != recorded {
			t.Errorf("%s: moved %v, all %v", step, moved, all)
		}
	}
	edit := func(change func(*Change) error) {
		_, err := d.Edit(t.Context(), topics, name.Default(), change)
		must(err)
	}
	expect("no owner", false)
	edit(func(c *Change) error { c.Give(ranges[1], "a", false); c.Give(ranges[15], "b", false); return nil })
	expect("first owners", true)
	edit(func(c *Change) error { _, err := c.Split(ranges[1], []uint32{cut}); return err })
	expect("a split", true)
	d.Hear(Handover{Ownership: Ownership{BundleID: BundleID{ns.ID, ranges[15]}, Broker: "c", Epoch: 99}})
	expect("hearsay", false)
	_, err = store.Commit(t.Context(), meta.Txn{Then: []meta.Op{meta.Put(bundleKey(BundleID{ns.ID, ranges[3]}), []byte("garbage"))}})
	must(err)
	expect("an unreadable record", true)
}
