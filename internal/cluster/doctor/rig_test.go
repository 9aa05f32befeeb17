package doctor_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	"geminga/internal/base/audit"
	"geminga/internal/base/entry"
	"geminga/internal/base/entry/entrytest"
	"geminga/internal/base/meta"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/base/name"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/cluster/broker"
	"geminga/internal/cluster/directory"
	"geminga/internal/cluster/doctor"
	"geminga/internal/cluster/trash"
	"geminga/internal/storage/ledger"
	"geminga/internal/storage/ledger/ledgertest"
	"geminga/internal/storage/objstore"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/dispatch"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/schema"
	"geminga/internal/topics/topic"
)

var (
	orders  = name.Topic{Domain: name.Persistent, Namespace: name.Default(), Local: "orders"}
	discard = slog.New(slog.DiscardHandler)
)

// rig is real brokers on a store and three bookies in memory, and a fake clock.
type rig struct {
	*testing.T
	*broker.Broker // The first.
	brokers        []*broker.Broker
	store          *memstore.Store
	bookies        *bookies
	objects        *objstore.Memory
	ledgers        *ledger.Client
	catalog        *catalog.Catalog
	trail          *audit.Trail
	// deaf makes the brokers' caches of the catalog miss what happens.
	deaf atomic.Bool
	// orders has two partitions, each with 25 messages in three ledgers, and a
	// subscription that has acknowledged five.
	orders catalog.Topic
}

func run(t *testing.T, brokers int, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, store: memstore.New(), bookies: newBookies(), objects: objstore.NewMemory("s3://tier", 1)}
		r.ledgers = ledger.NewClient(r.store, r.bookies, ledger.Options{
			Logger: discard, OpenStore: func(string) (objstore.Store, error) { return r.objects, nil },
		})
		defer r.ledgers.Close()
		r.trail = audit.Open(audit.Options{Store: r.store, Logger: discard})
		defer r.trail.Close()
		ports := map[string]port{}
		for i := range brokers {
			ports[fmt.Sprintf("b%d:80", i)] = port{make(chan net.Conn), make(chan struct{})}
		}
		for i := range brokers {
			defer r.startBroker(fmt.Sprint("b", i), ports)()
		}
		r.Broker = r.brokers[0]
		r.orders = r.create(orders, 2)
		test(r)
	})
}

func (r *rig) startBroker(named string, ports map[string]port) (stop func()) {
	store := meta.Track(deafStore{r.store, &r.deaf})
	r.catalog = catalog.New(store, catalog.Options{})
	r.must(r.catalog.Bootstrap(r.Context()))
	b := got(broker.New(r.Context(), broker.Options{
		Address: directory.Address{Name: named, WebURL: "http://" + named + ":80"},
		Store:   store, Catalog: r.catalog, Ledgers: r.ledgers, Logger: discard, Trail: r.trail, Trash: trash.Rules{Grace: time.Hour},
		Policies: policy.Policies{
			Quorums:  ledger.Quorums{Ensemble: 3, Write: 3, Ack: 2},
			Rollover: policy.Rollover{MaxEntries: 10, MaxBytes: 1 << 30, MaxAge: time.Hour}, AutoCreateSubscriptions: true,
		},
		CacheBytes: 1 << 20, ReadBytes: 1 << 20, MaintenanceInterval: 100 * time.Millisecond,
		Dial: func(ctx context.Context, address string) (net.Conn, error) { return ports[address].dial(ctx) },
	}))
	server, topics := &http.Server{Handler: b.Peers()}, r.catalog
	go func() { _ = server.Serve(ports[named+":80"]) }()
	r.must(b.Join(r.Context()))
	r.brokers = append(r.brokers, b)
	return func() {
		gone, cancel := context.WithCancel(context.Background())
		cancel()
		_ = b.Close(gone)
		_ = server.Close()
		topics.Close()
	}
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func got[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (r *rig) create(t name.Topic, partitions int) catalog.Topic {
	created := got(r.catalog.CreateTopic(r.Context(), t, catalog.TopicSpec{Partitions: partitions}))
	for _, index := range created.Indexes() {
		got(r.work(t.Partition(index), 25, 5)).Close(r.Context())
	}
	got(r.schemas().Upload(r.Context(), created, schema.Schema{Type: 1}))
	return created
}

func (r *rig) schemas() *schema.Registry {
	return schema.New(r.store, schema.Options{Rules: func(catalog.Topic) (policy.Schemas, error) {
		return policy.Schemas{Compatibility: policy.AlwaysCompatible, AutoUpdate: true}, nil
	}})
}

// work publishes messages at a partition's owner, and has the subscription "s" acknowledge
// through the last of the first few.
func (r *rig) work(t name.Topic, messages, acked int) (loaded *topic.Topic, err error) {
	owner, err := r.Lookup(r.Context(), t)
	if err == nil {
		loaded, err = r.brokers[owner.Name[1]-'0'].Topic(r.Context(), t, false)
	}
	if err != nil {
		return nil, err
	}
	c, err := subscribe(r.Context(), loaded)
	if err != nil {
		return nil, err
	}
	defer c.Detach()
	p, err := loaded.AddProducer(r.Context(), topic.ProducerSpec{ClientInfo: topic.ClientInfo{Name: "p"}, Client: client{}})
	if err != nil {
		return nil, err
	}
	defer p.Detach()
	for i := range messages {
		receipt := make(publication, 1)
		p.Publish(receipt)
		if ids := <-receipt; i < acked && len(ids) > 0 {
			done := make(chan error, 1)
			c.Ack(topic.Acks{Entries: []topic.Ack{{ID: ids[0]}}, Confirm: true, Done: func(err error) { done <- err }})
			<-done
		}
		time.Sleep(time.Millisecond)
	}
	return loaded, nil
}

func subscribe(ctx context.Context, t *topic.Topic) (*topic.Consumer, error) {
	return t.Subscribe(ctx, topic.ConsumerSpec{
		Subscription: topic.SubscriptionSpec{Name: "s", Durable: true, Start: entry.Earliest},
		Mode:         dispatch.Mode{Type: dispatch.Shared}, Epoch: topic.NoEpoch, Receiver: client{},
	})
}

type client struct{}

func (client) Dropped()                   {}
func (client) Alive(context.Context) bool { return true }
func (client) Ready() bool                { return true }
func (client) Flush()                     {}
func (client) ActiveChanged(bool)         {}
func (client) ReachedEnd()                {}
func (client) Deliver(topic.Message)      {}

type publication chan []entry.ID

func (publication) Entries() []entry.Entry         { return []entry.Entry{entrytest.New("m", nil)} }
func (p publication) Done(ids []entry.ID, _ error) { p <- slices.Clone(ids) }

// key returns one of the records of partition 0 of orders.
func (r *rig) key(record string) string {
	return fmt.Sprintf("partitions/%s/0/%s", r.orders.ID, record)
}

func (r *rig) list(prefix string) []meta.KV {
	kvs, _, err := r.store.List(r.Context(), prefix)
	r.must(err)
	return kvs
}

// segment returns the key and the ledger of a segment of partition 0.
func (r *rig) segment(i int) (key string, id int64) {
	key = r.list(r.key("segments/"))[i].Key
	got(fmt.Sscanf(key[len(key)-16:], "%x", &id))
	return key, id
}

func (r *rig) write(ops ...meta.Op) { got(r.store.Commit(r.Context(), meta.Txn{Then: ops})) }

func edit[M proto.Message](r *rig, key string, record M, change func(M)) {
	r.must(meta.Decode(got(r.store.Get(r.Context(), key)), record))
	change(record)
	r.write(meta.Put(key, meta.Encode(record)))
}

// expect checks the cluster, and wants the findings of exactly some kinds, each as "severity check".
func (r *rig) expect(want ...string) doctor.Report {
	r.Helper()
	report := got(r.Doctor().Check(r.Context(), doctor.Options{StuckAfter: time.Minute}))
	var kinds []string
	for _, f := range report.Findings {
		if kinds = append(kinds, fmt.Sprint(f.Severity, " ", f.Check)); f.Remedy == "" || f.Subject == "" || strings.Contains(f.Problem, "%!") {
			r.Errorf("incomplete finding: %+v", f)
		}
	}
	healthy := !slices.ContainsFunc(want, func(kind string) bool { return !strings.HasPrefix(kind, "warning") })
	if !slices.Equal(slices.Compact(kinds), want) || report.Healthy != healthy {
		r.Fatalf("got %q, want %q: %+v", kinds, want, report)
	}
	return report
}

// port is a listener in memory.
type port struct {
	conns  chan net.Conn
	closed chan struct{}
}

func (p port) Addr() net.Addr { return &net.TCPAddr{} }

func (p port) Close() error {
	close(p.closed)
	return nil
}

func (p port) Accept() (net.Conn, error) {
	select {
	case conn := <-p.conns:
		return conn, nil
	case <-p.closed:
		return nil, net.ErrClosed
	}
}

func (p port) dial(ctx context.Context) (net.Conn, error) {
	near, far := net.Pipe()
	select {
	case p.conns <- far:
		return near, nil
	case <-p.closed:
		return nil, net.ErrClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

type deafStore struct {
	meta.Backend
	deaf *atomic.Bool
}

func (s deafStore) Watch(ctx context.Context, prefix string, after meta.Revision) (meta.Watch, error) {
	watch, err := s.Backend.Watch(ctx, prefix, after)
	return deafWatch{watch, s.deaf}, err
}

type deafWatch struct {
	meta.Watch
	deaf *atomic.Bool
}

func (w deafWatch) Next() (meta.Update, error) {
	update, err := w.Watch.Next()
	if w.deaf.Load() {
		update.Changes = nil
	}
	return update, err
}

var ensemble = []bookiewire.BookieID{"x", "y", "z"}

type bookies struct {
	all map[bookiewire.BookieID]*ledgertest.Bookie
	// lag delays each listing of entries, and outside has the bookies that are in no group.
	lag     atomic.Int64
	outside sync.Map
}

func newBookies() *bookies {
	b := &bookies{all: map[bookiewire.BookieID]*ledgertest.Bookie{}}
	for _, id := range ensemble {
		b.all[id] = ledgertest.NewBookie()
	}
	return b
}

func (*bookies) Place(ledger.Quorums, bool) ([]bookiewire.BookieID, error) { return ensemble, nil }
func (*bookies) Condition(bookiewire.BookieID) ledger.Condition            { return ledger.Healthy }
func (*bookies) Suspect(bookiewire.BookieID)                               {}
func (*bookies) Changed() <-chan struct{}                                  { return nil }
func (*bookies) IDFloor() int64                                            { return 0 }

func (*bookies) PlaceIn(ledger.Affinity, ledger.Quorums, bool) ([]bookiewire.BookieID, error) {
	return ensemble, nil
}

func (*bookies) Replace(ledger.Vacancy) (bookiewire.BookieID, error) {
	return "", bookiewire.ErrUnavailable
}

func (b *bookies) Outside(_ ledger.Affinity, id bookiewire.BookieID) bool {
	_, outside := b.outside.Load(id)
	return outside
}

func (b *bookies) Bookie(id bookiewire.BookieID) (bookiewire.Bookie, error) {
	return laggingBookie{b.all[id], time.Duration(b.lag.Load())}, nil
}

type laggingBookie struct {
	bookiewire.Bookie
	lag time.Duration
}

func (b laggingBookie) List(ctx context.Context, req bookiewire.List) (bookiewire.Holding, error) {
	time.Sleep(b.lag)
	return b.Bookie.List(ctx, req)
}
