package bookie

import (
	"fmt"
	"time"

	"geminga/internal/storage/bookie/entrylog"
)

// limboFunc is told of damage, and returns the id below which ledgers enter limbo.
type limboFunc func(damage error) (int64, error)

// recover indexes whatever the logs have committed beyond the index: the last
// step before a crash, or everything if the index was lost. It can be
// interrupted at any point, since limbo is committed with the step that passes
// the damage.
func (a *archive) recover(limbo limboFunc) error {
	logs, limboBefore := a.logs.Logs(), a.state.limboBelow
	if a.marks == nil && len(logs) > 0 {
		a.opts.Logger.Warn("rebuilding the bookie's index from its entry logs", "logs", len(logs))
	}
	if len(logs) == 0 {
		a.scrub.pass = scrubPass{finished: time.Now().UnixMilli()}
	}
	for _, log := range logs {
		a.lastLog = log
		var err error
		if a.state.retired.Contains(log) {
			err = a.unlink([]uint64{log})
		} else {
			err = a.catchUp(log, limbo)
		}
		if err != nil {
			return err
		}
	}
	for log, account := range a.accounts {
		a.lastLog = max(a.lastLog, log)
		// A log that was damaged may have been restored, or not checked to its end.
		if account.Live > 0 && (account.Flawed || !a.logs.Has(log)) {
			a.scrub.suspect(log)
		}
	}
	if !a.state.retired.IsEmpty() {
		a.lastLog = max(a.lastLog, a.state.retired.Maximum())
	}
	if err := a.findMissing(limbo); err != nil {
		return err
	}
	if a.state.limboBelow == limboBefore {
		return nil
	}
	c := newChange()
	if err := a.appendState(c, a.state); err != nil {
		return err
	}
	return a.commit(c)
}

func (a *archive) catchUp(log uint64, limbo limboFunc) error {
	account, known := a.accounts[log]
	found, err := a.logs.Scan(log, max(account.Size, entrylog.Start))
	if err != nil {
		return err
	}
	if found.Damage != nil || found.Short {
		a.scrub.suspect(log)
	}
	if known && found.Size == account.Size {
		return nil // Only a rebuild of the index needs the header.
	}
	logged, err := decodeState(found.State)
	if err != nil {
		return err
	}
	next := a.state.merged(logged)
	if found.Damage != nil {
		bound, err := limbo(found.Damage)
		if err != nil {
			return err
		}
		next.limboBelow = max(next.limboBelow, bound)
	}
	return a.commit(&change{add: found.Runs, sizes: map[uint64]int64{log: found.Size}, state: &next, marks: found.Marks})
}

// findMissing relies on log ids having no gaps: each is indexed or retired. The
// loss of the newest log leaves older marks instead, which the journals either
// make good or report.
func (a *archive) findMissing(limbo limboFunc) error {
	if uint64(len(a.accounts))+a.state.retired.GetCardinality() == a.lastLog {
		return nil
	}
	for log := uint64(1); log < a.lastLog; log++ {
		if _, known := a.accounts[log]; known || a.state.retired.Contains(log) {
			continue
		}
		bound, err := limbo(fmt.Errorf("entry log %016x is missing", log))
		if err != nil {
			return err
		}
		next := a.state.clone()
		next.limboBelow = max(next.limboBelow, bound)
		if err := a.commit(&change{sizes: map[uint64]int64{log: entrylog.Start}, state: &next}); err != nil {
			return err
		}
	}
	return nil
}
