package node

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"time"

	"geminga/internal/base/config"
	"geminga/internal/base/meta"
	"geminga/internal/base/meta/etcdstore"
	"geminga/internal/cluster/broker"
	"geminga/internal/front/admin"
	"geminga/internal/front/pulsar"
	"geminga/internal/storage/bookie"
	"geminga/internal/storage/ledger"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/schema"
)

// nodeName is what the metadata calls a standalone node, wherever it runs.
const nodeName = "standalone"

// fronts are the parts that clients talk to.
type fronts struct {
	pulsar *pulsar.Server
	admin  *admin.Server
}

func (n *Node) startMetadata(ctx context.Context) (meta.Backend, error) {
	if n.opts.Metadata != nil {
		return n.opts.Metadata, nil
	}
	etcd, err := etcdstore.StartEmbedded(ctx, etcdstore.EmbeddedOptions{Dir: n.dir.join(metaDir), Logger: n.log, OnFailure: n.fail})
	if err != nil {
		return nil, err
	}
	n.onStop(etcd.Close)
	return etcd, nil
}

// startStorage opens the bookie that the metadata knows, or registers a new one.
func (n *Node) startStorage(ctx context.Context, store meta.Store) (*ledger.Client, error) {
	cluster, err := meta.EnsureCluster(ctx, store)
	if err != nil {
		return nil, err
	}
	known, registered, err := ledger.LookupBookie(ctx, store, nodeName)
	if err != nil {
		return nil, err
	}
	opts := n.bookieOptions()
	opts.ClusterID, opts.Cookie = cluster.String(), known.Cookie
	opts.LedgerIDBound = func() (int64, error) { return ledger.IDBound(ctx, store) }
	b, err := bookie.Open(opts)
	if err != nil {
		return nil, fmt.Errorf("cannot open the bookie: %w", err)
	}
	n.onStop(b.Close)
	if !registered {
		if err := ledger.RegisterBookie(ctx, store, nodeName, ledger.Registration{ID: b.ID(), Cookie: b.Cookie()}); err != nil {
			return nil, err
		}
	}
	n.metrics.watchBookie(b)

	ledgers := ledger.NewClient(store, ledger.Local(b.ID(), b, b.Full), ledger.Options{Logger: n.log})
	n.onStop(neverFails(ledgers.Close))
	return ledgers, nil
}

func (n *Node) bookieOptions() bookie.Options {
	s := n.opts.Settings
	// The queue has room for a full publish buffer and as much again of cursors.
	queue := max(256<<20, 2*s.PublishBufferSize)
	// Whatever is admitted must fit on disk, with room left for etcd and compaction.
	reserve := max(512<<20, s.WriteCacheSize+queue+192<<20)
	return bookie.Options{
		JournalDirs: n.dir.journal, LedgerDirs: n.dir.ledgers,
		FS: n.opts.FS, OpenIndex: n.opts.OpenIndex, Logger: n.log,
		OnFailure: func(err error) { n.fail(fmt.Errorf("the bookie failed: %w", err)) },
		OnSync:    n.metrics.observeSync,

		JournalFileSize: s.JournalFileSize, SyncInterval: s.JournalGroupWait,
		EntryLogSize: s.EntryLogSize, FlushInterval: s.FlushInterval,
		WriteCacheSize: s.WriteCacheSize, ReadCacheSize: s.ReadCacheSize,
		CompactionThreshold: s.CompactionThreshold, DiskUsageThreshold: s.DiskUsageThreshold,
		MaxQueuedBytes: queue, ReserveBytes: reserve,
	}
}

// startBroker starts the broker and its fronts, which makes the node ready.
func (n *Node) startBroker(ctx context.Context, store meta.Backend, ledgers *ledger.Client, listener net.Listener) error {
	s := n.opts.Settings
	topics := catalog.New(store, catalog.Options{Logger: n.log})
	n.onStop(neverFails(topics.Close))
	if err := topics.Bootstrap(ctx, s.ClusterName); err != nil {
		return fmt.Errorf("create public/default: %w", err)
	}
	b, err := broker.Start(ctx, broker.Options{
		Name: nodeName, ServiceURL: n.pulsarURL, WebURL: n.httpURL,
		Store: store, Catalog: topics, Ledgers: ledgers, Logger: n.log,
		Policies: defaultPolicies(s), AutoCreation: autoCreation(s),
		CacheBytes: s.CacheSize, ReadBytes: s.ReadsInFlightSize, MaintenanceInterval: s.RetentionCheckInterval,
	})
	if err != nil {
		return err
	}

	f := n.newFronts(b, topics, store)
	accepting := make(chan struct{})
	go func() {
		defer close(accepting)
		f.pulsar.Serve(listener)
	}()
	// Connections outlast the broker, so that they carry its last receipts.
	n.stops = append(n.stops, func(ctx context.Context) error {
		listenErr := closeListener(listener)
		<-accepting
		defer f.pulsar.Close()
		return errors.Join(listenErr, b.Close(ctx))
	})
	n.metrics.watchBroker(b, f.pulsar)
	n.serving.Store(f)
	return nil
}

func (n *Node) newFronts(b *broker.Broker, topics *catalog.Catalog, store meta.Backend) *fronts {
	s := n.opts.Settings
	schemas := schema.New(store, schema.Options{})
	return &fronts{
		pulsar: pulsar.NewServer(pulsar.Options{
			Broker: b, Catalog: topics, Schemas: schemas, Logger: n.log,
			Cluster: s.ClusterName, Version: n.opts.Version,
			ProxyThroughServiceURL: onlyLocal(s.AdvertisedAddress),
			KeepAlive:              s.KeepAlive, MaxMessageSize: s.MaxMessageSize, PublishBufferBytes: s.PublishBufferSize,
		}),
		admin: admin.New(admin.Options{
			Broker: b, Catalog: topics, Schemas: schemas, Logger: n.log,
			Cluster: s.ClusterName, DefaultBundles: s.DefaultBundles,
			ServiceURL: n.pulsarURL, WebURL: n.httpURL, Advertised: s.AdvertisedAddress != "",
			Health: func(ctx context.Context) error {
				_, err := store.Revision(ctx)
				return errors.Join(n.alive(), err)
			},
		}),
	}
}

// onlyLocal reports whether an advertised address is no use to a client on
// another machine or behind a port mapping.
func onlyLocal(advertised string) bool {
	addr, _ := netip.ParseAddr(advertised) // A host name gives the zero Addr.
	return advertised == "" || advertised == "localhost" || addr.IsLoopback()
}

func defaultPolicies(s config.Settings) policy.Policies {
	return policy.Policies{
		Quorums: ledger.Quorums{Ensemble: s.EnsembleSize, Write: s.WriteQuorum, Ack: s.AckQuorum},
		Rollover: policy.Rollover{
			MaxEntries: int64(s.LedgerMaxEntries), MaxBytes: s.LedgerMaxSize, MinAge: s.LedgerMinAge, MaxAge: s.LedgerMaxAge,
		},
		Retention: policy.Retention{Age: retentionAge(s.RetentionMinutes), Bytes: int64(s.RetentionMB) << 20},
		Dispatch: policy.Dispatch{
			MaxUnackedPerConsumer: s.MaxUnackedPerConsumer, MaxUnackedPerSubscription: s.MaxUnackedPerSubscription,
			FailoverDelay: s.FailoverDelay, ConsistentHashing: s.ConsistentHashing,
		},
		AutoCreateSubscriptions: s.AutoCreateSubscriptions,
	}
}

// retentionAge takes more minutes than a Duration holds, which operators write
// to mean for ever, as no limit. An overflow could come out as a short one.
func retentionAge(minutes int) time.Duration {
	if int64(minutes) > int64(math.MaxInt64/time.Minute) {
		return config.Unlimited
	}
	return time.Duration(minutes) * time.Minute
}

func autoCreation(s config.Settings) policy.AutoCreation {
	auto := policy.AutoCreation{Allowed: s.AutoCreateTopics}
	if s.AutoCreateTopicType == "partitioned" {
		auto.Partitions = s.DefaultPartitions
	}
	return auto
}

func neverFails(stop func()) func() error {
	return func() error {
		stop()
		return nil
	}
}
