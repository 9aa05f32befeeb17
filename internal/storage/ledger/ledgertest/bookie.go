// Package ledgertest provides in-memory bookies whose calls a test can hold,
// release and fail. They start no goroutine, and work inside testing/synctest.
package ledgertest

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"geminga/internal/base/wire/bookiewire"
)

// Bookie is an in-memory bookiewire.Bookie. It answers at once unless told
// otherwise, and is safe for concurrent use.
type Bookie struct {
	mu      sync.Mutex
	ledgers map[int64]*storedLedger
	rules   [kindCount]rule
	held    []*Call
}

type storedLedger struct {
	entries map[int64]bookiewire.Entry
	lac     int64
	fenced  bool
	deleted bool
	limbo   bool
}

// NewBookie returns an empty bookie.
func NewBookie() *Bookie { return &Bookie{ledgers: map[int64]*storedLedger{}} }

// Add implements bookiewire.Bookie.
func (b *Bookie) Add(req bookiewire.Add, done func(error)) {
	call := &Call{Kind: Add, Add: req, reply: done, effect: func() error { return b.add(req) }}
	if len(req.Entries) > 0 {
		call.Ledger = req.Entries[0].Ledger
	}
	b.receive(call)
}

// Read implements bookiewire.Bookie.
func (b *Bookie) Read(ctx context.Context, req bookiewire.Read) ([]bookiewire.Entry, error) {
	var entries []bookiewire.Entry
	call := &Call{Kind: Read, Ledger: req.Ledger, Read: req, effect: func() (err error) {
		entries, err = b.read(req)
		return err
	}}
	if err := b.await(ctx, call); err != nil {
		return nil, err
	}
	return entries, nil
}

// List implements bookiewire.Bookie.
func (b *Bookie) List(ctx context.Context, req bookiewire.List) (bookiewire.Holding, error) {
	held := bookiewire.Holding{Entries: roaring64.New(), Last: bookiewire.NoEntry}
	call := &Call{Kind: List, Ledger: req.Ledger, effect: func() error {
		l := b.ledger(req.Ledger)
		held.LAC, held.Fenced = l.lac, l.fenced
		for id, e := range l.entries {
			held.Last = max(held.Last, id)
			if req.First <= id && id <= req.Last && e.Intact() {
				held.Entries.Add(uint64(id))
			}
		}
		return nil
	}}
	if err := b.await(ctx, call); err != nil {
		return bookiewire.Holding{}, err
	}
	return held, nil
}

// Fence implements bookiewire.Bookie.
func (b *Bookie) Fence(ctx context.Context, ledger int64) (int64, error) {
	var lac int64
	call := &Call{Kind: Fence, Ledger: ledger, effect: func() error {
		l := b.ledger(ledger)
		l.fenced, lac = true, l.lac
		return nil
	}}
	if err := b.await(ctx, call); err != nil {
		return bookiewire.NoEntry, err
	}
	return lac, nil
}

// Delete implements bookiewire.Bookie.
func (b *Bookie) Delete(ctx context.Context, ledger int64) error {
	return b.await(ctx, &Call{Kind: Delete, Ledger: ledger, effect: func() error {
		b.ledgers[ledger] = &storedLedger{lac: bookiewire.NoEntry, fenced: true, deleted: true}
		return nil
	}})
}

// Ledgers returns the ledgers that hold entries, in order.
func (b *Bookie) Ledgers() []int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	var ids []int64
	for id, l := range b.ledgers {
		if len(l.entries) > 0 {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// Entries returns what the bookie holds of a ledger, in order.
func (b *Bookie) Entries(ledger int64) []bookiewire.Entry {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.ledger(ledger).between(0, 1<<63-1)
}

// Fenced reports whether a ledger is fenced or deleted.
func (b *Bookie) Fenced(ledger int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.ledger(ledger).fenced
}

// Corrupt spoils the checksum of a stored entry. The bookie goes on serving
// it, as if the damage had happened on the way to the reader.
func (b *Bookie) Corrupt(ledger, entry int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	entries := b.ledger(ledger).entries
	if e, ok := entries[entry]; ok {
		e.Checksum++
		entries[entry] = e
	}
}

// Lose forgets an entry, as no real bookie may without saying so.
func (b *Bookie) Lose(ledger, entry int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.ledger(ledger).entries, entry)
}

// Limbo forgets all of a ledger, fence included, and knows that it has.
func (b *Bookie) Limbo(ledger int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.ledgers, ledger)
	b.ledger(ledger).limbo = true
}

// Drop forgets a ledger's entries, as a bookie does with a surplus copy.
func (b *Bookie) Drop(ledger int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	clear(b.ledger(ledger).entries)
}

// The methods below need b.mu.

func (b *Bookie) ledger(id int64) *storedLedger {
	if b.ledgers[id] == nil {
		b.ledgers[id] = &storedLedger{entries: map[int64]bookiewire.Entry{}, lac: bookiewire.NoEntry}
	}
	return b.ledgers[id]
}

func (b *Bookie) add(req bookiewire.Add) error {
	if len(req.Entries) == 0 {
		return nil
	}
	l := b.ledger(req.Entries[0].Ledger)
	if l.deleted || l.fenced && !req.Recovery {
		return bookiewire.ErrFenced
	}
	if l.limbo && !req.Recovery {
		return bookiewire.ErrDamaged
	}
	for _, e := range req.Entries {
		if !e.Intact() {
			return fmt.Errorf("entry %d: %w", e.ID, bookiewire.ErrDamaged)
		}
	}
	for _, e := range req.Entries {
		l.entries[e.ID] = e
		l.lac = max(l.lac, e.LAC)
	}
	return nil
}

func (b *Bookie) read(req bookiewire.Read) ([]bookiewire.Entry, error) {
	l := b.ledger(req.Ledger)
	l.fenced = l.fenced || req.Fence
	if _, ok := l.entries[req.First]; !ok && l.limbo {
		return nil, bookiewire.ErrDamaged
	} else if !ok {
		return nil, bookiewire.ErrAbsent
	}
	entries, size := l.between(req.First, req.Last), 0
	for i, e := range entries {
		if size += len(e.Payload); i > 0 && size > req.MaxBytes {
			return entries[:i], nil
		}
	}
	return entries, nil
}

func (l *storedLedger) between(first, last int64) []bookiewire.Entry {
	var entries []bookiewire.Entry
	for _, id := range slices.Sorted(maps.Keys(l.entries)) {
		if first <= id && id <= last {
			entries = append(entries, l.entries[id])
		}
	}
	return entries
}
