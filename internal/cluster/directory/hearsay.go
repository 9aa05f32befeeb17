package directory

import (
	"context"
	"maps"
	"strings"

	"geminga/internal/base/bundle"
	"geminga/internal/cluster/directory/directorypb"
	"geminga/internal/topics/catalog"
)

// Mark says how far a directory has followed one namespace's changes of owner.
type Mark struct {
	Namespace catalog.ID `json:"namespaceId"`
	Epoch     int32      `json:"epoch"`
}

// Marks returns one for each namespace that has had an owner.
func (d *Directory) Marks() ([]Mark, error) {
	return read(d, func(v view) ([]Mark, error) {
		records, err := v.records.List(epochPrefix)
		marks := make([]Mark, len(records))
		for i := 0; i < len(records) && err == nil; i++ {
			last, _ := records[i].Value.(*directorypb.Epoch)
			marks[i].Epoch = last.GetLast()
			marks[i].Namespace, err = catalog.ParseID(strings.TrimPrefix(records[i].Key, epochPrefix))
		}
		return marks, err
	})
}

// Since returns the ownerships on record that are later than a mark.
func (d *Directory) Since(mark Mark) ([]Handover, error) {
	return read(d, func(v view) (later []Handover, _ error) {
		if last, err := v.lastEpoch(mark.Namespace); err != nil || last <= mark.Epoch {
			return nil, err
		}
		ownerships, err := v.ownerships(bundlesOf(mark.Namespace))
		for _, o := range ownerships {
			if o.Epoch <= mark.Epoch {
				continue
			}
			if owner, err := v.broker(o.Broker); err == nil {
				later = append(later, Handover{Ownership: o, To: owner.Address})
			}
		}
		return later, err
	})
}

// Hear takes a peer's word for a change of owner, until the records show it.
// That is how a broker cut off from the store learns what it has lost.
func (d *Directory) Hear(h Handover) {
	if d.shows(h.Ownership) {
		return
	}
	h.revision = 0
	d.mu.Lock()
	news := h.Epoch > d.hearsay[h.Namespace][h.Range].Epoch
	if news {
		if d.hearsay[h.Namespace] == nil {
			d.hearsay[h.Namespace] = map[bundle.Range]Handover{}
		}
		d.hearsay[h.Namespace][h.Range] = h
	}
	d.mu.Unlock()
	if news {
		select {
		case d.heard <- struct{}{}:
		default:
		}
	}
}

// Heard has a token when there is new hearsay. It is for one reader.
func (d *Directory) Heard() <-chan struct{} { return d.heard }

// ForgetHearsay drops what the records have caught up with.
func (d *Directory) ForgetHearsay() { d.forget(d.shows) }

// SettleHearsay catches up with the store if there is hearsay, and drops all that
// was heard before. The records never show what a restore or a deletion has undone.
func (d *Directory) SettleHearsay(ctx context.Context) error {
	heard := map[BundleID]int32{}
	d.mu.Lock()
	for _, ranges := range d.hearsay {
		for _, h := range ranges {
			heard[h.BundleID] = h.Epoch
		}
	}
	d.mu.Unlock()
	if len(heard) == 0 {
		return nil
	}
	if err := d.Barrier(ctx); err != nil {
		return err
	}
	d.forget(func(o Ownership) bool { return heard[o.BundleID] == o.Epoch })
	return nil
}

func (d *Directory) forget(chosen func(Ownership) bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for namespace, ranges := range d.hearsay {
		maps.DeleteFunc(ranges, func(_ bundle.Range, h Handover) bool { return chosen(h.Ownership) })
		if len(ranges) == 0 {
			delete(d.hearsay, namespace)
		}
	}
}

func (d *Directory) shows(o Ownership) bool {
	last, _ := read(d, func(v view) (int32, error) { return v.lastEpoch(o.Namespace) })
	return last >= o.Epoch
}
