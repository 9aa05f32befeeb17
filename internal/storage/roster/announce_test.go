package roster_test

import (
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/meta/memstore"
	"geminga/internal/storage/roster"
)

func (r *rig) report() roster.Report {
	r.Helper()
	return r.members()[0].Report
}

func TestLiveRecordFollowsTheProcess(t *testing.T) {
	run(t, func(r *rig) {
		reg := registration("n", "a", "host:1")
		n := r.start(reg)
		first := r.report()
		r.store.ExpireLeases()
		r.expect("a n active")
		time.Sleep(roster.LeaseTTL)
		if again := r.report(); again != first || first.Incarnation == 0 || first.FreeBytes != 100<<30 {
			r.Fatalf("reported %+v, and under a new lease %+v", first, again)
		}

		n.kill()
		n = r.start(reg)
		time.Sleep(2 * roster.LeaseTTL) // The former lease must not take the record with it.
		r.expect("a n active live")
		if r.report().Incarnation == first.Incarnation {
			r.Fatal("a restart kept its incarnation")
		}

		r.must(n.Close(r.Context()))
		r.expect("a n active")
	})
}

func TestIdleBookieWritesNothing(t *testing.T) {
	run(t, func(r *rig) {
		n := r.start(registration("n", "a", ""))
		before := r.revision()
		for range 60 {
			n.set(func(f *roster.Figures) { f.FreeBytes -= 1 << 20; f.WrittenBytes += 100 })
			n.Poke()
			time.Sleep(time.Minute)
		}
		if writes := r.revision() - before; writes != 0 {
			r.Fatalf("%d writes in an hour", writes)
		}
	})
}

func TestPokePublishesAtOnce(t *testing.T) {
	run(t, func(r *rig) {
		(*roster.Announcer)(nil).Poke()
		n := r.start(registration("n", "a", ""))
		for _, change := range []func(*roster.Figures){
			func(f *roster.Figures) { f.Full = true },
			func(f *roster.Figures) { f.LimboBelow = 7 },
			func(f *roster.Figures) { f.Damage = 1 },
			func(f *roster.Figures) { f.Full = false },
		} {
			n.set(change)
			n.Poke()
			if got, want := r.report(), n.read(); got.Full != want.Full || got.LimboBelow != want.LimboBelow || got.Damage != want.Damage {
				r.Fatalf("reported %+v for %+v", got, want)
			}
		}
	})
}

func TestLoadIsReportedEveryTenSecondsAtMost(t *testing.T) {
	run(t, func(r *rig) {
		n := r.start(registration("n", "a", ""))
		before := r.revision()
		for range 30 {
			n.set(func(f *roster.Figures) { f.WrittenBytes += 1 << 30; f.StoredBytes += 1 << 30; f.FreeBytes -= 1 << 30 })
			n.Poke()
			time.Sleep(time.Second)
			synctest.Wait()
		}
		got := r.report()
		if writes := r.revision() - before; writes != 3 || got.WriteBytesPerSecond != 1<<30 || got.StoredBytes != 30<<30 {
			r.Fatalf("%d writes in 30 s, ending with %+v", writes, got)
		}
		time.Sleep(10 * time.Second)
		if got := r.report(); got.WriteBytesPerSecond != 0 {
			r.Fatalf("an idle bookie reports %+v", got)
		}
	})
}

func TestChangeDuringAnOutageIsPublishedAfterIt(t *testing.T) {
	run(t, func(r *rig) {
		n := r.start(registration("n", "a", ""))
		r.store.SetDown(true)
		n.set(func(f *roster.Figures) { f.Full = true })
		n.Poke()
		time.Sleep(time.Minute)
		r.store.SetDown(false)
		time.Sleep(time.Second)
		if !r.report().Full {
			r.Fatal("the bookie is not reported full")
		}
	})
}

func TestStuckReportDoesNotCostTheLease(t *testing.T) {
	run(t, func(r *rig) {
		n := r.start(registration("n", "a", ""))
		time.Sleep(time.Second)
		r.onNextCommit(func() memstore.Fault { return memstore.Fault{Delay: time.Minute} })
		n.set(func(f *roster.Figures) { f.Full = true })
		n.Poke()
		for range 20 {
			time.Sleep(roster.LeaseTTL / 10)
			r.expect("a n active live")
		}
	})
}

func TestLateReportDoesNotOutliveANewerOne(t *testing.T) {
	run(t, func(r *rig) {
		n := r.start(registration("n", "a", ""))
		r.onNextCommit(func() memstore.Fault { return memstore.Fault{Delay: memstore.Timeout + time.Second} })
		for _, full := range []bool{true, false} {
			n.set(func(f *roster.Figures) { f.Full = full })
			n.Poke()
			synctest.Wait()
		}
		time.Sleep(time.Minute)
		if got := r.report(); got.Full || got.Incarnation == 0 {
			r.Fatalf("a bookie with room reports %+v", got)
		}
	})
}
