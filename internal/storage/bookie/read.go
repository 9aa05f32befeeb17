package bookie

import (
	"context"
	"errors"
	"fmt"

	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/bookie/entrylog"
	"geminga/internal/storage/bookie/journal"
)

// maxReadEntries bounds an answer, and so the time that a read holds mu.
const maxReadEntries = 4096

// Read implements bookiewire.Bookie. It goes to disk for the first entry only,
// and stops before one that it holds, even damaged, but does not have at hand.
func (b *Bookie) Read(ctx context.Context, req bookiewire.Read) ([]bookiewire.Entry, error) {
	if req.Ledger < 0 || req.First < 0 || req.Last < req.First {
		return nil, fmt.Errorf("cannot read entries %d to %d of ledger %d", req.First, req.Last, req.Ledger)
	}
	if req.Fence {
		if err := b.control(ctx, journal.Fence, req.Ledger); err != nil {
			return nil, err
		}
	}
	if err := b.useIndex(ctx); err != nil {
		return nil, err
	}
	defer b.indexUsers.Done()
	a := answer{Read: req, next: req.First}
	err := b.fill(ctx, &a)

	b.mu.Lock()
	defer b.mu.Unlock()
	if errors.Is(err, bookiewire.ErrAbsent) && b.state.inLimbo(req.Ledger) {
		err = fmt.Errorf("%w: this bookie may have lost entry %d:%d", bookiewire.ErrDamaged, req.Ledger, req.First)
	}
	b.stats.EntriesRead += int64(len(a.entries))
	b.stats.BytesRead += int64(a.bytes)
	return a.entries, err
}

func (b *Bookie) fill(ctx context.Context, a *answer) (err error) {
	// Memory comes first. The other way round, a flush in between could hide an entry.
	if deleted := b.takeMemory(a); deleted {
		return bookiewire.ErrAbsent
	}
	var fetched []bookiewire.Entry
	if len(a.entries) == 0 {
		if fetched, err = b.reader.from(ctx, a.Ledger, a.First); err != nil {
			return err
		}
		a.take(fetched)
	}
	for !a.full {
		had := len(a.entries)
		a.take(tail(fetched, a.next))
		b.takeMemory(a)
		a.take(b.reader.cache.from(a.Ledger, a.next))
		if len(a.entries) == had && !b.skipGap(a) {
			break
		}
	}
	return nil
}

func (b *Bookie) takeMemory(a *answer) (deleted bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	deleted = b.state.isDeleted(a.Ledger)
	for more := !deleted; more; {
		more = a.take(b.cache.from(a.Ledger, a.next))
	}
	return deleted
}

// skipGap moves on from an id that is not at hand, if the bookie does not hold it
// but holds another soon after. A gap in one cache or run proves nothing, since
// another may fill it.
func (b *Bookie) skipGap(a *answer) bool {
	if len(a.coming) > 0 || b.reader.holds(a.Ledger, a.next) {
		return false
	}
	last := a.next + min(a.Last-a.next, entrylog.MaxSpan)
	held, err := b.held(bookiewire.List{Ledger: a.Ledger, First: a.next, Last: last}, true)
	if err != nil || held.IsEmpty() {
		return false // The next read starts here, and hears of any error.
	}
	a.coming = held.ToArray()
	missed := a.next
	a.next = int64(a.coming[0])
	return a.next != missed
}

// answer collects entries, within a request's limits.
type answer struct {
	bookiewire.Read
	entries []bookiewire.Entry
	bytes   int
	full    bool
	// next is the only id that may follow. coming is empty, or starts with next
	// and lists the ids that are held for some way.
	next   int64
	coming []uint64
}

// take copies the entries that follow and fit, and reports whether any did.
func (a *answer) take(entries []bookiewire.Entry) bool {
	n := 0
	for ; n < len(entries) && !a.full && entries[n].ID == a.next; n++ {
		have, size := len(a.entries)+n, len(entries[n].Payload)
		if a.full = have > 0 && a.bytes+size > a.MaxBytes; a.full {
			break
		}
		a.bytes, a.full = a.bytes+size, a.next == a.Last || have+1 == maxReadEntries
		a.advance()
	}
	a.entries = append(a.entries, entries[:n]...)
	return n > 0
}

func (a *answer) advance() {
	if len(a.coming) > 1 {
		a.coming = a.coming[1:]
		a.next = int64(a.coming[0])
	} else {
		a.coming, a.next = nil, a.next+1
	}
}
