package ledger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/base/removal"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/objstore"
)

// mishap is what befalls one call, to the metadata or to the objects.
type mishap struct {
	meta   memstore.Fault
	object objstore.Fault
	// crash fails every later call too.
	crash bool
	// outage is how many of the next calls to the metadata fail.
	outage int64
	// meanwhile runs just before the call, and no fault touches it.
	meanwhile func(w *tiered, id int64)
}

// strike has a mishap befall the n-th call from now, and tells whether it has.
func (w *tiered) strike(m mishap, n, id int64) (struck func() bool) {
	var calls atomic.Int64
	w.store.SetFault(func(memstore.Call) memstore.Fault {
		call := calls.Add(1)
		if call != n {
			return memstore.Fault{Drop: call > n && (m.crash || call <= n+m.outage)}
		}
		if m.meanwhile != nil {
			m.meanwhile(w, id)
		}
		return m.meta
	})
	w.objects.Inject(func(op objstore.Op, _ string) objstore.Fault {
		switch call := calls.Add(1); {
		case call == n && (m.object != objstore.Vanish || op == objstore.OpPut): // No protocol survives the loss of the only copy.
			return m.object
		case call > n && m.crash:
			return objstore.Fail
		}
		return objstore.NoFault
	})
	return func() bool { return calls.Load() >= n }
}

// atEveryCall runs a test once for each call that it makes.
func atEveryCall(t *testing.T, test func(t *testing.T, w *tiered, n int64) (struck bool)) {
	for n, struck := int64(1), true; struck; n++ {
		struck = false
		t.Run(fmt.Sprint("call ", n), func(t *testing.T) {
			inTier(t, func(t *testing.T, w *tiered) { struck = test(t, w, n) })
		})
	}
}

func mishaps() map[string]mishap {
	dropped, unanswered, late := memstore.Fault{Drop: true}, memstore.Fault{LoseReply: true}, memstore.Fault{Delay: 20 * time.Second}
	return map[string]mishap{
		"failure":         {meta: dropped, object: objstore.Fail},
		"lost reply":      {meta: unanswered, object: objstore.LoseReply},
		"late write":      {meta: late, object: objstore.LandLate},
		"no read-back":    {meta: unanswered, object: objstore.LoseReply, outage: 1},
		"crash before":    {meta: dropped, object: objstore.Fail, crash: true},
		"crash after":     {meta: unanswered, object: objstore.LoseReply, crash: true},
		"crash in flight": {meta: late, object: objstore.LandLate, crash: true},
		"flipped bit":     {object: objstore.Garble},
		"lost upload":     {object: objstore.Vanish},
		"hang":            {object: objstore.Hang},
		"rival": {meanwhile: func(w *tiered, id int64) {
			_, _ = w.client.Offload(w.ctx, id, here) // Either may lose.
		}},
		"rival's release": {meanwhile: func(w *tiered, id int64) {
			_, _ = w.client.Offload(w.ctx, id, here)
			_, _ = w.client.Release(w.ctx, id)
		}},
		"sweep": {meanwhile: func(w *tiered, _ int64) { w.sweep() }},
	}
}

func TestOffloadLosesAndLeaksNothingAtAnyStep(t *testing.T) {
	for name, m := range mishaps() {
		t.Run(name, func(t *testing.T) {
			atEveryCall(t, func(t *testing.T, w *tiered, n int64) bool {
				l := w.closed()
				strike := w.strike(m, n, l.id)
				if _, err := w.client.Offload(w.ctx, l.id, here); err == nil {
					_, _ = w.client.Release(w.ctx, l.id) // What follows holds whatever its outcome.
				}
				struck := strike()
				w.heal()
				w.restart()
				s := w.open(l.id).Offload()
				if s.Size > 0 && !slices.Contains(w.objects.Keys(), s.Key) {
					t.Fatalf("the ledger is %+v, and its object was removed", s)
				}
				w.sweep()
				w.readAll(w.open(l.id), 19, 50)

				w.offload(l)
				if _, err := w.client.Release(w.ctx, l.id); err != nil {
					wantError(t, err, ErrObjectLost)
				}
				key := w.release(l)
				w.wantObjects(key)
				w.readAll(w.open(l.id), 19, 50)
				for i, b := range w.bookies {
					d, err := w.client.Disposable(w.ctx, bookieID(i), b.Ledgers())
					if must(t, err); !slices.Equal(d.Deleted, b.Ledgers()) {
						t.Fatalf("bookie %d would keep %v", i, b.Ledgers())
					}
				}
				return struck
			})
		})
	}
}

func TestDeletionOvertakesOffloadAtAnyStep(t *testing.T) {
	for _, collected := range []bool{false, true} {
		atEveryCall(t, func(_ *testing.T, w *tiered, n int64) bool {
			l, deleted := w.closed(), false
			strike := w.strike(mishap{meanwhile: func(w *tiered, id int64) {
				if w.commit(DeleteOp(id)); collected {
					w.client.Collect()
					time.Sleep(time.Second)
				}
				deleted = true
			}}, n, l.id)
			if _, err := w.client.Offload(w.ctx, l.id, here); err == nil {
				_, _ = w.client.Release(w.ctx, l.id) // It may be deleted by now.
			}
			struck := strike()
			if w.heal(); !deleted {
				w.commit(DeleteOp(l.id))
			}
			w.collect()
			w.wantOnly(0)
			w.wantObjects()
			w.wantData(0)
			return struck
		})
	}
}

func TestCollectionOfAnObjectSurvivesAnyStep(t *testing.T) {
	for _, name := range []string{"failure", "lost reply", "crash before", "crash after", "crash in flight"} {
		atEveryCall(t, func(_ *testing.T, w *tiered, n int64) bool {
			l, kept := w.closed(), w.closed()
			w.offload(l)
			key := w.release(kept)
			w.commit(DeleteOp(l.id))
			strike := w.strike(mishaps()[name], n, l.id)
			w.collect()
			struck := strike()
			w.heal()
			w.wantOnly(0, kept.id)
			w.wantObjects(key)
			w.wantData(0)
			return struck
		})
	}
}

func TestOffloadersRace(t *testing.T) {
	inTier(t, func(t *testing.T, w *tiered) {
		l := w.closed()
		w.objects.SetLatency(time.Second)
		var racing sync.WaitGroup
		for i := range 4 {
			racing.Go(func() {
				time.Sleep(time.Duration(i) * 700 * time.Millisecond)
				if _, err := w.client.Offload(w.ctx, l.id, here); err != nil && !errors.Is(err, ErrSuperseded) {
					t.Error(err)
				}
			})
		}
		racing.Wait()
		w.wantState(l.id, Offloaded)
		w.wantObjects(w.release(l))
	})
}

func TestOffloadAndReleaseRefuse(t *testing.T) {
	inTier(t, func(t *testing.T, w *tiered) {
		_, err := w.client.Offload(w.ctx, w.written(single), here)
		wantError(t, err, ErrNotClosed)
		l := w.closed()
		_, err = w.client.Release(w.ctx, l.id)
		wantError(t, err, ErrNotOffloaded)

		w.others.Inject(always(objstore.Fail))
		_, err = w.client.Offload(w.ctx, l.id, elsewhere)
		if wantError(t, err, objstore.ErrUnavailable); len(w.open(l.id).record.Load().stores) > 0 {
			t.Fatal("a store that never answered was recorded")
		}

		w.offload(l)
		var once sync.Once
		w.store.SetFault(func(call memstore.Call) memstore.Fault {
			if call.Writes(recordPrefix) {
				once.Do(func() { w.commit(removal.Freeze(true)) })
			}
			return memstore.Fault{}
		})
		for range 2 { // Frozen at the last moment, and from the start.
			_, err = w.client.Release(w.ctx, l.id)
			wantError(t, err, removal.ErrFrozen)
		}
		w.wantState(l.id, Offloaded)
		w.wantData(2, l.id)
	})
}

func TestAnAttemptInAnotherStoreIsCleared(t *testing.T) {
	inTier(t, func(t *testing.T, w *tiered) {
		l := w.closed()
		w.others.Inject(failing(map[objstore.Op]objstore.Fault{objstore.OpPut: objstore.LoseReply, objstore.OpDelete: objstore.Fail}))
		_, err := w.client.Offload(w.ctx, l.id, elsewhere)
		wantError(t, err, objstore.ErrUnavailable)
		w.others.Inject(nil)
		w.offload(l)
		if stores := w.open(l.id).record.Load().stores; len(w.others.Keys()) > 0 || !slices.Equal(stores, []string{here}) {
			t.Fatalf("the other store has %q, and the record names %q", w.others.Keys(), stores)
		}
	})
}

func TestAStoreThatIsAwayDelaysOnlyItsOwnRecords(t *testing.T) {
	inTier(t, func(t *testing.T, w *tiered) {
		stuck, plain, other := w.closed(), w.closed(), w.closed()
		w.offload(stuck)
		_, err := w.client.Offload(w.ctx, other.id, elsewhere)
		must(t, err)
		w.objects.Inject(always(objstore.Hang))
		for _, l := range []*Ledger{stuck, plain, other} {
			w.commit(DeleteOp(l.id))
			w.collect() // No time passes.
		}
		w.wantOnly(1, stuck.id)
		w.wantData(0)
		w.heal()
		w.wantOnly(0)
		w.wantObjects()
	})
}

func TestSweepRemovesOnlyWhatIsProvedNobodys(t *testing.T) {
	inTier(t, func(t *testing.T, w *tiered) {
		l := w.closed()
		cluster, err := meta.EnsureCluster(w.ctx, w.store)
		must(t, err)
		plant := func(prefix string) string {
			must(t, objstore.PutBytes(w.ctx, w.objects, prefix+"0123456789abcdef", []byte("x"), objstore.PutOptions{}))
			return prefix + "0123456789abcdef"
		}
		kept := []string{w.release(l), plant(objectsOf(cluster, 1<<40)), plant(objectsOf(meta.ClusterID{}, l.id)), plant(ObjectPrefix(cluster) + "notes")}
		plant(objectsOf(cluster, l.id))
		plant(objectsOf(cluster, l.id+1)) // It has no record.

		w.commit(removal.Freeze(true))
		_, err = w.client.SweepStores(w.ctx)
		wantError(t, err, removal.ErrFrozen)
		w.commit(removal.Freeze(false))
		w.sweep()
		w.wantObjects(slices.Sorted(slices.Values(kept))...)

		must(t, AfterRestore(w.ctx, w.store))
		kept = append(kept, plant(objectsOf(cluster, l.id)), plant(objectsOf(cluster, l.id+1)))
		w.sweep()
		w.wantObjects(slices.Sorted(slices.Values(kept))...)
	})
}

func TestOffloadOvertakesTheSweepAtAnyStep(t *testing.T) {
	atEveryCall(t, func(_ *testing.T, w *tiered, n int64) bool {
		l := w.closed()
		strike := w.strike(mishap{meanwhile: func(w *tiered, _ int64) { w.release(l) }}, n, l.id)
		w.sweep()
		struck := strike()
		w.heal()
		w.readAll(l, 19, 50)
		return struck
	})
}

func TestSweepEndsAnAttemptThatNobodyResumes(t *testing.T) {
	inTier(t, func(t *testing.T, w *tiered) {
		l := w.closed()
		w.objects.Inject(func(op objstore.Op, _ string) objstore.Fault {
			if op != objstore.OpPut {
				return objstore.NoFault
			}
			w.store.SetDown(true)
			return objstore.Fail
		})
		_, err := w.client.Offload(w.ctx, l.id, here)
		wantError(t, err, objstore.ErrUnavailable)
		w.store.SetDown(false)
		if w.heal(); w.sweep() != 0 {
			t.Fatal("an attempt that may complete was swept")
		}
		w.wantState(l.id, OffloadAttempted)
		time.Sleep(attemptLife)
		w.sweep()
		w.wantState(l.id, NotOffloaded)
		w.wantObjects()
	})
}

func TestAnObjectThatARestoreForgotIsReclaimed(t *testing.T) {
	for name, reclaim := range map[string]func(*tiered, *Ledger){
		"by offload": func(w *tiered, l *Ledger) { w.offload(l) },
		"by repair": func(w *tiered, l *Ledger) {
			_, err := w.client.Mend(w.ctx, l.id, unpaced)
			must(w.t, err)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inTier(t, func(t *testing.T, w *tiered) {
				l := w.closed()
				before := l.record.Load().encode()
				key := w.release(l)
				w.commit(meta.Put(recordKey(l.id), before))
				must(t, AfterRestore(w.ctx, w.store))
				w.sweep()
				reclaim(w, l)
				w.readAll(w.open(l.id), 19, 50)
				w.wantObjects(key)
			})
		})
	}
}

func TestReleaseOvertakesRepair(t *testing.T) {
	for name, repair := range map[string]func(w *tiered, id int64, pace Pace){
		"move":  func(w *tiered, id int64, pace Pace) { _, _ = w.client.Mend(w.ctx, id, pace) },
		"raise": func(w *tiered, id int64, pace Pace) { _ = w.client.Raise(w.ctx, id, Quorums{2, 2, 2}, pace) },
	} {
		t.Run(name, func(t *testing.T) {
			inTier(t, func(t *testing.T, w *tiered) {
				l := w.create(single)
				a := w.newAuthor(l)
				a.append(20)
				must(t, l.Close(w.ctx, a.seal()))
				w.fleet.set(bookieID(0), Leaving)
				repair(w, l.id, func(context.Context, int) error {
					w.release(l)
					return nil
				})
				w.wantState(l.id, Released)
				must(t, w.client.Raise(w.ctx, l.id, Quorums{3, 3, 3}, unpaced))
				if f, err := w.client.Audit(w.ctx, l.id); err != nil || !f.Sound() {
					t.Fatalf("got %+v and %v", f, err)
				}
				if d, err := w.client.Disposable(w.ctx, bookieID(1), w.bookies[1].Ledgers()); err != nil || !slices.Equal(d.Deleted, []int64{l.id}) {
					t.Fatalf("the newcomer would dispose of %+v: %v", d, err)
				}
				w.readAll(l, 19, 50)
			})
		})
	}
}

func TestAnObjectCoversWhatBookiesLose(t *testing.T) {
	inTier(t, func(t *testing.T, w *tiered) {
		l := w.closed()
		w.offload(l)
		w.lose(l, 7)
		w.readAll(l, 19, 50)
		w.acceptLoss(l, false)
		w.bookies[0].Fail(bookiewire.ErrUnavailable)
		w.fleet.set(bookieID(0), Lost)
		left, err := w.client.Mend(w.ctx, l.id, unpaced)
		if synctest.Wait(); err != nil || !left.Sound() {
			t.Fatalf("repair left %+v: %v", left, err)
		}
		w.wantState(l.id, Released)
	})
}
