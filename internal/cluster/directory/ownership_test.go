package directory

import (
	"math"
	"slices"
	"testing"

	"geminga/internal/base/bundle"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/base/name"
	"geminga/internal/topics/catalog"
)

func TestAnOwnerIsFoundWithoutListingTheRing(t *testing.T) {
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
	before, err := topics.Namespace(t.Context(), name.Default())
	must(err)
	edit := func(change func(*Change) error) {
		_, err := d.Edit(t.Context(), topics, name.Default(), change)
		must(err)
	}
	ranges := before.Bundles.Ranges()
	var pieces []bundle.Range
	var cuts []uint32
	for i := range uint32(100) {
		cuts = append(cuts, ranges[15].Low+16*(i+1))
	}
	edit(func(c *Change) error { c.Give(ranges[15], "a", false); return nil })
	cost := func() float64 {
		return testing.AllocsPerRun(10, func() { _, _, _ = d.Find(before, math.MaxUint32) })
	}
	whole := cost()
	edit(func(c *Change) (err error) { pieces, err = c.Split(ranges[15], cuts); return err })
	edit(func(c *Change) error { c.Give(ranges[1], "b", false); return nil })

	for _, r := range slices.Concat(ranges[:15], pieces) {
		for _, hash := range []uint32{r.Low, r.High - 1} {
			o, owned, err := d.Find(before, hash)
			if must(err); owned != (r == ranges[1] || r.Low >= ranges[15].Low) || owned && o.Range != r {
				t.Errorf("%#x of %s: got %s, %v", hash, r, o, owned)
			}
		}
	}
	// The race detector adds a few at random.
	if split := cost(); split > whole+5 {
		t.Errorf("%v allocations after the split, and %v before", split, whole)
	}
}
