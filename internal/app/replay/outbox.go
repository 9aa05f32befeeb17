package replay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"geminga/internal/base/name"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/front/agent"
)

const (
	// At either limit, the outbox settles before it takes more. The client bounds the bytes.
	maxPending   = 500
	maxProducers = 100
	// largeBytes is where compression starts: the original may have needed it, or chunks, to fit.
	largeBytes = 256 << 10
)

// An outbox sends copies, and acknowledges the originals of those that have a receipt.
type outbox struct {
	server  server
	source  *inbox
	timeout time.Duration
	result  *Result

	client    *agent.Client
	producers map[lane]*agent.Producer
	// All pending copies are of one form, so that two producers never race for a topic.
	form    form
	pending []copyInFlight
}

// A form is what needs a producer of its own.
type form struct {
	schemaVersion string
	large         bool
}

type lane struct {
	topic name.Topic
	form  form
}

type copyInFlight struct {
	original agent.Ref
	topic    name.Topic
	outcome  chan error
}

func (o *outbox) send(ctx context.Context, to route, message agent.Received) error {
	next := form{string(message.SchemaVersion), len(message.Payload) >= largeBytes}
	if next != o.form || len(o.pending) >= maxPending {
		if err := o.settle(ctx); err != nil {
			return err
		}
		o.form = next
	}
	producer, err := o.producer(ctx, to)
	if err != nil {
		return err
	}
	copied := agent.Outgoing{Message: message.Message}
	// With its retries used up, the message would be dead again at its first failure.
	copied.Properties = slices.DeleteFunc(slices.Clone(copied.Properties), func(p *pb.KeyValue) bool {
		return p.GetKey() == "RECONSUMETIMES" || p.GetKey() == "DELAY_TIME"
	})
	outcome := make(chan error, 1)
	if err := producer.Send(ctx, copied, func(_ agent.ID, err error) { outcome <- err }); err != nil {
		return fmt.Errorf("send to %s: %w", to.topic, err)
	}
	o.pending = append(o.pending, copyInFlight{message.Ref, to.topic, outcome})
	return nil
}

// settle returns the first failure, having acknowledged every success. It
// outlasts an interruption, so that those need not be sent twice.
func (o *outbox) settle(ctx context.Context) (failure error) {
	var confirmed []agent.Ref
	for _, sent := range o.pending {
		err := <-sent.outcome
		switch refusal, refused := errors.AsType[*agent.Refusal](err); {
		case err == nil:
			confirmed = append(confirmed, sent.original)
			o.result.count(sent.topic)
		case refused && refusal.Code == pb.ServerError_NotAllowedError:
			// The fault is this message's, so it would stop every later run too.
			o.result.leave(fmt.Sprintf("%s refuses it: %s", sent.topic, refusal.Message), sent.original.ID, 1)
			o.source.hold(sent.original.ID)
		case failure == nil:
			failure = fmt.Errorf("send message %s to %s: %w", sent.original.ID.Plain(), sent.topic, err)
		}
	}
	o.pending = nil
	if err := o.source.consumer.AckDurably(context.WithoutCancel(ctx), confirmed); err != nil && failure == nil {
		return fmt.Errorf("the next run may send the last %d again, which could not be acknowledged: %w", len(confirmed), err)
	}
	return failure
}

func (o *outbox) producer(ctx context.Context, to route) (*agent.Producer, error) {
	key := lane{to.topic, o.form}
	if producer, ok := o.producers[key]; ok {
		return producer, nil
	}
	if o.client == nil || len(o.producers) >= maxProducers {
		if err := o.settle(ctx); err != nil {
			return nil, err
		}
		o.close()
		// A producer that fails for good says so to each send.
		o.client, o.producers = o.server.newClient(func(error) {}), map[lane]*agent.Producer{}
	}
	options := agent.ProducerOptions{Topic: to.topic, Schema: to.schema, SendTimeout: o.timeout, RoundRobin: true}
	if o.form.large {
		options.Compression = pb.CompressionType_ZSTD
	}
	producer, err := o.client.Produce(ctx, options)
	if err != nil {
		return nil, fmt.Errorf("open a producer on %s: %w", to.topic, err)
	}
	o.producers[key] = producer
	return producer, nil
}

func (o *outbox) close() {
	if o.client != nil {
		_ = o.client.Close() // Nothing is pending.
	}
}
