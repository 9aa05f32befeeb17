package bookie

import (
	"context"
	"errors"
	"fmt"

	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/bookie/journal"
)

// maxReadEntries bounds an answer, and so the time that a read holds mu.
const maxReadEntries = 4096

// Read implements bookiewire.Bookie. It stops before the first id that it does
// not hold, and goes to disk for the first entry only.
func (b *Bookie) Read(ctx context.Context, req bookiewire.Read) ([]bookiewire.Entry, error) {
	if req.Ledger < 0 || req.First < 0 || req.Last < req.First {
		return nil, fmt.Errorf("cannot read entries %d to %d of ledger %d", req.First, req.Last, req.Ledger)
	}
	if req.Fence {
		if err := b.control(ctx, journal.Fence, req.Ledger); err != nil {
			return nil, err
		}
	}
	// Memory comes first. The other way round, a flush in between could hide an entry.
	a := answer{Read: req}
	if err := b.readMemory(&a); err != nil || len(a.entries) > 0 {
		return a.entries, err
	}
	if err := b.useIndex(); err != nil {
		return nil, err
	}
	defer b.indexUsers.Done()
	entries, err := b.reader.from(ctx, req.Ledger, req.First)
	a.take(entries)

	b.mu.Lock()
	defer b.mu.Unlock()
	if errors.Is(err, bookiewire.ErrAbsent) && b.state.inLimbo(req.Ledger) {
		err = fmt.Errorf("%w: this bookie may have lost entry %d:%d", bookiewire.ErrDamaged, req.Ledger, req.First)
	}
	b.count(&a)
	return a.entries, err
}

func (b *Bookie) readMemory(a *answer) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.unavailable(); err != nil {
		return err
	}
	if b.state.isDeleted(a.Ledger) {
		return bookiewire.ErrAbsent
	}
	for more := true; more; {
		more = a.take(b.cache.from(a.Ledger, a.next()))
	}
	b.count(a)
	return nil
}

// count needs mu.
func (b *Bookie) count(a *answer) {
	b.stats.EntriesRead += int64(len(a.entries))
	b.stats.BytesRead += int64(a.bytes)
}

// useIndex keeps the index open until indexUsers.Done.
func (b *Bookie) useIndex() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	err := b.unavailable()
	if err == nil {
		b.indexUsers.Add(1)
	}
	return err
}

// lastConfirmed relies on a writer's LAC rising with its entry ids.
func (b *Bookie) lastConfirmed(ledger int64) (int64, error) {
	if err := b.useIndex(); err != nil {
		return bookiewire.NoEntry, err
	}
	defer b.indexUsers.Done()
	b.mu.Lock()
	lac, deleted := b.cache.lac(ledger), b.state.isDeleted(ledger)
	b.mu.Unlock()
	if deleted {
		return bookiewire.NoEntry, nil
	}
	run, ok, err := b.reader.index.LastRun(ledger)
	if err != nil {
		return bookiewire.NoEntry, indexError(err)
	}
	if ok {
		lac = max(lac, run.LAC)
	}
	return lac, nil
}

// answer collects consecutive entries, within a request's limits.
type answer struct {
	bookiewire.Read
	entries []bookiewire.Entry
	bytes   int
}

func (a *answer) next() int64 { return a.First + int64(len(a.entries)) }

// take copies the entries that fit, and reports whether more might.
func (a *answer) take(entries []bookiewire.Entry) bool {
	n := 0
	for ; n < len(entries); n++ {
		e, have := &entries[n], len(a.entries)+n
		if e.ID != a.First+int64(have) || e.ID > a.Last || have == maxReadEntries ||
			have > 0 && a.bytes+len(e.Payload) > a.MaxBytes {
			break
		}
		a.bytes += len(e.Payload)
	}
	a.entries = append(a.entries, entries[:n]...)
	return n > 0
}
