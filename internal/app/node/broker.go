package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"

	"geminga/internal/base/config"
	"geminga/internal/base/meta"
	"geminga/internal/cluster/backup"
	"geminga/internal/cluster/balance"
	"geminga/internal/cluster/broker"
	"geminga/internal/front/admin"
	"geminga/internal/front/kafka"
	"geminga/internal/front/ops"
	"geminga/internal/front/pulsar"
	"geminga/internal/front/web"
	"geminga/internal/topics/access"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/schema"
)

// fronts are a running broker and the parts through which clients reach it.
type fronts struct {
	broker  *broker.Broker
	catalog *catalog.Catalog
	pulsar  *pulsar.Server
	kafka   *kafka.Server
	admin   *admin.Server
	web     *web.Server
	backup  backup.Reader
	restore *backup.Restorer
	stops   stops
}

// startBroker returns once the broker has joined the cluster. Its ports answer
// from before that, since it may be given bundles at once.
func (n *Node) startBroker(ctx context.Context, store meta.Backend, storage storage) error {
	if err := n.loadSettings(ctx, store); err != nil {
		return err
	}
	n.metrics.watchBroker(n.serving.Load)
	n.metrics.watchTopics(n.serving.Load, n.opts.Settings)
	n.metrics.watchGroups(n.serving.Load)
	n.metrics.watchOffload(n.serving.Load, storage.ledgers)
	n.metrics.watchCapacity(n.serving.Load, storage.roster, n.opts.Settings.EnsembleSize)
	f, err := patiently(ctx, n, func() (*fronts, error) { return n.runBroker(ctx, store, storage) })
	if err != nil {
		return err
	}
	n.serving.Store(f)
	n.stops.push(func(ctx context.Context) error { return n.stopBroker(ctx, store, storage.roster) })
	n.followGrowth(ctx, store, storage.roster, f.broker)
	n.warnIfOutOfReach(storage.roster)
	_, err = patiently(ctx, n, func() (any, error) { return nil, f.broker.Join(ctx) })
	return err
}

// runBroker starts the broker and its fronts, or leaves nothing running.
func (n *Node) runBroker(ctx context.Context, store meta.Backend, storage storage) (*fronts, error) {
	s := n.Settings()
	cluster, err := meta.EnsureCluster(ctx, store)
	if err != nil {
		return nil, err
	}
	topics := catalog.New(store, catalog.Options{Logger: n.log})
	if err := topics.Bootstrap(ctx, s.ClusterName); err != nil {
		topics.Close()
		return nil, fmt.Errorf("create public/default: %w", err)
	}
	sample := n.opts.Machine.Usage // The broker takes none before it joins.
	b, err := broker.New(ctx, broker.Options{
		Address: n.brokerAddress(), Alone: n.standalone(), OnFailure: n.fail, Formats: n.formats,
		Store: store, Catalog: topics, Ledgers: storage.ledgers, Trail: n.trail, Logger: n.log,
		Policies: defaultPolicies(s), AutoCreation: autoCreation(s), ConfirmDefaults: n.dynamic.Load().Confirm,
		CacheBytes: s.CacheSize, ReadBytes: s.ReadsInFlightSize, MaintenanceInterval: s.RetentionCheckInterval,
		Balance: balanceConfig(s), Split: splitOptions(s), Usage: func() balance.Usage { return sample() },
		OffsetsRetention: s.Kafka.OffsetsRetention, Trash: trashRules(s), Bookies: storage.roster.Members,
		Dial: n.dialNodes(), ClockError: n.opts.Machine.ClockError, OffloadWorkers: s.Offload.Threads, Confirms: n.metrics.confirmBuckets,
	})
	if err != nil {
		topics.Close()
		return nil, err
	}
	if sample == nil {
		sample = newSampler(s, b, storage.bookies).Sample
	}

	f := n.newFronts(b, topics, store, storage, cluster)
	unfollow := n.followSettings(b)
	var accepting sync.WaitGroup
	n.acceptPulsar(f.pulsar, &accepting)
	n.acceptKafka(f.kafka, &accepting)
	f.stops.addSure(topics.Close)
	f.stops.addSure(accepting.Wait)
	// The fronts outlast the broker, to answer lookups and carry receipts while it hands over.
	f.stops.addSure(f.pulsar.Close)
	f.stops.addSure(f.kafka.Close)
	f.stops.push(b.Close)
	f.stops.addSure(unfollow)
	f.stops.addSure(f.web.Close) // Its clients' last sends need the broker.
	return f, nil
}

func accessRules(s config.Settings) access.Rules {
	return access.Rules{Enforced: s.Auth.Authorization, SuperRoles: s.Auth.SuperRoles, Wildcards: s.Auth.Wildcards}
}

func (n *Node) localBroker() (ops.Local, error) {
	switch f := n.serving.Load(); {
	case f != nil:
		return ops.Local{Broker: f.broker, Catalog: f.catalog, Doctor: f.broker.Doctor(), Trash: f.broker.Trash(), Backup: f.backup, Restore: f.restore}, nil
	case n.roles.Has(Broker):
		return ops.Local{}, n.whyUnready()
	}
	return ops.Local{}, ops.ErrNotBroker
}

func (n *Node) servePulsar(conn net.Conn, alreadyRead []byte) {
	if f := n.serving.Load(); f != nil && n.mayShare(conn) {
		f.pulsar.ServeConn(conn, alreadyRead)
	} else {
		_ = conn.Close() // The client connects again.
	}
}

func (n *Node) newFronts(b *broker.Broker, topics *catalog.Catalog, store meta.Backend, storage storage, cluster meta.ClusterID) *fronts {
	s, address := n.opts.Settings, n.brokerAddress()
	hasListeners := len(s.AdvertisedListeners) > 0
	schemas := schema.New(store, schema.Options{Rules: schema.RulesFrom(topics, b.Policies)})
	guard := access.Guard{Rules: accessRules(s), Catalog: topics}
	f := &fronts{
		broker: b, catalog: topics, restore: b.Restorer(s.ClusterName),
		backup: backup.Reader{Store: store, Topics: topics, Ledgers: storage.ledgers, Owners: b, Formats: n.formats, ClusterName: s.ClusterName},
		pulsar: pulsar.NewServer(pulsar.Options{
			Broker: b, Catalog: topics, Schemas: schemas, Guard: guard, Logger: n.log, Dial: n.dialNodes(),
			Cluster: s.ClusterName, Version: n.opts.Version,
			// Such an address is no use on another machine, or behind a port mapping.
			ProxyThroughServiceURL: n.standalone() && !hasListeners && (s.AdvertisedAddress == "" || isLocalHost(s.AdvertisedAddress)),
			KeepAlive:              s.KeepAlive, MaxMessageSize: s.MaxMessageSize, PublishBufferBytes: s.PublishBufferSize,
			Auth: n.auth, ExposeEntryMetadata: s.ExposeEntryMetadata, OutgoingBytes: n.allowed.outgoing,
		}),
		admin: admin.New(admin.Options{
			Broker: b, Catalog: topics, Schemas: schemas, Bookies: storage.roster, Guard: guard, Logger: n.log, Dial: n.dialNodes(),
			Cluster: s.ClusterName, DefaultBundles: s.DefaultBundles, Node: n.forAdmin(), Trail: n.trail,
			ServiceURL: address.ServiceURL, WebURL: address.WebURL, ServiceURLTLS: address.ServiceURLTLS, WebURLTLS: address.WebURLTLS,
			Advertised: s.AdvertisedAddress != "" || hasListeners, Clustered: !n.standalone(),
			Health: func(ctx context.Context) error {
				_, err := store.Revision(ctx)
				return errors.Join(n.alive(), err)
			},
		}),
	}
	f.web = n.newWeb(f, schemas, guard)
	f.kafka = kafka.NewServer(kafka.Options{
		Broker: b, Catalog: topics, Schemas: schemas, Auth: n.auth, Guard: guard, Trail: n.trail, Limits: f.pulsar.Limits(), Logger: n.log,
		Name: n.name, ClusterID: cluster.String(), Patience: s.KeepAlive, MaxMessageSize: s.MaxMessageSize, ListingBytes: n.allowed.listings,
	})
	return f
}
