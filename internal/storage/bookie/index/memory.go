package index

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sync"

	"geminga/internal/storage/bookie/entrylog"
)

// Memory stands in for the disk of one index, for tests and simulation. It
// keeps what was committed from one Open to the next.
type Memory struct {
	mu       sync.Mutex
	current  *memoryIndex
	summary  Summary
	byLedger map[int64][]entrylog.Run
	byLog    map[uint64][]entrylog.Run
}

// NewMemory returns an empty index.
func NewMemory() *Memory {
	return &Memory{
		summary:  Summary{Logs: map[uint64]Log{}},
		byLedger: map[int64][]entrylog.Run{},
		byLog:    map[uint64][]entrylog.Run{},
	}
}

// Open is an Opener. It makes earlier handles fail, so that a bookie that
// should be dead cannot change what its successor sees.
func (m *Memory) Open(string) (Index, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.current = &memoryIndex{m}
	return m.current, nil
}

type memoryIndex struct{ *Memory }

func (x *memoryIndex) locked(do func()) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.current != x {
		return errors.New("index is closed")
	}
	do()
	return nil
}

func byPlace(a, b entrylog.Run) int {
	return cmp.Or(cmp.Compare(a.Log, b.Log), cmp.Compare(a.Offset, b.Offset))
}

func byLast(a, b entrylog.Run) int { return cmp.Or(cmp.Compare(a.Last, b.Last), byPlace(a, b)) }

type order func(a, b entrylog.Run) int

func walk(runs []entrylog.Run, from entrylog.Run, by order, visit func(entrylog.Run) bool) {
	i, _ := slices.BinarySearchFunc(runs, from, by)
	for i < len(runs) && visit(runs[i]) {
		i++
	}
}

func insert[K comparable](m map[K][]entrylog.Run, key K, run entrylog.Run, by order) {
	if i, found := slices.BinarySearchFunc(m[key], run, by); found {
		m[key][i] = run
	} else {
		m[key] = slices.Insert(m[key], i, run)
	}
}

func remove[K comparable](m map[K][]entrylog.Run, key K, run entrylog.Run, by order) {
	if i, found := slices.BinarySearchFunc(m[key], run, by); found {
		m[key] = slices.Delete(m[key], i, i+1)
	}
	if len(m[key]) == 0 {
		delete(m, key)
	}
}

func (x *memoryIndex) Load() (s Summary, err error) {
	err = x.locked(func() {
		s = Summary{maps.Clone(x.summary.Logs), slices.Clone(x.summary.State), slices.Clone(x.summary.Marks), slices.Clone(x.summary.Scrub)}
	})
	return s, err
}

func (x *memoryIndex) Ledgers(visit func(int64) bool) error {
	return x.locked(func() {
		for _, ledger := range slices.Sorted(maps.Keys(x.byLedger)) {
			if !visit(ledger) {
				return
			}
		}
	})
}

func (x *memoryIndex) LedgerRuns(ledger, from int64, visit func(entrylog.Run) bool) error {
	return x.locked(func() { walk(x.byLedger[ledger], entrylog.Run{Last: from}, byLast, visit) })
}

func (x *memoryIndex) LastRun(ledger int64) (run entrylog.Run, ok bool, err error) {
	err = x.locked(func() {
		if runs := x.byLedger[ledger]; len(runs) > 0 {
			run, ok = runs[len(runs)-1], true
		}
	})
	return run, ok, err
}

func (x *memoryIndex) LogRuns(log uint64, from int64, visit func(entrylog.Run) bool) error {
	return x.locked(func() { walk(x.byLog[log], entrylog.Run{Log: log, Offset: from}, byPlace, visit) })
}

func (x *memoryIndex) Commit(b Batch) error {
	return x.locked(func() {
		for _, run := range b.Add {
			insert(x.byLedger, run.Ledger, run, byLast)
			insert(x.byLog, run.Log, run, byPlace)
		}
		for _, run := range b.Remove {
			remove(x.byLedger, run.Ledger, run, byLast)
			remove(x.byLog, run.Log, run, byPlace)
		}
		maps.Copy(x.summary.Logs, b.Logs)
		for _, log := range b.RemoveLogs {
			delete(x.summary.Logs, log)
		}
		if b.State != nil {
			x.summary.State = slices.Clone(b.State)
		}
		if b.Scrub != nil {
			x.summary.Scrub = slices.Clone(b.Scrub)
		}
		if b.Marks != nil {
			x.summary.Marks = slices.Clone(b.Marks)
		}
	})
}

func (x *memoryIndex) Close() error { return x.locked(func() { x.current = nil }) }
