package ledger

import (
	"context"
	"encoding/hex"
	"errors"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/base/wire/bookiewire"
)

// inWorld runs a test in a bubble with three bookies.
func inWorld(t *testing.T, test func(t *testing.T, w *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 3, Options{IDBlock: 4})
		defer w.close()
		test(t, w)
	})
}

func TestQuorumsValidate(t *testing.T) {
	for q, want := range map[Quorums]string{
		{1, 1, 1}: "", {2, 2, 1}: "", {3, 3, 2}: "", {5, 4, 2}: "", {64, 64, 64}: "",
		{}: "at least 1", {3, 2, -1}: "at least 1", {65, 3, 2}: "at most 64",
		{2, 3, 2}: "not exceed the ensemble", {3, 2, 3}: "not exceed the write quorum", {3, 3, 1}: "at least 2",
	} {
		if err := q.Validate(); (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%v: got %v, want %q", q, err, want)
		}
	}
}

func TestWriteSetsWrapAround(t *testing.T) {
	for _, q := range []Quorums{{1, 1, 1}, {5, 3, 2}, {64, 3, 2}, {64, 64, 64}} {
		for entry := range 130 {
			var want positions
			for i := range q.Write {
				want.add((entry + i) % q.Ensemble)
			}
			if got := q.writeSet(int64(entry)); got != want {
				t.Fatalf("%v, entry %d: got %b, want %b", q, entry, got, want)
			}
		}
	}
}

func TestIDsAreNeverReused(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		lost, dropped := memstore.Fault{LoseReply: true}, memstore.Fault{Drop: true}
		w.failCommits(lost, memstore.Fault{}, dropped, lost, memstore.Fault{Delay: 6 * time.Second}, dropped)
		ids := make(chan int64, 100)
		var clients sync.WaitGroup
		for range 4 {
			source := newIDSource(w.store, 3)
			for range 25 {
				clients.Go(func() {
					if id, err := source.take(w.ctx, 0); err == nil {
						ids <- id
					}
				})
			}
		}
		clients.Wait()
		close(ids)
		time.Sleep(time.Minute)
		bound, err := IDBound(w.ctx, w.store)
		must(t, err)
		seen := map[int64]bool{}
		for id := range ids {
			if id < 1 || id >= bound || seen[id] {
				t.Fatalf("id %d: the bound is %d, repeated %t", id, bound, seen[id])
			}
			seen[id] = true
		}
		if len(seen) < 25 {
			t.Fatalf("only %d ids were issued", len(seen))
		}
	})
}

func TestIDsAreAboveTheRequest(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		for _, step := range []struct{ above, id, bound int64 }{
			{-1, 1, 5}, {2, 3, 5}, {0, 4, 5}, {0, 5, 9}, {8, 9, 13}, {100, 101, 105},
		} {
			l, err := w.client.Create(w.ctx, CreateRequest{Quorums: single, Above: step.above})
			must(t, err)
			bound, err := IDBound(w.ctx, w.store)
			must(t, err)
			if l.ID() != step.id || bound != step.bound {
				t.Fatalf("got id %d and bound %d, want %+v", l.ID(), bound, step)
			}
		}
		if l, err := w.client.Create(w.ctx, CreateRequest{Quorums: single, Above: math.MaxInt64}); err == nil {
			t.Fatalf("the counter wrapped around to %d", l.ID())
		}
	})
}

func TestCreatorsShareOneTimeout(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.store.SetFault(func(memstore.Call) memstore.Fault { return memstore.Fault{Delay: time.Hour} })
		start := time.Now()
		var creators sync.WaitGroup
		for range 10 {
			creators.Go(func() {
				if _, err := w.client.Create(w.ctx, CreateRequest{Quorums: single}); !errors.Is(err, meta.ErrUnavailable) {
					t.Errorf("got %v during an outage", err)
				}
			})
		}
		creators.Wait()
		if waited := time.Since(start); waited > memstore.Timeout {
			t.Fatalf("the last creator waited %v", waited)
		}
		w.store.SetFault(nil)
		w.create(single)
	})
}

func TestCreateSettlesLostWrites(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.create(single) // Reserves the ids.
		for _, fault := range []memstore.Fault{{LoseReply: true}, {Drop: true}, {Delay: 6 * time.Second}} {
			w.failCommits(fault)
			_, err := w.client.Open(w.ctx, w.create(single).ID())
			must(t, err)
		}
		if keys := w.keys(recordPrefix); len(keys) != 4 {
			t.Fatalf("four ledgers have the records %v", keys)
		}
	})
}

func TestCreateCommitsWithTheCallersReference(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		req := CreateRequest{Quorums: single, Owner: "not UTF-8: \xff"}
		req.Commit = func(ctx context.Context, id int64, txn meta.Txn) error {
			_, err := w.store.Commit(ctx, txn.And(putIfAbsent("reference", []byte(recordKey(id)))))
			return err
		}
		l, err := w.client.Create(w.ctx, req)
		must(t, err)
		_, err = w.client.Create(w.ctx, req)
		wantError(t, err, meta.ErrConflict)

		reference, err := w.store.Get(w.ctx, "reference")
		must(t, err)
		if keys := w.keys(recordPrefix); !slices.Equal(keys, []string{string(reference.Value)}) {
			t.Fatalf("the records are %v, and the reference is to %s", keys, reference.Value)
		}
		opened, err := w.client.Open(w.ctx, l.ID())
		must(t, err)
		if opened.Owner() != req.Owner {
			t.Fatalf("the owner is %q", opened.Owner())
		}
	})
}

func TestImpossibleLedgersStoreNothing(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		for _, q := range []Quorums{{}, {3, 3, 1}, {4, 3, 2}} {
			if _, err := w.client.Create(w.ctx, CreateRequest{Quorums: q}); err == nil {
				t.Errorf("created a ledger at %v on three bookies", q)
			}
		}
		if keys := w.keys(""); len(keys) > 0 {
			t.Fatalf("stored %v", keys)
		}
	})
}

func TestStoredFormsStayTheSame(t *testing.T) {
	rec, _ := closeAt(End{LastEntry: 2, Length: 30}, nil)(newRecord(Quorums{2, 2, 1}, []bookiewire.BookieID{"a", "b"}, "o"))
	const want = "01" + "0802" + "1002" + "1801" + "2003" + "2804" + "301e" + "3a06120161120162" + "42016f"
	if got := hex.EncodeToString(rec.encode()); got != want || recordKey(42) != "ledgers/000000000000002a" {
		t.Errorf("the record is %s at %s", got, recordKey(42))
	}
	if op := DeleteOp(42); op.Key != "ledger-deletions/000000000000002a" || string(op.Value) != "\x01" {
		t.Errorf("the intent is %+v", op)
	}
}

func TestBadRecordsAreRefused(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		for name, spoil := range map[string]func(*record){
			"no quorums":       func(r *record) { r.quorums = Quorums{} },
			"unknown state":    func(r *record) { r.state = 9 },
			"negative end":     func(r *record) { r.end.LastEntry = -2 },
			"no fragments":     func(r *record) { r.fragments = nil },
			"late start":       func(r *record) { r.fragments[0].first = 1 },
			"fragments repeat": func(r *record) { r.fragments = append(r.fragments, r.fragments[0]) },
			"short ensemble":   func(r *record) { r.quorums.Ensemble = 3 },
			"bookie repeats":   func(r *record) { r.fragments[0].ensemble[1] = "b0" },
		} {
			rec := newRecord(Quorums{2, 2, 2}, []bookiewire.BookieID{"b0", "b1"}, "")
			spoil(&rec)
			w.commit(meta.Put(recordKey(7), rec.encode()))
			if _, err := w.client.Recover(w.ctx, 7); !errors.Is(err, meta.ErrBadRecord) {
				t.Errorf("%s: got %v", name, err)
			}
		}
	})
}

func TestNewLedgersAreAboveEveryBookiesLimbo(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.create(single)
		w.fleet.floor = 129
		if id := w.create(single).ID(); id < 129 {
			t.Errorf("ledger %d would be refused by a bookie in limbo", id)
		}
	})
}
