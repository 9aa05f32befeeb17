package ledger

import (
	"fmt"
	"slices"
	"testing"

	"geminga/internal/base/loop"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/ledger/ledgertest"
)

func wantPanic(t *testing.T, what string, f func()) {
	t.Helper()
	defer func() {
		if recover() == nil {
			t.Errorf("%s was allowed", what)
		}
	}()
	f()
}

func TestOnlyTheCreatorWritesAndOnlyOnce(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		l := w.create(single)
		opened, err := w.client.Open(w.ctx, l.ID())
		must(t, err)
		wantPanic(t, "a writer on an opened handle", func() { opened.Writer(w.ctx, new(loop.Loop), nil) })
		if opened.Close(w.ctx, emptyEnd()) == nil {
			t.Error("a reader closed the ledger")
		}
		a := w.newAuthor(l)
		wantPanic(t, "a second writer", func() { l.Writer(w.ctx, new(loop.Loop), nil) })
		a.seal()
		a.do(func() { wantPanic(t, "an append after the seal", func() { a.writer.Append([][]byte{nil}) }) })
	})
}

func TestALedgerWithoutAWriterClosesEmpty(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		l := w.create(single)
		if l.Close(w.ctx, End{}) == nil {
			t.Error("closed at entry 0, which was never written")
		}
		must(t, l.Close(w.ctx, emptyEnd()))
		if !l.Closed() || l.End() != emptyEnd() {
			t.Errorf("closed %t at %+v", l.Closed(), l.End())
		}
		wantPanic(t, "a writer on a closed ledger", func() { l.Writer(w.ctx, new(loop.Loop), nil) })
	})
}

func TestAppendSendsEachBookieOneAdd(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		l, err := w.client.Create(w.ctx, CreateRequest{Quorums: Quorums{3, 2, 2}, Reserve: true})
		must(t, err)
		a := w.newAuthor(l)
		a.append(2)
		for _, b := range w.bookies {
			b.Hold(ledgertest.Add)
		}
		a.append(0)
		a.append(9)
		for i, b := range w.bookies {
			held := b.Held()
			if len(held) != 1 {
				t.Fatalf("bookie %d got %d adds", i, len(held))
			}
			add := held[0].Add
			wrongLAC := slices.ContainsFunc(add.Entries, func(e bookiewire.Entry) bool { return e.LAC != 1 })
			if !add.Reserve || add.Recovery || len(add.Entries) != 6 || wrongLAC {
				t.Fatalf("bookie %d got %+v", i, add)
			}
		}
	})
}

// instantBookies acknowledge every add, and keep nothing.
type instantBookies struct {
	*cluster
	bookie instantBookie
}

type instantBookie struct{ bookiewire.Bookie }

func (b *instantBookies) Bookie(bookiewire.BookieID) (bookiewire.Bookie, error) {
	return &b.bookie, nil
}

func (*instantBookie) Add(_ bookiewire.Add, done func(error)) { done(nil) }

// roundTrip appends one batch and waits until it is confirmed.
type roundTrip struct {
	loop loop.Loop
	last int64
	done chan error
}

func (r *roundTrip) Failed(err error) { r.done <- err }

func (r *roundTrip) Confirmed(through int64) {
	if through == r.last {
		r.done <- nil
	}
}

func newRoundTrip(tb testing.TB, q Quorums, entries, size int) func() {
	client := NewClient(memstore.New(), &instantBookies{cluster: newCluster(q.Ensemble)}, Options{Logger: quiet})
	client.Close()
	l, err := client.Create(tb.Context(), CreateRequest{Quorums: q})
	must(tb, err)
	r := &roundTrip{last: -1, done: make(chan error, 1)}
	writer, payloads := l.Writer(tb.Context(), &r.loop, r), slices.Repeat([][]byte{make([]byte, size)}, entries)
	event := func() {
		r.last += int64(entries)
		writer.Append(payloads)
	}
	return func() {
		r.loop.Run(event)
		if err := <-r.done; err != nil {
			tb.Fatal(err)
		}
	}
}

func TestAppendAllocatesByTheCallNotTheEntry(t *testing.T) {
	for _, q := range []Quorums{single, {3, 3, 2}, {5, 3, 2}} {
		for _, entries := range []int{1, 1000} {
			// The entries, the batch and the loop's goroutine; then for each
			// bookie its stripe, its callback and its event.
			limit := float64(3 + 3*q.Ensemble)
			if got := testing.AllocsPerRun(50, newRoundTrip(t, q, entries, 10)); got > limit {
				t.Errorf("%v, %d entries: %v allocations, want at most %v", q, entries, got, limit)
			}
		}
	}
}

func BenchmarkAppend(b *testing.B) {
	for _, q := range []Quorums{single, {3, 3, 2}, {5, 3, 2}} {
		for _, entries := range []int{1, 100} {
			b.Run(fmt.Sprintf("%v/entries=%d", q, entries), func(b *testing.B) {
				trip := newRoundTrip(b, q, entries, 1024)
				b.ReportAllocs()
				for b.Loop() {
					trip()
				}
			})
		}
	}
}
