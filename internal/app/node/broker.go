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
	"geminga/internal/front/admin"
	"geminga/internal/front/pulsar"
	"geminga/internal/storage/ledger"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/schema"
)

const (
	// electedName is the name under which whichever broker is elected owns
	// bundles. A broker takes them over only from an earlier run of its own name.
	electedName = "elected"
	// yieldTimeout is short, since the successor recovers what is left unsaved.
	yieldTimeout = 2 * time.Second
)

// fronts are a running broker and the parts through which clients reach it.
type fronts struct {
	broker *broker.Broker
	pulsar *pulsar.Server
	admin  *admin.Server
	stops  stops
}

// startBroker returns once the broker serves. In a cluster that is when it is
// first elected.
func (n *Node) startBroker(ctx context.Context, store meta.Backend, ledgers *ledger.Client) error {
	n.metrics.watchBroker(n.serving.Load)
	if n.standalone() {
		if err := n.runBroker(ctx, n.name, store, ledgers); err != nil {
			return err
		}
		n.stops.push(n.stopBroker)
		n.stops.add(n.acceptPulsar())
		return nil
	}

	elected := make(chan struct{})
	noteElected := sync.OnceFunc(func() { close(elected) })
	halt, resign := standby{
		store: store, name: n.name, log: n.log, yield: n.yieldBroker,
		serve: func(term context.Context) {
			if n.serveTerm(term, store, ledgers) {
				noteElected()
			}
		},
	}.start()
	n.stops.addSure(resign)
	n.stops.push(n.stopBroker)
	n.stops.addSure(halt)
	n.stops.add(n.acceptPulsar())
	select {
	case <-elected:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// serveTerm reports whether the broker runs.
func (n *Node) serveTerm(term context.Context, store meta.Backend, ledgers *ledger.Client) bool {
	if n.serving.Load() != nil {
		return true
	}
	_, err := patiently(term, n, func() (any, error) { return nil, n.runBroker(term, electedName, store, ledgers) })
	if err == nil {
		n.log.Info("this broker is elected, and serves")
	} else if term.Err() == nil {
		n.fail(err)
	}
	return err == nil
}

func (n *Node) yieldBroker(why error) {
	if n.serving.Load() != nil || n.whyUnready().Error() != why.Error() {
		n.log.Warn(why.Error())
	}
	n.setUnready(why)
	ctx, cancel := context.WithTimeout(context.Background(), yieldTimeout)
	defer cancel()
	if err := n.stopBroker(ctx); err != nil {
		n.log.Warn("cannot stop the broker cleanly", "error", err)
	}
}

// runBroker starts the broker and its fronts, or leaves nothing running.
func (n *Node) runBroker(ctx context.Context, name string, store meta.Backend, ledgers *ledger.Client) error {
	s := n.opts.Settings
	topics := catalog.New(store, catalog.Options{Logger: n.log})
	if err := topics.Bootstrap(ctx, s.ClusterName); err != nil {
		topics.Close()
		return fmt.Errorf("create public/default: %w", err)
	}
	b, err := broker.Start(ctx, broker.Options{
		Name: name, ServiceURL: n.addresses.Pulsar, WebURL: n.addresses.HTTP,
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

// stopBroker stops the broker, if it runs.
func (n *Node) stopBroker(ctx context.Context) error {
	f := n.serving.Swap(nil)
	if f == nil {
		return nil
	}
	err := f.stops.run(ctx)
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
			ProxyThroughServiceURL: s.AdvertisedAddress == "" || isLocalHost(s.AdvertisedAddress),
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
