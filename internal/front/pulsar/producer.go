package pulsar

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"sync/atomic"
	"time"

	"geminga/internal/base/name"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/topics/topic"
)

// noRequest is the request id of a command that the server starts.
const noRequest uint64 = math.MaxUint64

var accessModes = map[pb.ProducerAccessMode]topic.Access{
	pb.ProducerAccessMode_Shared:               topic.SharedAccess,
	pb.ProducerAccessMode_Exclusive:            topic.Exclusive,
	pb.ProducerAccessMode_WaitForExclusive:     topic.WaitForExclusive,
	pb.ProducerAccessMode_ExclusiveWithFencing: topic.ExclusiveWithFencing,
}

// producer is one of a connection's producer ids.
type producer struct {
	*conn
	id    uint64
	topic name.Topic // Set before it attaches.
	// handle is nil while attaching and once dropped. It changes under conn.mu.
	handle atomic.Pointer[topic.Producer]
	pacer  atomic.Pointer[pacer] // Set before handle is, and kept until the client closes it.
	// interrupted says that the topic let go of it before it had its answer.
	interrupted atomic.Bool
	runs        atomic.Uint64 // Counts its runs of sends.
	used        firstUse
	// awaitingRepeats has sends discarded until oldestMissed comes again. It
	// changes under conn.mu, and is set before handle is.
	awaitingRepeats atomic.Bool

	// These are guarded by conn.mu.
	success *pb.CommandProducerSuccess // Kept for a repeated request.
	epoch   uint64                     // The client's count of its reconnections.
	// droppedAt is when the server let go. The id stays known for a while, since
	// the client may have more sends on their way.
	droppedAt    time.Time
	queued       *topic.Producer // Set while it waits for exclusive access.
	former       *topic.Producer // The handle, once the topic has dropped it.
	oldestMissed *missedSend
	discarded    bool // A send came while it was awaiting repeats.
}

func (c *conn) handleProducer(cmd *pb.CommandProducer) request {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch old := c.producers[cmd.GetProducerId()]; {
	case old != nil && old.handle.Load() != nil && cmd.GetEpoch() > old.epoch:
		old.epoch = cmd.GetEpoch()
		return attaching(c, old.reattach, cmd)
	case old != nil && old.handle.Load() != nil:
		old.confirm(cmd.GetRequestId())
	case old != nil && old.droppedAt.IsZero():
		c.answer(cmd.GetRequestId(), errPending)
	case old == nil && len(c.producers) >= maxAttached:
		c.answer(cmd.GetRequestId(), errTooMany)
	default:
		p := &producer{conn: c, id: cmd.GetProducerId(), epoch: cmd.GetEpoch(), used: newFirstUse()}
		c.producers[p.id] = p
		return attaching(c, func(ctx context.Context, cmd *pb.CommandProducer) { p.attach(ctx, cmd, old) }, cmd)
	}
	return nil
}

// attach answers a PRODUCER. If the connection has had its id before, old is not nil.
func (p *producer) attach(ctx context.Context, cmd *pb.CommandProducer, old *producer) {
	var tracked bool
	var err error
	if old != nil {
		tracked, err = p.succeed(ctx, old, cmd.GetEpoch())
	}
	if err == nil {
		err = outlastUnload(func() error {
			handle, success, err := p.open(ctx, cmd)
			if err != nil {
				return err
			}
			if handle.Queued() {
				err = p.queue(cmd.GetRequestId(), handle, success, tracked)
			} else {
				err = p.admit(cmd.GetRequestId(), handle, success, tracked)
			}
			if err != nil {
				handle.Detach()
			}
			return err
		})
	}
	if err == nil {
		return
	}
	var answer *pb.BaseCommand
	if p.strands(err) && cmd.GetEpoch() == 0 {
		answer = p.server.rehearse(ctx, p.topic, &pb.BaseCommand{Type: pb.BaseCommand_PRODUCER.Enum(), Producer: cmd}, p.closeCommand(nil))
	}
	if answer != nil && answer.Error == nil {
		p.reply(answer)
		p.used.await(ctx)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	wanted := p.droppedAt.IsZero()
	switch p.droppedAt = time.Now(); {
	case answer == nil:
		p.answer(cmd.GetRequestId(), err)
	case answer.Error != nil:
		p.reply(answer)
	case wanted:
		p.reply(p.closeCommand(p.successorURL(p.topic)))
	}
}

// queue gives the first of a waiting producer's two answers. The wait has no limit,
// so it goes on outside the request, and holds none of the connection's credit.
func (p *producer) queue(requestID uint64, handle *topic.Producer, success *pb.CommandProducerSuccess, tracked bool) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.wanted() {
		return errAbandoned
	}
	p.queued = handle
	p.reply(&pb.BaseCommand{Type: pb.BaseCommand_PRODUCER_SUCCESS.Enum(), ProducerSuccess: &pb.CommandProducerSuccess{
		RequestId: &requestID, ProducerName: success.ProducerName, SchemaVersion: success.SchemaVersion, ProducerReady: new(false),
	}})
	p.requests.Go(func() {
		handle.AwaitTurn(p.ctx)
		ctx, cancel := context.WithTimeoutCause(p.ctx, requestTimeout, errTimeout)
		defer cancel()
		err := handle.AwaitGrant(ctx)
		if err == nil {
			err = p.admit(requestID, handle, success, tracked)
		}
		if err == nil {
			return
		}
		handle.Detach()
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.queued = nil; p.wanted() {
			p.droppedAt = time.Now()
			p.answer(requestID, err)
		}
	})
	return nil
}

// wanted reports whether the client still waits for its attach. It needs conn.mu.
func (p *producer) wanted() bool { return p.producers[p.id] == p && p.droppedAt.IsZero() }

// admit answers an attach, unless either side has closed the producer meanwhile.
func (p *producer) admit(requestID uint64, handle *topic.Producer, success *pb.CommandProducerSuccess, tracked bool) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case !p.wanted():
		return errAbandoned
	case p.interrupted.Load():
		return topic.ErrClosed
	}
	if !tracked {
		p.oldestMissed = nil
	}
	if p.oldestMissed != nil {
		p.awaitingRepeats.Store(true)
		p.requests.Go(p.limitWaitForRepeats)
	}
	p.pacer.Store(p.newPacer(handle))
	p.handle.Store(handle)
	grant := handle.Grant()
	if success.LastSequenceId = &grant.LastSequence; grant.Epoch != topic.NoTopicEpoch {
		success.TopicEpoch = new(uint64(grant.Epoch))
	}
	p.success, p.queued = success, nil
	p.confirm(requestID)
	return nil
}

// reattach answers a client that reconnects a producer which is attached, as the
// Go client does after losing a connection during an attach. It will then send
// again whatever has no receipt, so the answer waits until all of that has one.
func (p *producer) reattach(ctx context.Context, cmd *pb.CommandProducer) {
	var err error
	for handle := p.handle.Load(); handle != nil && err == nil; handle = p.handle.Load() {
		runs := p.runs.Load()
		p.sleep(resendPause)
		if err = cmp.Or(p.catchUp(ctx), p.awaitReleased(ctx), handle.Settle(ctx), context.Cause(ctx)); p.runs.Load() == runs {
			break
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if err == nil && p.handle.Load() != nil {
		p.confirm(cmd.GetRequestId())
	} else {
		p.answer(cmd.GetRequestId(), cmp.Or(err, topic.ErrClosed))
	}
}

func (p *producer) open(ctx context.Context, cmd *pb.CommandProducer) (*topic.Producer, *pb.CommandProducerSuccess, error) {
	access, known := accessModes[cmd.GetProducerAccessMode()]
	if !known {
		return nil, nil, fmt.Errorf("the producer access mode %s is %w", cmd.GetProducerAccessMode(), errUnsupported)
	}
	producerName := cmd.GetProducerName()
	if producerName == "" {
		producerName = p.server.newProducerName()
	}
	info, err := p.clientInfo(producerName, cmd.GetMetadata())
	if err != nil {
		return nil, nil, err
	}
	if p.topic, err = parseTopic(cmd.GetTopic()); err != nil {
		return nil, nil, err
	}
	t, err := p.loadTopic(ctx, p.topic, true)
	if err != nil {
		return nil, nil, err
	}
	p.interrupted.Store(false)
	version, err := p.registerSchema(ctx, t.Name(), cmd.GetSchema())
	if err != nil {
		return nil, nil, err
	}
	if initial := cmd.GetInitialSubscriptionName(); initial != "" {
		if err := t.CreateInitialSubscription(ctx, initial); err != nil {
			return nil, nil, err
		}
	}
	handle, err := t.AddProducer(ctx, topic.ProducerSpec{
		ClientInfo: info, ID: p.id, Client: p, Access: access, Epoch: cmd.TopicEpoch, Encrypted: cmd.GetEncrypted(),
	})
	return handle, &pb.CommandProducerSuccess{ProducerName: &producerName, SchemaVersion: version}, err
}

func (p *producer) confirm(requestID uint64) {
	p.success.RequestId = &requestID
	p.reply(&pb.BaseCommand{Type: pb.BaseCommand_PRODUCER_SUCCESS.Enum(), ProducerSuccess: p.success})
}

// Dropped tells the client to attach again, and resend what has no receipt.
func (p *producer) Dropped() {
	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.dropHeld()
	if p.former = p.handle.Swap(nil); p.former == nil {
		p.interrupted.Store(true)
		return
	}
	p.dismiss()
}

// dismiss needs conn.mu.
func (p *producer) dismiss() {
	if p.droppedAt = time.Now(); p.producers[p.id] == p {
		p.reply(p.closeCommand(p.successorURL(p.topic)))
	}
}

func (p *producer) closeCommand(nextURL *string) *pb.BaseCommand {
	return &pb.BaseCommand{
		Type: pb.BaseCommand_CLOSE_PRODUCER.Enum(),
		CloseProducer: &pb.CommandCloseProducer{ProducerId: &p.id, RequestId: new(noRequest),
			AssignedBrokerServiceUrl: plainURL(nextURL), AssignedBrokerServiceUrlTls: tlsURL(nextURL)},
	}
}

func (c *conn) forgetDropped(age time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	clear(c.sentOn)
	maps.DeleteFunc(c.producers, func(_ uint64, p *producer) bool {
		return !p.droppedAt.IsZero() && time.Since(p.droppedAt) >= age
	})
}

// handleCloseProducer answers after the receipts of the sends before it.
func (c *conn) handleCloseProducer(cmd *pb.CommandCloseProducer) request {
	c.mu.Lock()
	var handle *topic.Producer
	p := c.producers[cmd.GetProducerId()]
	if p != nil {
		handle, p.droppedAt = cmp.Or(p.handle.Swap(nil), p.queued), time.Now()
		p.success = nil
	}
	c.mu.Unlock()
	if handle == nil {
		c.answer(cmd.GetRequestId(), nil)
		return nil
	}
	finish := func(ctx context.Context) {
		// It is closed whether or not its sends ended well; receipts tell that.
		_ = handle.Settle(ctx)
		c.answer(cmd.GetRequestId(), nil)
	}
	if !p.holds() {
		handle.Detach()    // The next command may want its name.
		p.pacer.Store(nil) // Only the id need stay known. The reader uses no pacer without a handle.
		return finish
	}
	c.requests.Go(func() { // A rate may take longer than a request can.
		_ = p.awaitReleased(c.ctx) // It is detached in any case.
		handle.Detach()
		ctx, cancel := context.WithTimeoutCause(c.ctx, requestTimeout, errTimeout)
		defer cancel()
		finish(ctx)
	})
	return nil
}
