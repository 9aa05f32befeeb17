package cluster

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/test/harness"
)

const subscription = "sub"

// flow is a topic, the numbered messages sent to it, and what became of them.
type flow struct {
	f     *fixture
	topic string
	// size is that of each payload. It and sendTimeout are set before the first send.
	size        int
	sendTimeout time.Duration
	// trickle, if set, thins a load to one message in that time.
	trickle time.Duration

	producer pulsar.Producer
	// stopLoad is nil unless the flow is under load.
	stopLoad func()

	mu sync.Mutex
	history
	confirmed, failed int
	// A load's consumer has got the messages below received, and has a receipt
	// for acknowledging those below acked.
	received, acked int
}

// flow uses public/default, unless the name has a namespace of the tenant public.
func (f *fixture) flow(name string) *flow {
	if !strings.Contains(name, "/") {
		name = "default/" + name
	}
	return &flow{f: f, topic: "persistent://public/" + name, size: 256, sendTimeout: -1}
}

// path is the topic's in the REST API.
func (fl *flow) path() string { return "/admin/v2/" + strings.Replace(fl.topic, "://", "/", 1) }

// create makes the topic, with quorums of its own unless they are zero.
func (fl *flow) create(q quorums) *flow {
	fl.f.Helper()
	fl.f.admin("PUT", fl.path(), "")
	if q != (quorums{}) {
		fl.f.admin("POST", fl.path()+"/persistence", q.json())
	}
	return fl
}

// payload is a message's number, and noise that no other message has.
func (fl *flow) payload(number int) []byte {
	b := make([]byte, fl.size)
	_, _ = rand.NewChaCha8(sha256.Sum256(fmt.Append(nil, fl.topic, number))).Read(b) // It never fails.
	binary.BigEndian.PutUint32(b, uint32(number))
	return b
}

func (fl *flow) deliveryOf(m pulsar.Message) delivery {
	d := delivery{unsent, positionOf(m.ID())}
	if len(m.Payload()) == fl.size {
		if number := int(binary.BigEndian.Uint32(m.Payload())); bytes.Equal(m.Payload(), fl.payload(number)) {
			d.number = number
		}
	}
	return d
}

func positionOf(id pulsar.MessageID) position { return position{id.LedgerID(), id.EntryID()} }

func (fl *flow) locked(use func()) {
	fl.mu.Lock()
	defer fl.mu.Unlock()
	use()
}

// attach connects the producer, which opens a ledger. It sends batches of one,
// since with batching off the client has a data race whenever it reconnects.
func (fl *flow) attach() *flow {
	fl.f.Helper()
	if fl.producer == nil {
		fl.f.eventually(func() (err error) {
			fl.producer, err = fl.f.client.CreateProducer(pulsar.ProducerOptions{
				Topic: fl.topic, BatchingMaxMessages: 1, BatchingMaxPublishDelay: 20 * time.Millisecond,
				SendTimeout: fl.sendTimeout, BackOffPolicyFunc: quickRetries,
			})
			return err
		})
	}
	return fl
}

// detach waits for the sends under way, and closes the producer.
func (fl *flow) detach() *flow {
	fl.f.Helper()
	if fl.stopLoad != nil {
		fl.stopLoad()
	}
	if fl.producer != nil {
		fl.settle()
		fl.producer.Close()
		fl.producer = nil
	}
	return fl
}

// send starts to publish the next message.
func (fl *flow) send() {
	var number int
	fl.locked(func() { number, fl.sent = len(fl.sent), append(fl.sent, outcome{}) })
	message := &pulsar.ProducerMessage{Payload: fl.payload(number)}
	fl.producer.SendAsync(context.Background(), message, func(id pulsar.MessageID, _ *pulsar.ProducerMessage, err error) {
		fl.locked(func() {
			if fl.sent[number].err = err; err != nil {
				fl.failed++
			} else {
				fl.sent[number].receipt = positionOf(id)
				fl.confirmed++
			}
		})
	})
}

func (fl *flow) settle() {
	fl.f.Helper()
	harness.Eventually(fl.f, func() (err error) {
		fl.locked(func() { err = differs(fl.topic+": sends with an answer", fl.confirmed+fl.failed, len(fl.sent)) })
		return err
	})
}

// try sends n messages at once, and returns the first failure among them.
func (fl *flow) try(n int) error {
	fl.f.Helper()
	fl.attach()
	for range n {
		fl.send()
	}
	fl.settle()
	return fl.failureFrom(len(fl.sent) - n)
}

// publish is try for messages that must be confirmed.
func (fl *flow) publish(n int) *flow {
	fl.f.Helper()
	fl.f.ok(fl.try(n))
	return fl
}

func (fl *flow) failureFrom(first int) error {
	fl.mu.Lock()
	defer fl.mu.Unlock()
	if i := slices.IndexFunc(fl.sent[first:], func(o outcome) bool { return o.err != nil }); i >= 0 {
		return fmt.Errorf("%s: message %d: %w", fl.topic, first+i, fl.sent[first+i].err)
	}
	return nil
}

// subscribe starts at the earliest message, and its acks wait for receipts.
func (fl *flow) subscribe() (c pulsar.Consumer) {
	fl.f.Helper()
	fl.f.eventually(func() (err error) {
		c, err = fl.f.client.Subscribe(pulsar.ConsumerOptions{
			Topic: fl.topic, SubscriptionName: subscription, SubscriptionInitialPosition: pulsar.SubscriptionPositionEarliest,
			AckWithResponse: true, BackOffPolicyFunc: quickRetries,
		})
		return err
	})
	return c
}

// take calls a consumer's Receive or a reader's Next until it is at or past end.
func (fl *flow) take(next func(context.Context) (pulsar.Message, error), end position) (got []delivery, ids []pulsar.MessageID) {
	fl.f.Helper()
	for len(got) == 0 || got[len(got)-1].at.compare(end) < 0 {
		ctx, cancel := context.WithTimeout(fl.f.Context(), harness.Patience)
		m, err := next(ctx)
		cancel()
		if err != nil {
			fl.f.Fatalf("%s: after %d messages, on the way to %v: %v", fl.topic, len(got), end, err)
		}
		got, ids = append(got, fl.deliveryOf(m)), append(ids, m.ID())
	}
	return got, ids
}

// lastReceipt is for a flow that is not under load.
func (fl *flow) lastReceipt() position {
	for _, o := range slices.Backward(fl.sent) {
		if o.err == nil {
			return o.receipt
		}
	}
	fl.f.Fatalf("%s has no confirmed message", fl.topic)
	return position{}
}

// drain receives and acknowledges all that is confirmed.
func (fl *flow) drain(c pulsar.Consumer) []delivery {
	fl.f.Helper()
	got, ids := fl.take(c.Receive, fl.lastReceipt())
	fl.f.ok(c.AckIDList(ids))
	return got
}

// unload closes the topic's ledgers, and makes the broker forget their entries.
func (fl *flow) unload() *flow {
	fl.f.Helper()
	fl.detach().f.admin("PUT", fl.path()+"/unload", "")
	return fl
}

func (fl *flow) reader() (r pulsar.Reader) {
	fl.f.Helper()
	fl.f.eventually(func() (err error) {
		r, err = fl.f.client.CreateReader(pulsar.ReaderOptions{
			Topic: fl.topic, StartMessageID: pulsar.EarliestMessageID(), BackoffPolicyFunc: quickRetries,
		})
		return err
	})
	return r
}

// readAll returns the whole topic, as the bookies have it.
func (fl *flow) readAll() (log []delivery) {
	fl.f.Helper()
	r := fl.unload().reader()
	defer r.Close()
	last, err := r.GetLastMessageID()
	fl.f.ok(err)
	if last.EntryID() >= 0 {
		log, _ = fl.take(r.Next, positionOf(last))
	}
	return log
}

// verify ends any load, and checks the topic against its history.
func (fl *flow) verify() {
	fl.f.Helper()
	log := fl.readAll()
	if err := fl.check(log); err != nil {
		fl.f.Fatalf("%s: %v", fl.topic, err)
	}
}

// flows are several that a test treats alike.
type flows []*flow

// verify also expects that no send has failed.
func (all flows) verify() {
	for _, fl := range all {
		fl.f.Helper()
		fl.f.ok(fl.detach().failureFrom(0))
	}
	for _, fl := range all {
		fl.verify()
	}
}

func (all flows) unload() {
	for _, fl := range all {
		fl.f.Helper()
		fl.unload()
	}
}

// allowRepeats comes before a step that makes the producers reconnect.
func (all flows) allowRepeats() {
	for _, fl := range all {
		fl.locked(func() { fl.mayRepeat = true })
	}
}
