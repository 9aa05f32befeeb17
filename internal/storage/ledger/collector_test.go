package ledger

import (
	"bytes"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/ledger/ledgertest"
)

// written returns the id of a new ledger with one entry.
func (w *world) written(q Quorums) int64 {
	l := w.create(q)
	w.newAuthor(l).append(1)
	return l.ID()
}

func (w *world) collect() {
	w.client.Collect()
	synctest.Wait()
}

// wantOnly checks which ledgers have a record, and how many intents are left.
func (w *world) wantOnly(intents int, ids ...int64) {
	w.t.Helper()
	var want []string
	for _, id := range ids {
		want = append(want, recordKey(id))
	}
	if records, left := w.keys(recordPrefix), w.keys(intentPrefix); !slices.Equal(records, want) || len(left) != intents {
		w.t.Fatalf("got the records %v and the intents %v, want %v and %d", records, left, want, intents)
	}
}

func (w *world) wantData(bookie int, ids ...int64) {
	w.t.Helper()
	if got := w.bookies[bookie].Ledgers(); !slices.Equal(got, ids) {
		w.t.Fatalf("bookie %d holds the ledgers %v, want %v", bookie, got, ids)
	}
}

func TestCollectorDeletesOnlyWhatIsIntended(t *testing.T) {
	inWorld(t, func(_ *testing.T, w *world) {
		kept := w.written(Quorums{3, 3, 2})
		for range meta.MaxTxnOps + 1 {
			w.commit(DeleteOp(w.written(Quorums{3, 3, 2})))
		}
		w.commit(DeleteOp(9999)) // It has no record.
		w.collect()
		w.wantOnly(0, kept)
		for i := range w.bookies {
			w.wantData(i, kept)
		}
	})
}

func TestCollectorWaitsForEveryBookie(t *testing.T) {
	for name, trouble := range map[string]func(*ledgertest.Bookie){
		"failing": func(b *ledgertest.Bookie) { b.Fail(bookiewire.ErrUnavailable) },
		"silent":  func(b *ledgertest.Bookie) { b.Hold() },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, func(_ *testing.T, w *world) {
				stuck, free := w.written(Quorums{3, 3, 2}), w.written(single)
				trouble(w.bookies[1])
				w.commit(DeleteOp(stuck), DeleteOp(free))
				w.collect()
				time.Sleep(10 * time.Minute)
				w.wantOnly(1, stuck)
				w.wantData(1, stuck)
				w.wantData(2)

				w.bookies[1].Release()
				time.Sleep(2 * time.Minute)
				w.wantOnly(0)
				w.wantData(1)
			})
		})
	}
}

func TestCollectorBacksOffAndThenRests(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		id := w.written(single)
		w.commit(DeleteOp(id))
		var calls atomic.Int64
		w.store.SetFault(func(memstore.Call) memstore.Fault {
			calls.Add(1)
			return memstore.Fault{}
		})
		w.store.SetDown(true)
		w.collect()
		time.Sleep(10 * time.Minute)
		if n := calls.Load(); n < 10 || n > 25 {
			t.Fatalf("%d calls in an outage of ten minutes", n)
		}
		w.wantData(0, id)

		w.store.SetDown(false)
		time.Sleep(2 * time.Minute)
		w.wantOnly(0)
		calls.Store(0)
		time.Sleep(24 * time.Hour)
		if n := calls.Load(); n > 0 {
			t.Fatalf("%d calls while idle", n)
		}
	})
}

func TestCollectorSurvivesLostWrites(t *testing.T) {
	inWorld(t, func(_ *testing.T, w *world) {
		w.commit(DeleteOp(w.written(single)))
		w.failCommits(memstore.Fault{Drop: true}, memstore.Fault{LoseReply: true})
		w.collect()
		time.Sleep(time.Second)
		w.wantOnly(0)
	})
}

func TestTheNextClientFinishesDeleting(t *testing.T) {
	inWorld(t, func(_ *testing.T, w *world) {
		id := w.written(single)
		w.commit(DeleteOp(id))
		w.bookies[0].Hold()
		w.collect()
		w.client.Close()
		w.bookies[0].Fail(bookiewire.ErrUnavailable)
		w.bookies[0].Release()
		w.collect()
		w.wantOnly(1, id)

		w.client = NewClient(w.store, w.fleet, Options{Logger: quiet})
		synctest.Wait()
		w.wantOnly(0)
		w.wantData(0)
	})
}

func TestCollectorSeesChangesDuringAPass(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		first, second := w.written(single), w.written(single)
		w.commit(DeleteOp(first))
		w.bookies[0].Hold()
		w.collect()

		rec, err := w.client.load(w.ctx, first)
		must(t, err)
		rec.fragments = append(rec.fragments, fragment{first: 1, ensemble: []bookiewire.BookieID{"b2"}})
		w.commit(meta.Put(recordKey(first), rec.encode()), DeleteOp(second))
		w.collect()
		w.bookies[0].Release()
		synctest.Wait()
		w.wantOnly(0)
		if !w.bookies[2].Fenced(first) {
			t.Fatal("the bookie of the new fragment has no tombstone")
		}
	})
}

func TestCollectorsThatRaceWarnOfNothing(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.commit(DeleteOp(w.written(single)))
		w.bookies[0].Hold()
		var log bytes.Buffer
		for range 2 {
			rival := NewClient(w.store, w.fleet, Options{Logger: slog.New(slog.NewTextHandler(&log, nil))})
			defer rival.Close()
			synctest.Wait()
		}
		w.bookies[0].Release()
		time.Sleep(time.Second)
		synctest.Wait()
		w.wantOnly(0)
		if log.Len() > 0 {
			t.Fatalf("logged %s", &log)
		}
	})
}

func TestCollectorKeepsWhatItCannotRead(t *testing.T) {
	inWorld(t, func(_ *testing.T, w *world) {
		newerIntent, newerRecord, oddKey, plain := w.written(single), w.written(single), w.written(single), w.written(single)
		w.commit(
			meta.Put(intentKey(newerIntent), []byte{2}),
			meta.Put(recordKey(newerRecord), []byte{2}), DeleteOp(newerRecord),
			meta.Put(intentPrefix+"3", []byte{1}),
			DeleteOp(plain),
		)
		w.collect()
		w.wantOnly(3, newerIntent, newerRecord, oddKey)
		w.wantData(0, newerIntent, newerRecord, oddKey)
	})
}

func TestAHungBookieHoldsUpOneBatchOfDeletionsAndNotEach(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 2, Options{})
		defer w.close()
		var last int64
		for range 4 * collectBatch {
			last = w.create(Quorums{2, 2, 2}).ID()
			w.commit(DeleteOp(last))
		}
		w.bookies[1].Hold()
		w.client.Collect()
		time.Sleep(w.client.opts.BookieTimeout + time.Second)
		if !w.bookies[0].Fenced(last) {
			t.Error("the other bookie has not been told")
		}
		w.bookies[1].Release()
		time.Sleep(2 * time.Minute)
		if left := w.keys(recordPrefix); len(left) > 0 || !w.bookies[1].Fenced(last) {
			t.Errorf("once the bookie answers, %d records are left", len(left))
		}
	})
}

func TestManyDeletionsDoNotLengthenTheCollectorsPause(t *testing.T) {
	inWorld(t, func(_ *testing.T, w *world) {
		var ids []int64
		for range 20 {
			ids = append(ids, w.written(Quorums{3, 3, 2}))
		}
		w.bookies[1].Fail(bookiewire.ErrUnavailable)
		for _, id := range ids {
			w.commit(DeleteOp(id))
			w.collect()
		}
		w.bookies[1].Release()
		time.Sleep(time.Second)
		w.wantOnly(0)
		w.wantData(1)
	})
}
