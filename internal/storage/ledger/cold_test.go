package ledger

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/objstore"
)

func TestReadsStayWithTheCopyThatAnswers(t *testing.T) {
	inTier(t, func(t *testing.T, w *tiered) {
		l := w.large()
		w.offload(l)
		must(t, l.Refresh(w.ctx))
		w.store.SetDown(true)
		cold := 0
		ctx := WithColdHook(w.ctx, func(context.Context) error {
			cold++
			return nil
		})
		wantCold := func(entry int64, want int) {
			t.Helper()
			cold = 0
			if _, err := l.Read(ctx, entry, entry, 0); err != nil || cold != want {
				t.Fatalf("the read turned to the store %d times, want %d: %v", cold, want, err)
			}
		}
		failBookies := func(err error) {
			for _, b := range w.bookies {
				b.Fail(err)
			}
		}
		wantCold(0, 0)
		failBookies(bookiewire.ErrUnavailable)
		wantCold(0, 1)
		failBookies(nil)
		wantCold(1, 1)
		time.Sleep(bookieShunning + time.Second)
		wantCold(2, 0)

		failBookies(bookiewire.ErrUnavailable)
		wantCold(3, 1)
		failBookies(nil)
		w.objects.Inject(always(objstore.Hang))
		began := time.Now()
		wantCold(30, 1)
		if wantCold(31, 0); time.Since(began) != tierPatience {
			t.Fatalf("a store that hangs cost %v", time.Since(began))
		}
		w.heal()
	})
}

func TestAHandleFromDuringTheLagLearnsOfTheRelease(t *testing.T) {
	inTier(t, func(t *testing.T, w *tiered) {
		l := w.closed()
		w.offload(l)
		l = w.open(l.id)
		w.release(l)
		if w.readAll(l, 19, 50); l.Offload().State != Released {
			t.Fatal("it would ask the former bookies before every read")
		}
	})
}

func TestAnOldHandleFindsTheObject(t *testing.T) {
	inTier(t, func(t *testing.T, w *tiered) {
		l := w.closed()
		w.release(l)
		w.wantData(0)
		w.objects.Inject(always(objstore.Throttle))
		if _, err := l.Read(w.ctx, 0, 0, 0); !errors.Is(err, objstore.ErrThrottled) || errors.Is(err, ErrDamaged) {
			t.Fatalf("a busy store gave %v", err)
		}
		w.heal()
		w.store.SetDown(true)
		w.readAll(l, 19, 50)
		if l.Fenced(w.ctx) {
			t.Fatal("a ledger with no bookies is fenced")
		}
	})
}

func TestADamagedObjectIsReplacedWhileBookiesHaveTheLedger(t *testing.T) {
	for name, notice := range map[string]func(*tiered, *Ledger){
		"reader": func(w *tiered, l *Ledger) {
			l.bookiesFailed.Store(new(time.Now()))
			w.readAll(l, 19, 50)
		},
		"release": func(w *tiered, l *Ledger) {
			_, err := w.client.Release(w.ctx, l.id)
			wantError(w.t, err, ErrObjectLost)
		},
		"sweep": func(w *tiered, l *Ledger) {
			w.objects.Lose(l.Offload().Key)
			w.sweep()
		},
	} {
		t.Run(name, func(t *testing.T) {
			inTier(t, func(_ *testing.T, w *tiered) {
				l := w.closed()
				w.objects.Flip(w.offload(l), 8*100)
				notice(w, w.open(l.id))
				w.wantState(l.id, NotOffloaded)
				w.wantObjects(w.release(l))
				w.readAll(l, 19, 50)
			})
		})
	}
}

func TestLossInAnObjectIsAnErrorUntilAccepted(t *testing.T) {
	inTier(t, func(t *testing.T, w *tiered) {
		l := w.large()
		key := w.release(l)
		wantLost := func(want bool) {
			t.Helper()
			synctest.Wait()
			if f, err := w.client.Mend(w.ctx, l.id, unpaced); f == nil || f.Lost != want {
				t.Fatalf("repair left %+v: %v", f, err)
			}
		}
		wantNamed := func(entry int64) {
			t.Helper()
			w.restart()
			l = w.open(l.id)
			if _, err := l.Read(w.ctx, entry, entry, 0); !errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), key) {
				t.Fatalf("got %v", err)
			}
		}
		const inSecondBlock, inFourthBlock = 8 * (700 << 10), 8 * (1700 << 10)
		w.objects.Flip(key, inSecondBlock)
		wantNamed(5)
		wantLost(true)
		w.objects.Flip(key, inSecondBlock) // It is put back.
		wantLost(false)
		w.acceptLoss(l, false)

		w.objects.Flip(key, inSecondBlock)
		w.objects.Flip(key, inFourthBlock)
		wantNamed(5)
		synctest.Wait()
		w.objects.Inject(always(objstore.Fail))
		_, err := w.client.AcceptLoss(w.ctx, l.id)
		wantError(t, err, objstore.ErrUnavailable)
		w.heal()
		w.acceptLoss(l, true)
		w.acceptLoss(l, false)
		if got := w.survivors(l); got != "++++----++++----"+strings.Repeat("+", 16) {
			t.Fatalf("got %s", got)
		}
		wantLost(false)

		w.objects.Lose(key)
		wantNamed(0)
		w.acceptLoss(l, true)
		if got := w.survivors(l); got != strings.Repeat("-", 32) {
			t.Fatalf("got %s", got)
		}
		wantLost(false)
	})
}
