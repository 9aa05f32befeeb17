// Package index finds runs of entries in a bookie's entry logs.
//
// Invariants:
//   - A batch is atomic, and durable when Commit returns.
//   - A walk sees one committed state.
//   - A failure to read is an error, never an empty answer.
package index

import (
	"errors"

	"geminga/internal/storage/bookie/entrylog"
)

// ErrDamaged means that an index is of no further use, and must be rebuilt.
var ErrDamaged = errors.New("the index is damaged")

// Opener opens the index in a directory, making an empty one if there is none.
type Opener func(dir string) (Index, error)

// Index is safe for concurrent use, except that commits may not overlap each
// other, and nothing may overlap Close.
// A visit function returns false to stop, and must not call the index.
type Index interface {
	// Load returns everything but the runs.
	Load() (Summary, error)
	// Ledgers visits the ledgers that have runs, rising.
	Ledgers(visit func(ledger int64) bool) error
	// LedgerRuns visits the runs of a ledger whose Last is at least from,
	// ordered by Last and then by place. Runs may overlap.
	LedgerRuns(ledger, from int64, visit func(entrylog.Run) bool) error
	// LastRun returns the run that LedgerRuns would visit last.
	LastRun(ledger int64) (entrylog.Run, bool, error)
	// LogRuns visits the runs in a log, from an offset on, in order.
	LogRuns(log uint64, from int64, visit func(entrylog.Run) bool) error
	Commit(Batch) error
	Close() error
}

// Log accounts for the bytes of an entry log.
type Log struct {
	// Size is how far the log is indexed.
	Size int64
	// Data is the size of all its runs, and Live of those still in the index.
	Data, Live int64
	// BadRuns counts the runs in the index that have bad ids.
	BadRuns int64
	// Flawed means that damage was found in it, whether or not that is mended.
	Flawed bool
}

// Summary is what a bookie loads at start.
type Summary struct {
	Logs map[uint64]Log
	// State, Marks and Scrub are the bookie's own bytes, or nil if never stored.
	State, Marks, Scrub []byte
}

// Batch is a change to an index. Removals apply last.
type Batch struct {
	// Summary holds the logs that changed. Bytes that are nil stay as they are.
	Summary
	// An added run replaces one at the same place.
	Add, Remove []entrylog.Run
	RemoveLogs  []uint64
}

// Find returns the run at a place, if the index still has one.
func Find(x Index, at entrylog.Place) (run entrylog.Run, ok bool, err error) {
	err = x.LogRuns(at.Log, at.Offset, func(found entrylog.Run) bool {
		run, ok = found, found.Place() == at
		return false
	})
	return run, ok, err
}

// Overlapping visits the runs of a ledger that span any id from first to last.
func Overlapping(x Index, ledger, first, last int64, visit func(entrylog.Run)) error {
	return x.LedgerRuns(ledger, first, func(run entrylog.Run) bool {
		if run.First <= last {
			visit(run)
		}
		return run.Last-last < entrylog.MaxSpan
	})
}
