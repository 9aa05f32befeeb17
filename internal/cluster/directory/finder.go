package directory

import (
	"sort"
	"strings"

	"geminga/internal/base/meta"
	"geminga/internal/topics/catalog"
)

// Finder is Find for a pass over many partitions. Its answers are as fresh, but it
// reads each namespace's records only once between two changes. It is for one goroutine.
type Finder struct {
	directory *Directory
	changed   <-chan struct{}
	owned     map[catalog.ID][]Ownership // In the order of the ring.
}

// NewFinder returns a finder for one pass.
func (d *Directory) NewFinder() *Finder {
	return &Finder{directory: d, changed: d.Changed(), owned: map[catalog.ID][]Ownership{}}
}

// Find is the directory's.
func (f *Finder) Find(ns catalog.Namespace, hash uint32) (Ownership, bool, error) {
	select {
	case <-f.changed:
		*f = *f.directory.NewFinder()
	default:
	}
	owned, known := f.owned[ns.ID]
	if !known {
		var err error
		prefix := bundlesOf(ns.ID)
		if owned, err = read(f.directory, func(v view) ([]Ownership, error) { return v.ownerships(prefix) }); err != nil {
			return f.directory.Find(ns, hash) // An unreadable record fails only its own bundle.
		}
		f.owned[ns.ID] = owned
	}
	var o Ownership
	if i := sort.Search(len(owned), func(i int) bool { return owned[i].Range.Low > hash }); i > 0 && owned[i-1].Range.Contains(hash) {
		o = owned[i-1]
	}
	o = f.directory.withHearsay(o, ns.ID, hash)
	return o, o.Epoch != 0, nil
}

// MovedSince moves a mark to the present, and returns the namespaces whose bundles'
// records have changed since, or else reports that all may have. It leaves out hearsay.
func (d *Directory) MovedSince(mark *meta.Mark) (namespaces []catalog.ID, all bool) {
	err := d.cache.Read(func(v *meta.View[any]) error {
		keys, known := v.Changes(*mark)
		*mark, all = v.Mark(), !known
		for key := range keys {
			if rest, isBundle := strings.CutPrefix(key, bundlePrefix); isBundle {
				text, _, _ := strings.Cut(rest, "/")
				id, err := catalog.ParseID(text)
				if err != nil {
					return err
				}
				namespaces = append(namespaces, id)
			}
		}
		return nil
	})
	return namespaces, all || err != nil
}
