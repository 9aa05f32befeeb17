package broker_test

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/audit"
	"geminga/internal/base/entry"
	"geminga/internal/base/entry/entrytest"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/base/name"
	"geminga/internal/base/vfs/memfs"
	"geminga/internal/cluster/broker"
	"geminga/internal/cluster/directory"
	"geminga/internal/storage/bookie"
	"geminga/internal/storage/bookie/index"
	"geminga/internal/storage/ledger"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/dispatch"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/topic"
)

var topicName = name.Topic{Domain: name.Persistent, Namespace: name.Default(), Local: "t"}

// rig is a broker and a real bookie, on a disk and a metadata store in memory.
type rig struct {
	*broker.Broker
	t        *testing.T
	store    *memstore.Store
	disk     *memfs.Disk
	index    *index.Memory
	cookie   []byte
	policies policy.Policies
	bookies  *bookies
	log      logBuffer
	name     name.Topic // What the helpers act on.
	trail    *audit.Trail

	bookie  *bookie.Bookie
	ledgers *ledger.Client
	catalog *catalog.Catalog
}

// run gives a test a rig, not yet started, on a fake clock.
func run(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, name: topicName, store: memstore.New(), disk: memfs.New(), index: index.NewMemory(), bookies: &bookies{}, policies: policy.Policies{
			Quorums:                 ledger.Quorums{Ensemble: 1, Write: 1, Ack: 1},
			Rollover:                policy.Rollover{MaxEntries: 10, MaxBytes: 1 << 30, MaxAge: 4 * time.Hour},
			AutoCreateSubscriptions: true,
		}}
		defer r.crash(nil)
		test(t, r)
	})
}

func (r *rig) start() {
	r.t.Helper()
	var err error
	r.bookie, err = bookie.Open(bookie.Options{
		JournalDirs: []string{"/journal"}, LedgerDirs: []string{"/ledgers"}, ClusterID: "test", Cookie: r.cookie,
		FS: r.disk.FS(), OpenIndex: r.index.Open, Logger: slog.New(slog.DiscardHandler),
		LedgerIDBound:   func() (int64, error) { return ledger.IDBound(r.t.Context(), r.store) },
		JournalFileSize: 256 << 10, EntryLogSize: 256 << 10, WriteCacheSize: 256 << 10, ReserveBytes: 1 << 20,
	})
	r.must(err)
	r.cookie = r.bookie.Cookie()
	r.bookies.real.Store(r.bookie)
	r.ledgers = ledger.NewClient(r.store, r.bookies, ledger.Options{Logger: slog.New(slog.DiscardHandler)})
	r.catalog = catalog.New(r.store, catalog.Options{})
	r.must(r.catalog.Bootstrap(r.t.Context()))
	r.Broker = r.newBroker()
}

func (r *rig) newBroker() *broker.Broker {
	r.t.Helper()
	b, err := broker.New(r.t.Context(), broker.Options{
		Address: directory.Address{Name: "b"}, Alone: true,
		Store: r.store, Catalog: r.catalog, Ledgers: r.ledgers, Logger: slog.New(slog.NewTextHandler(&r.log, nil)),
		Policies: r.policies, AutoCreation: policy.AutoCreation{Allowed: true},
		CacheBytes: 1 << 10, MaintenanceInterval: 2 * time.Minute, Trail: r.trail, OffsetsRetention: time.Hour,
	})
	r.must(err)
	r.must(b.Join(r.t.Context()))
	return b
}

// stop is a clean stop.
func (r *rig) stop() {
	r.must(r.Close(r.t.Context()))
	r.crash(nil)
}

// crash cuts the power, and ends the goroutines without letting them write.
func (r *rig) crash(rng *rand.Rand) {
	if r.Broker == nil {
		return
	}
	r.disk.PowerLoss(rng)
	r.store.SetDown(true)
	defer r.store.SetDown(false)
	gone, cancel := context.WithCancel(context.Background())
	cancel()
	_ = r.Close(gone)
	r.ledgers.Close()
	r.catalog.Close()
	_ = r.bookie.Close()
	r.Broker = nil
}

func (r *rig) restart() {
	r.crash(nil)
	r.start()
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) topic() *topic.Topic {
	r.t.Helper()
	t, err := r.Topic(r.t.Context(), r.name, true)
	r.must(err)
	return t
}

func (r *rig) stats() topic.Stats {
	r.t.Helper()
	synctest.Wait()
	stats, err := r.topic().Stats()
	r.must(err)
	return stats
}

func (r *rig) keys(prefix string) (keys []string) {
	r.t.Helper()
	synctest.Wait()
	kvs, _, err := r.store.List(r.t.Context(), prefix)
	r.must(err)
	for _, kv := range kvs {
		keys = append(keys, kv.Key)
	}
	return keys
}

// logBuffer keeps what the broker has logged.
type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(line)
}

// expectLogged counts the lines that have all the parts.
func (r *rig) expectLogged(want int, parts ...string) {
	r.t.Helper()
	synctest.Wait()
	r.log.mu.Lock()
	defer r.log.mu.Unlock()
	got := 0
	for line := range strings.Lines(r.log.text.String()) {
		if hasAll(line, parts...) {
			got++
		}
	}
	if got != want {
		r.t.Fatalf("%d lines have %q, want %d:\n%s", got, parts, want, &r.log.text)
	}
}

func hasAll(text string, parts ...string) bool {
	return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) })
}

// message is what a producer was promised, or a consumer was given.
type message struct {
	id      entry.ID
	payload string
}

// client records what a topic tells a producer or a consumer.
type client struct {
	mu       sync.Mutex
	messages []message
	indexes  []int64  // Of every message that has ever arrived.
	unacked  []uint64 // Of the last.
	dropped  bool
	dead     bool
}

func (c *client) locked(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
}

func (c *client) Dropped()                   { c.locked(func() { c.dropped = true }) }
func (c *client) Alive(context.Context) bool { return !c.dead }
func (c *client) Ready() bool                { return true }
func (c *client) Flush()                     {}
func (c *client) ActiveChanged(bool)         {}
func (c *client) ReachedEnd()                {}

func (c *client) Deliver(m topic.Message) {
	c.locked(func() {
		c.messages = append(c.messages, message{m.ID, entrytest.Payload(m.Entry)})
		c.indexes = append(c.indexes, m.Entry.Index())
		c.unacked = m.Unacked
	})
}

// take returns what has arrived since the last call, once all is quiet.
func (c *client) take() (messages []message) {
	synctest.Wait()
	c.locked(func() { messages, c.messages = c.messages, nil })
	return messages
}

func (c *client) wasDropped() (dropped bool) {
	synctest.Wait()
	c.locked(func() { dropped = c.dropped })
	return dropped
}

type producer struct {
	client
	*topic.Producer
	sent int
}

type publication struct {
	to      *client
	entries []entry.Entry
}

func (p publication) Entries() []entry.Entry { return p.entries }

func (p publication) Done(ids []entry.ID, _ error) {
	for i, id := range ids {
		p.to.Deliver(topic.Message{ID: id, Delivery: dispatch.Delivery{Entry: p.entries[i]}})
	}
}

func (r *rig) tryProducer(t *topic.Topic, producerName string) (p *producer, err error) {
	p = &producer{}
	p.Producer, err = t.AddProducer(r.t.Context(), topic.ProducerSpec{ClientInfo: topic.ClientInfo{Name: producerName}, Client: &p.client})
	return p, err
}

func (r *rig) producer() *producer {
	r.t.Helper()
	p, err := r.tryProducer(r.topic(), fmt.Sprint(rand.Uint64()))
	r.must(err)
	return p
}

func (p *producer) send(entries ...entry.Entry) { p.Publish(publication{&p.client, entries}) }

// publish sends messages one at a time, and returns their receipts.
func (p *producer) publish(n int) (receipts []message) {
	for range n {
		p.sent++
		p.send(entrytest.New(fmt.Sprint(time.Now().UnixNano(), "/", p.sent), nil))
		receipts = append(receipts, p.take()...)
	}
	return receipts
}

type consumer struct {
	client
	*topic.Consumer
}

func (r *rig) trySubscribe(t *topic.Topic, subscription string, durable bool, kind dispatch.Type) (c *consumer, err error) {
	c = &consumer{}
	c.Consumer, err = t.Subscribe(r.t.Context(), topic.ConsumerSpec{
		Subscription: topic.SubscriptionSpec{Name: subscription, Durable: durable, Start: entry.Earliest},
		Mode:         dispatch.Mode{Type: kind}, Epoch: topic.NoEpoch, Receiver: &c.client,
	})
	if err == nil {
		c.Flow(1 << 30)
	}
	return c, err
}

func (r *rig) subscribe(subscription string) *consumer {
	r.t.Helper()
	c, err := r.trySubscribe(r.topic(), subscription, true, dispatch.Shared)
	r.must(err)
	return c
}

// ack returns the channel that the outcome arrives on.
func (c *consumer) ack(confirm bool, messages ...message) <-chan error {
	done := make(chan error, 1)
	acks := topic.Acks{Confirm: confirm, Done: func(err error) { done <- err }}
	for _, m := range messages {
		acks.Entries = append(acks.Entries, topic.Ack{ID: m.id})
	}
	c.Ack(acks)
	return done
}

func (r *rig) expect(c *consumer, want []message) {
	r.t.Helper()
	if got := c.take(); !slices.Equal(got, want) {
		r.t.Fatalf("got %d messages, want %d:\n%v\n%v", len(got), len(want), got[:min(len(got), 30)], want[:min(len(want), 30)])
	}
}
