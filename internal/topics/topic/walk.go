package topic

import (
	"context"
	"errors"
	"slices"

	"geminga/internal/base/entry"
)

// A walk backwards reads windows of entries, which grow while they are small.
const maxWindowEntries, maxWindowBytes = 256, 4 << 20

var errWalkedEnough = errors.New("the walk has ended")

// Walk is a partition at one moment, from a place in it, for an operator to read either
// way. Below the log it has the survivors of compaction. Like a History, it holds nothing back.
type Walk struct {
	// Oldest is the id of the first entry, and Next lies above the last and not above any to come.
	Oldest, Next entry.ID
	// Start is the index below which messages count as deleted.
	Start int64
	// History is for Overtook.
	History *History

	// at is the first entry with the id or a higher one.
	at    int64
	exact bool
}

// WalkFrom returns a walk from an id, which need not be an entry's.
func (t *Topic) WalkFrom(id entry.ID) (w *Walk, err error) {
	err = t.call(func() error {
		if t.stream.Volatile() {
			return errVolatile
		}
		h := t.history(t.stream.View())
		w = &Walk{Oldest: t.stream.At(h.first.Ordinal), Next: t.stream.At(h.end), Start: h.Start, History: h}
		w.at, w.exact = t.stream.Find(id)
		if oldest := h.log.Next(0); oldest < w.survivorsEnd() {
			w.Oldest = h.log.ID(oldest)
			if at, exact := h.log.Find(id); at < w.survivorsEnd() {
				w.at, w.exact = at, exact
			}
		}
		return nil
	})
	return w, err
}

func (w *Walk) survivorsEnd() int64 { return min(w.History.log.Horizon(), w.History.first.Ordinal) }

// Forward visits the entries with the walk's id or a higher one, until visit returns false.
// It skips those that are wholly deleted, of which a ledger that is still kept may have many.
func (w *Walk) Forward(ctx context.Context, visit func(Stored) bool) error {
	h := w.History
	from := max(w.at, h.view.Floor().Ordinal)
	for at := from; at < w.survivorsEnd(); {
		survivors, next, err := h.log.Read(ctx, at, maxWindowEntries)
		if err != nil {
			return err
		}
		for _, s := range survivors {
			if s.Ordinal < w.survivorsEnd() && !visit(Stored{h.log.ID(s.Ordinal), s.Entry}) {
				return nil
			}
		}
		at = next
	}
	_, err := w.scan(ctx, max(from, h.view.First()), h.view.End(), visit)
	return err
}

func (w *Walk) scan(ctx context.Context, first, end int64, visit func(Stored) bool) (whole bool, _ error) {
	view := w.History.view
	err := view.Scan(ctx, first, end, func(ordinal int64, e entry.Entry) error {
		if !visit(Stored{view.ID(ordinal), e}) {
			return errWalkedEnough
		}
		return nil
	})
	if errors.Is(err, errWalkedEnough) {
		return false, nil
	}
	return true, err
}

// Backward visits the entries with the walk's id or a lower one, newest first, until visit returns false.
func (w *Walk) Backward(ctx context.Context, visit func(Stored) bool) error {
	h, end := w.History, w.at
	if w.exact {
		end++
	}
	for size := int64(1); end > h.view.First(); {
		var window []Stored
		first, bytes := max(end-size, h.view.First()), 0
		whole, err := w.scan(ctx, first, end, func(s Stored) bool {
			window, bytes = append(window, s), bytes+len(s.Entry)
			return size == 1 || bytes <= maxWindowBytes
		})
		if err != nil {
			return err
		}
		if !whole {
			size = 1
			continue
		}
		for _, s := range slices.Backward(window) {
			if !visit(s) {
				return nil
			}
		}
		if end = first; bytes < maxWindowBytes/8 {
			size = min(4*size, maxWindowEntries)
		}
	}
	return w.backwardAmongSurvivors(ctx, min(end, w.survivorsEnd()), visit)
}

func (w *Walk) backwardAmongSurvivors(ctx context.Context, end int64, visit func(Stored) bool) error {
	for log := w.History.log; ; {
		id := log.Before(end)
		if id == entry.Earliest {
			return nil
		}
		end, _ = log.Find(id)
		survivors, _, err := log.Read(ctx, end, 1)
		if err != nil || len(survivors) > 0 && !visit(Stored{id, survivors[0].Entry}) {
			return err
		}
	}
}
