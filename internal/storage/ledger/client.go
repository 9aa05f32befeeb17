// Package ledger keeps append-only logs on a quorum of bookies.
//
// Invariants:
//   - A ledger has one writer, once. Its id is never reused.
//   - An entry is confirmed only when an ack quorum has stored it and every
//     entry before it is confirmed (P1). Nobody reads further (P2).
//   - A closed end never moves, and is never before a confirmed entry (P5).
//   - Only explicit answers of "absent" from fenced bookies end a ledger. An
//     error, a timeout or a bad checksum never does (P8).
//   - Every confirmed entry has an ack quorum of copies on the bookies that the
//     record names for it, whether or not a change to the record has landed.
//   - Quorums change only upwards, on a closed ledger, and in the write that
//     names the bookies which already hold the new copies.
//   - A record gains only bookies that its affinity admits, as far as the client knows.
//   - A ledger is deleted only on a recorded intent (P4), and its record goes
//     only when its writer can confirm no more, and its objects are gone.
//   - An upload is recorded before it starts, under a key that is never used again.
//     Nothing is removed from a store until a consistent read shows that the record
//     does not name it, and so never will.
//   - Bookies give up a ledger only after all of its object was read back, and its
//     release is recorded. A release is final.
//
// The decisions are in quorum.go, pipeline.go, seat.go, votes.go, census.go,
// record.go, object.go and transition.go, which do no I/O.
package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/objstore"
	"geminga/internal/storage/tier"
)

var (
	// ErrFenced means that someone else has recovered or deleted the ledger.
	ErrFenced = bookiewire.ErrFenced
	// ErrNotFound means that the ledger never existed, or is deleted.
	ErrNotFound = errors.New("no such ledger")
	// ErrDamaged means that every replica of an entry has lost or spoiled it.
	// A handle that outlives its ledger's deletion sees the same.
	ErrDamaged = errors.New("no intact copy")
	// ErrOutOfRange means that a read started outside the confirmed entries.
	ErrOutOfRange = errors.New("entry out of range")
)

// Options tunes a Client. Zero values mean the defaults.
type Options struct {
	// Logger defaults to slog.Default().
	Logger *slog.Logger
	// IDBlock is how many ids one write of the counter reserves. Default 128.
	IDBlock int64
	// BookieTimeout bounds a read, and each step of recovery, repair and
	// deletion. Default 30 s.
	BookieTimeout time.Duration
	// SlowBookie is how long an add may take before its bookie is replaced, if
	// another is at hand. Default 2 s.
	SlowBookie time.Duration
	// WriteTimeout is how long a writer goes on without confirming. Default 30 s.
	WriteTimeout time.Duration
	// HedgeDelay is how long a read waits before it also asks the next replica.
	// Default 100 ms.
	HedgeDelay time.Duration
	// OnConfirm learns how long a sample of appends took to be confirmed. It
	// must be quick, and may be nil.
	OnConfirm func(time.Duration)
	// RecoveryGrace is how long recovery waits for the remaining replicas of an
	// entry, once enough have called it absent. Default 100 ms.
	RecoveryGrace time.Duration
	// RecoveryBytes is how much one read of recovery asks for. Default 1 MiB.
	RecoveryBytes int
	// MinBackoff and MaxBackoff bound the collector's pause after a failure.
	// Defaults 100 ms and 1 min.
	MinBackoff, MaxBackoff time.Duration
	// OpenStore opens the object store at a location that was given to Offload, on
	// any node. It does no I/O. The client keeps the store, and closes it. The
	// default is objstore.Open with no options.
	OpenStore func(location string) (objstore.Store, error)
	// DefaultStore, if set, is a location that is swept even while no record names it.
	DefaultStore string
	// ColdCacheBytes bounds what is kept, and read ahead, of objects. Default 64 MiB.
	ColdCacheBytes int64
}

func (o Options) withDefaults() Options {
	o.Logger = cmp.Or(o.Logger, slog.Default())
	o.IDBlock = cmp.Or(max(o.IDBlock, 0), 128)
	o.BookieTimeout = cmp.Or(max(o.BookieTimeout, 0), 30*time.Second)
	o.SlowBookie = cmp.Or(max(o.SlowBookie, 0), 2*time.Second)
	o.WriteTimeout = cmp.Or(max(o.WriteTimeout, 0), 30*time.Second)
	o.HedgeDelay = cmp.Or(max(o.HedgeDelay, 0), 100*time.Millisecond)
	o.RecoveryGrace = cmp.Or(max(o.RecoveryGrace, 0), 100*time.Millisecond)
	o.RecoveryBytes = cmp.Or(max(o.RecoveryBytes, 0), 1<<20)
	o.MinBackoff = cmp.Or(max(o.MinBackoff, 0), 100*time.Millisecond)
	o.MaxBackoff = cmp.Or(max(o.MaxBackoff, 0), time.Minute)
	if o.OpenStore == nil {
		o.OpenStore = func(location string) (objstore.Store, error) { return objstore.Open(location, objstore.Options{}) }
	}
	return o
}

// Client creates, opens, recovers, repairs and deletes ledgers. It is safe for
// concurrent use.
type Client struct {
	store     meta.Store
	bookies   Bookies
	opts      Options
	ids       *idSource
	collector *collector
	steward   *steward
	stalls    stalls
	stores    openStores
	cold      *tier.Cache
	// spoiled holds what readers have found wrong with objects, until it is recorded.
	spoiled chan spoilage

	ctx     context.Context // Ends with Close.
	cancel  context.CancelFunc
	running sync.WaitGroup

	ensembleChanges, hedgedReads, copiedBytes, offloadedBytes atomic.Int64
}

// NewClient returns a client and starts its background work.
func NewClient(store meta.Store, bookies Bookies, opts Options) *Client {
	ctx, cancel := context.WithCancel(context.Background())
	c := &Client{store: store, bookies: bookies, opts: opts.withDefaults(), ctx: ctx, cancel: cancel}
	c.stalls.bookies = map[bookiewire.BookieID]stall{}
	c.ids = newIDSource(store, c.opts.IDBlock)
	c.collector = &collector{client: c, wake: make(chan struct{}, 1)}
	c.cold, c.spoiled = tier.NewCache(max(c.opts.ColdCacheBytes, 0)), make(chan spoilage, maxSpoilages)
	c.running.Go(func() { c.recordSpoilages(ctx) })
	c.steward = newSteward(c)
	c.running.Go(func() { c.collector.run(ctx) })
	c.running.Go(func() { c.steward.watchBookies(ctx) })
	c.running.Go(func() { c.steward.reportMisses(ctx) })
	return c
}

// Close stops the background work and waits for it. The next client finishes
// any deletions.
func (c *Client) Close() {
	c.cancel()
	c.running.Wait()
	c.cold.Close()
	c.stores.close()
}

// Stats are a client's counters.
type Stats struct {
	EnsembleChanges int64
	// HedgedReads counts the times that a replica was asked because another was slow.
	HedgedReads int64
	// CopiedBytes counts the payloads that repairs have written.
	CopiedBytes int64
	// OffloadedBytes counts the objects that were completed.
	OffloadedBytes int64
	// Cold counts what reads have asked of object stores.
	Cold tier.Stats
}

// Stats returns the counters.
func (c *Client) Stats() Stats {
	return Stats{
		EnsembleChanges: c.ensembleChanges.Load(), HedgedReads: c.hedgedReads.Load(), CopiedBytes: c.copiedBytes.Load(),
		OffloadedBytes: c.offloadedBytes.Load(), Cold: c.cold.Stats(),
	}
}

// CreateRequest describes a new ledger.
type CreateRequest struct {
	Quorums Quorums
	// Affinity is kept in its record, and binds every later choice of a bookie.
	Affinity Affinity
	// Above is less than the new id.
	Above int64
	// Owner says what the ledger is for, and is kept in its record.
	Owner string
	// Reserve lets adds use the disk space that is kept from message data.
	Reserve bool
	// Commit writes txn, the ledger's record, in one transaction with the
	// caller's own reference to the ledger, so that no ledger is orphaned. It
	// is called once, and settles ambiguous outcomes itself. If it is nil, the
	// client commits the record alone.
	Commit func(ctx context.Context, id int64, txn meta.Txn) error
}

// Create records a new, empty ledger, and returns the only handle that can
// write to it.
func (c *Client) Create(ctx context.Context, req CreateRequest) (*Ledger, error) {
	rec, err := c.place(req)
	if err != nil {
		return nil, fmt.Errorf("create ledger: %w", err)
	}
	id, err := c.ids.take(ctx, max(req.Above, c.bookies.IDFloor()-1))
	if err != nil {
		return nil, fmt.Errorf("create ledger: reserve an id: %w", err)
	}
	key, value := recordKey(id), rec.encode()
	var also []meta.Op
	if c.where(rec.lastFragment().ensemble, func(c Condition) bool { return c != Healthy }) != 0 {
		also = append(also, auditOp(id)) // The auditor may have counted that bookie's ledgers already.
	}
	if req.Commit != nil {
		err = req.Commit(ctx, id, putIfAbsent(key, value).And(meta.Txn{Then: also}))
	} else {
		err = createOnce(ctx, c.store, key, value, also...)
	}
	if err != nil {
		return nil, fmt.Errorf("create ledger %d: %w", id, err)
	}
	l := c.handle(id, rec)
	l.creator, l.reserve = true, req.Reserve
	return l, nil
}

func (c *Client) place(req CreateRequest) (record, error) {
	if err := req.Quorums.Validate(); err != nil {
		return record{}, err
	}
	ensemble, err := c.placeIn(req.Affinity, req.Quorums, req.Reserve)
	if err != nil {
		return record{}, err
	}
	rec := newRecord(req.Quorums, ensemble, req.Owner)
	rec.affinity = req.Affinity
	return rec, rec.validate()
}

// Open returns a read-only handle, and never disturbs the writer. The handle
// does not follow an open ledger: it reads only what the record shows to be
// confirmed, which may be nothing.
func (c *Client) Open(ctx context.Context, id int64) (*Ledger, error) {
	rec, err := c.load(ctx, id)
	if err != nil {
		return nil, fmt.Errorf("open ledger %d: %w", id, err)
	}
	return c.handle(id, rec), nil
}
