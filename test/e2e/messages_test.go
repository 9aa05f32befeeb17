package e2e

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/test/harness"
)

// Most tests publish numbered messages: the payload is the number as text.

func numbered(n int) *pulsar.ProducerMessage {
	return &pulsar.ProducerMessage{Payload: []byte(strconv.Itoa(n))}
}

// numberOf returns -1 for a message that is not numbered.
func numberOf(m pulsar.Message) int {
	n, err := strconv.Atoi(string(m.Payload()))
	if err != nil {
		return -1
	}
	return n
}

func numbersOf(messages []pulsar.Message) (numbers []int) {
	for _, m := range messages {
		numbers = append(numbers, numberOf(m))
	}
	return numbers
}

// span returns the numbers from first up to, but not including, end.
func span(first, end int) (numbers []int) {
	for n := first; n < end; n++ {
		numbers = append(numbers, n)
	}
	return numbers
}

func sorted[T cmp.Ordered](values []T) []T { return slices.Sorted(slices.Values(values)) }

// noise returns bytes that do not compress, and that depend only on seed.
func noise(seed, size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16), byte(seed >> 24)}).Read(b)
	return b
}

// position is the part of a message id that the server assigns.
type position struct{ ledger, entry int64 }

func positionOf(id pulsar.MessageID) position { return position{id.LedgerID(), id.EntryID()} }

func (p position) before(q position) bool {
	return p.ledger < q.ledger || p.ledger == q.ledger && p.entry < q.entry
}

func (p position) String() string {
	return strconv.FormatInt(p.ledger, 10) + ":" + strconv.FormatInt(p.entry, 10)
}

// tryProducer defaults to the fixture's topic. It batches only if given
// BatchingMaxMessages, and then fills each batch unless flushed.
func (f *fixture) tryProducer(options pulsar.ProducerOptions) (pulsar.Producer, error) {
	options.Topic = cmp.Or(options.Topic, f.topic)
	options.DisableBatching = options.BatchingMaxMessages == 0
	options.BatchingMaxPublishDelay = time.Hour
	return f.client.CreateProducer(options)
}

func (f *fixture) producer(options pulsar.ProducerOptions) pulsar.Producer {
	f.Helper()
	p, err := f.tryProducer(options)
	f.ok(err)
	return p
}

// lastingProducer is for a test in which it must reconnect. It sends batches of
// one, since without batching the client then has a data race of its own.
func (f *fixture) lastingProducer(options pulsar.ProducerOptions) pulsar.Producer {
	f.Helper()
	options.BatchingMaxMessages = 1
	return f.producer(options)
}

// send publishes without waiting between messages, and returns their ids.
func (f *fixture) send(p pulsar.Producer, messages ...*pulsar.ProducerMessage) []pulsar.MessageID {
	f.Helper()
	ids, errs := make([]pulsar.MessageID, len(messages)), make([]error, len(messages))
	var pending sync.WaitGroup
	for i, m := range messages {
		pending.Add(1)
		p.SendAsync(f.Context(), m, func(id pulsar.MessageID, _ *pulsar.ProducerMessage, err error) {
			ids[i], errs[i] = id, err
			pending.Done()
		})
	}
	f.ok(p.FlushWithCtx(f.Context()))
	pending.Wait()
	f.ok(cmp.Or(errs...))
	return ids
}

func (f *fixture) sendNumbers(p pulsar.Producer, numbers ...int) []pulsar.MessageID {
	f.Helper()
	var messages []*pulsar.ProducerMessage
	for _, n := range numbers {
		messages = append(messages, numbered(n))
	}
	return f.send(p, messages...)
}

// publish sends each number as an entry of its own, from a new producer.
func (f *fixture) publish(numbers ...int) []pulsar.MessageID {
	f.Helper()
	return f.publishBatches(0, numbers...)
}

func (f *fixture) publishBatches(size uint, numbers ...int) []pulsar.MessageID {
	f.Helper()
	p := f.producer(pulsar.ProducerOptions{BatchingMaxMessages: size})
	defer p.Close()
	return f.sendNumbers(p, numbers...)
}

// trySubscribe defaults to the fixture's topic and subscription. A new
// subscription starts at the earliest message, and acks wait for receipts.
func (f *fixture) trySubscribe(options pulsar.ConsumerOptions) (pulsar.Consumer, error) {
	if options.TopicsPattern == "" {
		options.Topic = cmp.Or(options.Topic, f.topic)
	}
	options.SubscriptionName = cmp.Or(options.SubscriptionName, subscription)
	options.SubscriptionInitialPosition = pulsar.SubscriptionPositionEarliest
	options.AckWithResponse = options.AckGroupingOptions == nil
	options.NackRedeliveryDelay, options.NackPrecisionBit = 10*time.Millisecond, new(int64(0))
	return f.client.Subscribe(options)
}

func (f *fixture) subscribe(options pulsar.ConsumerOptions) pulsar.Consumer {
	f.Helper()
	c, err := f.trySubscribe(options)
	f.ok(err)
	return c
}

// acksAtOnce makes a consumer send each ack by itself and not wait for a receipt.
func acksAtOnce() *pulsar.AckGroupingOptions { return &pulsar.AckGroupingOptions{MaxSize: 1} }

// take calls a consumer's Receive or a reader's Next n times.
func (f *fixture) take(next func(context.Context) (pulsar.Message, error), n int) []pulsar.Message {
	f.Helper()
	messages := make([]pulsar.Message, 0, n)
	for len(messages) < n {
		ctx, cancel := context.WithTimeout(f.Context(), harness.Patience)
		m, err := next(ctx)
		cancel()
		if err != nil {
			f.Fatalf("after %d of %d messages: %v", len(messages), n, err)
		}
		messages = append(messages, m)
	}
	return messages
}

func (f *fixture) receive(c pulsar.Consumer, n int) []pulsar.Message {
	f.Helper()
	return f.take(c.Receive, n)
}

// expect receives the given numbers, in order.
func (f *fixture) expect(c pulsar.Consumer, numbers ...int) []pulsar.Message {
	f.Helper()
	messages := f.receive(c, len(numbers))
	equal(f, "messages", numbersOf(messages), numbers)
	return messages
}

// expectOnly receives the given numbers in any order, and nothing more.
func (f *fixture) expectOnly(c pulsar.Consumer, numbers ...int) []pulsar.Message {
	f.Helper()
	messages := f.receive(c, len(numbers))
	equal(f, "messages", sorted(numbersOf(messages)), sorted(numbers))
	f.expectNothing(c)
	return messages
}

func (f *fixture) expectNothing(c pulsar.Consumer) {
	f.Helper()
	select {
	case m := <-c.Chan():
		f.Fatalf("%s got the unexpected message %.20q at %v", c.Name(), m.Payload(), m.ID())
	case <-time.After(quiet):
	}
}

// ack acknowledges the messages and waits for the receipts.
func (f *fixture) ack(c pulsar.Consumer, messages ...pulsar.Message) {
	f.Helper()
	for group := range slices.Chunk(messages, 1000) {
		var ids []pulsar.MessageID
		for _, m := range group {
			ids = append(ids, m.ID())
		}
		f.ok(c.AckIDList(ids))
	}
}

// receiveEither receives n messages from two consumers, whichever has them.
func (f *fixture) receiveEither(a, b pulsar.Consumer, n int) (toA, toB []pulsar.Message) {
	f.Helper()
	deadline := time.After(harness.Patience)
	for len(toA)+len(toB) < n {
		select {
		case m := <-a.Chan():
			toA = append(toA, m.Message)
		case m := <-b.Chan():
			toB = append(toB, m.Message)
		case <-deadline:
			f.Fatalf("got %d and %d of %d messages", len(toA), len(toB), n)
		}
	}
	return toA, toB
}
