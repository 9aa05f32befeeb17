package broker_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/entry"
	"geminga/internal/base/entry/entrytest"
	"geminga/internal/base/formats"
	"geminga/internal/base/memnet"
	"geminga/internal/base/meta"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/base/name"
	"geminga/internal/cluster/balance"
	"geminga/internal/cluster/broker"
	"geminga/internal/cluster/directory"
	"geminga/internal/storage/ledger"
	"geminga/internal/storage/objstore"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/dispatch"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/topic"
)

// cluster is several brokers on one store, one bookie and one network, all in memory.
type cluster struct {
	*rig    // For its helpers. It has no broker of its own.
	network memnet.Network
	balance balance.Config
	build   formats.Build // Of the brokers that start from now on.
	// openStore is theirs too.
	openStore func(location string) (objstore.Store, error)

	mu    sync.Mutex
	nodes map[string]*node
}

type node struct {
	*broker.Broker
	name    string
	link    *link
	catalog *catalog.Catalog
	ledgers *ledger.Client
	server  *http.Server
	// isolated keeps it from calling other brokers, and from answering them.
	isolated, gone atomic.Bool
	failure        chan error
}

func inCluster(t *testing.T, config balance.Config, names []string, test func(*testing.T, *cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{rig: &rig{t: t, store: memstore.New(), bookies: &bookies{}}, balance: config, nodes: map[string]*node{}}
		c.bookies.add(1)
		defer func() {
			for _, n := range c.running() {
				c.kill(n)
			}
			if t.Failed() {
				t.Log(&c.log.text)
			}
		}()
		for _, nodeName := range names {
			c.start(nodeName)
		}
		test(t, c)
	})
}

func (c *cluster) start(nodeName string) *node {
	n, err := c.tryStart(nodeName, nodeName)
	c.must(err)
	return n
}

func (c *cluster) tryStart(nodeName, host string) (*node, error) {
	log := slog.New(slog.NewTextHandler(&c.log, nil)).With("node", nodeName)
	n := &node{name: nodeName, link: &link{Backend: c.store}, failure: make(chan error, 1)}
	n.catalog, n.ledgers = catalog.New(n.link, catalog.Options{}), ledger.NewClient(n.link, c.bookies, ledger.Options{Logger: log, OpenStore: c.openStore})
	c.must(n.catalog.Bootstrap(c.t.Context()))
	var err error
	n.Broker, err = broker.New(c.t.Context(), broker.Options{
		Address: directory.Address{Name: nodeName, ServiceURL: "pulsar://" + host + ":6650", WebURL: "http://" + host + ":8080", Build: c.build},
		Store:   n.link, Catalog: n.catalog, Ledgers: n.ledgers, Logger: log, Balance: c.balance,
		Policies: policy.Policies{
			Quorums:  ledger.Quorums{Ensemble: 1, Write: 1, Ack: 1},
			Rollover: policy.Rollover{MaxEntries: 50_000, MaxBytes: 1 << 30, MaxAge: 10 * time.Minute},
			// Everything is kept, so that a test can read it all at the end.
			Retention: policy.Retention{Age: -1, Bytes: -1}, AutoCreateSubscriptions: true,
		},
		AutoCreation: policy.AutoCreation{Allowed: true}, CacheBytes: 1 << 20, MaintenanceInterval: 2 * time.Minute,
		OnFailure: func(err error) { n.failure <- err },
		Dial: func(ctx context.Context, address string) (net.Conn, error) {
			conn, err := c.network.Dial(ctx, address)
			return isolable{conn, &n.isolated}, err
		},
	})
	c.must(err)
	n.server = &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if n.isolated.Load() {
			_, _ = io.Copy(io.Discard, r.Body) // Only then does the server notice a hang-up.
			<-r.Context().Done()
			return
		}
		n.Peers().ServeHTTP(w, r)
	})}
	go func(l net.Listener) { _ = n.server.Serve(l) }(c.network.Listen(host + ":8080"))
	if err := n.Join(c.t.Context()); err != nil {
		c.halt(n)
		return nil, err
	}
	c.mu.Lock()
	c.nodes[nodeName] = n
	c.mu.Unlock()
	time.Sleep(time.Second)
	return n, nil
}

// kill ends a broker without letting it write.
func (c *cluster) kill(n *node) {
	n.link.cut.Store(true)
	c.halt(n)
}

func (c *cluster) halt(n *node) {
	n.gone.Store(true)
	_ = n.server.Close()
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	_ = n.Close(ended)
	n.ledgers.Close()
	n.catalog.Close()
}

func (c *cluster) stop(n *node) {
	c.must(n.Close(c.t.Context()))
	n.gone.Store(true)
	_ = n.server.Close()
	n.ledgers.Close()
	n.catalog.Close()
}

func (c *cluster) node(nodeName string) *node {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.nodes[nodeName]
}

func (c *cluster) running() (nodes []*node) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, n := range c.nodes {
		if !n.gone.Load() {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// any returns a broker that is in touch with the others, if there is one.
func (c *cluster) any() (best *node) {
	for _, n := range c.running() {
		if best == nil || best.link.cut.Load() || !n.link.cut.Load() && n.name < best.name {
			best = n
		}
	}
	return best
}

func (c *cluster) other(than *node) *node {
	for _, n := range c.running() {
		if n != than {
			return n
		}
	}
	return nil
}

func numbered(i int) name.Topic {
	return name.Topic{Domain: name.Persistent, Namespace: name.Default(), Local: fmt.Sprint("t", i)}
}

func (c *cluster) lookup(t name.Topic) broker.Owner {
	c.t.Helper()
	owner, err := c.any().Lookup(c.t.Context(), t)
	c.must(err)
	return owner
}

func (c *cluster) owner(t name.Topic) *node { return c.node(c.lookup(t).Name) }

func (c *cluster) open(t name.Topic) *topic.Topic {
	c.t.Helper()
	loaded, err := c.owner(t).Topic(c.t.Context(), t, true)
	c.must(err)
	return loaded
}

func (c *cluster) moves() (moves int64) {
	for _, n := range c.running() {
		moves += n.Totals().Moves
	}
	return moves
}

// isolable is a connection whose writes go nowhere while its node is isolated.
type isolable struct {
	net.Conn
	isolated *atomic.Bool
}

func (c isolable) Write(p []byte) (int, error) {
	if c.isolated.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

// link is one node's way to the store.
type link struct {
	meta.Backend
	cut atomic.Bool
}

func through[T any](l *link, call func() (T, error)) (none T, _ error) {
	if l.cut.Load() {
		return none, meta.ErrUnavailable
	}
	time.Sleep(time.Millisecond)
	return call()
}

func (l *link) do(call func() error) error {
	_, err := through(l, func() (any, error) { return nil, call() })
	return err
}

func (l *link) Get(ctx context.Context, key string) (meta.KV, error) {
	return through(l, func() (meta.KV, error) { return l.Backend.Get(ctx, key) })
}

func (l *link) List(ctx context.Context, prefix string) (kvs []meta.KV, revision meta.Revision, err error) {
	err = l.do(func() (err error) {
		kvs, revision, err = l.Backend.List(ctx, prefix)
		return err
	})
	return kvs, revision, err
}

func (l *link) Commit(ctx context.Context, txn meta.Txn) (meta.Revision, error) {
	return through(l, func() (meta.Revision, error) { return l.Backend.Commit(ctx, txn) })
}

func (l *link) CommitLeased(ctx context.Context, lease meta.LeaseID, txn meta.Txn) (meta.Revision, error) {
	return through(l, func() (meta.Revision, error) { return l.Backend.CommitLeased(ctx, lease, txn) })
}

func (l *link) Revision(ctx context.Context) (meta.Revision, error) {
	return through(l, func() (meta.Revision, error) { return l.Backend.Revision(ctx) })
}

func (l *link) Grant(ctx context.Context, ttl time.Duration) (meta.LeaseID, error) {
	return through(l, func() (meta.LeaseID, error) { return l.Backend.Grant(ctx, ttl) })
}

func (l *link) Renew(ctx context.Context, lease meta.LeaseID) error {
	return l.do(func() error { return l.Backend.Renew(ctx, lease) })
}

func (l *link) Revoke(ctx context.Context, lease meta.LeaseID) error {
	return l.do(func() error { return l.Backend.Revoke(ctx, lease) })
}

func (l *link) Watch(ctx context.Context, prefix string, after meta.Revision) (meta.Watch, error) {
	w, err := through(l, func() (meta.Watch, error) { return l.Backend.Watch(ctx, prefix, after) })
	return linkedWatch{w, l}, err
}

type linkedWatch struct {
	meta.Watch
	link *link
}

func (w linkedWatch) Next() (meta.Update, error) {
	update, err := w.Watch.Next()
	if err != nil {
		return update, err
	}
	return through(w.link, func() (meta.Update, error) { return update, nil })
}

// roamer is a producer that behaves as a client does: it follows its topic from
// broker to broker, and sends again what has no receipt.
type roamer struct {
	cluster  *cluster
	name     name.Topic
	interval time.Duration
	cancel   context.CancelFunc
	running  sync.WaitGroup

	// These are for after stop.
	confirmed, attachments, lookups int
	longestPause                    time.Duration
}

func (c *cluster) roam(topics int, interval time.Duration) (roamers []*roamer) {
	for i := range topics {
		roamers = append(roamers, c.startRoamer(numbered(i), interval))
	}
	time.Sleep(time.Second)
	return roamers
}

func (c *cluster) startRoamer(t name.Topic, interval time.Duration) *roamer {
	r := &roamer{cluster: c, name: t, interval: interval}
	c.open(r.name)
	var ctx context.Context
	ctx, r.cancel = context.WithCancel(c.t.Context())
	r.running.Go(func() { r.run(ctx) })
	c.t.Cleanup(r.running.Wait)
	return r
}

// attachment is a roamer's time on one broker.
type attachment struct {
	from    *node
	name    name.Topic
	results chan error
	dropped chan *node // The successor, if one is named.
	cluster *cluster
	entry   entry.Entry
}

func (a *attachment) Alive(context.Context) bool   { return true }
func (a *attachment) Entries() []entry.Entry       { return []entry.Entry{a.entry} }
func (a *attachment) Done(_ []entry.ID, err error) { a.results <- err }

func (a *attachment) Dropped() {
	next, _ := a.from.Successor(a.name)
	a.dropped <- a.cluster.node(next.Name)
}

func (r *roamer) run(ctx context.Context) {
	var at *node
	for last := time.Now(); ctx.Err() == nil; {
		if at == nil {
			r.lookups++
			if entrance := r.cluster.any(); entrance != nil {
				owner, _ := entrance.Lookup(ctx, r.name)
				at = r.cluster.node(owner.Name)
			}
		}
		a := &attachment{from: at, name: r.name, results: make(chan error, 1), dropped: make(chan *node, 1), cluster: r.cluster}
		p := a.attach(ctx, r.attachments)
		if at = nil; p == nil {
			time.Sleep(100 * time.Millisecond)
			continue
		}
		for r.attachments++; ctx.Err() == nil; time.Sleep(r.interval) {
			a.entry = entrytest.New(fmt.Sprint(r.confirmed), nil)
			if p.Publish(a); <-a.results != nil {
				at = <-a.dropped
				break
			}
			r.confirmed++
			r.longestPause, last = max(r.longestPause, time.Since(last)-r.interval), time.Now()
		}
		p.Detach()
	}
}

func (a *attachment) attach(ctx context.Context, n int) *topic.Producer {
	if a.from == nil || a.from.gone.Load() {
		return nil
	}
	t, err := a.from.Topic(ctx, a.name, false)
	if err != nil {
		return nil
	}
	p, _ := t.AddProducer(ctx, topic.ProducerSpec{ClientInfo: topic.ClientInfo{Name: fmt.Sprint(n)}, Client: a})
	return p
}

// check stops the roamers, and reads each topic: every confirmed message is
// there, in order, and unless repeats are allowed, once.
func (c *cluster) check(roamers []*roamer, repeats bool) {
	c.t.Helper()
	for _, r := range roamers {
		r.cancel()
	}
	for _, r := range roamers {
		r.running.Wait()
		reader, err := c.trySubscribe(c.open(r.name), "check", false, dispatch.Exclusive)
		c.must(err)
		time.Sleep(time.Second)
		next := 0
		for _, m := range reader.take() {
			if m.payload == fmt.Sprint(next) {
				next++
			} else if !repeats || m.payload != fmt.Sprint(next-1) {
				c.t.Fatalf("%s: got %s in place of %d", r.name, m.payload, next)
			}
		}
		if next < r.confirmed || r.confirmed == 0 {
			c.t.Fatalf("%s: %d were confirmed, and %d are there", r.name, r.confirmed, next)
		}
	}
}
