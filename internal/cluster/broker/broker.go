// Package broker decides which topics this node serves: it answers lookups,
// loads, unloads and deletes topics, and splits and hands over bundles.
//
// Invariants:
//   - A partition is loaded at most once at a time, and only under a claim taken
//     while this broker owned its bundle (P5).
//   - A partition is closed once the broker learns that its ownership has ended,
//     and never because the metadata store is away (P6).
//   - A load starts from policies that are current, and the topic is given any
//     later change before it takes its first step (P4).
//   - A load that fails leaves nothing behind, so the next request starts afresh.
//   - What a deleted topic left behind is removed only on the evidence of its
//     recorded deletion (P4).
//   - Time without clients counts only from when this run owned the partition.
//   - A partition that was added has its topic's subscriptions before it serves.
package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"geminga/internal/base/audit"
	"geminga/internal/base/bundle"
	"geminga/internal/base/formats"
	"geminga/internal/base/meta"
	"geminga/internal/cluster/balance"
	"geminga/internal/cluster/directory"
	"geminga/internal/cluster/group"
	"geminga/internal/cluster/isolation"
	"geminga/internal/cluster/leader"
	"geminga/internal/cluster/offload"
	"geminga/internal/cluster/peer"
	"geminga/internal/cluster/trash"
	"geminga/internal/storage/ledger"
	"geminga/internal/storage/roster"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/compact"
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

// Options configures a Broker. Fields from Balance on are optional.
type Options struct {
	// The name is the same across restarts, and unique in the cluster.
	directory.Address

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

	Balance balance.Config
	Split   SplitOptions
	// Usage returns the share of its machine that the broker has used since the last call.
	Usage func() balance.Usage
	// Dial reaches other brokers.
	Dial peer.DialFunc
	// ClockError is that of each partition.Host.
	ClockError func() time.Duration
	// Alone says that there is no other broker, so none is looked for at the
	// address of an earlier run.
	Alone bool
	// OnFailure is called at most once, if another broker has taken this one's
	// name. It must not block, and the broker should then be closed.
	OnFailure func(error)
	// ConfirmDefaults returns once the broker has been given every change to its
	// defaults that was stored before the call.
	ConfirmDefaults func(context.Context) error
	// Trash has the first rules of the trash, which watches Bookies for one that is full.
	Trash   trash.Rules
	Bookies func() ([]roster.Member, error)
	Trail   *audit.Trail
	// Formats is nil where every format may be written.
	Formats *formats.Gate
	// OffsetsRetention is how long a consumer group's offsets outlast its members.
	OffsetsRetention time.Duration
	// OffloadWorkers bounds the ledgers that are offloaded at once.
	OffloadWorkers int
	// Confirms, if set, counts the adds since the start by how long they took.
	Confirms func() []peer.Bucket
}

// Broker serves topics. It is safe for concurrent use.
type Broker struct {
	opts        Options
	shared      topic.Shared
	incarnation uint64
	directory   *directory.Directory
	isolation   *isolation.Store
	peers       *peer.Peers
	pulse       *peer.Pulse
	candidate   *leader.Candidate
	trash       *trash.Trash
	offloader   *offload.Offloader
	groups      *group.Coordinator
	presence    atomic.Pointer[directory.Presence] // Nil until Join.
	report      atomic.Pointer[peer.LoadReport]    // The latest, if any.
	live        liveDefaults
	split       atomic.Pointer[SplitOptions] // Nil until SetBalancing.
	released    releases
	firstUses   singleflight.Group // By bundle.
	splits      atomic.Int64
	rounds      atomic.Int64 // Of tendDormant.
	loadsEnded  atomic.Int64
	groupLogs   topic.Counters // What shared.Counters leaves out.
	policySets  policySets

	ctx     context.Context // Ends with Close.
	cancel  context.CancelFunc
	workers sync.WaitGroup
	loads   chan struct{} // A slot for each load under way.
	purge   chan struct{} // Wakes the purger.
	full    chan struct{} // Says that the bookies are full.
	// retimed says that the interval between checks of backlogs may have changed.
	retimed chan struct{}

	// questions has a slot for each that coordinators are being asked.
	questions chan struct{}
	// handingOver has a token during a hand-over, so that two do not double the pace.
	handingOver chan struct{}

	mu         sync.Mutex
	closed     bool
	topics     map[catalog.ID]map[int]*slot // By partition.
	namespaces map[catalog.ID]int           // How many of those slots each has, if any.
	deleting   map[catalog.ID]chan struct{} // Closed when the attempt ends.
	dormant    map[partitionID]*dormancy
}

// maxConcurrentLoads bounds the memory and metadata traffic of a restart.
const maxConcurrentLoads = 64

// New returns a broker that the cluster does not know yet. Its owner serves
// Peers, and then calls Join.
func New(ctx context.Context, opts Options) (*Broker, error) {
	opts.Balance.Interval = cmp.Or(opts.Balance.Interval, 10*time.Second)
	opts.Split.Default = cmp.Or(opts.Split.Default, bundle.RangeEquallyDivide)
	if opts.Usage == nil {
		opts.Usage = func() balance.Usage { return balance.Usage{} }
	}
	if opts.OnFailure == nil {
		opts.OnFailure = func(err error) { opts.Logger.Error("the broker must be stopped", "cause", err) }
	}
	cluster, err := meta.EnsureCluster(ctx, opts.Store)
	if err != nil {
		return nil, err
	}
	b := &Broker{
		opts: opts, incarnation: 1 + rand.Uint64N(math.MaxUint64),
		directory: directory.Open(opts.Store, opts.Logger), peers: peer.New(cluster.String(), opts.Name, opts.Dial),
		loads: make(chan struct{}, maxConcurrentLoads), purge: make(chan struct{}, 1), full: make(chan struct{}, 1),
		handingOver: make(chan struct{}, 1), topics: map[catalog.ID]map[int]*slot{}, deleting: map[catalog.ID]chan struct{}{},
		dormant: map[partitionID]*dormancy{}, retimed: make(chan struct{}, 1), questions: make(chan struct{}, maxQuestions),
		namespaces: map[catalog.ID]int{},
	}
	b.isolation = isolation.Open(opts.Store, opts.Logger)
	if err := errors.Join(b.directory.Barrier(ctx), opts.Catalog.Barrier(ctx), b.isolation.Barrier(ctx)); err != nil {
		b.directory.Close()
		b.isolation.Close()
		return nil, fmt.Errorf("read the cluster's records: %w", err)
	}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	b.openTrash()
	b.openGroups()
	b.openVitals()
	b.openOffloader()
	b.shared = topic.Shared{
		Memory: stream.NewMemory(opts.CacheBytes, opts.ReadBytes), Compactions: compact.NewSlots(),
		Counters: &topic.Counters{}, Quotas: &topic.Quotas{}, OnFull: b.noteFull,
		Trash: b.trash.Switch(), Trail: opts.Trail, Formats: opts.Formats,
	}
	b.pulse = peer.NewPulse(b.peers, b.directory, opts.Logger)
	b.candidate = leader.New(leader.Options{
		Name: opts.Name, Store: opts.Store, Directory: b.directory, Catalog: opts.Catalog, Isolation: b.isolation,
		Peers: b.peers, Pulse: b.pulse, Balance: opts.Balance, Logger: opts.Logger,
	})
	b.shareDefaults()
	peer.Ping.Handle(b.peers, func(context.Context, peer.None) (uint64, error) { return b.incarnation, nil })
	peer.Release.Handle(b.peers, b.answerRelease)
	peer.Vacate.Handle(b.peers, b.answerVacate)
	peer.Unload.Handle(b.peers, b.answerUnload)
	peer.Successors.Handle(b.peers, b.answerSuccessors)
	peer.Loads.Handle(b.peers, b.answerLoads)
	peer.Split.Handle(b.peers, b.answerSplit)
	peer.Subscription.Handle(b.peers, b.answerSubscription)
	peer.Inactive.Handle(b.peers, b.answerInactive)
	peer.Checkup.Handle(b.peers, b.answerCheckup)
	peer.Frontier.Handle(b.peers, b.answerFrontier)
	b.handleEmptying()
	return b, nil
}

// Peers answers other brokers, at the paths under peer.Prefix.
func (b *Broker) Peers() http.Handler { return b.peers }

// Join registers the broker. It loads no topic until one is used or has something
// due. After an error it may be called again.
func (b *Broker) Join(ctx context.Context) error {
	if err := b.checkNoNamesake(ctx); err != nil {
		return err
	}
	presence, err := b.directory.Join(ctx, b.opts.Address, b.incarnation, b.opts.OnFailure)
	if err != nil {
		return err
	}
	b.presence.Store(presence)
	b.wakePurger() // A crash may have interrupted a deletion.
	for _, work := range []func(){
		b.maintain, b.checkBacklogs, b.tendDormant, b.purgeDeleted, b.followPolicies, b.reclaim, b.followOwnership, b.reportLoad, b.watchWhileCutOff,
		func() { b.candidate.Run(b.ctx, presence) }, func() { b.trash.Run(b.ctx) }, b.groups.Tend,
		func() { b.offloader.Run(b.ctx) },
	} {
		b.workers.Go(work)
	}
	return nil
}

func (b *Broker) checkNoNamesake(ctx context.Context) error {
	other, _ := b.directory.Broker(b.opts.Name)
	if b.opts.Alone || !other.Present() || other.WebURL == b.opts.WebURL {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if incarnation, err := b.peers.PingAt(ctx, other.Address); err == nil && incarnation != b.incarnation {
		return fmt.Errorf("a broker named %q is already running at %s; stop it, or choose another name with --name", other.Name, other.WebURL)
	}
	return nil
}

// Close hands the broker's bundles to others, if there are any, unloads every
// topic and leaves the cluster. If ctx ends first, what is unfinished is left to
// recovery, which loses nothing that was confirmed.
func (b *Broker) Close(ctx context.Context) error {
	presence := b.presence.Load()
	if presence != nil {
		b.leave(ctx, presence)
	}
	b.mu.Lock()
	b.closed = true
	b.mu.Unlock()
	b.cancel()
	b.unload(ctx, b.slots(anySlot))
	b.groups.Wait()
	b.workers.Wait()
	defer b.directory.Close()
	defer b.isolation.Close()
	defer b.peers.Close()
	defer b.pulse.Close()
	if presence == nil {
		return nil
	}
	return presence.Close(ctx)
}

// Totals are a broker's counters.
type Totals struct {
	Topics, Producers, Consumers               int64
	MessagesIn, BytesIn, MessagesOut, BytesOut int64
	// CacheBytes is the size of the entries kept in memory for consumers.
	CacheBytes int64
	// Bundles counts those that it owns, Splits those that it has split, and
	// Moves those that it has moved as the leader.
	Bundles, Splits, Moves int64
	Leader                 bool
}

// Bytes returns the BytesIn and BytesOut of Totals, and looks at no partition.
func (b *Broker) Bytes() (in, out int64) {
	return b.shared.Counters.BytesIn.Load(), b.shared.Counters.BytesOut.Load()
}

// Totals returns the broker's counters. It looks at every loaded partition.
func (b *Broker) Totals() Totals {
	c := b.shared.Counters
	var bundles int64
	ownerships, _ := b.directory.Ownerships() // Lookups report an unreadable record.
	for _, o := range ownerships {
		if o.Broker == b.opts.Name {
			bundles++
		}
	}
	return Totals{
		Topics: int64(len(b.slots((*slot).listed))), Producers: c.Producers.Load(), Consumers: c.Consumers.Load(),
		MessagesIn: c.MessagesIn.Load(), BytesIn: c.BytesIn.Load(),
		MessagesOut: c.MessagesOut.Load(), BytesOut: c.BytesOut.Load(),
		CacheBytes: b.shared.Memory.Cached(),
		Bundles:    bundles, Splits: b.splits.Load(), Moves: b.candidate.Moves(), Leader: b.candidate.Leading(),
	}
}

// attachTime is how long a request may take from asking for a topic to attaching.
const attachTime = 10 * time.Second

// maintain is the one timer of all idle topics.
func (b *Broker) maintain() {
	ticker := time.NewTicker(b.opts.MaintenanceInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			// Whoever has just loaded a partition may be about to make its first subscription.
			settled := time.Now().Add(-min(b.opts.MaintenanceInterval/2, attachTime))
			for _, s := range b.slots(func(s *slot) bool { return s.hasTopic() && !s.wantedAt.IsZero() && !s.wantedAt.After(settled) }) {
				s.topic.Maintain()
			}
			if b.candidate.Leading() {
				// Another broker may have died during a deletion.
				b.wakePurger()
				b.opts.Ledgers.Collect()
			}
		case <-b.ctx.Done():
			return
		}
	}
}
