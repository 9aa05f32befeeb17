package pulsar

import (
	"context"
	"fmt"
	"maps"
	"math"
	"sync/atomic"
	"time"

	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/topics/topic"
)

// noRequest is the request id of a command that the server starts.
const noRequest uint64 = math.MaxUint64

// producer is one of a connection's producer ids.
type producer struct {
	*conn
	id uint64
	// handle is nil while attaching and once dropped. It changes under conn.mu.
	handle atomic.Pointer[topic.Producer]

	// These are guarded by conn.mu.
	success *pb.CommandProducerSuccess // Kept for a repeated request.
	// droppedAt is when the server let go. The id stays known for a while, since
	// the client may have more sends on their way.
	droppedAt time.Time
}

func (c *conn) handleProducer(cmd *pb.CommandProducer) request {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch old := c.producers[cmd.GetProducerId()]; {
	case old != nil && old.handle.Load() != nil:
		old.confirm(cmd.GetRequestId())
	case old != nil && old.droppedAt.IsZero():
		c.answer(cmd.GetRequestId(), errPending)
	case old == nil && len(c.producers) >= maxAttached:
		c.answer(cmd.GetRequestId(), errTooMany)
	default:
		p := &producer{conn: c, id: cmd.GetProducerId()}
		c.producers[p.id] = p
		return with(p.attach, cmd)
	}
	return nil
}

func (p *producer) attach(ctx context.Context, cmd *pb.CommandProducer) {
	handle, success, err := p.open(ctx, cmd)
	p.mu.Lock()
	if err == nil && (p.producers[p.id] != p || !p.droppedAt.IsZero()) {
		err = topic.ErrClosed // Either side closed it meanwhile.
		defer handle.Detach()
	}
	defer p.mu.Unlock()
	if err != nil {
		p.droppedAt = time.Now()
		p.answer(cmd.GetRequestId(), err)
		return
	}
	p.handle.Store(handle)
	p.success = success
	p.confirm(cmd.GetRequestId())
}

func (p *producer) open(ctx context.Context, cmd *pb.CommandProducer) (*topic.Producer, *pb.CommandProducerSuccess, error) {
	if mode := cmd.GetProducerAccessMode(); mode != pb.ProducerAccessMode_Shared {
		return nil, nil, fmt.Errorf("the producer access mode %s is %w; use Shared", mode, errUnsupported)
	}
	producerName := cmd.GetProducerName()
	if producerName == "" {
		producerName = p.server.newProducerName()
	}
	info, err := p.clientInfo(producerName, cmd.GetMetadata())
	if err != nil {
		return nil, nil, err
	}
	t, err := p.loadTopic(ctx, cmd.GetTopic(), true)
	if err != nil {
		return nil, nil, err
	}
	version, err := p.registerSchema(ctx, t.Name(), cmd.GetSchema())
	if err != nil {
		return nil, nil, err
	}
	if initial := cmd.GetInitialSubscriptionName(); initial != "" {
		if err := t.CreateInitialSubscription(ctx, initial); err != nil {
			return nil, nil, err
		}
	}
	handle, err := t.AddProducer(ctx, topic.ProducerSpec{ClientInfo: info, ID: p.id, Client: p})
	return handle, &pb.CommandProducerSuccess{ProducerName: &producerName, LastSequenceId: new(int64(-1)), SchemaVersion: version}, err
}

func (c *conn) loadTopic(ctx context.Context, text string, mayCreate bool) (*topic.Topic, error) {
	topicName, err := parseTopic(text)
	if err != nil {
		return nil, err
	}
	return c.server.opts.Broker.Topic(ctx, topicName, mayCreate)
}

func (p *producer) confirm(requestID uint64) {
	p.success.RequestId = &requestID
	p.reply(&pb.BaseCommand{Type: pb.BaseCommand_PRODUCER_SUCCESS.Enum(), ProducerSuccess: p.success})
}

// Dropped tells the client to attach again, and resend what has no receipt.
func (p *producer) Dropped() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.droppedAt = time.Now()
	if p.handle.Swap(nil) != nil && p.producers[p.id] == p {
		p.reply(&pb.BaseCommand{
			Type:          pb.BaseCommand_CLOSE_PRODUCER.Enum(),
			CloseProducer: &pb.CommandCloseProducer{ProducerId: &p.id, RequestId: new(noRequest)},
		})
	}
}

func (c *conn) forgetDroppedProducers(age time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.producers, func(_ uint64, p *producer) bool {
		return !p.droppedAt.IsZero() && time.Since(p.droppedAt) >= age
	})
}

// handleCloseProducer answers after the receipts of the sends before it.
func (c *conn) handleCloseProducer(cmd *pb.CommandCloseProducer) request {
	c.mu.Lock()
	var handle *topic.Producer
	if p := c.producers[cmd.GetProducerId()]; p != nil {
		handle, p.droppedAt = p.handle.Swap(nil), time.Now()
	}
	c.mu.Unlock()
	if handle == nil {
		c.answer(cmd.GetRequestId(), nil)
		return nil
	}
	handle.Detach() // The next command may want its name.
	return func(ctx context.Context) {
		// It is closed whether or not its sends ended well; receipts tell that.
		_ = handle.Settle(ctx)
		c.answer(cmd.GetRequestId(), nil)
	}
}
