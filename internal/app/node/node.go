// Package node wires geminga's parts into one process, and starts and stops
// them in order.
//
// Invariants:
//   - Ports are bound and the data directory is checked before anything is
//     written, so a refused start touches no data.
//   - A part starts after all that it calls, and stops before them.
//   - Nothing on disk records a port, an address or a path, so any of them may
//     change between runs.
//   - A node never ends the process. It reports a fatal failure to its owner.
package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"geminga/internal/base/config"
	"geminga/internal/base/meta"
	"geminga/internal/base/vfs"
	"geminga/internal/storage/bookie/index"
)

// Options configures a node. DataDir and Settings are required.
type Options struct {
	DataDir string
	// Settings come from config.Load or config.Default.
	Settings config.Settings
	// Version is told to clients and shown in metrics.
	Version string
	Logger  *slog.Logger
	// OnFatal is called at most once, if storage or metadata fails for good. It
	// must not block. The node serves no more, and its owner should close it.
	OnFatal func(error)

	// FS, OpenIndex and Metadata replace the operating system's files, Pebble
	// and embedded etcd. Those two use real files, so a test that sets FS sets
	// all three. The node does not close Metadata.
	FS        vfs.FS
	OpenIndex index.Opener
	Metadata  meta.Backend
}

// Node is a running standalone server: a cluster of one.
type Node struct {
	opts               Options
	log                *slog.Logger
	dir                dataDir
	pulsarURL, httpURL string
	metrics            *metrics

	// serving is set from when the node is ready until it starts to stop.
	serving atomic.Pointer[fronts]
	failure atomic.Pointer[error]

	stops     []func(context.Context) error // In the order of starting.
	closeOnce sync.Once
	closeErr  error
}

// Start returns once the node serves clients. ctx bounds only the start.
func Start(ctx context.Context, opts Options) (*Node, error) {
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.DiscardHandler)
	}
	if opts.FS == nil {
		opts.FS = vfs.OS{}
	}
	dir, err := newDataDir(opts.FS, opts.DataDir, opts.Settings.JournalDirs, opts.Settings.LedgerDirs)
	if err != nil {
		return nil, err
	}
	n := &Node{opts: opts, log: opts.Logger, dir: dir, metrics: newMetrics(opts.Settings.ClusterName, opts.Version)}
	if err := n.start(ctx); err != nil {
		if closeErr := n.Close(context.WithoutCancel(ctx)); closeErr != nil {
			n.log.Debug("cannot undo a failed start", "error", closeErr)
		}
		return nil, err
	}
	return n, nil
}

func (n *Node) start(ctx context.Context) error {
	s := n.opts.Settings
	pulsarListener, err := n.bindPort(ctx, s.PulsarPort, "the Pulsar protocol", "--pulsar-port")
	if err != nil {
		return err
	}
	httpListener, err := n.bindPort(ctx, s.HTTPPort, "HTTP", "--http-port")
	if err != nil {
		return err
	}
	n.pulsarURL, n.httpURL = urlOf("pulsar", s.AdvertisedAddress, pulsarListener), urlOf("http", s.AdvertisedAddress, httpListener)

	lock, err := n.dir.open(n.opts.Metadata == nil)
	if err != nil {
		return err
	}
	n.onStop(lock.Close)

	// Health checks get answers while a long recovery runs.
	stopHTTP := n.serveHTTP(httpListener)
	n.onStop(stopHTTP)

	store, err := n.startMetadata(ctx)
	if err != nil {
		return err
	}
	ledgers, err := n.startStorage(ctx, store)
	if err != nil {
		return err
	}
	if err := n.startBroker(ctx, store, ledgers, pulsarListener); err != nil {
		return err
	}
	if !isLoopback(pulsarListener) {
		n.log.Warn("there is no authentication: anyone who can reach this address can read, write and delete every topic",
			"bindAddress", s.BindAddress)
	}
	return nil
}

// bindPort listens until the node stops.
func (n *Node) bindPort(ctx context.Context, port int, protocol, portFlag string) (net.Listener, error) {
	listener, err := listen(ctx, n.opts.Settings.BindAddress, port, protocol, portFlag)
	if err == nil {
		n.onStop(func() error { return closeListener(listener) })
	}
	return listener, err
}

func (n *Node) onStop(stop func() error) {
	n.stops = append(n.stops, func(context.Context) error { return stop() })
}

// Close stops the node. If ctx ends before every topic is saved, the rest is
// left to the next start's recovery. It may be called again.
func (n *Node) Close(ctx context.Context) error {
	n.closeOnce.Do(func() {
		n.serving.Store(nil)
		for _, stop := range slices.Backward(n.stops) {
			n.closeErr = errors.Join(n.closeErr, stop(ctx))
		}
	})
	return n.closeErr
}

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

// PulsarURL returns pulsar://HOST:PORT.
func (n *Node) PulsarURL() string { return n.pulsarURL }

// HTTPURL returns http://HOST:PORT.
func (n *Node) HTTPURL() string { return n.httpURL }

// DataDir returns the data directory's absolute path.
func (n *Node) DataDir() string { return n.dir.path }
