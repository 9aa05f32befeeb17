// Package fronttest runs real brokers, with their Pulsar, Kafka and HTTP ports on
// loopback, inside a test. They share one store and one bookie, both in memory.
package fronttest

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"geminga/internal/base/audit"
	"geminga/internal/base/auth"
	"geminga/internal/base/bundle"
	"geminga/internal/base/config"
	"geminga/internal/base/meta"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/base/name"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/cluster/balance"
	"geminga/internal/cluster/broker"
	"geminga/internal/cluster/directory"
	"geminga/internal/cluster/peer"
	"geminga/internal/front/admin"
	"geminga/internal/front/kafka"
	"geminga/internal/front/pulsar"
	"geminga/internal/storage/ledger"
	"geminga/internal/storage/ledger/ledgertest"
	"geminga/internal/topics/access"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/schema"
)

const (
	// Name is the name of every Cluster.
	Name = "test"
	// Listener is the name of its brokers' advertised listener, if they have one.
	Listener = "outside"
)

// Options configures a Cluster.
type Options struct {
	Brokers int
	// Listeners gives each broker a second Pulsar port, advertised as Listener.
	Listeners bool
	Split     broker.SplitOptions
	// ReportInterval is the time between load reports.
	ReportInterval time.Duration
	// Auth and Access guard the Kafka port alone, so that a test can arrange things through the others.
	Auth   *auth.Authenticator
	Access access.Rules
}

// Cluster ends with its test.
type Cluster struct {
	Nodes  []*Node
	Store  *memstore.Store
	Bookie *ledgertest.Bookie
	t      testing.TB
}

// Node is a broker with its fronts.
type Node struct {
	directory.Address
	Broker      *broker.Broker
	Catalog     *catalog.Catalog
	KafkaServer *kafka.Server
	// KafkaAddr is HOST:PORT.
	KafkaAddr string
	// Stop is a clean shutdown. It may be called again.
	Stop func()

	onLookup atomic.Pointer[func(*broker.Owner)]
	lag      atomic.Int64
}

// Start returns once every broker has joined.
func Start(t testing.TB, opts Options) *Cluster {
	c := &Cluster{Store: memstore.New(), Bookie: ledgertest.NewBookie(), t: t}
	for i := range opts.Brokers {
		c.Nodes = append(c.Nodes, c.startNode(fmt.Sprint("n", i), opts))
	}
	return c
}

func (c *Cluster) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *Cluster) listen(scheme string) (listener net.Listener, url string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	c.must(err)
	return listener, scheme + "://" + listener.Addr().String()
}

func (c *Cluster) startNode(nodeName string, opts Options) *Node {
	ctx := c.t.Context()
	log := slog.New(slog.NewTextHandler(c.t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})).With("node", nodeName)
	n := &Node{}
	n.Catalog = catalog.New(laggingStore{c.Store, n}, catalog.Options{})
	pulsarPort, serviceURL := c.listen("pulsar")
	httpPort, webURL := c.listen("http")
	n.Address = directory.Address{Name: nodeName, ServiceURL: serviceURL, WebURL: webURL}
	kafkaPort, _ := c.listen("kafka")
	n.KafkaAddr = kafkaPort.Addr().String()
	n.Kafka = map[string]string{config.KafkaPlain: n.KafkaAddr}
	ports := map[string]net.Listener{"": pulsarPort}
	if opts.Listeners {
		n.Listeners = map[string]string{}
		ports[Listener], n.Listeners[Listener] = c.listen("pulsar")
	}
	c.must(n.Catalog.Bootstrap(ctx, Name))
	ledgers := ledger.NewClient(c.Store, oneBookie{c.Bookie}, ledger.Options{Logger: log})
	trail := audit.Open(audit.Options{Store: c.Store, Logger: log})
	var err error
	n.Broker, err = broker.New(ctx, broker.Options{
		Address: n.Address, Store: c.Store, Catalog: n.Catalog, Ledgers: ledgers, Trail: trail, Logger: log,
		Split: opts.Split, Balance: balance.Config{Interval: opts.ReportInterval},
		Policies: policy.Policies{
			Quorums:   ledger.Quorums{Ensemble: 1, Write: 1, Ack: 1},
			Rollover:  policy.Rollover{MaxEntries: 50_000, MaxBytes: 1 << 30, MaxAge: time.Hour},
			Retention: policy.Retention{Age: -1, Bytes: -1}, AutoCreateSubscriptions: true,
			Schemas: policy.Schemas{Compatibility: policy.Full, AutoUpdate: true},
		},
		AutoCreation: policy.AutoCreation{Allowed: true}, CacheBytes: 1 << 20, ReadBytes: 1 << 20, MaintenanceInterval: time.Hour,
	})
	c.must(err)

	schemas := schema.New(c.Store, schema.Options{Rules: schema.RulesFrom(n.Catalog, n.Broker.Policies)})
	binary := pulsar.NewServer(pulsar.Options{
		Broker: watched{n.Broker, n}, Catalog: n.Catalog, Schemas: schemas, Logger: log, Cluster: Name,
		KeepAlive: time.Minute, MaxMessageSize: 1 << 20, PublishBufferBytes: 16 << 20,
	})
	n.KafkaServer = kafka.NewServer(kafka.Options{
		Broker: n.Broker, Catalog: n.Catalog, Schemas: schemas, Auth: opts.Auth, Guard: access.Guard{Rules: opts.Access, Catalog: n.Catalog},
		Trail: trail, Limits: binary.Limits(), Logger: log, Name: nodeName, ClusterID: Name, Patience: time.Minute, MaxMessageSize: 1 << 20,
	})
	rest := admin.New(admin.Options{
		Broker: watched{n.Broker, n}, Catalog: n.Catalog, Schemas: schemas, Logger: log, Cluster: Name,
		ServiceURL: serviceURL, WebURL: webURL, Clustered: true, DefaultBundles: 4, Trail: trail,
		Health: func(context.Context) error { return nil },
	})
	web := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, peer.Prefix) {
			n.Broker.Peers().ServeHTTP(w, r)
		} else {
			rest.ServeHTTP(w, r)
		}
	})}
	var serving sync.WaitGroup
	serving.Go(func() { _ = web.Serve(httpPort) })
	serving.Go(func() {
		n.KafkaServer.Serve(kafkaPort, kafka.Listener{Name: config.KafkaPlain, Namespace: name.Default()})
	})
	for listener, port := range ports {
		serving.Go(func() { binary.ServeOn(port, listener) })
	}
	n.Stop = sync.OnceFunc(func() {
		_ = n.Broker.Close(ctx) // Once the test has ended it hands nothing over, and fails.
		binary.Close()
		n.KafkaServer.Close()
		_ = web.Close()
		serving.Wait()
		ledgers.Close()
		trail.Close()
		n.Catalog.Close()
	})
	c.t.Cleanup(n.Stop)
	c.must(n.Broker.Join(ctx))
	return n
}

// Move gives a topic's bundle to a broker. It may be called from any goroutine.
func (c *Cluster) Move(t name.Topic, to *Node) {
	ns, err := to.Catalog.Namespace(c.t.Context(), t.Namespace)
	if err == nil {
		err = to.Broker.UnloadBundle(c.t.Context(), t.Namespace, ns.Bundles.Find(bundle.Hash(t)), to.Name)
	}
	if err != nil {
		c.t.Errorf("move %s to %s: %v", t, to.Name, err)
	}
}

// OnLookup has f see, and perhaps change, each lookup before a front does.
func (n *Node) OnLookup(f func(*broker.Owner)) { n.onLookup.Store(&f) }

type watched struct {
	*broker.Broker
	node *Node
}

func (w watched) Lookup(ctx context.Context, t name.Topic) (broker.Owner, error) {
	owner, err := w.Broker.Lookup(ctx, t)
	if f := w.node.onLookup.Load(); f != nil && err == nil {
		(*f)(&owner)
	}
	return owner, err
}

// DelayCatalog makes each change take longer to reach the broker's catalog.
func (n *Node) DelayCatalog(lag time.Duration) { n.lag.Store(int64(lag)) }

type laggingStore struct {
	meta.Backend
	node *Node
}

func (s laggingStore) Watch(ctx context.Context, prefix string, after meta.Revision) (meta.Watch, error) {
	watch, err := s.Backend.Watch(ctx, prefix, after)
	return laggingWatch{watch, s.node}, err
}

type laggingWatch struct {
	meta.Watch
	node *Node
}

func (w laggingWatch) Next() (meta.Update, error) {
	update, err := w.Watch.Next()
	time.Sleep(time.Duration(w.node.lag.Load()))
	return update, err
}

type oneBookie struct{ bookie *ledgertest.Bookie }

func (oneBookie) Place(ledger.Quorums, bool) ([]bookiewire.BookieID, error) {
	return []bookiewire.BookieID{"b"}, nil
}

func (oneBookie) Replace(ledger.Vacancy) (bookiewire.BookieID, error) {
	return "", bookiewire.ErrUnavailable
}

func (o oneBookie) Bookie(bookiewire.BookieID) (bookiewire.Bookie, error) { return o.bookie, nil }
func (oneBookie) Condition(bookiewire.BookieID) ledger.Condition          { return ledger.Healthy }
func (oneBookie) Suspect(bookiewire.BookieID)                             {}
func (oneBookie) Changed() <-chan struct{}                                { return nil }
func (oneBookie) IDFloor() int64                                          { return 0 }
