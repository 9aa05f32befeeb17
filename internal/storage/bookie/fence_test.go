package bookie

import (
	"testing"
	"testing/synctest"

	"geminga/internal/base/wire/bookiewire"
)

// pushOutOfJournal writes and deletes so much that no older journal file or
// entry log is needed for its entries.
func (r *rig) pushOutOfJournal() {
	write(r.t, r.Bookie, 77, 0, 1999)
	must(r.t, r.Delete(r.t.Context(), 77))
	settle()
}

func TestAddIsAcknowledgedOnlyOnceSynced(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.open()
		resume, acked := r.stall(".journal"), make(chan error, 1)
		r.Add(bookiewire.Add{Entries: entries(1, 0, 3)}, func(err error) { acked <- err })
		synctest.Wait()
		early, listed := len(acked) > 0, r.listed(1)
		resume()
		if early || len(listed) > 0 {
			t.Fatalf("before the sync: acknowledged %v, listed %v", early, listed)
		}
		must(t, <-acked)
		r.crash()
		r.open()
		must(t, readAll(t, r.Bookie, 1, 0, 3))
	})
}

func TestFenceOfAnUnseenLedgerIsDurableWhenAnswered(t *testing.T) {
	for name, fence := range map[string]func(*rig){
		"fence": func(r *rig) { r.fence(1) },
		"fencing read": func(r *rig) {
			_, err := r.Read(r.t.Context(), bookiewire.Read{Ledger: 1, Fence: true})
			wantErr(r.t, err, bookiewire.ErrAbsent)
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, r *rig) {
				r.open()
				resume, answered := r.stall(".journal"), make(chan struct{}, 1)
				go func() {
					fence(r)
					answered <- struct{}{}
				}()
				synctest.Wait()
				early := len(answered) > 0
				if resume(); early {
					t.Fatal("the answer came before the sync")
				}
				<-answered
				check := func() { wantErr(t, add(r.Bookie, bookiewire.Add{Entries: entries(1, 0, 0)}), bookiewire.ErrFenced) }
				r.everyStage(check)
				r.pushOutOfJournal()
				r.everyStage(check)
				r.put(repair, 1, []int64{0})
			})
		})
	}
}

func TestFenceOutlivesDeletion(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.open()
		write(t, r.Bookie, 1, 0, 9)
		r.fence(1)
		must(t, r.Delete(t.Context(), 1))
		check := func() {
			for _, req := range []bookiewire.Add{plain, repair} {
				req.Entries = entries(1, 10, 10)
				wantErr(t, add(r.Bookie, req), bookiewire.ErrFenced)
			}
		}
		r.everyStage(check)
		r.pushOutOfJournal()
		r.everyStage(check)
	})
}

func TestLimboClaimsAFenceOnlyIfItKnowsOfOne(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.journalOnly()
		r.fence(2)
		r.crash()
		r.rot("/j0", 1, 1)
		r.open()
		wantIDs(t, r.listed(1), []int64{0, 2})
		wantErr(t, add(r.Bookie, bookiewire.Add{Entries: entries(1, 3, 3)}), bookiewire.ErrDamaged)
		wantErr(t, add(r.Bookie, bookiewire.Add{Entries: entries(2, 0, 0)}), bookiewire.ErrFenced)
		r.fence(1)
		wantErr(t, add(r.Bookie, bookiewire.Add{Entries: entries(1, 3, 3)}), bookiewire.ErrFenced)
	})
}
