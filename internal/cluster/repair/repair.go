// Package repair keeps every ledger's copies complete, and frees those that are
// not needed, with no operator.
//
// One elected auditor compares what bookies hold with what they should, and has
// its workers restore what is missing. On a recorded wish they also raise old
// ledgers to the quorums of their topics. Each bookie sweeps its own disks, and the
// auditor the object stores.
//
// Invariants:
//   - Safety never rests on the election. Two auditors waste work, and no more.
//   - A report names the state of the bookies that it was made under, so that
//     nobody takes an old one for an all-clear.
//   - A request for an audit is removed only once a report covers it.
//   - A copy moves only to a bookie that its namespace's present affinity admits.
//   - A bookie discards a ledger only on proof from its own cluster's store (P4).
//
// The decisions are in worklist.go and view.go, which do no I/O.
package repair

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/ledger"
	"geminga/internal/storage/roster"
)

const (
	auditorKey = "repair/auditor"
	reportKey  = "repair/report"
	wishKey    = "repair/wish"
)

// Fleet is the part of ledger.Bookies that repair uses.
type Fleet interface {
	Bookie(bookiewire.BookieID) (bookiewire.Bookie, error)
	Condition(bookiewire.BookieID) ledger.Condition
	Changed() <-chan struct{}
}

// Options configures a Service. Those from Logger on have defaults.
type Options struct {
	Store   meta.Backend
	Ledgers *ledger.Client
	Fleet   Fleet
	Roster  *roster.Roster
	// Node is this node's name.
	Node string
	// Local is this node's bookie, and ClusterID the cluster that it belongs to.
	Local     LocalBookie
	ClusterID string

	Logger *slog.Logger
	// AuditInterval is the time between audits of every ledger. They find only
	// what no event announced. Default 1 h.
	AuditInterval time.Duration
	// OpenLedgerGrace is how long a writer has to move off a departing bookie, or
	// to close a ledger that is to be raised, before that is recovered. Default 30 s.
	OpenLedgerGrace time.Duration
	// SweepInterval is the time between a bookie's sweeps. Default 10 min.
	SweepInterval time.Duration
	// BytesPerSecond bounds all workers together. Default 64 MiB.
	BytesPerSecond int64
	// Workers is how many ledgers are repaired at once. Default 8.
	Workers int
}

func (o Options) withDefaults() Options {
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	o.AuditInterval = cmp.Or(max(o.AuditInterval, 0), time.Hour)
	o.OpenLedgerGrace = cmp.Or(max(o.OpenLedgerGrace, 0), 30*time.Second)
	o.SweepInterval = cmp.Or(max(o.SweepInterval, 0), 10*time.Minute)
	o.BytesPerSecond = cmp.Or(max(o.BytesPerSecond, 0), 64<<20)
	o.Workers = cmp.Or(max(o.Workers, 0), 8)
	return o
}

// Service is a bookie node's part in repair.
type Service struct {
	cancel  context.CancelFunc
	running sync.WaitGroup
}

// Start has the node stand for election as auditor, and sweep its bookie.
func Start(opts Options) *Service {
	opts = opts.withDefaults()
	ctx, cancel := context.WithCancel(context.Background())
	s := &Service{cancel: cancel}
	s.running.Go(func() {
		session := meta.SessionOptions{TTL: roster.LeaseTTL, Logger: opts.Logger}
		meta.Campaign(ctx, opts.Store, auditorKey, opts.Node, session, func(ctx context.Context, term meta.Term) {
			var sweeping sync.WaitGroup
			defer sweeping.Wait()
			sweeping.Go(func() { sweepStoresUntil(ctx, opts) })
			newAuditor(opts, term).run(ctx)
		})
	})
	s.running.Go(func() { sweepUntil(ctx, opts) })
	return s
}

// Close stops the service and waits for it. The next auditor starts afresh.
func (s *Service) Close() {
	s.cancel()
	s.running.Wait()
}
