package bookie

import (
	"errors"

	"geminga/internal/storage/bookie/entrylog"
)

const (
	// tightDiskThreshold is the least compaction threshold when space is short.
	tightDiskThreshold = 0.9
	// minLogRoom is the least free space with which a commit is worth trying.
	minLogRoom = 32 << 10
)

// collect takes one step towards freeing the deadest log: it moves some live
// runs out, or retires the log once the index has none in it. It reports false
// if no log is worth that, or the step cannot be taken for now.
func (a *archive) collect(s space) (worked bool, err error) {
	log, ok := a.deadest(s)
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
	err = a.index.LogRuns(log, 0, func(run entrylog.Run) bool {
		runs, size = append(runs, run), size+run.Size
		return size < maxStepBytes && len(runs) < maxStepRuns
	})
	if err != nil {
		return false, err
	}
	before := a.accounts[log]
	if len(runs) == 0 {
		err = a.retire(log)
	} else {
		err = a.move(runs)
	}
	if errors.Is(err, entrylog.ErrNoRoom) {
		return false, nil
	}
	return a.accounts[log] != before, err
}

func (a *archive) isOpen(log uint64) bool { return a.writer != nil && a.writer.Log() == log }

// deadest returns the log with the lowest live share, if that is below the
// threshold and its live data has somewhere to go. The older wins a tie.
func (a *archive) deadest(s space) (best uint64, ok bool) {
	threshold := a.opts.CompactionThreshold
	if s.level >= spaceTight {
		threshold = max(threshold, tightDiskThreshold)
	}
	for log, account := range a.accounts {
		switch {
		case account.BadRuns > 0 || account.Live+minLogRoom > s.forLog:
			continue
		case account.Data == 0 && (a.isOpen(log) || !a.logs.Has(log)):
			continue // It never had entries; or it went missing unread, and may come back.
		case account.Live > 0 && a.isOpen(log) && account.Data-account.Live < a.opts.EntryLogSize/16:
			continue // Too little to start a new log for.
		}
		share := float64(account.Live) / float64(max(account.Data, 1))
		if account.Flawed && !s.level.full() {
			share = 0 // Its damage, though mended, would send a rebuild into limbo.
		}
		if share < threshold || ok && share == threshold && log < best {
			best, threshold, ok = log, share, true
		}
	}
	return best, ok
}

// move copies a log's first runs to the open log. It stops at a damaged one,
// which stays where it is, so that its readers go on hearing of the damage.
func (a *archive) move(runs []entrylog.Run) error {
	var moved int64
	err := a.write(func(c *change) error {
		for _, run := range runs {
			entries, _ := a.logs.Read([]entrylog.Run{run}) // Only damage to an entry matters.
			if run.Missing(entries) != "" {
				c.suspects = append(c.suspects, run)
				return nil
			}
			// This run and those before it are about to go.
			stays := func(other entrylog.Run) bool { return other.Log != run.Log || other.Offset > run.Offset }
			if err := a.appendEntries(c, a.withoutRepeats(c, entries, stays)); err != nil {
				return err
			}
			c.remove, moved = append(c.remove, run), moved+run.Size
		}
		return nil
	})
	if err == nil {
		a.compacted += moved
	}
	return err
}

// retire removes a log. It carries forward whatever fences, tombstones and marks
// the log held, by writing all of them anew.
func (a *archive) retire(log uint64) error {
	next := a.state.clone()
	next.retired.Add(log)
	return a.write(func(c *change) error {
		if err := a.appendMarks(c, a.marks); err != nil {
			return err
		}
		return a.appendState(c, next)
	})
}
