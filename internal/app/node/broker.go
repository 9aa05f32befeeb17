package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/cluster/broker"
	"geminga/internal/cluster/directory"
	"geminga/internal/front/admin"
	"geminga/internal/front/pulsar"
	"geminga/internal/storage/ledger"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/schema"
)

// fronts are a running broker and the parts through which clients reach it.
type fronts struct {
	broker *broker.Broker
	pulsar *pulsar.Server
	admin  *admin.Server
	stops  stops
}

// startBroker returns once the broker has joined the cluster.
func (n *Node) startBroker(ctx context.Context, store meta.Backend, ledgers *ledger.Client) error {
	n.metrics.watchBroker(n.serving.Load)
	if _, err := patiently(ctx, n, func() (any, error) { return nil, n.runBroker(ctx, store, ledgers) }); err != nil {
		return err
	}
	// Lookups are answered while the broker hands its bundles over.
	n.stops.add(n.acceptPulsar())
	n.stops.push(n.stopBroker)
	_, err := patiently(ctx, n, func() (any, error) { return nil, n.serving.Load().broker.Join(ctx) })
	return err
}

// runBroker starts the broker and its fronts, or leaves nothing running.
func (n *Node) runBroker(ctx context.Context, store meta.Backend, ledgers *ledger.Client) error {
	s := n.opts.Settings
	topics := catalog.New(store, catalog.Options{Logger: n.log})
	if err := topics.Bootstrap(ctx, s.ClusterName); err != nil {
		topics.Close()
		return fmt.Errorf("create public/default: %w", err)
	}
	b, err := broker.New(ctx, broker.Options{
		Address: directory.Address{Name: n.name, ServiceURL: n.addresses.Pulsar, WebURL: n.addresses.HTTP}, Alone: n.standalone(),
		Store: store, Catalog: topics, Ledgers: ledgers, Logger: n.log,
		Policies: defaultPolicies(s), AutoCreation: autoCreation(s),
		CacheBytes: s.CacheSize, ReadBytes: s.ReadsInFlightSize, MaintenanceInterval: s.RetentionCheckInterval,
	})
	if err != nil {
		topics.Close()
		return err
	}
	f := n.newFronts(b, topics, store)
	f.stops.addSure(topics.Close)
	f.stops.addSure(f.pulsar.Close) // Connections outlast the broker, so that they carry its last receipts.
	f.stops.push(b.Close)
	n.serving.Store(f)
	return nil
}

func (n *Node) stopBroker(ctx context.Context) error {
	defer n.serving.Store(nil)
	err := n.serving.Load().stops.run(ctx)
	if errors.Is(err, meta.ErrUnavailable) && !n.standalone() {
		// Nodes may stop in any order.
		n.log.Warn("the broker stopped without the metadata store, so the next one will recover its topics", "error", err)
		return nil
	}
	return err
}

// acceptPulsar takes connections even while no broker runs, so that a client
// that knows of several nodes moves on at once.
func (n *Node) acceptPulsar() (stop func() error) {
	listener := n.listeners.pulsar
	var accepting sync.WaitGroup
	accepting.Go(func() {
		for pause := time.Duration(0); ; {
			conn, err := listener.Accept()
			switch {
			case err == nil:
				pause = 0
				n.servePulsar(conn, nil)
			case errors.Is(err, net.ErrClosed):
				return
			default: // Out of file descriptors, most likely, which passes.
				pause = min(2*pause+5*time.Millisecond, time.Second)
				n.log.Warn("cannot accept a Pulsar connection", "cause", err)
				time.Sleep(pause)
			}
		}
	})
	return func() error {
		defer accepting.Wait()
		return closeListener(listener)
	}
}

func (n *Node) servePulsar(conn net.Conn, alreadyRead []byte) {
	if f := n.serving.Load(); f != nil {
		f.pulsar.ServeConn(conn, alreadyRead)
	} else {
		_ = conn.Close() // The client connects again.
	}
}

func (n *Node) newFronts(b *broker.Broker, topics *catalog.Catalog, store meta.Backend) *fronts {
	s := n.opts.Settings
	schemas := schema.New(store, schema.Options{})
	return &fronts{
		broker: b,
		pulsar: pulsar.NewServer(pulsar.Options{
			Broker: b, Catalog: topics, Schemas: schemas, Logger: n.log,
			Cluster: s.ClusterName, Version: n.opts.Version,
			// Such an address is no use on another machine, or behind a port mapping.
			ProxyThroughServiceURL: n.standalone() && (s.AdvertisedAddress == "" || isLocalHost(s.AdvertisedAddress)),
			KeepAlive:              s.KeepAlive, MaxMessageSize: s.MaxMessageSize, PublishBufferBytes: s.PublishBufferSize,
		}),
		admin: admin.New(admin.Options{
			Broker: b, Catalog: topics, Schemas: schemas, Logger: n.log,
			Cluster: s.ClusterName, DefaultBundles: s.DefaultBundles,
			ServiceURL: n.addresses.Pulsar, WebURL: n.addresses.HTTP, Advertised: s.AdvertisedAddress != "",
			Health: func(ctx context.Context) error {
				_, err := store.Revision(ctx)
				return errors.Join(n.alive(), err)
			},
		}),
	}
}
