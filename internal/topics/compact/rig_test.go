package compact

import (
	"context"
	"log/slog"
	"time"

	"geminga/internal/base/entry"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/ledger"
	"geminga/internal/storage/ledger/ledgertest"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/stream"
)

// loneBookie is a ledger.Bookies of one.
type loneBookie struct{ stored *ledgertest.Bookie }

func (loneBookie) Place(ledger.Quorums, bool) ([]bookiewire.BookieID, error) {
	return []bookiewire.BookieID{"b"}, nil
}

func (loneBookie) Replace(ledger.Vacancy) (bookiewire.BookieID, error) {
	return "", bookiewire.ErrUnavailable
}

func (b loneBookie) Bookie(bookiewire.BookieID) (bookiewire.Bookie, error) { return b.stored, nil }
func (loneBookie) Condition(bookiewire.BookieID) ledger.Condition          { return ledger.Healthy }
func (loneBookie) Suspect(bookiewire.BookieID)                             {}
func (loneBookie) Changed() <-chan struct{}                                { return nil }
func (loneBookie) IDFloor() int64                                          { return 0 }

type failer interface{ Fatal(...any) }

// rig is a stream and its compactor, on a bookie and a metadata store in memory.
type rig struct {
	t       failer
	store   *memstore.Store
	ledgers *ledger.Client
	slots   *Slots

	host      *partition.Host
	stream    *stream.Stream
	compactor *Compactor
	// done is closed at the end of the first turn at which until holds.
	until func() bool
	done  chan struct{}
}

func newRig(t failer, maxKeys int) *rig {
	r := &rig{t: t, store: memstore.New(), slots: NewSlots()}
	r.slots.maxKeys = maxKeys
	r.ledgers = ledger.NewClient(r.store, loneBookie{ledgertest.NewBookie()}, ledger.Options{Logger: slog.New(slog.DiscardHandler)})
	r.load()
	return r
}

func (r *rig) must(err error) {
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) load() {
	ctx, memory := context.Background(), stream.NewMemory(0, 0)
	claim, records, err := partition.Take(ctx, r.store, "t", -1, 1)
	r.must(err)
	r.host = partition.NewHost(claim, r.ledgers, &policy.Policies{
		Quorums:  ledger.Quorums{Ensemble: 1, Write: 1, Ack: 1},
		Rollover: policy.Rollover{MaxEntries: 4, MaxBytes: 1 << 30, MaxAge: time.Hour},
	}, slog.New(slog.DiscardHandler))
	r.stream, err = stream.Load(ctx, r.host, records, memory)
	r.must(err)
	r.compactor, err = Load(ctx, r.host, records, r.slots, memory)
	r.must(err)
	r.must(r.stream.Reconcile(ctx, r.compactor.Log().Horizon()))
	host := r.host
	host.Loop.EndOfTurn = func() {
		if host.Err() == nil {
			_ = r.stream.Step(time.Now()) // The bookie refuses nothing.
			if r.until != nil && r.until() {
				r.until = nil
				close(r.done)
			}
		}
	}
}

// do runs an event, and returns once a condition holds.
func (r *rig) do(event func(), until func() bool) {
	done := make(chan struct{})
	r.host.Loop.Run(func() {
		event()
		r.until, r.done = until, done
	})
	<-done
}

func (r *rig) unload() {
	r.do(r.stream.Release, r.stream.Idle)
	stopped := make(chan struct{})
	r.host.Loop.Run(func() { r.host.Stop(context.Canceled); close(stopped) })
	<-stopped
	r.host.Wait()
}

func (r *rig) close() {
	r.unload()
	r.ledgers.Close()
}

// publish returns the entry's id.
func (r *rig) publish(e entry.Entry, at time.Time) (id entry.ID) {
	var end int64
	r.do(func() { r.stream.Open(); end = r.stream.Append([]entry.Entry{e}, at) }, func() bool {
		if r.stream.End() == end {
			id = r.stream.ID(end - 1)
		}
		return r.stream.End() == end
	})
	return id
}

// compact returns the log, and how many rounds that took.
func (r *rig) compact() (log *Log, rounds int) {
	var status Status
	r.do(func() { _ = r.compactor.Start(r.stream.View(), partition.Superseded("compacted"), func() { rounds++ }) }, func() bool {
		log, status = r.compactor.Log(), r.compactor.Status()
		return !status.Running
	})
	r.must(status.Err)
	return log, rounds
}
