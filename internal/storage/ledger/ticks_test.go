package ledger

import (
	"testing"
	"time"

	"geminga/internal/storage/ledger/ledgertest"
)

func TestASeldomUsedWriterTicksOnlyWhileABookieOwesItAnAnswer(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		a := w.newAuthor(w.create(Quorums{3, 3, 2}))
		wantTicking := func(want bool) {
			t.Helper()
			var got bool
			if a.do(func() { got = a.writer.ticking }); got != want {
				t.Fatalf("ticking is %t, want %t", got, want)
			}
		}
		for range 3 {
			a.append(1)
			wantTicking(false)
			time.Sleep(a.writer.tickInterval() / 2)
		}
		w.bookies[2].Hold(ledgertest.Add)
		a.append(1)
		wantTicking(true)
	})
}
