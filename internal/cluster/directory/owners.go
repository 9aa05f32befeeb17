package directory

import (
	"iter"
	"maps"
	"strings"

	"geminga/internal/base/meta"
)

// Owners holds every broker that owns a bundle, and perhaps some that have ceased to
// since it was the zero value. It is for one goroutine.
type Owners struct {
	mark  meta.Mark
	names map[string]bool
}

// Names returns them as of the last UpdateOwners.
func (o *Owners) Names() iter.Seq[string] { return maps.Keys(o.names) }

// UpdateOwners reads only the records that have changed since it last succeeded, if it can.
func (d *Directory) UpdateOwners(o *Owners) error {
	return d.cache.Read(func(records *meta.View[any]) error {
		v := view{records}
		changed, known := records.Changes(o.mark)
		if !known {
			all, err := v.ownerships(bundlePrefix)
			if err != nil {
				return err
			}
			o.names = map[string]bool{}
			for _, owned := range all {
				o.names[owned.Broker] = true
			}
		}
		for key := range changed {
			if !strings.HasPrefix(key, bundlePrefix) {
				continue
			}
			owned, revision, err := get[Ownership](v, key)
			if err != nil {
				return err
			}
			if revision != 0 {
				o.names[owned.Broker] = true
			}
		}
		o.mark = records.Mark()
		return nil
	})
}
