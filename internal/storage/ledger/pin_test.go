package ledger

import (
	"slices"
	"testing"
	"time"

	"geminga/internal/base/meta/memstore"
)

func TestAPinKeepsLedgersUntilItEnds(t *testing.T) {
	for name, end := range map[string]func(*tiered){
		"dropped": func(w *tiered) { must(w.t, w.client.Unpin(w.ctx, "p")) },
		"expired": func(*tiered) { time.Sleep(12 * time.Minute) },
	} {
		t.Run(name, func(t *testing.T) {
			inTier(t, func(t *testing.T, w *tiered) {
				hot, cold, free := w.closed(), w.closed(), w.closed()
				w.release(cold)
				w.failCommits(memstore.Fault{LoseReply: true}, memstore.Fault{}, memstore.Fault{Drop: true})
				must(t, w.client.CreatePin(w.ctx, "p", 10*time.Minute))
				if gone, err := w.client.Pin(w.ctx, "p", 10*time.Minute, []int64{hot.id, cold.id}); err != nil || len(gone) > 0 {
					t.Fatalf("got %v and %v", gone, err)
				}
				w.commit(DeleteOp(hot.id), DeleteOp(cold.id), DeleteOp(free.id))
				for range 3 {
					w.collect()
					time.Sleep(9 * time.Minute)
					must(t, w.client.RenewPin(w.ctx, "p", 10*time.Minute))
				}
				w.wantOnly(2, hot.id, cold.id)
				w.readAll(hot, 19, 50)
				w.readAll(cold, 19, 50)

				end(w)
				w.wantObjects()
				w.wantOnly(0)
				wantError(t, w.client.RenewPin(w.ctx, "p", time.Minute), ErrPinLapsed)
			})
		})
	}
}

func TestAPinHoldsOrSaysThatItCameTooLate(t *testing.T) {
	atEveryCall(t, func(t *testing.T, w *tiered, n int64) bool {
		l, deleted := w.closed(), false
		must(t, w.client.CreatePin(w.ctx, "p", time.Hour))
		strike := w.strike(mishap{meanwhile: func(w *tiered, id int64) {
			w.commit(DeleteOp(id))
			w.collect()
			deleted = true
		}}, n, l.id)
		gone, err := w.client.Pin(w.ctx, "p", time.Hour, []int64{l.id})
		must(t, err)
		struck := strike()
		if w.heal(); slices.Contains(gone, l.id) != deleted {
			t.Fatalf("deleted: %t, and reported gone: %v", deleted, gone)
		}
		return struck
	})
	atEveryCall(t, func(t *testing.T, w *tiered, n int64) bool {
		l := w.closed()
		must(t, w.client.CreatePin(w.ctx, "p", time.Hour))
		w.commit(DeleteOp(l.id))
		strike := w.strike(mishap{meanwhile: func(w *tiered, id int64) {
			if gone, err := w.client.Pin(w.ctx, "p", time.Hour, []int64{id}); err != nil || len(gone) != 1 {
				t.Errorf("a pin during the collection gave %v and %v", gone, err)
			}
		}}, n, l.id)
		w.collect()
		return strike()
	})
}
