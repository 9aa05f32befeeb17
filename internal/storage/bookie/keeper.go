package bookie

import (
	"slices"
	"time"

	"geminga/internal/storage/bookie/journal"
)

const (
	// journalFilesPerCheckpoint bounds replay, and the files that a journal
	// needs, when small batches fill journal blocks faster than the cache.
	journalFilesPerCheckpoint = 3
	// fullDiskPoll is how often a full disk is measured again.
	fullDiskPoll = time.Second
)

// keep is the keeper's loop. It makes checkpoints, and between them frees space
// in small steps. With neither to do, it sleeps.
func (b *Bookie) keep() {
	for {
		start := time.Now()
		full := b.Stats().DiskFull
		worked, err := b.archive.collect(full)
		if err != nil {
			b.fail(err)
			return
		}
		var again <-chan time.Time
		if full = b.survey(full); worked {
			again = time.After(time.Since(start)) // Half of the disk's time is left to others.
		} else if full {
			again = time.After(fullDiskPoll)
		}
		due := full // Tombstones should free their space without delay.
		select {
		case <-b.stop:
			return
		case <-b.kick:
			due = true
		case <-again:
		}
		if !due {
			continue
		}
		if err := b.checkpoint(); err != nil {
			b.fail(err)
			return
		}
	}
}

// survey refreshes the gauges and the disk space, and reports whether that is
// short.
func (b *Bookie) survey(wasFull bool) bool {
	logs, size, live := b.archive.usage()
	level, dir := b.opts.spaceLevel(wasFull)
	b.mu.Lock()
	b.stats.EntryLogs, b.stats.EntryLogBytes, b.stats.LiveBytes = logs, size, live
	b.stats.CompactedBytes, b.space = b.archive.compacted, level
	b.mu.Unlock()

	full := level != spaceAmple
	if full && !wasFull {
		b.opts.Logger.Warn("a disk is nearly full, so the bookie refuses messages; free some space or delete data", "dir", dir)
	} else if wasFull && !full {
		b.opts.Logger.Info("the bookie has disk space again")
	}
	return full
}

// scheduleCheckpoint follows a journal's batch. It needs mu.
func (b *Bookie) scheduleCheckpoint(source int) {
	if b.cacheFull() || b.applied[source].File-b.swapped[source].File >= journalFilesPerCheckpoint {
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
// files that held it. Only the archive's owner calls it.
func (b *Bookie) checkpoint() error {
	entries, changed, marks, err := b.swap()
	if err != nil {
		return err
	}
	if err := b.archive.store(entries, changed, encodeMarks(marks)); err != nil {
		return err
	}
	for i, mark := range marks {
		if err := b.journals[i].Release(mark); err != nil {
			return err
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stats.Checkpoints++
	return nil
}

// swap takes, at one instant, the marks and everything that lies before them.
// The state is empty if it has not changed.
func (b *Bookie) swap() (*generation, state, []journal.Position, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	changed := newState()
	if b.failure != nil {
		// The previous half may not be in the archive, so no mark may pass it.
		return nil, changed, nil, b.failure
	}
	if b.stateChanged {
		changed, b.stateChanged = b.state.clone(), false
	}
	b.stopFlushTimer()
	select {
	case <-b.kick: // This checkpoint serves it.
	default:
	}
	copy(b.swapped, b.applied)
	b.room.Broadcast()
	return b.cache.swap(), changed, slices.Clone(b.applied), nil
}
