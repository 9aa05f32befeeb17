// Package doctor checks a live cluster, and lists what it holds.
//
// Invariants:
//   - A check loads no topic, fences no ledger and writes nothing.
//   - Records are judged as of one revision, and a finding is reported only if two
//     readings in a row yield it.
//   - What could not be checked is a finding, and never passes for healthy.
//   - A repair is conditional on the records that called for it, and removes nothing
//     because something else is absent (P4).
//
// The decisions are in the files named check_*.go and in compare.go, which do no I/O.
package doctor

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"geminga/internal/base/formats"
	"geminga/internal/base/meta"
	"geminga/internal/base/sleep"
	"geminga/internal/cluster/directory"
	"geminga/internal/cluster/peer"
	"geminga/internal/storage/ledger"
)

const (
	// DefaultStuckAfter is how long a subscription may go without progress.
	DefaultStuckAfter = time.Hour

	defaultPause = time.Second
	// maxPasses bounds the readings of a cluster in which new findings keep appearing.
	maxPasses = 4
	// workers bounds the partitions, and the brokers, that are examined at once.
	workers        = 32
	checkupTimeout = time.Minute
)

// Doctor is the way to a cluster. It has no state.
type Doctor struct {
	Store   meta.Backend
	Ledgers *ledger.Client
	Formats *formats.Gate
	// Ask calls a broker.
	Ask func(context.Context, directory.Address, peer.CheckupRequest) (peer.CheckupReply, error)
}

// Options tunes a run. Zero values mean the defaults.
type Options struct {
	StuckAfter time.Duration
	// Pause lies between two readings, so that what is under way can finish.
	Pause time.Duration
	// Meter, if set, is kept up to date.
	Meter *Meter
}

func (o Options) withDefaults() Options {
	return Options{cmp.Or(o.StuckAfter, DefaultStuckAfter), cmp.Or(o.Pause, defaultPause), cmp.Or(o.Meter, &Meter{})}
}

// Progress is how far a stage of a run has come. Total is 0 if it is not known.
type Progress struct {
	Stage string `json:"stage"`
	Done  int64  `json:"done"`
	Total int64  `json:"total"`
}

// Meter shows a run's progress to another goroutine.
type Meter struct {
	stage atomic.Pointer[Progress]
	done  atomic.Int64
}

func (m *Meter) begin(stage string, total int) {
	m.done.Store(0)
	m.stage.Store(&Progress{Stage: stage, Total: int64(total)})
}

// Read returns the progress now.
func (m *Meter) Read() Progress {
	p := *cmp.Or(m.stage.Load(), &Progress{Stage: "starting"})
	p.Done = m.done.Load()
	return p
}

// Check examines the cluster. It fails only if the metadata cannot be read, or ctx ends.
func (d Doctor) Check(ctx context.Context, opts Options) (Report, error) {
	return d.check(ctx, opts.withDefaults(), nil)
}

// check lists only the findings with the wanted ids, unless that is nil.
func (d Doctor) check(ctx context.Context, opts Options, wanted map[string]bool) (Report, error) {
	var last *pass
	for number := 1; ; number++ {
		w, err := read(ctx, d.Store, opts.Meter)
		if err != nil {
			return Report{}, err
		}
		p := newPass(last, wanted)
		if err := d.examine(ctx, w, p, opts); err != nil {
			return Report{}, err
		}
		if p.conclusive() || number == maxPasses {
			return p.report(w.totals()), nil
		}
		last = p
		if !sleep.For(ctx, opts.Pause) {
			return Report{}, context.Cause(ctx)
		}
	}
}

func (d Doctor) examine(ctx context.Context, w *world, p *pass, opts Options) error {
	w.checkRecords(func(f Finding) { p.add(clusterScope, f) })
	if !d.Formats.Allows(formats.Trash) {
		p.add(clusterScope, finding(Warning, Upgrade, "the cluster", "See `geminga upgrade status`, and end the upgrade with `geminga upgrade finish`.",
			"Its format level is %d, so deletions are final and cannot be frozen, and deduplication and compaction are off", d.Formats.Level()))
	}
	if p.covers(brokersScope) {
		opts.Meter.begin("asking brokers", len(w.brokers))
		each(ctx, w.brokers, opts.Meter, func(b directory.Broker) {
			if b.Present() {
				ctx, cancel := context.WithTimeout(ctx, checkupTimeout)
				defer cancel()
				reply, err := d.Ask(ctx, b.Address, peer.CheckupRequest{StuckAfter: opts.StuckAfter})
				p.add(brokersScope, checkBroker(b.Name, reply, err)...)
			}
		})
	}
	due := w.subjects(p.covers)
	stage := "checking partitions"
	if p.earlier != nil {
		stage = "confirming findings"
	}
	opts.Meter.begin(stage, len(due))
	each(ctx, due, opts.Meter, func(s subject) {
		p.add(s.Topic, d.examinePartition(ctx, w, s, time.Now().Add(-opts.StuckAfter)).findings...)
	})
	d.examineTier(ctx, w, p, opts.Meter)
	return context.Cause(ctx)
}

// each works through items with a bounded number of goroutines, until ctx ends.
func each[T any](ctx context.Context, items []T, meter *Meter, work func(T)) {
	var next atomic.Int64
	var running sync.WaitGroup
	for range min(workers, len(items)) {
		running.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(items)) && ctx.Err() == nil; i = next.Add(1) - 1 {
				work(items[i])
				meter.done.Add(1)
			}
		})
	}
	running.Wait()
}
