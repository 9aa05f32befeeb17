package fleet_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/fleet"
	"geminga/internal/storage/ledger"
	"geminga/internal/storage/roster"
)

var single = ledger.Quorums{Ensemble: 1, Write: 1, Ack: 1}

func TestLocalBookieIsAFunctionCall(t *testing.T) {
	run(t, func(r *rig) {
		n, full := r.startAs("standalone", "a", ""), false
		_, err := r.Bookie("a")
		r.fails(err, bookiewire.ErrUnavailable, "has no address")

		r.open(fleet.Options{LocalID: "a", Local: n.bookie, LocalFull: func() bool { return full }})
		r.must(r.Wait(r.Context()))
		n.dropLease()
		time.Sleep(time.Hour)
		r.expect("a", ledger.Healthy)
		r.places(single, "a")
		if b, err := r.Bookie("a"); err != nil || b != bookiewire.Bookie(n.bookie) {
			r.Fatalf("got %v, %v", b, err)
		}

		full = true
		_, err = r.Place(single, false)
		r.fails(err, bookiewire.ErrFull, "1 live (1 of them full)")
		_, err = r.Place(single, true)
		r.must(err)
	})
}

func TestWaitOutlastsAnOutageAtStart(t *testing.T) {
	run(t, func(r *rig) {
		r.start("a")
		r.store.SetDown(true)
		r.open(fleet.Options{})
		_, err := r.Place(single, false)
		r.fails(err, bookiewire.ErrUnavailable, "not yet come from the metadata store")
		r.expect("a", ledger.Down)
		ctx, cancel := context.WithTimeout(r.Context(), time.Second)
		defer cancel()
		r.fails(r.Wait(ctx), meta.ErrUnavailable, "list of bookies")

		time.AfterFunc(time.Second, func() { r.store.SetDown(false) })
		r.must(r.Wait(r.Context()))
		r.must(r.call("a"))
	})
}

func TestBookieWithoutALeaseIsDownThenLostAndStillTried(t *testing.T) {
	run(t, func(r *rig) {
		a, b := r.start("a"), r.start("b")
		a.dropLease()
		time.Sleep(time.Second)
		b.dropLease()
		time.Sleep(fleet.DefaultLostAfter - time.Second - 1)
		r.expect("a", ledger.Down)
		r.must(r.call("a"))
		for _, id := range []bookiewire.BookieID{"a", "b"} {
			r.expect(id, ledger.Down)
			if !r.fires(func() { time.Sleep(time.Second) }) {
				r.Fatalf("no word of the loss of %s", id)
			}
			r.expect(id, ledger.Lost)
			r.must(r.call(id))
		}

		a.stop()
		a = r.start("a")
		r.expect("a", ledger.Healthy)
		a.stop()
		r.expect("a", ledger.Down)

		r.open(fleet.Options{}) // A new process has not seen how long it was down.
		r.must(r.Wait(r.Context()))
		time.Sleep(fleet.DefaultLostAfter - 1)
		r.expect("b", ledger.Down)
	})
}

func TestChangedTellsOfStateAndNotOfLoad(t *testing.T) {
	run(t, func(r *rig) {
		var n *node
		for _, step := range []struct {
			what   string
			news   bool
			action func()
		}{
			{"a new bookie", true, func() { n = r.start("a") }},
			{"load", false, func() { n.report(roster.Figures{WrittenBytes: 1 << 40}); time.Sleep(time.Minute) }},
			{"suspicion", false, func() { r.Suspect("a"); time.Sleep(time.Minute) }},
			{"fullness", true, func() { n.report(roster.Figures{Full: true}) }},
			{"limbo", true, func() { n.report(roster.Figures{Full: true, LimboBelow: 9}) }},
			{"damage", true, func() { n.report(roster.Figures{Full: true, LimboBelow: 9, Damage: 1}) }},
			{"room", true, func() { n.report(roster.Figures{}) }},
			{"a restart within the lease", true, func() { n = r.start("a") }},
			{"a stop", true, func() { n.stop() }},
			{"draining while down", true, func() { r.must(roster.Drain(r.Context(), r.store, "a")) }},
			{"retirement", true, func() { r.must(roster.Decommission(r.Context(), r.store, "a")) }},
		} {
			if got := r.fires(step.action); got != step.news {
				r.Errorf("%s: Changed fired: %v", step.what, got)
			}
		}
	})
}

func TestSuspicionSteersPlacementUntilItEnds(t *testing.T) {
	run(t, func(r *rig) {
		r.start("a")
		r.start("b")
		r.Suspect("a")
		r.Suspect("nobody")
		time.Sleep(4 * time.Second)
		r.expect("a", ledger.Suspect)
		r.places(single, "b")
		vacancy := ledger.Vacancy{Quorums: single, Ensemble: []bookiewire.BookieID{"b"}}
		_, err := r.Replace(vacancy)
		r.fails(err, bookiewire.ErrUnavailable, "add a bookie")

		time.Sleep(time.Second)
		r.expect("a", ledger.Healthy)
		if id, err := r.Replace(vacancy); id != "a" {
			r.Fatalf("got %q, %v", id, err)
		}

		r.must(roster.Drain(r.Context(), r.store, "a"))
		r.Suspect("a")
		r.expect("a", ledger.Leaving)
	})
}

func TestRestartedBookieIsUsedAtOnceAtItsNewAddress(t *testing.T) {
	run(t, func(r *rig) {
		n := r.start("a")
		r.must(r.call("a"))
		n.stop()
		r.fails(r.call("a"), bookiewire.ErrUnavailable, "nothing listens")
		r.Suspect("a")

		r.startAs("a", "a", "elsewhere")
		r.expect("a", ledger.Healthy)
		r.must(r.call("a"))
	})
}

func TestRetiredBookiesLoseTheirClients(t *testing.T) {
	run(t, func(r *rig) {
		a, b := r.start("a"), r.start("b")
		held, err := r.Bookie("a")
		r.must(err)
		a.stop()
		wiped := r.startAs("a", "a2", "a")
		r.expect("a", ledger.Retired)
		r.fails(r.call("a"), bookiewire.ErrUnavailable, "other disks")
		_, err = held.Fence(r.Context(), 1)
		r.fails(err, bookiewire.ErrUnavailable, "closed")

		r.must(roster.Drain(r.Context(), r.store, "b"))
		r.expect("b", ledger.Leaving)
		r.places(single, "a2")
		r.must(roster.Decommission(r.Context(), r.store, "b"))
		r.expect("b", ledger.Retired)
		r.must(r.call("b"))
		if stats := r.Stats(); len(stats) != 1 || stats[0].Name != "b" || stats[0].Connections != 1 {
			r.Fatalf("stats %+v", stats)
		}
		_, err = r.Place(ledger.Quorums{Ensemble: 2, Write: 2, Ack: 1}, false)
		r.fails(err, bookiewire.ErrUnavailable, "1 live (0 of them full) and 0 down")
		b.dropLease()
		r.fails(r.call("b"), bookiewire.ErrUnavailable, "decommissioned")
		if stats, open := r.Stats(), b.server.Stats().Connections; len(stats) != 0 || open != 0 {
			r.Fatalf("stats %+v, and %d connections", stats, open)
		}

		wiped.stop()
		r.start("a")
		r.must(r.call("a"))
		r.Close()
		r.fails(r.call("a"), bookiewire.ErrUnavailable, "stopping")
	})
}

func TestLaggingRosterIsCaughtUp(t *testing.T) {
	run(t, func(r *rig) {
		r.store.HoldWatches(true)
		r.start("a")
		r.expect("a", ledger.Down)
		r.fails(r.call("a"), bookiewire.ErrUnavailable, "may have just registered")
		if !r.fires(func() { time.Sleep(10 * time.Second) }) {
			r.Fatal("a stalled watch was left alone")
		}
		r.must(r.call("a"))
	})
}

func TestFleetWorksThroughAnOutageThatEndsEveryLease(t *testing.T) {
	run(t, func(r *rig) {
		for _, id := range []bookiewire.BookieID{"a", "b", "c"} {
			r.start(id)
		}
		r.store.SetDown(true)
		time.Sleep(time.Minute)
		r.expect("a", ledger.Healthy)
		r.places(standard, "a", "b", "c")
		r.must(r.call("a"))
		r.must(r.call("b"))

		r.store.SetFault(func(c memstore.Call) memstore.Fault { return memstore.Fault{Drop: c.Kind == memstore.Grant} })
		r.store.SetDown(false)
		r.expect("c", ledger.Down)
		r.places(ledger.Quorums{Ensemble: 3, Write: 3, Ack: 3}, "a", "b", "c")

		// By now only a connection speaks for a bookie.
		time.Sleep(time.Minute)
		r.places(ledger.Quorums{Ensemble: 2, Write: 2, Ack: 2}, "a", "b")
		_, err := r.Place(ledger.Quorums{Ensemble: 3, Write: 3, Ack: 3}, false)
		r.fails(err, bookiewire.ErrUnavailable, "1 down")

		r.store.SetFault(nil)
		time.Sleep(time.Second)
		r.expect("c", ledger.Healthy)
	})
}

func TestBookieKnownToBeDeadGetsNoGrace(t *testing.T) {
	run(t, func(r *rig) {
		a, b := r.start("a"), r.start("b")
		r.start("c")
		a.stop()
		r.fails(r.call("a"), bookiewire.ErrUnavailable, "")
		r.places(standard, "a", "b", "c")
		b.stop()
		r.Suspect("b")
		_, err := r.Place(standard, false)
		r.fails(err, bookiewire.ErrUnavailable, "1 live (0 of them full) and 2 down")
	})
}

func TestIDFloorCoversEveryBookieThatMayBeNamed(t *testing.T) {
	run(t, func(r *rig) {
		expect := func(want int64) {
			r.Helper()
			if got := r.IDFloor(); got != want {
				r.Fatalf("the floor is %d, want %d", got, want)
			}
		}
		a, b := r.start("a"), r.start("b")
		a.report(roster.Figures{LimboBelow: 500})
		b.report(roster.Figures{LimboBelow: 200})
		expect(500)
		a.stop()
		expect(500)
		r.startAs("a", "a2", "a")
		expect(200)
	})
}

func TestUnreadableRecordLeavesTheLastView(t *testing.T) {
	run(t, func(r *rig) {
		r.start("a")
		_, err := r.store.Commit(r.Context(), meta.Txn{Then: []meta.Op{meta.Put("bookies/ids/z", []byte{99})}})
		r.must(err)
		r.fails(r.Wait(r.Context()), meta.ErrBadRecord, "newer geminga")
		r.places(single, "a")
		r.must(r.call("a"))
	})
}

func TestCallersShareOneClientAndAllocateNothing(t *testing.T) {
	run(t, func(r *rig) {
		r.start("a")
		var callers sync.WaitGroup
		var clients [8]bookiewire.Bookie
		for i := range clients {
			callers.Go(func() { clients[i], _ = r.Bookie("a") })
		}
		callers.Wait()
		for _, client := range clients {
			if client == nil || client != clients[0] {
				r.Fatalf("clients %v", clients)
			}
		}
		synctest.Wait()
		r.Suspect("a")
		if allocs := testing.AllocsPerRun(100, func() { _, _ = r.Bookie("a"); r.Condition("a") }); allocs != 0 {
			r.Fatalf("%v allocations for each add", allocs)
		}
	})
}
