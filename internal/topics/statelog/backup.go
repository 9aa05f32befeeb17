package statelog

import (
	"context"
	"fmt"
	"slices"

	"geminga/internal/base/meta"
	"geminga/internal/storage/ledger"
	"geminga/internal/topics/statelog/statepb"
)

// A backup reads state from where it is stored, so that copying it costs the loop nothing.

// Form says where all the state that was durable at one moment is stored.
type Form struct {
	Folded  []byte   `json:"folded,omitempty"`
	Ledgers []Extent `json:"ledgers,omitempty"`
}

// Extent is the first entries of a state ledger.
type Extent struct {
	Ledger  int64 `json:"ledger"`
	Entries int64 `json:"entries"`
	// Forced says that an accepted loss ended it, so it may have had more.
	Forced bool `json:"forced,omitempty"`
}

// ExtentOf returns the whole of a closed ledger.
func ExtentOf(closed *ledger.Ledger) Extent {
	return Extent{closed.ID(), closed.End().LastEntry + 1, closed.EndForced()}
}

// Durable returns the form that has every write so far completed. Its ledgers are
// deleted once a later snapshot replaces them.
func (l *Log) Durable() Form { return Form{l.durable.Folded, slices.Clone(l.durable.Ledgers)} }

// Read returns what a form holds. open returns a handle that can read an extent.
func (f Form) Read(ctx context.Context, open func(Extent) (*ledger.Ledger, error)) (Contents, error) {
	r := replay{saved: map[Key]Saved{}}
	if f.Folded != nil {
		if err := r.batch(meta.KV{Key: foldedKey, Value: f.Folded}); err != nil {
			return Contents{}, err
		}
	}
	for _, extent := range f.Ledgers {
		opened, err := open(extent)
		if err == nil {
			err = r.extent(ctx, opened, extent, func() {})
		}
		if err != nil {
			return Contents{}, fmt.Errorf("state ledger %d: %w", extent.Ledger, err)
		}
	}
	return Contents{saved: r.saved, lost: r.lost}, nil
}

// Entries returns those of a state ledger that holds the same, but of the cursors only
// the given ones. There are none if there is no such state.
func (c Contents) Entries(cursors []uint64, covers int64) [][]byte {
	kept := map[Key]Saved{}
	for key := range c.saved {
		if key.Kind != statepb.Kind_KIND_CURSOR {
			kept[key] = c.Of(key)
		}
	}
	for _, id := range cursors {
		saved := c.Of(CursorKey(id))
		if saved.Whole && len(saved.Chunks) == 0 { // After a loss. An empty chunk acknowledges nothing.
			saved.Chunks = [][]byte{nil}
		}
		kept[CursorKey(id)] = saved
	}
	var sections []*statepb.Section
	for _, key := range sortedKeys(kept) {
		sections = appendSections(sections, key, kept[key].Chunks, kept[key].Whole)
	}
	if len(sections) == 0 {
		return nil
	}
	return encodeBatches(sections, covers)
}
