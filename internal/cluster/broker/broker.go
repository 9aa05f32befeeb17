// Package broker decides which topics this node serves: it owns bundles,
// answers lookups, and loads, unloads and deletes topics.
//
// Invariants:
//   - A partition is loaded at most once at a time, and only under a claim taken
//     while this broker owned its bundle (P5).
//   - A load starts from policies that are current, and the topic is given any
//     later change before it takes its first step (P4).
//   - A load that fails leaves nothing behind, so the next request starts afresh.
//   - What a deleted topic left behind is removed only on the evidence of its
//     recorded deletion (P4).
package broker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/name"
	"geminga/internal/cluster/broker/brokerpb"
	"geminga/internal/storage/ledger"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/stream"
	"geminga/internal/topics/topic"
)

var (
	// ErrClosed means that the broker is stopping.
	ErrClosed = errors.New("broker is shutting down")
	// ErrPartitioned means that a request for one log named a partitioned topic.
	ErrPartitioned = errors.New("topic is partitioned")
)

// Options configures a Broker. Every field is required.
type Options struct {
	// Name is the same across restarts, and unique in the cluster.
	Name               string
	ServiceURL, WebURL string

	Store   meta.Backend
	Catalog *catalog.Catalog
	Ledgers *ledger.Client
	Logger  *slog.Logger

	// Policies apply wherever a namespace or topic does not override them.
	Policies     policy.Policies
	AutoCreation policy.AutoCreation
	// CacheBytes bounds the tails of all topics, and ReadBytes the reads from
	// bookies that are under way.
	CacheBytes, ReadBytes int64
	// MaintenanceInterval is the time between checks of retention and idleness.
	MaintenanceInterval time.Duration
}

// Broker serves topics. It is safe for concurrent use.
type Broker struct {
	opts    Options
	shared  topic.Shared
	session *meta.Session
	bundles *bundles

	ctx     context.Context // Ends with Close.
	cancel  context.CancelFunc
	workers sync.WaitGroup
	loads   chan struct{} // A slot for each load under way.
	purge   chan struct{} // Wakes the purger.
	full    chan struct{} // Says that the bookies are full.

	mu       sync.Mutex
	closed   bool
	topics   map[catalog.ID]map[int]*slot // By partition.
	deleting map[catalog.ID]chan struct{} // Closed when the attempt ends.
}

// maxConcurrentLoads bounds the memory and metadata traffic of a restart.
const maxConcurrentLoads = 64

// Start registers a broker. It loads no topic until one is used.
func Start(ctx context.Context, opts Options) (*Broker, error) {
	incarnation := rand.Uint64()
	b := &Broker{
		opts:    opts,
		session: meta.NewSession(opts.Store, meta.SessionOptions{Logger: opts.Logger}),
		bundles: newBundles(opts.Store, opts.Name, incarnation),
		loads:   make(chan struct{}, maxConcurrentLoads), purge: make(chan struct{}, 1), full: make(chan struct{}, 1),
		topics: map[catalog.ID]map[int]*slot{}, deleting: map[catalog.ID]chan struct{}{},
	}
	b.shared = topic.Shared{Memory: stream.NewMemory(opts.CacheBytes, opts.ReadBytes), Counters: &topic.Counters{}, OnFull: b.noteFull}
	record := &brokerpb.Broker{Incarnation: incarnation, ServiceUrl: opts.ServiceURL, WebUrl: opts.WebURL}
	if err := b.session.Register(ctx, "brokers/"+name.Escape(opts.Name), meta.Encode(record)); err != nil {
		return nil, errors.Join(fmt.Errorf("register broker: %w", err), b.session.Close(ctx))
	}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	b.wakePurger() // A crash may have interrupted a deletion.
	b.workers.Go(b.maintain)
	b.workers.Go(b.purgeDeleted)
	b.workers.Go(b.followPolicies)
	b.workers.Go(b.reclaim)
	return b, nil
}

// Close unloads every topic and leaves the cluster. If ctx ends first, what is
// unfinished is left to recovery, which loses nothing that was confirmed.
func (b *Broker) Close(ctx context.Context) error {
	b.mu.Lock()
	b.closed = true
	b.mu.Unlock()
	b.cancel()
	b.unload(ctx, b.slots(anySlot))
	b.workers.Wait()
	return b.session.Close(ctx)
}

// Totals are a broker's counters.
type Totals struct {
	Topics, Producers, Consumers               int64
	MessagesIn, BytesIn, MessagesOut, BytesOut int64
	// CacheBytes is the size of the entries kept in memory for consumers.
	CacheBytes int64
}

// Totals returns the broker's counters.
func (b *Broker) Totals() Totals {
	c := b.shared.Counters
	return Totals{
		Topics: int64(len(b.Loaded())), Producers: c.Producers.Load(), Consumers: c.Consumers.Load(),
		MessagesIn: c.MessagesIn.Load(), BytesIn: c.BytesIn.Load(),
		MessagesOut: c.MessagesOut.Load(), BytesOut: c.BytesOut.Load(),
		CacheBytes: b.shared.Memory.Cached(),
	}
}

// maintain is the one timer of all idle topics.
func (b *Broker) maintain() {
	ticker := time.NewTicker(b.opts.MaintenanceInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			for _, t := range b.Loaded() {
				t.Maintain()
			}
		case <-b.ctx.Done():
			return
		}
	}
}
