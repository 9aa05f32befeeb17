package bookie

import (
	"fmt"
	"slices"

	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/bookie/entrylog"
	"geminga/internal/storage/bookie/index"
)

// copies is what the entry logs have of a range of one ledger.
type copies struct {
	// intact holds the ids that have just been read and verified.
	intact map[int64]bool
	// suspects are the runs that did not yield all that they hold.
	suspects []entrylog.Run
}

// findCopies reads the runs that it wants, of those spanning any id from first
// to last. It trusts no copy unread, since its callers let go of another.
func (a *archive) findCopies(ledger, first, last int64, wants func(entrylog.Run) bool) (found copies) {
	var runs []entrylog.Run
	err := index.Overlapping(a.index, ledger, first, last, func(run entrylog.Run) {
		if wants(run) {
			runs = append(runs, run)
		}
	})
	if err != nil || len(runs) == 0 {
		return found // Knowing of no copy costs only space.
	}
	found.intact = map[int64]bool{}
	for _, run := range runs {
		entries, _ := a.logs.Read([]entrylog.Run{run}) // Missing tells the same.
		for i := range entries {
			found.intact[entries[i].ID] = true
		}
		if run.Bad != "" || run.Missing(entries) != "" {
			found.suspects = append(found.suspects, run)
		}
	}
	return found
}

// withoutRepeats returns the entries that have no good copy in a run that
// counts. They are of one ledger, with rising ids.
func (a *archive) withoutRepeats(c *change, entries []bookiewire.Entry, counts func(entrylog.Run) bool) []bookiewire.Entry {
	found := a.findCopies(entries[0].Ledger, entries[0].ID, lastID(entries), func(run entrylog.Run) bool {
		for i, _ := search(entries, run.First); i < len(entries) && entries[i].ID <= run.Last; i++ {
			if run.Holds(entries[i].ID) {
				return counts(run)
			}
		}
		return false
	})
	if c.suspects = append(c.suspects, found.suspects...); len(found.intact) == 0 {
		return entries
	}
	return slices.DeleteFunc(slices.Clone(entries), func(e bookiewire.Entry) bool { return found.intact[e.ID] })
}

// review reads runs again, and has the index say what is true of them. An id
// stays bad, and keeps its log from being compacted, until it reads well or has
// a good copy: its bytes may be all that there is, or may be restored (P4).
func (a *archive) review(suspects []entrylog.Run) error {
	c, seen := newChange(), map[entrylog.Place]bool{}
	changed := map[entrylog.Place]bool{}
	for _, suspect := range suspects {
		if seen[suspect.Place()] {
			continue
		}
		seen[suspect.Place()] = true
		run, ok, err := index.Find(a.index, suspect.Place())
		if err != nil {
			return err
		}
		if !ok {
			continue
		}
		next, cause := a.examine(run, changed)
		if next == run {
			continue
		}
		changed[run.Place()] = true
		if next.Empty() {
			c.remove = append(c.remove, run)
		} else {
			c.revise = append(c.revise, revision{run, next})
		}
		if cause != nil {
			a.noteFlaw(c, run.Log, cause)
		}
		if next.WorseThan(run) {
			a.damage++
		}
	}
	if len(changed) == 0 {
		return nil
	}
	return a.commit(c)
}

// examine returns a run as it should be indexed, and what is wrong with it. It
// does not rely on runs that have changed but are not yet committed.
func (a *archive) examine(run entrylog.Run, changed map[entrylog.Place]bool) (entrylog.Run, error) {
	entries, err := a.logs.Read([]entrylog.Run{run})
	if err != nil && !entrylog.Lasting(err) {
		return run, nil
	}
	if run.Bad = run.Missing(entries); run.Bad == "" {
		return run, err
	}
	others := a.findCopies(run.Ledger, run.First, run.Last, func(other entrylog.Run) bool {
		return other.Place() != run.Place() && !changed[other.Place()]
	})
	if err == nil {
		err = fmt.Errorf("the record at offset %d lacks entries of ledger %d", run.Offset, run.Ledger)
	}
	return run.Mended(func(id int64) bool { return others.intact[id] }), err
}

// noteFlaw has a change remember that a log is damaged. The first time, it also
// has the rest of the log checked.
func (a *archive) noteFlaw(c *change, log uint64, cause error) {
	if a.accounts[log].Flawed || c.flawed[log] {
		return
	}
	c.flawed[log] = true
	a.damage++
	a.scrub.suspect(log)
	a.opts.Logger.Error("an entry log is damaged; what it lost reads as damaged until it is copied from another bookie, or the file is restored",
		"log", fmt.Sprintf("%016x", log), "error", cause)
}
