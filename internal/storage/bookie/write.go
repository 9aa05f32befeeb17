package bookie

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/bookie/journal"
)

const (
	// maxAddSize keeps a record within what the file formats can describe.
	maxAddSize = 1 << 30
	// recordCost is roughly the memory that a queued record takes by itself.
	recordCost = 64
	// maxQueuedControls bounds the fences and deletes that wait. They have a
	// bound of their own so that a queue full of adds does not shut them out.
	maxQueuedControls = 1 << 16
)

var (
	errBusy     = fmt.Errorf("%w: its write queue is full", bookiewire.ErrUnavailable)
	errFlushing = fmt.Errorf("%w: its disk is nearly full, and earlier adds may take the rest", bookiewire.ErrUnavailable)
)

// Add implements bookiewire.Bookie. It keeps req.Entries until it calls done,
// and the payloads for longer.
func (b *Bookie) Add(req bookiewire.Add, done func(error)) {
	err := checkEntries(req.Entries)
	b.mu.Lock()
	if err == nil {
		err = b.admit(req, done)
	}
	if err != nil {
		b.stats.AddsRefused++
	}
	b.mu.Unlock()
	if err != nil {
		done(err)
	}
}

func checkEntries(entries []bookiewire.Entry) error {
	if len(entries) == 0 {
		return errors.New("an add needs at least one entry")
	}
	if size := entriesCost(entries); size > maxAddSize {
		return fmt.Errorf("an add of %d bytes is over the limit of %d", size, maxAddSize)
	}
	ledger, previous := entries[0].Ledger, bookiewire.NoEntry
	for i := range entries {
		e := &entries[i]
		if e.Ledger != ledger || e.ID <= previous {
			return fmt.Errorf("an add needs rising entry ids of one ledger, but has %d:%d after %d:%d", e.Ledger, e.ID, ledger, previous)
		}
		if !e.Intact() {
			return fmt.Errorf("%w: entry %d:%d arrived with a wrong checksum", bookiewire.ErrDamaged, e.Ledger, e.ID)
		}
		previous = e.ID
	}
	return checkLedger(ledger)
}

func checkLedger(ledger int64) error {
	if ledger < 0 {
		return fmt.Errorf("ledger id %d is negative", ledger)
	}
	return nil
}

// admit queues an add, or says why not. It needs mu.
func (b *Bookie) admit(req bookiewire.Add, done func(error)) error {
	ledger := req.Entries[0].Ledger
	if err := b.unavailable(); err != nil {
		return err
	}
	if b.state.isDeleted(ledger) || !req.Recovery && b.state.isFenced(ledger) {
		return bookiewire.ErrFenced
	}
	if !req.Recovery && b.state.inLimbo(ledger) {
		return fmt.Errorf("%w: this bookie may have lost the fence of ledger %d", bookiewire.ErrDamaged, ledger)
	}
	cost := recordCost + entriesCost(req.Entries)
	if err := b.checkSpace(cost, req.Reserve); err != nil {
		return err
	}
	if b.stats.QueuedBytes > 0 && b.stats.QueuedBytes+cost > b.opts.MaxQueuedBytes {
		return errBusy
	}
	b.stats.QueuedBytes += cost
	b.unflushed += cost
	b.activity.admitted(ledger)
	b.enqueue(journal.Record{Kind: journal.Add, Ledger: ledger, Entries: req.Entries, Recovery: req.Recovery, Done: done})
	return nil
}

// checkSpace keeps all that is admitted within what the disks can take. It needs mu.
func (b *Bookie) checkSpace(cost int64, reserve bool) error {
	level, budget := spaceReserved, b.space.plain
	if reserve {
		level, budget = spaceExhausted, b.space.reserved
	}
	switch {
	case b.starved || b.space.level >= level || cost > budget:
		return bookiewire.ErrFull
	case cost > budget-b.unflushed:
		b.requestCheckpoint()
		return errFlushing
	}
	return nil
}

// enqueue hands a record to its ledger's journal. It needs mu.
func (b *Bookie) enqueue(r journal.Record) { b.journals[r.Ledger%int64(len(b.journals))].Append(r) }

// Fence implements bookiewire.Bookie.
func (b *Bookie) Fence(ctx context.Context, ledger int64) (int64, error) {
	if err := b.control(ctx, journal.Fence, ledger); err != nil {
		return bookiewire.NoEntry, err
	}
	if err := b.useIndex(ctx); err != nil {
		return bookiewire.NoEntry, err
	}
	defer b.indexUsers.Done()
	_, lac, err := b.end(ledger)
	return lac, err
}

// Delete implements bookiewire.Bookie.
func (b *Bookie) Delete(ctx context.Context, ledger int64) error {
	return b.control(ctx, journal.Delete, ledger)
}

// control journals a fence or a tombstone, and waits for it. It does so even
// for a ledger that is fenced already, since that also waits out earlier adds.
func (b *Bookie) control(ctx context.Context, kind journal.Kind, ledger int64) error {
	if err := errors.Join(ctx.Err(), checkLedger(ledger)); err != nil {
		return err
	}
	result := make(chan error, 1)
	r := journal.Record{Kind: kind, Ledger: ledger, Done: func(err error) { result <- err }}
	b.mu.Lock()
	err := b.unavailable()
	if err == nil && b.queuedControls >= maxQueuedControls {
		err = errBusy
	}
	if err == nil {
		b.queuedControls++
		b.enqueue(r)
		b.state.fence(ledger)
	}
	b.mu.Unlock()
	if err != nil {
		return err
	}
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// commit settles a batch, on its journal's goroutine. It then holds that
// journal back until the write cache has room.
func (b *Bookie) commit(source int, records []journal.Record, end journal.Position, err error) {
	var refusal error
	if errors.Is(err, journal.ErrNoRoom) {
		refusal = bookiewire.ErrFull
		b.requestCheckpoint() // It measures the disk, and may release a file.
	} else if err != nil {
		b.fail(err)
	}
	b.mu.Lock()
	failure := cmp.Or(b.failure, refusal)
	for i := range records {
		r := &records[i]
		cost := entriesCost(r.Entries)
		if r.Kind == journal.Add {
			b.stats.QueuedBytes -= recordCost + cost
			b.activity.settled(r.Ledger)
		} else {
			b.queuedControls--
		}
		if failure != nil {
			continue
		}
		if b.apply(r) {
			b.stats.EntriesAdded += int64(len(r.Entries))
			b.stats.BytesAdded += cost - int64(len(r.Entries))*entryCost
		} else {
			done := r.Done
			r.Done = func(error) { done(bookiewire.ErrFenced) }
		}
	}
	if failure == nil {
		b.applied[source] = end
		b.scheduleCheckpoint(source)
	}
	full := b.cache.full()
	b.mu.Unlock()

	for i := range records {
		records[i].Done(failure)
	}
	if full {
		b.awaitRoom()
	}
}

// apply takes a durable record into memory. It reports false for an add that a
// tombstone overtook. It needs mu.
func (b *Bookie) apply(r *journal.Record) bool {
	switch r.Kind {
	case journal.Add:
		if b.state.isDeleted(r.Ledger) {
			return false
		}
		b.cache.add(r.Entries, r.Recovery)
	case journal.Fence:
		b.state.fence(r.Ledger)
		b.stateChanged = true
	case journal.Delete:
		b.state.delete(r.Ledger)
		b.activity.deleted(r.Ledger)
		b.stateChanged = true
	}
	return true
}

// awaitRoom gives up on a full disk, where it would shut out the deletes that
// free it. No add is admitted then, so memory only moves from queue to cache.
func (b *Bookie) awaitRoom() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.cache.full() && b.failure == nil && !b.starved {
		b.room.Wait()
	}
}
