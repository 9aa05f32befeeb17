package bookie

import (
	"context"
	"fmt"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/bookie/entrylog"
)

// List implements bookiewire.Bookie.
func (b *Bookie) List(ctx context.Context, req bookiewire.List) (bookiewire.Holding, error) {
	if req.Ledger < 0 || req.First < 0 || req.Last < req.First || req.Last-req.First >= bookiewire.MaxListSpan {
		return bookiewire.Holding{}, fmt.Errorf("cannot list entries %d to %d of ledger %d", req.First, req.Last, req.Ledger)
	}
	if err := b.useIndex(); err != nil {
		return bookiewire.Holding{}, err
	}
	defer b.indexUsers.Done()
	h := bookiewire.Holding{Entries: roaring64.New(), Last: bookiewire.NoEntry, LAC: bookiewire.NoEntry}
	note := func(entries []bookiewire.Entry) {
		for _, e := range entries {
			h.Last, h.LAC = max(h.Last, e.ID), max(h.LAC, e.LAC)
			if e.ID >= req.First && e.ID <= req.Last {
				h.Entries.Add(uint64(e.ID))
			}
		}
	}
	b.mu.Lock()
	deleted := b.state.isDeleted(req.Ledger)
	for _, g := range [...]*generation{b.cache.active, b.cache.previous} {
		if l := g.ledgers[req.Ledger]; l != nil && !deleted {
			for _, segment := range l.segments {
				note(segment)
			}
		}
	}
	b.mu.Unlock()
	if deleted {
		return h, nil
	}
	var runs []entrylog.Run
	err := b.reader.index.LedgerRuns(req.Ledger, 0, func(run entrylog.Run) bool {
		runs = append(runs, run)
		return true
	})
	if err != nil {
		return bookiewire.Holding{}, indexError(err)
	}
	for _, run := range runs {
		entries, _ := b.reader.logs.Read([]entrylog.Run{run}) // What is damaged is left out.
		note(entries)
	}
	return h, ctx.Err()
}

// Ledgers returns, rising, the ledgers of which the bookie stores entries.
func (b *Bookie) Ledgers(context.Context) ([]int64, error) { return nil, errBusy }

// Mark returns a moment for Drop.
func (b *Bookie) Mark() uint64 { return 0 }

// Drop frees a surplus copy of a ledger, or reports false.
func (b *Bookie) Drop(context.Context, int64, uint64) (dropped bool, err error) { return false, nil }
