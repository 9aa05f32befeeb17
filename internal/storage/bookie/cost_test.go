package bookie

import (
	"sync/atomic"
	"testing"

	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/bookie/entrylog"
	"geminga/internal/storage/bookie/index"
)

// Only the write cache allocates, and that once in hundreds of entries. A disk in
// memory would add its own, so this one is real.
func TestAnAddAllocatesNothing(t *testing.T) {
	b, err := Open(diskOptions(t))
	must(t, err)
	defer func() { must(t, b.Close()) }()
	const runs, perAdd = 30, 10
	all, result := make([]bookiewire.Entry, (runs+1)*perAdd), make(chan error, 1)
	for i := range all {
		all[i] = bookiewire.Entry{Ledger: 1, ID: int64(i), Payload: make([]byte, 128)}
		all[i].Seal()
	}
	done := func(err error) { result <- err }
	allocs := testing.AllocsPerRun(runs, func() {
		b.Add(bookiewire.Add{Entries: all[:perAdd]}, done)
		all = all[perAdd:]
		must(t, <-result)
	})
	if allocs > 0 {
		t.Fatalf("%v allocations for each add", allocs)
	}
}

// countingIndex counts the runs that lookups by ledger visit.
type countingIndex struct {
	index.Index
	visits *atomic.Int64
}

func (x countingIndex) LedgerRuns(ledger, from int64, visit func(entrylog.Run) bool) error {
	return x.Index.LedgerRuns(ledger, from, func(run entrylog.Run) bool {
		x.visits.Add(1)
		return visit(run)
	})
}

func TestReadingInOrderVisitsEachRunOnlyAFewTimes(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		const count = 64
		r.opts.EntryLogSize = 0
		r.open()
		payload := make([]byte, 33<<10) // Each is a run of its own.
		for id := range int64(count) {
			e := bookiewire.Entry{Ledger: 1, ID: id, Payload: payload}
			e.Seal()
			must(t, add(r.Bookie, bookiewire.Add{Entries: []bookiewire.Entry{e}}))
		}
		r.stop()

		var visits atomic.Int64
		r.opts.OpenIndex = func(dir string) (index.Index, error) {
			x, err := r.index.Open(dir)
			return countingIndex{x, &visits}, err
		}
		var err error
		r.Bookie, err = Open(r.opts)
		must(t, err)
		for next := int64(0); next < count; {
			got, err := r.Read(t.Context(), bookiewire.Read{Ledger: 1, First: next, Last: count - 1, MaxBytes: 256 << 10})
			must(t, err)
			next += int64(len(got))
			wantIDs(t, []int64{lastID(got)}, []int64{next - 1})
		}
		if n := visits.Load(); n > 4*count {
			t.Fatalf("%d visits to read %d runs", n, count)
		}
	})
}
