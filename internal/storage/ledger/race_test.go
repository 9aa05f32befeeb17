package ledger

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"geminga/internal/base/meta/memstore"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/ledger/ledgertest"
)

// TestWriterAgainstRecoverers delivers, delays, loses and fails every message
// in a random order, while ensembles change and repairs and sweeps run. Whatever
// the order, all who learn an end learn the same one, and every entry up to it
// has an ack quorum of copies where the record says.
func TestWriterAgainstRecoverers(t *testing.T) {
	for _, q := range []Quorums{{1, 1, 1}, {2, 2, 1}, {2, 2, 2}, {3, 2, 2}, {3, 3, 2}, {4, 3, 2}, {5, 3, 2}} {
		t.Run(q.String(), rapid.MakeCheck(func(t *rapid.T) {
			rapid.SyncTest(t, func(t *rapid.T) {
				r := newRace(t, q)
				defer r.close()
				for range rapid.IntRange(0, 3).Draw(t, "settled batches") {
					r.author.append(rapid.IntRange(1, 4).Draw(t, "entries"))
				}
				r.holdEverything()
				for range 200 {
					r.step(t)
					synctest.Wait()
				}
				r.heal()
				r.check(q)
			})
		}))
	}
}

type race struct {
	*world
	ledger *Ledger
	author *author
	actors sync.WaitGroup

	recoverers, menders int
	ends                []End
}

func newRace(t *rapid.T, q Quorums) *race {
	opts := Options{RecoveryBytes: rapid.SampledFrom([]int{1, 3 * payloadSize, 0}).Draw(t, "recovery bytes")}
	r := &race{world: newWorld(t, q.Ensemble+roll(t, 4), opts)}
	r.ledger = r.create(q)
	r.author = r.newAuthor(r.ledger)
	return r
}

func (r *race) holdEverything() {
	for _, b := range r.bookies {
		b.Hold()
	}
	r.holdCommits()
}

// roll is uniform below n. The library's own integers favour small values, which
// would spend most steps on the first kind of event.
func roll(t *rapid.T, n int) int {
	bits := 0
	for range 10 {
		if bits <<= 1; rapid.Bool().Draw(t, "bit") {
			bits++
		}
	}
	return bits % n
}

func (r *race) step(t *rapid.T) {
	switch n := roll(t, 100); {
	case n < 64:
		r.moveCall(t)
	case n < 67:
		r.fleet.set(bookieID(roll(t, len(r.bookies))), Condition(roll(t, 2)))
	case n < 70 && r.menders < 4:
		r.menders++
		r.actors.Go(func() { _, _ = r.client.Mend(r.ctx, r.ledger.ID(), unpaced) })
	case n < 82:
		r.moveCommit(t)
	case n < 89 && !r.author.sealed && r.author.appended < 16:
		r.author.append(1 + roll(t, 3))
	case n >= 89 && n < 95:
		time.Sleep(time.Second)
	case n >= 95 && n < 99 && r.recoverers < 3 && roll(t, 2) == 0:
		r.recoverers++
		r.actors.Go(func() { r.learn(r.client.Recover(r.ctx, r.ledger.ID())) })
	case n == 99 && roll(t, 3) == 0:
		end := r.author.seal()
		r.actors.Go(func() { r.learn(r.ledger, r.ledger.Close(r.ctx, end)) })
	}
}

func (r *race) moveCall(t *rapid.T) {
	var held []*ledgertest.Call
	for _, b := range r.bookies {
		held = append(held, b.Held()...)
	}
	if len(held) == 0 {
		return
	}
	call := held[roll(t, len(held))]
	// The writer's adds linger, so that they meet recovery.
	if call.Kind == ledgertest.Add && !call.Add.Recovery && roll(t, 4) > 0 {
		return
	}
	switch n := roll(t, 20); {
	case n < 15:
		call.Release()
	case n < 18:
		call.Apply()
	default:
		call.Fail(bookiewire.ErrUnavailable)
	}
}

func (r *race) moveCommit(t *rapid.T) {
	fates := []memstore.Fault{{}, {}, {}, {Drop: true}, {LoseReply: true}, {Delay: 7 * time.Second}}
	if held := r.heldCommits(); held > 0 {
		r.releaseCommit(roll(t, held), fates[roll(t, len(fates))])
	}
}

func (r *race) learn(l *Ledger, err error) {
	if err == nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.ends = append(r.ends, l.End())
	}
}

func (r *race) heal() {
	r.store.SetFault(nil)
	for range r.heldCommits() {
		r.releaseCommit(0, memstore.Fault{})
		synctest.Wait()
	}
	for _, b := range r.bookies {
		b.Release()
		synctest.Wait()
	}
	r.actors.Wait()
	time.Sleep(time.Minute) // Delayed commits land.
}

func (r *race) check(q Quorums) {
	l, err := r.client.Recover(r.ctx, r.ledger.ID())
	must(r.t, err)
	if !r.author.sealed {
		r.author.append(1) // Too late to be confirmed.
	}
	end := l.End()
	if end != endOf(end.LastEntry) || end.LastEntry < r.author.confirmed || end.LastEntry > r.author.appended {
		r.t.Fatalf("the ledger ends at %+v, with %d confirmed and %d appended", end, r.author.confirmed, r.author.appended)
	}
	for _, learned := range r.ends {
		if learned != end {
			r.t.Fatalf("someone learned the end %+v, but it is %+v", learned, end)
		}
	}
	rec, err := r.client.load(r.ctx, l.ID())
	must(r.t, err)
	r.checkCopies(rec, q.Ack)
	for i := range r.bookies {
		r.fleet.set(bookieID(i), Healthy)
	}
	left, err := r.client.Mend(r.ctx, l.ID(), unpaced)
	if must(r.t, err); !left.Sound() {
		r.t.Fatalf("a repair left %+v", left)
	}
	must(r.t, r.client.ClearRepairLocks(r.ctx))
	for i, b := range r.bookies {
		d, err := r.client.Disposable(r.ctx, bookieID(i), b.Ledgers())
		if must(r.t, err); len(d.Surplus) > 0 {
			b.Drop(l.ID())
		}
	}
	r.checkCopies(rec, q.Write)
	r.readAll(l, end.LastEntry, 45)
	r.readAll(r.ledger, r.author.confirmed, 45)
}

func (r *race) checkCopies(rec record, want int) {
	copies := map[int64]int{}
	for i, b := range r.bookies {
		for _, e := range b.Entries(r.ledger.ID()) {
			if slices.Contains(rec.writeSet(e.ID), bookieID(i)) {
				copies[e.ID]++
			}
		}
	}
	for id := range rec.end.LastEntry + 1 {
		if copies[id] < want {
			r.t.Fatalf("entry %d has %d copies on %v, and should have %d", id, copies[id], rec.writeSet(id), want)
		}
	}
}
