package ledger

import (
	"bytes"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/storage/objstore"
)

const here, elsewhere = "s3://here", "s3://elsewhere"

var striped = Quorums{3, 2, 2}

// tiered is a world with two object stores.
type tiered struct {
	*world
	objects, others *objstore.Memory
}

func inTier(t *testing.T, test func(t *testing.T, w *tiered)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &tiered{objects: objstore.NewMemory(here, 1), others: objstore.NewMemory(elsewhere, 2)}
		w.world = newWorld(t, 3, w.options())
		defer w.close()
		_, err := meta.EnsureCluster(w.ctx, w.store)
		must(t, err)
		test(t, w)
	})
}

func (w *tiered) options() Options {
	return Options{Logger: quiet, DefaultStore: here, OpenStore: func(location string) (objstore.Store, error) {
		return map[string]*objstore.Memory{here: w.objects, elsewhere: w.others}[location], nil
	}}
}

// restart replaces the client, and so empties its cache.
func (w *tiered) restart() {
	w.client.Close()
	w.client = NewClient(w.store, w.fleet, w.options())
	synctest.Wait()
}

func (w *tiered) heal() {
	w.store.SetFault(nil)
	w.objects.Inject(nil)
	time.Sleep(2 * time.Minute) // Late writes land, and pauses end.
	synctest.Wait()
}

// closed returns a ledger with the entries 0 to 19.
func (w *tiered) closed() *Ledger {
	l := w.create(striped)
	a := w.newAuthor(l)
	a.append(20)
	must(w.t, l.Close(w.ctx, a.seal()))
	return l
}

// large returns a ledger of 32 entries, four to a block of its object.
func (w *tiered) large() *Ledger {
	l := w.create(single)
	a := w.newAuthor(l)
	var end End
	a.do(func() {
		for entry := range int64(32) {
			a.appended++
			a.writer.Append([][]byte{append(payload(entry), bytes.Repeat([]byte{1}, 128<<10)...)})
		}
	})
	a.do(func() { end = a.writer.Seal() })
	must(w.t, l.Close(w.ctx, end))
	return l
}

func (w *tiered) offload(l *Ledger) (key string) {
	w.t.Helper()
	status, err := w.client.Offload(w.ctx, l.id, here)
	must(w.t, err)
	return status.Key
}

func (w *tiered) release(l *Ledger) (key string) {
	w.t.Helper()
	key = w.offload(l)
	_, err := w.client.Release(w.ctx, l.id)
	must(w.t, err)
	return key
}

func (w *tiered) open(id int64) *Ledger {
	w.t.Helper()
	l, err := w.client.Open(w.ctx, id)
	must(w.t, err)
	return l
}

func (w *tiered) sweep() int {
	w.t.Helper()
	removed, err := w.client.SweepStores(w.ctx)
	must(w.t, err)
	return removed
}

func (w *tiered) wantState(id int64, want OffloadState) {
	w.t.Helper()
	synctest.Wait()
	if got := w.open(id).Offload(); got.State != want {
		w.t.Fatalf("ledger %d is %+v, want %v", id, got, want)
	}
}

func (w *tiered) wantObjects(want ...string) {
	w.t.Helper()
	synctest.Wait()
	if got := w.objects.Keys(); strings.Join(got, " ") != strings.Join(want, " ") || w.objects.Unfinished() > 0 {
		w.t.Fatalf("the store has %q and %d uploads, want %q", got, w.objects.Unfinished(), want)
	}
}

// survivors reads a whole ledger, and draws each entry as "+", or as "-" if its loss was accepted.
func (w *tiered) survivors(l *Ledger) (drawn string) {
	w.t.Helper()
	for next, last := int64(0), l.End().LastEntry; next <= last; next = int64(len(drawn)) {
		entries, err := l.Read(w.ctx, next, last, 1<<20)
		if lost, ok := errors.AsType[*LostError](err); ok {
			drawn += strings.Repeat("-", int(lost.Through-next+1))
			continue
		}
		must(w.t, err)
		for i, e := range entries {
			if drawn += "+"; e.ID != next+int64(i) || !bytes.HasPrefix(e.Payload, payload(e.ID)) {
				w.t.Fatalf("got entry %d in place of %d", e.ID, next+int64(i))
			}
		}
	}
	return drawn
}

func (w *tiered) lose(l *Ledger, entries ...int64) {
	for _, b := range w.bookies {
		for _, entry := range entries {
			b.Lose(l.id, entry)
		}
	}
}

func (w *tiered) acceptLoss(l *Ledger, want bool) {
	w.t.Helper()
	if accepted, err := w.client.AcceptLoss(w.ctx, l.id); err != nil || accepted != want {
		w.t.Fatalf("accepting the loss gave %t and %v, want %t", accepted, err, want)
	}
}

func failing(ops map[objstore.Op]objstore.Fault) func(objstore.Op, string) objstore.Fault {
	return func(op objstore.Op, _ string) objstore.Fault { return ops[op] }
}

func always(fault objstore.Fault) func(objstore.Op, string) objstore.Fault {
	return func(objstore.Op, string) objstore.Fault { return fault }
}
