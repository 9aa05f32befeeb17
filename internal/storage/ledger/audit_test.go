package ledger

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"pgregory.net/rapid"
)

func TestAHungBookieHoldsUpOneAuditAndNotEach(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, 3, Options{})
		defer w.close()
		l := w.create(Quorums{3, 3, 2})
		w.newAuthor(l).append(1)
		audit := func() Finding {
			f, err := w.client.Audit(w.ctx, l.ID())
			must(t, err)
			return f
		}

		w.bookies[2].Hold()
		audit()
		for range 200 {
			start := time.Now()
			if f := audit(); !f.Short || time.Since(start) > 0 {
				t.Fatalf("found %+v after %v", f, time.Since(start))
			}
			time.Sleep(time.Second)
		}
		if held := len(w.bookies[2].Held()); held > 10 {
			t.Errorf("the bookie was sent %d calls", held)
		}

		w.bookies[2].Release()
		synctest.Wait()
		if f := audit(); !f.Sound() {
			t.Errorf("once the bookie answers: %+v", f)
		}
	})
}

func TestRunsHoldExactlyTheirEntries(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		q := rapid.SampledFrom([]Quorums{single, {3, 3, 2}, {3, 2, 2}, {5, 3, 2}}).Draw(t, "quorums")
		entries := roaring64.BitmapOf(rapid.SliceOf(rapid.Uint64Range(0, 40)).Draw(t, "entries")...)
		within := span{rapid.Int64Range(0, 40).Draw(t, "first"), rapid.Int64Range(0, 40).Draw(t, "last")}
		if got, want := entriesOf(q.runsOf(entries), within), roaring64.And(entries, within.bitmap()); !got.Equals(want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestALostStripeIsOneRun(t *testing.T) {
	stripe := roaring64.New()
	for entry := uint64(2); entry < 100_000; entry += 5 {
		stripe.Add(entry)
	}
	if runs := (Quorums{5, 3, 2}).runsOf(stripe); len(runs) != 1 {
		t.Errorf("it takes %d runs", len(runs))
	}
}
