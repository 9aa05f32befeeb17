package bookie

import (
	"geminga/internal/storage/bookie/entrylog"
)

const (
	// compactionStep bounds the bytes copied while a checkpoint may be waiting.
	compactionStep = 4 << 20
	// fullDiskThreshold is the least compaction threshold on a full disk.
	fullDiskThreshold = 0.8
)

// collect takes one step towards freeing the deadest log: it moves some live
// runs out, or retires the log once the index has none in it. It reports false
// if no log is worth that.
func (a *archive) collect(diskFull bool) (bool, error) {
	threshold := a.opts.CompactionThreshold
	if diskFull {
		threshold = max(threshold, fullDiskThreshold)
	}
	log, ok := a.deadest(threshold)
	if !ok {
		return false, nil
	}
	if a.isOpen(log) {
		if err := a.seal(); err != nil {
			return false, err
		}
	}
	var runs []entrylog.Run
	var size int64
	err := a.index.LogRuns(log, 0, func(run entrylog.Run) bool {
		runs, size = append(runs, run), size+run.Size
		return size < compactionStep
	})
	switch {
	case err != nil:
		return false, err
	case len(runs) == 0:
		return true, a.retire(log)
	}
	return true, a.move(runs)
}

func (a *archive) isOpen(log uint64) bool { return a.writer != nil && a.writer.Log() == log }

// deadest returns the log with the lowest live share, if that is below a
// threshold. The older wins a tie.
func (a *archive) deadest(threshold float64) (best uint64, ok bool) {
	for log, account := range a.accounts {
		switch {
		case account.Live > 0 && a.stuck[log]:
			continue
		case account.Data == 0 && (a.isOpen(log) || !a.logs.Has(log)):
			continue // It never had entries; or it went missing unread, and may come back.
		case account.Live > 0 && a.isOpen(log) && account.Data-account.Live < a.opts.EntryLogSize/16:
			continue // Too little to start a new log for.
		}
		share := float64(account.Live) / float64(max(account.Data, 1))
		if share < threshold || ok && share == threshold && log < best {
			best, threshold, ok = log, share, true
		}
	}
	return best, ok
}

// move copies runs to the open log. A damaged one stays where it is, so that
// its readers go on hearing of the damage.
func (a *archive) move(runs []entrylog.Run) error {
	c := newChange()
	for _, run := range runs {
		entries, err := a.logs.Read([]entrylog.Run{run})
		if err != nil {
			a.opts.Logger.Error("an entry log cannot be compacted, and stays until its ledgers are deleted",
				"ledger", run.Ledger, "error", err)
			a.stuck[run.Log] = true
			break
		}
		if err := a.appendEntries(c, entries); err != nil {
			return err
		}
		c.remove = append(c.remove, run)
		a.compacted += run.Size
	}
	return a.commit(c)
}

// retire removes a log. It carries forward whatever fences, tombstones and marks
// the log held, by writing all of them anew.
func (a *archive) retire(log uint64) error {
	c, next := newChange(), a.state.clone()
	next.retired.Add(log)
	if err := a.appendState(c, next); err != nil {
		return err
	}
	if err := a.appendMarks(c, a.marks); err != nil {
		return err
	}
	return a.commit(c)
}
