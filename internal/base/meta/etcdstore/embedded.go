package etcdstore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/raft/v3/raftpb"

	"geminga/internal/base/meta"
)

// A start reads every log file that is kept, so their size bounds its time.
// etcd offers this setting only as a variable; it does not affect the format.
func init() { wal.SegmentSizeBytes = 4 << 20 }

// EmbeddedOptions configures an Embedded.
type EmbeddedOptions struct {
	// Dir holds the member's data, and nothing else. It is created if need be.
	Dir string
	// Cluster is nil for a lone member that listens on no port.
	Cluster *ClusterOptions
	// Store configures the store on the member.
	Store Options
	// Logger may be nil.
	Logger *slog.Logger
	// OnRestored is called by the first start after Recover, before anyone else can
	// use the store. If it fails or is cut short, its writes are dropped and the
	// next start calls it again. It must not keep the store. It may be nil.
	OnRestored func(context.Context, meta.Store) error
	// OnFailure is called at most once, on a goroutine of its own, if the member
	// ends after it has started: with ErrRemoved, or because its disk failed or
	// filled, after which only a new process can open the directory. It may be nil.
	OnFailure func(error)
}

// Embedded is a Store on an etcd member in this process, which it calls in
// memory. A write is synced on a majority of the members before it is confirmed.
type Embedded struct {
	*Store

	opts  EmbeddedOptions
	log   *slog.Logger
	seat  *seat  // Nil without ClusterOptions.
	ports *ports // Likewise.
	dir   *dataDir
	etcd  *embed.Etcd

	// life ends when the member dies. Its goroutines are then stuck where they
	// were, perhaps holding locks, so nothing may wait for them.
	life context.Context
	die  context.CancelCauseFunc

	stopTending context.CancelFunc
	tending     sync.WaitGroup
	failure     sync.Once
	close       func() error
}

func newEmbedded(opts EmbeddedOptions) *Embedded {
	opts.Store = opts.Store.withDefaults()
	e := &Embedded{opts: opts, log: orDiscard(opts.Logger)}
	e.life, e.die = context.WithCancelCause(context.Background())
	return e
}

// StartEmbedded returns once the member is a voter that serves requests. In a
// cluster that takes a quorum: it waits, and logs why. ctx bounds only the start.
func StartEmbedded(ctx context.Context, opts EmbeddedOptions) (*Embedded, error) {
	if opts.Dir == "" {
		return nil, errors.New("the metadata directory is not set")
	}
	e := newEmbedded(opts)
	var err error
	if opts.Cluster != nil {
		if e.seat, err = newSeat(*opts.Cluster); err != nil {
			return nil, err
		}
		if e.ports, err = bindPorts(e.seat, e.opts.Store.Prefix, e.log); err != nil {
			return nil, err
		}
		context.AfterFunc(e.life, e.closePorts)
	}
	if e.dir, err = openDataDir(opts.Dir); err != nil {
		e.closePorts()
		return nil, err
	}
	starting, abandon := context.WithCancel(ctx)
	defer abandon()
	if err := e.unlessDead(func() error { return e.startOrUndo(starting) }); err != nil {
		if e.life.Err() != nil {
			err = withDiskAdvice(err)
		}
		return nil, errors.Join(fmt.Errorf("open the metadata in %s: %w", opts.Dir, err), e.dir.close())
	}

	tending, stop := context.WithCancel(context.Background())
	e.stopTending = stop
	e.close = sync.OnceValue(e.stop)
	e.tending.Go(func() { e.keepCompact(tending) })
	e.tending.Go(func() { e.watchMembership(tending) })
	context.AfterFunc(e.life, func() { e.fail(context.Cause(e.life)) })
	return e, nil
}

// Close stops the member and unlocks its directory. A leader hands over first.
// It may be called again.
func (e *Embedded) Close() error { return e.close() }

func (e *Embedded) startOrUndo(ctx context.Context) error {
	err := e.start(ctx)
	if err != nil {
		_ = e.shutDown() // The first error is the one to report.
	}
	return err
}

func (e *Embedded) start(ctx context.Context) (err error) {
	if s := e.seat; s != nil && s.Nodes != nil {
		if s.exported, err = s.Nodes.Export(s.NodeFilesDir); err != nil {
			return withDiskAdvice(err)
		}
	}
	switch {
	case e.dir.recovered:
		err = e.restore(ctx)
	case e.dir.creating && e.seat != nil:
		err = e.enrol(ctx)
	case e.dir.creating:
		err = e.create(ctx)
	}
	if err != nil {
		return err
	}
	if e.etcd == nil {
		if err := e.launch(e.config()); err != nil {
			return withDiskAdvice(err)
		}
	}
	if e.seat != nil {
		return e.takeSeat(ctx)
	}
	if server := e.etcd.Server; wasRemoved(server) || len(server.Cluster().Members()) > 1 {
		return fmt.Errorf("it belongs to a cluster with the members %s; run it with geminga server, "+
			"or make it a cluster of one with geminga meta recover", strings.Join(voterNames(server), ", "))
	}
	return awaitReady(ctx, e.etcd.Server)
}

// launch starts the member that will serve.
func (e *Embedded) launch(cfg *embed.Config) error {
	etcd, err := embed.StartEtcd(cfg)
	if err != nil {
		return err
	}
	e.etcd = etcd
	e.Store = New(v3client.New(etcd.Server), e.opts.Store)
	// A dead member is refused at once, before its locks can trap a caller.
	context.AfterFunc(e.life, func() { _ = closeClient(e.client) })
	if e.seat != nil {
		e.dialer, e.elections = e.seat.dialer, etcd.Server.LeaderChangedNotify
		e.ports.attach(etcd.Server)
	}
	return nil
}

// create runs a new member just long enough for it to take a snapshot. With
// none, a restart replays from entry 1 and then drops that entry from memory,
// and raft panics if it stands for election at that moment.
func (e *Embedded) create(ctx context.Context) error {
	cfg := e.config()
	cfg.SnapshotCount = 1
	if err := e.runAlone(ctx, cfg, func(*Store) error { return nil }); err != nil {
		return err
	}
	return e.dir.finishCreating()
}

// runAlone runs a cluster of one, which nobody else can reach, for one use.
func (e *Embedded) runAlone(ctx context.Context, cfg *embed.Config, use func(*Store) error) error {
	etcd, err := embed.StartEtcd(cfg)
	if err != nil {
		return withDiskAdvice(err)
	}
	defer etcd.Close()
	if err := awaitReady(ctx, etcd.Server); err != nil {
		return err
	}
	store := New(v3client.New(etcd.Server), e.opts.Store)
	err = use(store)
	return errors.Join(err, closeClient(store.client))
}

func withDiskAdvice(err error) error {
	return fmt.Errorf("%w; check the directory's permissions and free space, or restore it from a backup", err)
}

// watchMembership notices when the member stops belonging to its cluster.
func (e *Embedded) watchMembership(ctx context.Context) {
	var check <-chan time.Time
	if e.seat != nil {
		check = time.Tick(lineageInterval)
	}
	var err error
	for err == nil {
		select {
		case <-check:
			err = e.checkLineage(ctx)
		case <-e.etcd.Server.StoppingNotify():
			err = e.removedError("it was removed")
		case <-ctx.Done():
			return
		}
	}
	_ = closeClient(e.client)
	e.closePorts()
	e.fail(err)
}

func (e *Embedded) fail(err error) {
	if e.opts.OnFailure != nil {
		e.failure.Do(func() { go e.opts.OnFailure(fmt.Errorf("the metadata store in %s failed: %w", e.opts.Dir, err)) })
	}
}

func (e *Embedded) stop() error {
	e.stopTending()
	err := e.unlessDead(func() error {
		e.tending.Wait()
		return e.shutDown()
	})
	if e.life.Err() != nil {
		return err // Goroutines still hold the files, so the lock stays.
	}
	return errors.Join(err, e.dir.close())
}

func (e *Embedded) shutDown() (err error) {
	if e.seat != nil && e.seat.exported != nil {
		defer func() { err = errors.Join(err, e.seat.exported.Remove()) }()
	}
	if e.etcd == nil {
		e.closePorts()
		return nil
	}
	err = closeClient(e.client)
	if e.ports != nil {
		handOver(e.etcd.Server)
		e.closePorts()
		e.etcd.Server.HardStop()
	}
	e.etcd.Close()
	return err
}

func (e *Embedded) closePorts() {
	if e.ports != nil {
		e.ports.closeClientPort()
		e.ports.closePeerPort()
	}
}

func closeClient(client *clientv3.Client) error {
	// A client with no connection reports its own cancellation.
	if err := client.Close(); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// unlessDead runs work, but stops waiting for it if the member dies.
func (e *Embedded) unlessDead(work func() error) error {
	if e.life.Err() != nil {
		return context.Cause(e.life)
	}
	done := make(chan error, 1)
	go func() { done <- work() }()
	select {
	case err := <-done:
		return err
	case <-e.life.Done():
		return context.Cause(e.life)
	}
}

// config describes a cluster of this one member. etcd never listens by itself.
func (e *Embedded) config() *embed.Config {
	cfg := embed.NewConfig()
	cfg.Name = "standalone"
	cfg.Dir = e.dir.path
	cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(newZapLogger(e.log, e.die))

	// A member must have a peer address, but with no peers nobody dials it.
	cfg.ListenPeerUrls, cfg.ListenClientUrls, cfg.AdvertiseClientUrls = nil, nil, nil
	cfg.AdvertisePeerUrls = []url.URL{{Scheme: "http", Host: "127.0.0.1:2380"}}

	// Timers are what an idle member costs. It sends no heartbeats, and the log,
	// not the database, is what makes a write durable.
	cfg.TickMs, cfg.ElectionMs = 250, 1250
	cfg.BackendBatchInterval = time.Second
	// The first read after each write copies all that the database has yet to commit.
	cfg.BackendBatchLimit = 1000

	// A long log costs memory and start time, and a follower that is far behind
	// takes a snapshot. Yet memory must keep more entries than a start replays: raft
	// scans them all when it stands for election, and panics if some were dropped.
	cfg.SnapshotCount, cfg.SnapshotCatchUpEntries = 2000, 5000
	cfg.MaxWalFiles = 2
	// Members join side by side, and one that gave up must not block the next.
	cfg.MaxLearners = 16
	cfg.AutoCompactionMode, cfg.AutoCompactionRetention = embed.CompactorModePeriodic, "5m"

	if s := e.seat; s != nil {
		cfg.Name = s.Name
		cfg.AdvertisePeerUrls, cfg.AdvertiseClientUrls = []url.URL{s.peerURL}, []url.URL{s.clientURL}
		cfg.PeerTLSInfo = s.raftTLS()
		// A leader may miss ten heartbeats on a busy machine and keep its place.
		cfg.TickMs, cfg.ElectionMs = 100, 1000
		// etcd's own check refuses any change for 5 s after a member connects. A
		// learner cannot cost a quorum, and RemoveMember makes its own check.
		cfg.StrictReconfigCheck = false
	}
	// The token makes the ids of the cluster and its founder unlike any before.
	cfg.InitialCluster, cfg.InitialClusterToken = cfg.InitialClusterFromName(cfg.Name), rand.Text()
	return cfg
}

// awaitReady waits for a cluster of one to serve.
func awaitReady(ctx context.Context, server *etcdserver.EtcdServer) error {
	retry := time.NewTicker(2 * time.Millisecond)
	defer retry.Stop()
	for {
		if err := campaignIfAlone(ctx, server); err != nil {
			return err
		}
		select {
		case <-server.ReadyNotify():
			return nil
		case <-retry.C:
		case <-server.StopNotify():
			return errors.New("etcd stopped while starting")
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// campaignIfAlone tells a sole voter to stand for election now, as a leader tells
// its successor. Waiting for the election timer would force a choice between a
// slow start and a busy idle. Raft ignores the message until it has applied its
// membership, and once it leads.
func campaignIfAlone(ctx context.Context, server *etcdserver.EtcdServer) error {
	if server.Lead() != 0 || !isSoleVoter(server) {
		return nil
	}
	self := uint64(server.MemberID())
	return server.Process(ctx, &raftpb.Message{Type: raftpb.MsgTimeoutNow.Enum(), From: &self, To: &self})
}
