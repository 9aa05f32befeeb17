package node

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"geminga/internal/base/config"
	"geminga/internal/base/meta"
	"geminga/internal/cluster/offload"
	"geminga/internal/cluster/repair"
	"geminga/internal/storage/bookie"
	"geminga/internal/storage/bookie/index"
	"geminga/internal/storage/bookienet"
	"geminga/internal/storage/fleet"
	"geminga/internal/storage/ledger"
	"geminga/internal/storage/roster"
)

// leaveTimeout bounds the wait to take a stopping bookie off the roster. Its
// lease does that otherwise.
const leaveTimeout = 2 * time.Second

// storage is a node's way to the cluster's ledgers. Every role has it, since
// any node answers for bookies and repair.
type storage struct {
	roster  *roster.Roster
	bookies *fleet.Fleet
	ledgers *ledger.Client
	monitor *repair.Monitor
}

func (n *Node) startStorage(ctx context.Context, store meta.Backend) (storage, error) {
	s := n.opts.Settings
	cluster, err := patiently(ctx, n, func() (meta.ClusterID, error) { return meta.EnsureCluster(ctx, store) })
	if err != nil {
		return storage{}, err
	}
	reach := fleet.Options{
		ClusterID: cluster.String(), Logger: n.log, Dial: n.dialNodes(),
		LostAfter:      max(s.LostBookieDelay, time.Nanosecond), // Zero would mean the default.
		MaxQueuedBytes: n.allowed.queue,
		Affinity:       defaultAffinity(s), StrictAffinity: s.Isolation.StrictBookieAffinity,
	}
	var local *bookie.Bookie
	if n.roles.Has(Bookie) {
		if local, err = n.startBookie(ctx, store, cluster); err != nil {
			return storage{}, err
		}
		reach.LocalID, reach.Local, reach.LocalFull = local.ID(), n.opts.Machine.intercept(local), local.Full
	}

	reach.Roster = roster.Open(store, n.log)
	n.stops.addSure(reach.Roster.Close)
	bookies := fleet.New(reach)
	n.stops.addSure(bookies.Close)
	if _, err := patiently(ctx, n, func() (any, error) { return nil, bookies.Sync(ctx) }); err != nil {
		return storage{}, err
	}
	ledgers := ledger.NewClient(store, bookies, ledger.Options{
		Logger: n.log, OnConfirm: observer(n.metrics.confirms), OpenStore: n.openStore, DefaultStore: offload.Location(s.Offload.Store),
		ColdCacheBytes: n.allowed.coldCache,
	})
	n.stops.addSure(ledgers.Close)
	if local != nil {
		n.stops.addSure(repair.Start(repair.Options{
			Store: store, Ledgers: ledgers, Fleet: bookies, Roster: reach.Roster,
			Node: n.name, Local: local, ClusterID: cluster.String(), Logger: n.log,
			AuditInterval: s.AuditInterval, OpenLedgerGrace: s.OpenLedgerGrace, SweepInterval: s.SweepInterval,
			BytesPerSecond: s.RepairRate, Workers: s.RepairWorkers,
		}).Close)
	}
	monitor := repair.NewMonitor(store, reach.Roster, bookies, ledgers, defaultQuorums(s))
	n.metrics.watchLedgers(ledgers, bookies)
	n.metrics.watchRepair(monitor)
	return storage{reach.Roster, bookies, ledgers, monitor}, nil
}

// startBookie lets nobody use the bookie until the cluster knows its identity,
// and calls it live only once it answers.
func (n *Node) startBookie(ctx context.Context, store meta.Backend, cluster meta.ClusterID) (*bookie.Bookie, error) {
	dir, err := n.dir.format()
	if err == nil && dir.growing {
		err = n.succeedStandalone(ctx, store)
	}
	if err != nil {
		return nil, err
	}
	var announcer atomic.Pointer[roster.Announcer]
	// Standalone has no other copy, so a missing disk must stop its start, and its successor's.
	b, err := n.openBookie(ctx, store, cluster, !n.standalone() && !dir.growing, func() { announcer.Load().Poke() })
	if err != nil {
		return nil, err
	}
	n.stops.add(b.Close)
	n.metrics.watchBookie(b)
	if !n.standalone() && !dir.growing {
		if err := n.resumeSuccession(ctx, store, b.ID()); err != nil {
			return nil, err
		}
	}

	reg := roster.Registration{Name: n.name, ID: b.ID(), Cookie: b.Cookie(), Address: n.addresses.Bookie, Rack: n.opts.Settings.Rack, Build: n.build()}
	if _, err := patiently(ctx, n, func() (any, error) { return nil, roster.Register(ctx, store, reg) }); err != nil {
		return nil, err
	}
	if dir.growing {
		if err := n.dir.writeFormat(format{owner: n.name}); err != nil {
			return nil, err
		}
	}
	if n.listeners.bookie != nil {
		server := bookienet.NewServer(bookienet.ServerOptions{
			ClusterID: cluster.String(), ID: b.ID(), Bookie: n.opts.Machine.intercept(b), Logger: n.log,
			// Repair brings entries that were written under any broker's maxMessageSize.
			MaxEntrySize: config.LargestMessageSize, MaxAddBytes: n.allowed.adds,
		})
		go server.Serve(n.listeners.bookie)
		n.stops.addSure(server.Close)
		n.metrics.watchBookieServer(server)
	}
	a, err := patiently(ctx, n, func() (*roster.Announcer, error) {
		return roster.Announce(ctx, store, reg, func() roster.Figures { return figuresOf(b.Stats()) }, n.log)
	})
	if err != nil {
		return nil, err
	}
	announcer.Store(a)
	a.Poke() // A change may have come since its first report.
	n.stops.push(func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, leaveTimeout)
		defer cancel()
		if err := a.Close(ctx); err != nil {
			n.log.Info("cannot tell the cluster that the bookie stops; its lease will run out", "error", err)
		}
		return nil
	})
	return b, nil
}

// lookUpBookie returns the zero Registration if a node has no bookie.
func (n *Node) lookUpBookie(ctx context.Context, store meta.Store, node string) (roster.Registration, error) {
	return patiently(ctx, n, func() (roster.Registration, error) {
		known, _, err := roster.Lookup(ctx, store, node)
		return known, err
	})
}

func (n *Node) openBookie(ctx context.Context, store meta.Store, cluster meta.ClusterID, rejoin bool, onChange func()) (*bookie.Bookie, error) {
	known, err := n.lookUpBookie(ctx, store, n.name)
	if err != nil {
		return nil, err
	}
	s := n.opts.Settings
	openIndex := n.opts.OpenIndex
	if openIndex == nil {
		openIndex = index.PebbleWithCache(n.log, n.allowed.indexCache)
	}
	b, err := bookie.Open(bookie.Options{
		JournalDirs: n.dir.journal, LedgerDirs: n.dir.ledgers,
		ClusterID: cluster.String(), Cookie: known.Cookie,
		LedgerIDBound: func() (int64, error) {
			return patiently(ctx, n, func() (int64, error) { return ledger.IDBound(ctx, store) })
		},
		Rejoin: rejoin,

		FS: n.opts.FS, OpenIndex: openIndex, Logger: n.log,
		OnFailure: func(err error) { n.fail(fmt.Errorf("the bookie failed: %w", err)) },
		OnChange:  onChange, OnSync: observer(n.metrics.syncs),

		JournalFileSize: s.JournalFileSize, SyncInterval: s.JournalGroupWait,
		EntryLogSize: s.EntryLogSize, FlushInterval: s.FlushInterval,
		WriteCacheSize: s.WriteCacheSize, ReadCacheSize: s.ReadCacheSize, MaxQueuedBytes: queueSize(s),
		CompactionThreshold: s.CompactionThreshold, DiskUsageThreshold: s.DiskUsageThreshold, MaxDiskBytes: s.MaxDiskSize,
		ScrubInterval: s.ScrubInterval, ScrubBytesPerSecond: s.ScrubRate,
	})
	if err != nil {
		return nil, fmt.Errorf("cannot open the bookie: %w", err)
	}
	return b, nil
}

// queueSize has room for a full publish buffer and as much again of cursors. A memory limit does
// not lower it: all that waits here was admitted under another bound, and a full queue refuses.
func queueSize(s config.Settings) int64 { return max(usualQueueBytes, 2*s.PublishBufferSize) }

func figuresOf(s bookie.Stats) roster.Figures {
	return roster.Figures{
		Full: s.DiskFull, FreeBytes: s.FreeBytes, TotalBytes: s.TotalBytes, StoredBytes: s.LiveBytes,
		WrittenBytes: s.BytesAdded, LimboBelow: s.LimboBelow, Damage: s.Damage,
	}
}
