package etcdstore

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3client"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/raft/v3/raftpb"
)

// A start reads every log file that is kept, so their size bounds its time.
// etcd offers this setting only as a variable; it does not affect the format.
func init() { wal.SegmentSizeBytes = 4 << 20 }

// EmbeddedOptions configures an Embedded.
type EmbeddedOptions struct {
	// Dir holds the member's data, and nothing else. It is created if need be.
	Dir string
	// Store configures the store on the member.
	Store Options
	// Logger may be nil.
	Logger *slog.Logger
	// OnFailure is called at most once, on a goroutine of its own, if the member
	// dies after it has started, as it does when its disk fails or fills. Only a
	// new process can open the directory again. It may be nil.
	OnFailure func(error)
}

// Embedded is a Store on a one-member etcd in this process. It listens on no
// port, and a write is synced before it is confirmed.
type Embedded struct {
	*Store

	log  *slog.Logger
	dir  *dataDir
	etcd *embed.Etcd

	// life ends when the member dies. Its goroutines are then stuck where they
	// were, perhaps holding locks, so nothing may wait for them.
	life context.Context
	die  context.CancelCauseFunc

	stopTending context.CancelFunc
	tended      chan struct{}
	close       func() error
}

// StartEmbedded returns once the member serves requests. ctx bounds only the
// start.
func StartEmbedded(ctx context.Context, opts EmbeddedOptions) (*Embedded, error) {
	if opts.Dir == "" {
		return nil, errors.New("the metadata directory is not set")
	}
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.DiscardHandler)
	}
	dir, err := openDataDir(opts.Dir)
	if err != nil {
		return nil, err
	}
	e := &Embedded{log: opts.Logger, dir: dir, tended: make(chan struct{})}
	e.life, e.die = context.WithCancelCause(context.Background())
	if err := e.unlessDead(func() error { return e.start(ctx, opts.Store) }); err != nil {
		if ctx.Err() == nil {
			err = fmt.Errorf("%w; check the directory's permissions and free space, or restore it from a backup", err)
		}
		return nil, errors.Join(fmt.Errorf("open the metadata in %s: %w", opts.Dir, err), dir.close())
	}

	tending, stop := context.WithCancel(context.Background())
	e.stopTending = stop
	e.close = sync.OnceValue(e.stop)
	go e.tend(tending)
	if opts.OnFailure != nil {
		context.AfterFunc(e.life, func() {
			opts.OnFailure(fmt.Errorf("the metadata store in %s failed: %w", opts.Dir, context.Cause(e.life)))
		})
	}
	return e, nil
}

// Close stops the member and unlocks its directory. It may be called again.
func (e *Embedded) Close() error { return e.close() }

func (e *Embedded) start(ctx context.Context, opts Options) error {
	if e.dir.creating {
		if err := e.create(ctx); err != nil {
			return err
		}
	}
	etcd, err := startAndAwait(ctx, e.config())
	if err != nil {
		return err
	}
	e.etcd = etcd
	e.Store = New(v3client.New(etcd.Server), opts)
	// A dead member is refused at once, before its locks can trap a caller.
	context.AfterFunc(e.life, func() { _ = closeClient(e.client) })
	return nil
}

// create runs a new member just long enough for it to take a snapshot. With
// none, a restart replays from entry 1 and then drops that entry from memory,
// and raft panics if it stands for election at that moment.
func (e *Embedded) create(ctx context.Context) error {
	cfg := e.config()
	cfg.SnapshotCount = 1
	etcd, err := startAndAwait(ctx, cfg)
	if err != nil {
		return err
	}
	etcd.Close()
	return e.dir.finishCreating()
}

func startAndAwait(ctx context.Context, cfg *embed.Config) (*embed.Etcd, error) {
	etcd, err := embed.StartEtcd(cfg)
	if err != nil {
		return nil, err
	}
	if err := awaitReady(ctx, etcd.Server); err != nil {
		etcd.Close()
		return nil, err
	}
	return etcd, nil
}

func (e *Embedded) stop() error {
	e.stopTending()
	err := e.unlessDead(func() error {
		<-e.tended
		err := closeClient(e.client)
		e.etcd.Close()
		return err
	})
	if e.life.Err() != nil {
		return err // Goroutines still hold the files, so the lock stays.
	}
	return errors.Join(err, e.dir.close())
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

func (e *Embedded) config() *embed.Config {
	cfg := embed.NewConfig()
	cfg.Name = "standalone"
	cfg.Dir = e.dir.path
	cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(newZapLogger(e.log, e.die))

	// A member must have a peer address, but with no peers nobody dials it.
	cfg.ListenPeerUrls, cfg.ListenClientUrls, cfg.AdvertiseClientUrls = nil, nil, nil
	cfg.AdvertisePeerUrls = []url.URL{{Scheme: "http", Host: "127.0.0.1:2380"}}
	cfg.InitialCluster = cfg.InitialClusterFromName(cfg.Name)

	// Timers are what an idle member costs. It sends no heartbeats, and the log,
	// not the database, is what makes a write durable.
	cfg.TickMs, cfg.ElectionMs = 250, 1250
	cfg.BackendBatchInterval = time.Second

	// With no follower to catch up, a long log only costs memory and start time.
	// Yet memory must keep more entries than a start replays: raft scans them all
	// when it stands for election, and panics if the replay has dropped some.
	cfg.SnapshotCount, cfg.SnapshotCatchUpEntries = 2000, 5000
	cfg.MaxWalFiles = 2
	cfg.AutoCompactionMode, cfg.AutoCompactionRetention = embed.CompactorModePeriodic, "5m"
	return cfg
}

// awaitReady tells the member to stand for election now, as a leader tells its
// successor. Waiting for the election timer would force a choice between a slow
// start and a busy idle. Raft ignores the message until it has applied its
// membership, and once it leads.
func awaitReady(ctx context.Context, server *etcdserver.EtcdServer) error {
	self := uint64(server.MemberID())
	retry := time.NewTicker(2 * time.Millisecond)
	defer retry.Stop()
	for {
		if server.Lead() == 0 {
			campaign := &raftpb.Message{Type: raftpb.MsgTimeoutNow.Enum(), From: &self, To: &self}
			if err := server.Process(ctx, campaign); err != nil {
				return err
			}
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
