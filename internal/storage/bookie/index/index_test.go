package index

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"geminga/internal/storage/bookie/entrylog"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}

func collect[K any](t *testing.T, walk func(K, int64, func(entrylog.Run) bool) error, owner K, from int64, limit int) (runs []entrylog.Run) {
	t.Helper()
	must(t, walk(owner, from, func(r entrylog.Run) bool {
		runs = append(runs, r)
		return len(runs) < limit
	}))
	return runs
}

func TestContract(t *testing.T) {
	var (
		wide   = entrylog.Run{Ledger: 1, First: 0, Last: 300, LAC: -1, Log: 1, Offset: 4096, Size: 100}
		nested = entrylog.Run{Ledger: 1, First: 5, Last: 9, LAC: 8, Log: 2, Offset: 4096, Size: 50, Gaps: "\x02"}
		twin   = entrylog.Run{Ledger: 1, First: 0, Last: 300, LAC: -1, Log: 2, Offset: 5000, Size: 100}
		other  = entrylog.Run{Ledger: 1<<63 - 1, First: 0, Last: 0, Log: 1, Offset: 4196, Size: 10}
		flawed = Log{Size: 4, Data: 3, Live: 2, BadRuns: 1, Flawed: true}
	)
	type runs = []entrylog.Run
	for name, open := range map[string]Opener{"memory": NewMemory().Open, "pebble": Pebble(slog.New(slog.DiscardHandler))} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			x, err := open(dir)
			must(t, err)
			summary, err := x.Load()
			must(t, err)
			equal(t, summary, Summary{Logs: map[uint64]Log{}})

			first := Summary{Logs: map[uint64]Log{1: flawed, 2: {Size: 6}}, State: []byte("state"), Marks: []byte("marks"), Scrub: []byte("scrub")}
			must(t, x.Commit(Batch{Summary: first, Add: runs{twin, other, wide, nested}}))
			equal(t, collect(t, x.LedgerRuns, 1, 9, 9), runs{nested, wide, twin})
			equal(t, collect(t, x.LedgerRuns, 1, 10, 1), runs{wide})
			equal(t, collect(t, x.LedgerRuns, 1, 301, 9), runs(nil))
			equal(t, collect(t, x.LedgerRuns, other.Ledger, 0, 9), runs{other})
			equal(t, collect(t, x.LogRuns, 1, 0, 9), runs{wide, other})
			equal(t, collect(t, x.LogRuns, 2, 4097, 9), runs{twin})
			var ledgers []int64
			must(t, x.Ledgers(func(ledger int64) bool {
				ledgers = append(ledgers, ledger)
				return true
			}))
			equal(t, ledgers, []int64{1, other.Ledger})

			revised := wide
			revised.Gaps, revised.Bad = "\x00\x01", "\x04"
			must(t, x.Commit(Batch{
				Summary: Summary{Logs: map[uint64]Log{2: {Size: 7}}, Marks: []byte("later")},
				Add:     runs{twin, revised}, Remove: runs{twin, nested}, RemoveLogs: []uint64{2},
			}))
			must(t, x.Close())
			x, err = open(dir)
			must(t, err)
			summary, err = x.Load()
			must(t, err)
			equal(t, summary, Summary{Logs: map[uint64]Log{1: flawed}, State: []byte("state"), Marks: []byte("later"), Scrub: []byte("scrub")})
			equal(t, collect(t, x.LogRuns, 2, 0, 9), runs(nil))
			for ledger, want := range map[int64]entrylog.Run{0: {}, 1: revised} {
				last, ok, err := x.LastRun(ledger)
				must(t, err)
				equal(t, []any{last, ok}, []any{want, ledger == 1})
			}
			must(t, x.Close())
		})
	}
}

func TestDamagedTableIsAnErrorNotAnEmptyAnswer(t *testing.T) {
	dir, open := t.TempDir(), Pebble(slog.New(slog.DiscardHandler))
	x, err := open(dir)
	must(t, err)
	must(t, x.Commit(Batch{Add: []entrylog.Run{{Ledger: 1, Log: 1}}}))
	must(t, x.(*pebbleIndex).db.Flush())
	must(t, x.Close())

	tables, err := filepath.Glob(filepath.Join(dir, "*.sst"))
	must(t, err)
	data, err := os.ReadFile(tables[0])
	must(t, err)
	data[10] ^= 1
	must(t, os.WriteFile(tables[0], data, 0o600))

	if x, err = open(dir); err == nil {
		err = x.LedgerRuns(1, 0, func(entrylog.Run) bool { return true })
		must(t, x.Close())
	}
	_, next := open(dir)
	if !errors.Is(err, ErrDamaged) || !errors.Is(next, ErrDamaged) {
		t.Fatalf("got %v, and at the next start %v", err, next)
	}
}

func TestIndexWithoutItsEarlierCommitsIsDamaged(t *testing.T) {
	dir, open := t.TempDir(), Pebble(slog.New(slog.DiscardHandler))
	x, err := open(dir)
	must(t, err)
	must(t, x.Commit(Batch{Add: []entrylog.Run{{Ledger: 1, Log: 1}}}))
	must(t, x.(*pebbleIndex).db.Flush())
	must(t, x.Commit(Batch{Add: []entrylog.Run{{Ledger: 2, Log: 2}}}))
	must(t, x.Close())
	logs, err := filepath.Glob(filepath.Join(dir, "*.log"))
	must(t, err)
	for _, flushed := range logs[:len(logs)-1] {
		must(t, os.Remove(flushed))
	}

	// Pebble takes the flush's record for a torn one, and replays its log all the same.
	manifests, err := filepath.Glob(filepath.Join(dir, "MANIFEST-*"))
	must(t, err)
	info, err := os.Stat(manifests[0])
	must(t, err)
	must(t, os.Truncate(manifests[0], info.Size()-1))
	if x, err = open(dir); err == nil {
		defer func() { must(t, x.Close()) }()
		equal(t, len(collect(t, x.LedgerRuns, 1, 0, 9)), 1)
	} else if !errors.Is(err, ErrDamaged) {
		t.Fatal(err)
	}
}

// Pebble stalls writes for good if its compactions are never scheduled.
func TestPebbleCompactsWithoutATicker(t *testing.T) {
	x, err := Pebble(slog.New(slog.DiscardHandler))(t.TempDir())
	must(t, err)
	db := x.(*pebbleIndex).db
	for i := range int64(40) {
		must(t, x.Commit(Batch{Add: []entrylog.Run{{Ledger: 1, Last: i, Log: 1, Offset: i}}}))
		must(t, db.Flush())
	}
	compactions := db.Metrics().Compact.Count
	must(t, x.Close())
	if compactions == 0 {
		t.Fatal("no compaction ran")
	}
}
