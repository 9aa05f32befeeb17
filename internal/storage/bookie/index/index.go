// Package index finds runs of entries in a bookie's entry logs.
//
// Invariants:
//   - A batch is atomic, and durable when Commit returns.
//   - A walk sees one committed state.
//   - A failure to read is an error, never an empty answer.
package index

import (
	"geminga/internal/storage/bookie/entrylog"
)

// Opener opens the index in a directory, making an empty one if there is none.
type Opener func(dir string) (Index, error)

// Index is safe for concurrent use, except that nothing may overlap Close.
// A visit function returns false to stop, and must not call the index.
type Index interface {
	// Load returns everything but the runs.
	Load() (Summary, error)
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
}

// Summary is what a bookie loads at start.
type Summary struct {
	Logs map[uint64]Log
	// State and Marks are the bookie's own bytes, or nil if never stored.
	State, Marks []byte
}

// Batch is a change to an index. Removals apply last.
type Batch struct {
	// Summary holds the logs that changed. A nil State or Marks is left as it is.
	Summary
	Add, Remove []entrylog.Run
	RemoveLogs  []uint64
}
