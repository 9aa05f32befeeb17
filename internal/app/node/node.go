// Package node wires geminga's parts into one process, and starts and stops
// them in order. Standalone is a node with every role, whose etcd and bookie
// listen on no port.
//
// Invariants:
//   - Ports are bound and the data directory is checked before anything is
//     written, so a refused start touches no data.
//   - A part starts after all that it calls, and stops before them.
//   - Nodes may start and stop in any order. One that waits for others answers
//     on its HTTP port, and says why it is not ready.
//   - Ports, addresses and paths may change between runs, except the peer address
//     of a metadata member that has peers.
//   - A node never ends the process. It reports a fatal failure to its owner.
package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"

	"geminga/internal/base/audit"
	"geminga/internal/base/auth"
	"geminga/internal/base/config"
	"geminga/internal/base/formats"
	"geminga/internal/base/meta"
	"geminga/internal/base/meta/etcdstore"
	"geminga/internal/base/trust"
	"geminga/internal/base/vfs"
	"geminga/internal/cluster/setup"
	"geminga/internal/front/ops"
	"geminga/internal/storage/bookie/index"
)

var (
	errStarting = errors.New("geminga is starting")
	errStopping = errors.New("geminga is stopping")
)

// Options configures a node. Settings is required.
type Options struct {
	// Cluster is nil for standalone.
	Cluster *ClusterOptions
	// DataDir may be empty on a node that is only a broker.
	DataDir string
	// Settings come from config.Load or config.Default.
	Settings config.Settings
	// Version is told to clients and shown in metrics.
	Version string
	Logger  *slog.Logger
	// OnFatal is called at most once, if storage or metadata fails for good, or another
	// broker takes its name. It must not block. The node serves no more, and its owner should close it.
	OnFatal func(error)
	// OnShutdown is called when an operator asks the node to stop. It must not block,
	// and the node's owner should close it. If it is nil, such a request is refused.
	OnShutdown func()
	// LogLevel, if it is Logger's, follows the dynamic setting.
	LogLevel *slog.LevelVar

	// FS, OpenIndex and Metadata replace the operating system's files, Pebble
	// and etcd. Those two use real files, so a test that sets FS sets all three.
	// The node does not close Metadata.
	FS        vfs.FS
	OpenIndex index.Opener
	Metadata  MetadataStore
	Machine   Machine
}

// Node is one process of a cluster, or a standalone server.
type Node struct {
	opts        Options
	log         *slog.Logger
	name        string
	roles       Roles
	allowed     allowances
	metadataURL etcdstore.URL
	dir         dataDir
	clients     *trust.Clients // Nil with no TLS port.
	nodes       *trust.Nodes   // Nil if nodes take each other on faith.
	listeners   listeners
	addresses   Addresses
	metrics     *metrics
	formats     *formats.Gate // Nil until the node has its metadata.
	trail       *audit.Trail  // Nil until the node has its metadata.
	auth        *auth.Authenticator
	dynamic     atomic.Pointer[setup.Settings] // Nil until a broker has read them.

	// running is set while the node has its metadata and storage, and serving
	// while it has a broker. admitting is set from the end of the start to the
	// beginning of the stop. unready says why any of them is missing.
	admitting atomic.Bool
	running   atomic.Pointer[running]
	serving   atomic.Pointer[fronts]
	unready   atomic.Pointer[error]
	failure   atomic.Pointer[error]

	stops     stops
	closeOnce sync.Once
	closeErr  error
}

// running is what a node of any role serves.
type running struct {
	store meta.Backend
	ops   *ops.Server
}

// Open checks the options, binds the node's ports, locks its directory, and
// answers health checks. The caller then starts the node, and closes it whether
// or not that succeeds.
func Open(ctx context.Context, opts Options) (*Node, error) {
	if opts.FS == nil {
		opts.FS = vfs.OS{}
	}
	n := &Node{opts: opts, log: cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)), roles: AllRoles}
	n.setUnready(errStarting)
	if err := n.open(ctx); err != nil {
		return nil, errors.Join(err, n.Close(ctx))
	}
	return n, nil
}

func (n *Node) open(ctx context.Context) (err error) {
	s := n.opts.Settings
	if c := n.opts.Cluster; c != nil {
		n.roles = c.Roles
		if n.metadataURL, err = checkCluster(*c, s); err != nil {
			return err
		}
	}
	n.allowed = allowancesOf(s, n.roles)
	if err := n.loadTrust(); err != nil {
		return err
	}
	if n.auth, err = auth.New(s.Auth, n.log); err != nil {
		return err
	}
	n.stops.addSure(n.auth.Close)
	if err := n.bindPorts(ctx); err != nil {
		return err
	}
	if err := n.openDataDir(); err != nil {
		return err
	}
	n.metrics = newMetrics(s.ClusterName, n.opts.Version, n.roles)
	n.metrics.watchAuthentication(n.auth)
	for _, listener := range []net.Listener{n.listeners.http, n.listeners.httpTLS} {
		if listener != nil {
			n.stops.add(n.serveHTTP(listener))
		}
	}
	return nil
}

// openDataDir also settles the node's name.
func (n *Node) openDataDir() (err error) {
	c, s := n.opts.Cluster, n.opts.Settings
	if n.roles == Broker && n.opts.DataDir == "" {
		n.name = cmp.Or(c.Name, defaultName(s, n.addresses.Web()))
		return nil
	}
	if !n.roles.Has(Bookie) {
		s.JournalDirs, s.LedgerDirs = nil, nil
	}
	if n.dir, err = newDataDir(n.opts.FS, n.opts.DataDir, s.JournalDirs, s.LedgerDirs); err != nil {
		return err
	}
	who := occupant{founds: n.roles.Has(Meta) && n.opts.Metadata == nil}
	if c != nil {
		who.name, who.insists = cmp.Or(c.Name, defaultName(s, n.dir.path)), c.Name != ""
		who.founds = who.founds && c.Peers == "" && c.Join == ""
		who.obstacle = n.growthObstacle()
		if c.Peers != "" {
			listed, err := nameAmongPeers(*c, s)
			if err != nil && !n.dir.hasMetadata() { // A member with data has no need of the list.
				return err
			}
			who.name = cmp.Or(listed, who.name)
		}
	}
	name, release, err := n.dir.open(who)
	if err != nil {
		return err
	}
	n.name = cmp.Or(name, standaloneName)
	n.stops.add(release)
	return nil
}

// Start returns once the node is ready, which in a cluster may take other
// nodes. ctx bounds only the start.
func (n *Node) Start(ctx context.Context) error {
	n.warnOfRisks()
	etcd, err := n.startMetadata(ctx)
	if err != nil {
		return err
	}
	guarded, err := n.followFormats(ctx, etcd)
	if err != nil {
		return err
	}
	store := meta.Track(n.startTrail(guarded)) // It knows only the caches that are made on it directly.
	storage, err := n.startStorage(ctx, store)
	if err != nil {
		return err
	}
	n.running.Store(&running{store: store, ops: ops.New(ops.Options{
		Store: store, Trail: n.trail, Roster: storage.roster, Repair: storage.monitor, Members: etcd, Logger: n.log,
		Formats: n.formats, Local: n.localBroker, Quorums: defaultQuorums(n.opts.Settings),
		Standalone: n.standalone(), GuardedMetadata: metadataIsGuarded(n.opts.Settings),
		Access: accessRules(n.opts.Settings), Version: n.opts.Version,
		Authenticated: n.opts.Settings.Auth.Enabled, Cluster: n.opts.Settings.ClusterName,
	})})
	n.stops.addSure(func() { n.running.Store(nil) })
	if n.roles.Has(Broker) {
		if err := n.startBroker(ctx, store, storage); err != nil {
			return err
		}
	}
	n.admitting.Store(true)
	return nil
}

// Close stops the node, once Start has returned. If ctx ends before every topic
// is saved, the rest is left to recovery. It may be called again.
func (n *Node) Close(ctx context.Context) error {
	n.closeOnce.Do(func() {
		n.setUnready(errStopping)
		n.admitting.Store(false)
		n.closeErr = n.stops.run(ctx)
	})
	return n.closeErr
}

func (n *Node) standalone() bool { return n.opts.Cluster == nil }

func (n *Node) setUnready(why error) { n.unready.Store(&why) }

func (n *Node) whyUnready() error { return *n.unready.Load() }

// fail notes the first failure that the node cannot outlive.
func (n *Node) fail(err error) {
	if n.failure.CompareAndSwap(nil, &err) && n.opts.OnFatal != nil {
		n.opts.OnFatal(err)
	}
}

// alive returns the node's fatal failure, if it has had one.
func (n *Node) alive() error {
	if err := n.failure.Load(); err != nil {
		return fmt.Errorf("geminga has failed: %w", *err)
	}
	return nil
}

// Name returns what the cluster calls the node.
func (n *Node) Name() string { return n.name }

// Addresses returns where the node listens.
func (n *Node) Addresses() Addresses { return n.addresses }

// DataDir returns the data directory's absolute path, or "" if there is none.
func (n *Node) DataDir() string { return n.dir.path }
