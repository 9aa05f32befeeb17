package bookie

import (
	"slices"
	"testing"
	"testing/synctest"

	"geminga/internal/base/wire/bookiewire"
)

func (r *rig) wantDrop(ledger int64, mark uint64, want bool) {
	r.t.Helper()
	if dropped, err := r.Drop(r.t.Context(), ledger, mark); dropped != want || err != nil {
		r.t.Fatalf("got %v and %v, want %v", dropped, err, want)
	}
}

func TestDropFreesSpaceAndKeepsTheFence(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.open()
		write(t, r.Bookie, 1, 0, 999)
		must(t, readAll(t, r.Bookie, 1, 0, 999))
		r.fence(1)
		mark := r.Mark()
		write(t, r.Bookie, 2, 0, 9)
		r.wantDrop(1, mark, true)
		wantIDs(t, r.listed(1), nil)
		for _, id := range []int64{0, 999} {
			wantErr(t, readAll(t, r.Bookie, 1, id, id), bookiewire.ErrAbsent)
		}
		stored, err := r.Ledgers(t.Context())
		must(t, err)
		wantIDs(t, stored, []int64{2})
		if settle(); r.Stats().EntryLogBytes > 2*r.opts.EntryLogSize {
			t.Fatalf("%+v", r.Stats())
		}
		r.everyStage(func() {
			wantErr(t, add(r.Bookie, bookiewire.Add{Entries: entries(1, 0, 0)}), bookiewire.ErrFenced)
		})
	})
}

func TestEntriesAddedAfterADropStay(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.open()
		write(t, r.Bookie, 1, 0, 9)
		write(t, r.Bookie, 2, 0, 49) // It keeps the dropped bytes in the log.
		settle()
		r.wantDrop(1, r.Mark(), true)
		r.put(repair, 1, ids(5, 14, nil))
		r.everyStage(func() { must(t, readAll(t, r.Bookie, 1, 5, 14)) })

		// The rebuild has brought back a second copy, and compaction keeps one.
		must(t, r.Delete(t.Context(), 2))
		r.pushOutOfJournal()
		r.everyStage(func() { must(t, readAll(t, r.Bookie, 1, 5, 14)) })
	})
}

func TestDropRefusesALedgerThatIsNotQuiet(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.open()
		mark := r.Mark()
		write(t, r.Bookie, 1, 0, 0)
		settle()
		r.wantDrop(1, mark, false)

		mark = r.Mark()
		r.put(repair, 1, []int64{0})
		r.wantDrop(1, mark, false)

		resume := r.stall(".journal")
		r.Add(bookiewire.Add{Entries: entries(1, 1, 1)}, func(error) {})
		mark = r.Mark()
		dropped, err := r.Drop(t.Context(), 1, mark)
		if resume(); dropped || err != nil {
			t.Fatalf("with an add in flight: %v, %v", dropped, err)
		}
		synctest.Wait()
		r.wantDrop(1, mark, false)
		must(t, readAll(t, r.Bookie, 1, 0, 1))

		r.stop()
		_, err = r.Drop(t.Context(), 1, r.Mark())
		wantErr(t, err, bookiewire.ErrUnavailable)
	})
}

func TestActivityIsBoundedAndErrsTowardsBusy(t *testing.T) {
	a := newActivity()
	var marks []uint64
	for ledger := range int64(3 * maxRemembered) {
		marks = append(marks, a.now)
		a.admitted(ledger)
		a.settled(ledger)
	}
	for ledger, mark := range slices.All(marks) {
		if a.quietSince(int64(ledger), mark) {
			t.Fatalf("the add to ledger %d is forgotten", ledger)
		}
	}
	if size := len(a.recent) + len(a.older) + len(a.inFlight); size > 2*maxRemembered || !a.quietSince(0, marks[2*maxRemembered]) {
		t.Fatalf("it remembers %d ledgers, back to %d", size, a.horizon)
	}
}
