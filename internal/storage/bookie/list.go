package bookie

import (
	"context"
	"fmt"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/bookie/entrylog"
	"geminga/internal/storage/bookie/index"
)

// Everything here looks at memory and then at the index. The other way round, a
// flush in between could hide an entry. Stored generations do not count, since
// they would cover up damage to the copy that will outlast them.

// List implements bookiewire.Bookie. It reads no entry log.
func (b *Bookie) List(ctx context.Context, req bookiewire.List) (bookiewire.Holding, error) {
	if req.Ledger < 0 || req.First < 0 || req.Last < req.First || req.Last-req.First >= bookiewire.MaxListSpan {
		return bookiewire.Holding{}, fmt.Errorf("cannot list entries %d to %d of ledger %d; ask for a range of 1 to %d",
			req.First, req.Last, req.Ledger, bookiewire.MaxListSpan)
	}
	if err := b.useIndex(ctx); err != nil {
		return bookiewire.Holding{}, err
	}
	defer b.indexUsers.Done()
	b.mu.Lock()
	h := bookiewire.Holding{Fenced: b.state.isDeleted(req.Ledger) || b.state.fenced.Contains(uint64(req.Ledger))}
	b.mu.Unlock()
	var err error
	if h.Entries, err = b.held(req, false); err == nil {
		h.Last, h.LAC, err = b.end(req.Ledger)
	}
	return h, err
}

// held returns the ids that the bookie has in a range, with or without those
// known to be damaged. It needs useIndex.
func (b *Bookie) held(span bookiewire.List, withBad bool) (*roaring64.Bitmap, error) {
	var ids []uint64
	b.mu.Lock()
	deleted := b.state.isDeleted(span.Ledger)
	for g := range b.cache.unstored {
		if l := g.ledgers[span.Ledger]; l != nil {
			ids = l.appendIDs(ids, span.First, span.Last)
		}
	}
	b.mu.Unlock()
	if deleted {
		return roaring64.New(), nil
	}
	set := roaring64.BitmapOf(ids...)
	err := index.Overlapping(b.reader.index, span.Ledger, span.First, span.Last, func(run entrylog.Run) {
		ids = ids[:0]
		for id := range run.Held() {
			if id >= span.First && id <= span.Last && (withBad || !run.IsBad(id)) {
				ids = append(ids, uint64(id))
			}
		}
		set.AddMany(ids)
	})
	if err != nil {
		return nil, indexError(err)
	}
	return set, nil
}

// end returns a ledger's highest entry and LAC. It relies on a writer's LAC
// rising with its entry ids, and needs useIndex.
func (b *Bookie) end(ledger int64) (last, lac int64, err error) {
	last, lac = bookiewire.NoEntry, bookiewire.NoEntry
	b.mu.Lock()
	deleted := b.state.isDeleted(ledger)
	for g := range b.cache.unstored {
		if l := g.ledgers[ledger]; l != nil && !deleted {
			last, lac = max(last, l.last()), max(lac, l.lac)
		}
	}
	b.mu.Unlock()
	if deleted {
		return last, lac, nil
	}
	run, ok, err := b.reader.index.LastRun(ledger)
	if err != nil {
		return bookiewire.NoEntry, bookiewire.NoEntry, indexError(err)
	}
	if ok {
		last, lac = max(last, run.Last), max(lac, run.LAC)
	}
	return last, lac, nil
}

// Ledgers returns, rising, the ledgers of which the bookie stores entries.
func (b *Bookie) Ledgers(ctx context.Context) ([]int64, error) {
	if err := b.useIndex(ctx); err != nil {
		return nil, err
	}
	defer b.indexUsers.Done()
	var ledgers []int64
	b.mu.Lock()
	deleted := b.state.deleted.Clone()
	for g := range b.cache.unstored {
		for ledger := range g.ledgers {
			ledgers = append(ledgers, ledger)
		}
	}
	b.mu.Unlock()
	err := b.reader.index.Ledgers(func(ledger int64) bool {
		ledgers = append(ledgers, ledger)
		return ctx.Err() == nil
	})
	if err != nil {
		return nil, indexError(err)
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	slices.Sort(ledgers)
	return slices.DeleteFunc(slices.Compact(ledgers), func(ledger int64) bool { return deleted.Contains(uint64(ledger)) }), nil
}

// useIndex keeps the index open until indexUsers.Done.
func (b *Bookie) useIndex(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	err := b.unavailable()
	if err == nil {
		b.indexUsers.Add(1)
	}
	return err
}
