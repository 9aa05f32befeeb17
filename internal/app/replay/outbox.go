package replay

import (
	"context"
	"fmt"
	"maps"
	"math"
	"sync/atomic"
	"time"
	"unicode/utf16"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/internal/app/pulsarclient"
	"geminga/internal/base/name"
)

// At any of these limits, the outbox settles before it takes more.
const (
	maxPending      = 500
	maxPendingBytes = 16 << 20
	maxProducers    = 100
)

// An outbox sends copies, and acknowledges the originals of those that have a receipt.
type outbox struct {
	client  pulsar.Client
	source  pulsar.Consumer
	timeout time.Duration
	result  *Result

	producers map[lane]pulsar.Producer
	// All pending copies are of one form, so that two producers never race for a topic.
	form         form
	pending      []copyInFlight
	pendingBytes int
}

// A form is what needs a producer of its own. The client tells schemas apart by
// their definitions, which primitive types lack, so one producer cannot take several.
type form struct {
	schemaVersion string
	// Go consumers discard an empty message outside a batch as corrupt. All
	// others go unbatched, so that a large one can go in chunks.
	empty bool
}

type lane struct {
	topic name.Topic
	form  form
}

type copyInFlight struct {
	original pulsar.MessageID
	topic    name.Topic
	outcome  chan error
}

func (o *outbox) send(ctx context.Context, to route, message pulsar.Message) error {
	next := form{string(message.SchemaVersion()), len(message.Payload()) == 0}
	if next != o.form || len(o.pending) >= maxPending || o.pendingBytes >= maxPendingBytes {
		if err := o.settle(); err != nil {
			return err
		}
		o.form = next
	}
	producer, err := o.producer(ctx, to)
	if err != nil {
		return err
	}
	outcome := make(chan error, 1)
	o.pending = append(o.pending, copyInFlight{message.ID(), to.topic, outcome})
	o.pendingBytes += len(message.Payload())
	// An interruption lets it finish, so that it need not be sent twice.
	producer.SendAsync(context.WithoutCancel(ctx), copyOf(message), func(_ pulsar.MessageID, _ *pulsar.ProducerMessage, err error) {
		select {
		case outcome <- err:
		default: // Each chunk of a message may report its failure.
		}
	})
	return nil
}

// settle returns the first failure, having acknowledged every success.
func (o *outbox) settle() (failure error) {
	var confirmed []pulsar.MessageID
	for _, sent := range o.pending {
		if err := <-sent.outcome; err == nil {
			confirmed = append(confirmed, sent.original)
			o.result.count(sent.topic)
		} else if failure == nil {
			failure = fmt.Errorf("send message %v to %s: %w", sent.original, sent.topic, err)
		}
	}
	o.pending, o.pendingBytes = nil, 0
	if len(confirmed) == 0 {
		return failure
	}
	if err := o.source.AckIDList(confirmed); err != nil && failure == nil {
		// The client's error lists every id.
		return fmt.Errorf("the next run may send the last %d again, which could not be acknowledged: %.200s", len(confirmed), err.Error())
	}
	return failure
}

func (o *outbox) producer(ctx context.Context, to route) (pulsar.Producer, error) {
	key := lane{to.topic, o.form}
	if producer, ok := o.producers[key]; ok {
		return producer, nil
	}
	if o.producers == nil || len(o.producers) >= maxProducers {
		if err := o.settle(); err != nil {
			return nil, err
		}
		for _, producer := range o.producers {
			producer.Close()
		}
		o.producers = map[lane]pulsar.Producer{}
	}
	options := pulsar.ProducerOptions{
		Topic: to.topic.String(), Schema: to.schema, SendTimeout: o.timeout, MessageRouter: newJavaRouter(),
		DisableBatching: !o.form.empty, EnableChunking: !o.form.empty, BatchingMaxMessages: 1,
	}
	producer, err := pulsarclient.Await(ctx, func() (pulsar.Producer, error) { return o.client.CreateProducer(options) })
	if err != nil {
		return nil, fmt.Errorf("open a producer on %s: %w", to.topic, err)
	}
	o.producers[key] = producer
	return producer, nil
}

func copyOf(message pulsar.Message) *pulsar.ProducerMessage {
	copied := &pulsar.ProducerMessage{
		Payload: message.Payload(), Key: message.Key(), OrderingKey: message.OrderingKey(),
		Properties: maps.Clone(message.Properties()), EventTime: pulsarclient.EventTime(message),
	}
	// With its retries used up, the message would be dead again at its first failure.
	delete(copied.Properties, pulsar.SysPropertyReconsumeTimes)
	delete(copied.Properties, pulsar.SysPropertyDelayTime)
	return copied
}

// newJavaRouter puts a key where the Java client does by default, since that
// client's REAL_TOPIC names no partition. Go's router differs for an ordering
// key, and for keys that are long or not ASCII.
func newJavaRouter() func(*pulsar.ProducerMessage, pulsar.TopicMetadata) int {
	var turn atomic.Uint32
	return func(message *pulsar.ProducerMessage, topic pulsar.TopicMetadata) int {
		if message.Key == "" {
			return int(turn.Add(1) % topic.NumPartitions())
		}
		var hash uint32
		for _, unit := range utf16.Encode([]rune(message.Key)) {
			hash = 31*hash + uint32(unit)
		}
		return int(hash & math.MaxInt32 % topic.NumPartitions())
	}
}
