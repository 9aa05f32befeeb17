package ledger

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing/synctest"

	"geminga/internal/base/loop"
	"geminga/internal/base/meta"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/ledger/ledgertest"
)

// tester is what testing.T and rapid.T have in common.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
	Errorf(format string, args ...any)
}

func must(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("unexpected error: %v", err)
	}
}

func wantError(t tester, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

var (
	single = Quorums{1, 1, 1}
	quiet  = slog.New(slog.DiscardHandler)
)

const payloadSize = 10

func payload(entry int64) []byte { return fmt.Appendf(nil, "entry %04d", entry) }

// endOf is the end of a ledger that is made of payload's results.
func endOf(last int64) End { return End{LastEntry: last, Length: (last + 1) * payloadSize} }

// world is a client with its store and bookies, inside a synctest bubble.
type world struct {
	t       tester
	ctx     context.Context
	cancel  context.CancelFunc
	store   *memstore.Store
	fleet   *cluster
	bookies []*ledgertest.Bookie
	client  *Client

	mu      sync.Mutex // Also guards what the types that embed a world collect.
	commits []chan<- memstore.Fault
}

func newWorld(t tester, bookies int, opts Options) *world {
	w := &world{t: t, store: memstore.New(), fleet: newCluster(bookies)}
	w.bookies = w.fleet.members
	w.ctx, w.cancel = context.WithCancel(context.Background())
	opts.Logger = quiet
	w.client = NewClient(w.store, w.fleet, opts)
	synctest.Wait()
	return w
}

func (w *world) close() {
	w.cancel()
	w.client.Close()
	synctest.Wait()
}

func (w *world) create(q Quorums) *Ledger {
	w.t.Helper()
	l, err := w.client.Create(w.ctx, CreateRequest{Quorums: q, Owner: "test"})
	must(w.t, err)
	return l
}

func (w *world) commit(ops ...meta.Op) {
	w.t.Helper()
	_, err := w.store.Commit(w.ctx, meta.Txn{Then: ops})
	must(w.t, err)
}

func (w *world) keys(prefix string) (keys []string) {
	w.t.Helper()
	kvs, _, err := w.store.List(w.ctx, prefix)
	must(w.t, err)
	for _, kv := range kvs {
		keys = append(keys, kv.Key)
	}
	return keys
}

// failCommits gives the next commits these fates, in order.
func (w *world) failCommits(faults ...memstore.Fault) {
	var mu sync.Mutex
	w.store.SetFault(func(call memstore.Call) (fault memstore.Fault) {
		mu.Lock()
		defer mu.Unlock()
		if call.Kind == memstore.Commit && len(faults) > 0 {
			fault, faults = faults[0], faults[1:]
		}
		return fault
	})
}

// holdCommits makes each commit wait for releaseCommit.
func (w *world) holdCommits() {
	w.store.SetFault(func(call memstore.Call) memstore.Fault {
		if call.Kind != memstore.Commit {
			return memstore.Fault{}
		}
		fate := make(chan memstore.Fault, 1)
		w.mu.Lock()
		w.commits = append(w.commits, fate)
		w.mu.Unlock()
		select {
		case fault := <-fate:
			return fault
		case <-w.ctx.Done():
			return memstore.Fault{Drop: true}
		}
	})
}

func (w *world) heldCommits() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.commits)
}

func (w *world) releaseCommit(i int, fate memstore.Fault) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if i >= len(w.commits) {
		w.t.Fatalf("only %d commits are held", len(w.commits))
	}
	w.commits[i] <- fate
	w.commits = slices.Delete(w.commits, i, i+1)
}

// readAll reads a ledger from its start through last, and checks each entry.
func (w *world) readAll(l *Ledger, last int64, maxBytes int) {
	w.t.Helper()
	for next := int64(0); next <= last; {
		entries, err := l.Read(w.ctx, next, last, maxBytes)
		must(w.t, err)
		if len(entries) == 0 || len(entries) > max(1, maxBytes/payloadSize) {
			w.t.Fatalf("a read of %d bytes from entry %d gave %d entries", maxBytes, next, len(entries))
		}
		for _, e := range entries {
			if e.ID != next || e.ID > last || !slices.Equal(e.Payload, payload(next)) {
				w.t.Fatalf("got entry %d, %q; want entry %d of at most %d", e.ID, e.Payload, next, last)
			}
			next++
		}
	}
}

// author drives a Writer on a loop, and checks the listener's contract.
type author struct {
	t      tester
	loop   loop.Loop
	writer *Writer
	report func(event string)

	appended, confirmed int64
	failure             error
	appending, sealed   bool
}

func (w *world) newAuthor(l *Ledger) *author {
	a := &author{t: w.t, appended: -1, confirmed: -1, report: func(string) {}}
	a.do(func() { a.writer = l.Writer(w.ctx, &a.loop, a) })
	return a
}

// do runs an event, and waits for all that follows from it.
func (a *author) do(event func()) {
	a.loop.Post(event)
	synctest.Wait()
}

func (a *author) append(n int) {
	a.do(func() {
		payloads := make([][]byte, n)
		for i := range payloads {
			a.appended++
			payloads[i] = payload(a.appended)
		}
		a.appending = true
		a.writer.Append(payloads)
		a.appending = false
		clear(payloads)
	})
}

func (a *author) seal() (end End) {
	a.do(func() { end, a.sealed = a.writer.Seal(), true })
	if end != endOf(a.confirmed) {
		a.t.Errorf("sealed at %+v, with entry %d confirmed", end, a.confirmed)
	}
	return end
}

func (a *author) checkCallAllowed() {
	if a.appending || a.sealed || a.failure != nil {
		a.t.Errorf("listener called: appending %t, sealed %t, failure %v", a.appending, a.sealed, a.failure)
	}
}

func (a *author) Confirmed(through int64) {
	a.checkCallAllowed()
	if through <= a.confirmed || through > a.appended {
		a.t.Errorf("confirmed %d after %d, with %d appended", through, a.confirmed, a.appended)
	}
	a.confirmed = through
	a.report(fmt.Sprintf("confirmed %d", through))
}

func (a *author) Failed(err error) {
	a.checkCallAllowed()
	a.failure = err
	a.report(describe(err))
}

// describe names the kind of an error, so that scripts do not pin its text.
func describe(err error) string {
	kinds := []struct {
		err  error
		name string
	}{
		{ErrFenced, "fenced"}, {ErrNotFound, "not found"}, {ErrDamaged, "damaged"}, {ErrOutOfRange, "out of range"},
		{bookiewire.ErrFull, "full"}, {meta.ErrUnavailable, "metadata unavailable"}, {bookiewire.ErrUnavailable, "bookie unavailable"},
		{context.DeadlineExceeded, "timeout"}, {ErrNoSpare, "no spare"}, {ErrNotClosed, "not closed"},
	}
	if !strings.Contains(err.Error(), "ledger 1") {
		return "error that does not name the ledger: " + err.Error()
	}
	if lost, ok := errors.AsType[*LostError](err); ok {
		return fmt.Sprintf("%d to %d are lost", lost.First, lost.Through)
	}
	for _, kind := range kinds {
		if errors.Is(err, kind.err) {
			return "failed (" + kind.name + ")"
		}
	}
	return "refused"
}
