package bookie

import (
	"errors"
	"slices"
	"time"

	"geminga/internal/storage/bookie/entrylog"
	"geminga/internal/storage/bookie/journal"
)

// journalFilesPerCheckpoint bounds replay, and the files that a journal needs,
// when small batches fill journal blocks faster than the cache.
const journalFilesPerCheckpoint = 3

// flush is the journals' marks, and the entries before them that are not stored.
type flush struct {
	entries *generation
	marks   []journal.Position
}

// scheduleCheckpoint follows a journal's batch. It needs mu.
func (b *Bookie) scheduleCheckpoint(source int) {
	if b.cache.wantsSwap() || b.cache.active().bytes > max(b.space.budget()/2, 0) ||
		b.applied[source].File-b.swapped[source].File >= journalFilesPerCheckpoint {
		b.requestCheckpoint()
	} else if b.flushTimer == nil {
		b.flushTimer = time.AfterFunc(b.opts.FlushInterval, b.requestCheckpoint)
	}
}

func (b *Bookie) requestCheckpoint() {
	select {
	case b.kick <- struct{}{}:
	default:
	}
}

// stopFlushTimer needs mu.
func (b *Bookie) stopFlushTimer() {
	if b.flushTimer != nil {
		b.flushTimer.Stop()
		b.flushTimer = nil
	}
}

// checkpoint moves all that is applied to the archive, and releases the journal
// files that held it. Only the archive's owner calls it. After ErrNoRoom, the
// next one starts with what this one left.
func (b *Bookie) checkpoint() error {
	if b.unfinished != nil {
		if err := b.resume(); err != nil {
			return err
		}
	}
	f, err := b.swap()
	if err != nil {
		return err
	}
	return b.store(f)
}

// resume stores tombstones first, since they are what can make room.
func (b *Bookie) resume() error {
	if err := b.storeState(newGeneration(), nil); err != nil {
		return err
	}
	var needed int64
	for ledger, l := range b.unfinished.entries.ledgers {
		if !b.archive.state.isDeleted(ledger) {
			needed += l.bytes
		}
	}
	if b.opts.measure(true).forLog < needed+minLogRoom {
		return entrylog.ErrNoRoom
	}
	return b.store(b.unfinished)
}

func (b *Bookie) store(f *flush) error {
	if err := b.storeState(f.entries, f.marks); err != nil {
		if errors.Is(err, entrylog.ErrNoRoom) {
			b.starve(f, err)
		}
		return err
	}
	b.unfinished = nil
	b.mu.Lock()
	f.entries.markStored()
	b.starved = false
	b.stats.Checkpoints++
	b.mu.Unlock()
	for i, mark := range f.marks {
		if err := b.journals[i].Release(mark); err != nil {
			return err
		}
	}
	return nil
}

// storeState stores entries and marks together with the state, which by now has
// all that lies before those marks.
func (b *Bookie) storeState(entries *generation, marks []journal.Position) error {
	changed := newState()
	b.mu.Lock()
	if b.stateChanged {
		changed, b.stateChanged = b.state.clone(), false
	}
	b.mu.Unlock()
	err := b.archive.store(entries, changed, encodeMarks(marks))
	if err != nil {
		b.mu.Lock()
		b.stateChanged = true
		b.mu.Unlock()
	}
	return err
}

// starve keeps a flush for later, and takes no add until then.
func (b *Bookie) starve(f *flush, cause error) {
	if b.unfinished == nil {
		b.opts.Logger.Error("a disk is full, so the bookie takes no entries; free some space", "error", cause)
	}
	b.unfinished = f
	b.mu.Lock()
	b.starved = true
	b.mu.Unlock()
	b.room.Broadcast()
}

// swap takes, at one instant, the marks and the entries that lie before them.
func (b *Bookie) swap() (*flush, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.failure != nil {
		// The last generation may not be in the archive, so no mark may pass it.
		return nil, b.failure
	}
	b.stopFlushTimer()
	select {
	case <-b.kick: // This checkpoint serves it.
	default:
	}
	copy(b.swapped, b.applied)
	b.room.Broadcast()
	now := time.Now()
	return &flush{entries: b.cache.swap(now, now.Add(-b.opts.FlushInterval)), marks: slices.Clone(b.applied)}, nil
}
