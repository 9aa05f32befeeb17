package sim

import (
	"context"
	"errors"
	"io"
	"math"
	"slices"
	"sync/atomic"
	"time"

	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/test/history"
)

// consumer acknowledges late, out of order or not at all while faults last, and
// everything at once afterwards.
type consumer struct {
	client
	subscriptionPlan

	// recent are some of the last entries that it got, to seek to.
	recent []history.ID

	// These last for one attachment.
	session *history.Session
	held    []delivery                // In the order of arrival.
	asked   map[uint64][]*history.Ack // By request.
	owed    int                       // Permits.
	// got is what a compacted reader has had.
	got atomic.Pointer[[]history.ID]
}

type delivery struct {
	id        history.ID
	batchSize int
}

func (c *consumer) attachment(ctx context.Context) error {
	h := c.cluster.history
	exists := h.Seeking(subscriptionName(c.partition, c.subscriptionPlan.name))
	c.session, c.held, c.asked, c.owed = h.Attach(c.partition, c.subscriptionPlan.name), nil, map[uint64][]*history.Ack{}, c.queueSize
	subscribe := &pb.CommandSubscribe{
		RequestId: c.nextRequest(), ConsumerId: new(uint64(1)), Topic: &c.partition, ConsumerName: &c.client.name,
		Subscription: &c.subscriptionPlan.name, SubType: &c.kind, ReadCompacted: &c.compacted,
	}
	c.got.Store(&[]history.ID{})
	if c.reader {
		subscribe.Durable, subscribe.StartMessageId = new(false), &pb.MessageIdData{LedgerId: new(uint64(math.MaxUint64)), EntryId: new(uint64(math.MaxUint64))}
	}
	c.link.send(&pb.BaseCommand{Type: pb.BaseCommand_SUBSCRIBE.Enum(), Subscribe: subscribe}, nil)
	if _, err := c.link.expect(ctx, pb.BaseCommand_SUCCESS); err != nil {
		if r, ok := errors.AsType[refusal](err); ok && r.code == pb.ServerError_SubscriptionNotFound {
			exists(false)
		}
		return err
	}
	c.flow()
	tick := time.NewTimer(time.Nanosecond)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case f, open := <-c.link.frames:
			if !open {
				return io.ErrUnexpectedEOF
			}
			if err := c.handle(f); err != nil {
				return err
			}
		case <-tick.C:
			if !isStorm(c.cluster.phase.Load()) {
				c.ack(len(c.held))
				tick.Reset(2 * time.Second)
				continue
			}
			switch {
			case oneIn(c.rng, 60):
				return io.EOF
			case c.seeks && len(c.recent) > 0 && oneIn(c.rng, 15):
				return c.seek(ctx)
			case oneIn(c.rng, 15):
				c.nack()
			default:
				c.ack(len(c.held) - c.rng.IntN(1+len(c.held)/2))
			}
			tick.Reset(upTo(c.rng, 2*c.cluster.plan.pace))
		}
	}
}

func (c *consumer) handle(f frame) error {
	switch {
	case f.CloseConsumer != nil:
		c.assigned = f.CloseConsumer.GetAssignedBrokerServiceUrl()
		return errDetached
	case f.AckResponse != nil && f.AckResponse.Error == nil:
		for _, ack := range c.asked[f.AckResponse.GetRequestId()] {
			ack.Confirmed()
		}
	case f.Message != nil:
		c.receive(f)
		c.flow()
	}
	if !isStorm(c.cluster.phase.Load()) && len(c.link.frames) == 0 {
		c.ack(len(c.held))
	}
	return nil
}

func (c *consumer) receive(f frame) {
	id := idOf(f.Message.GetMessageId())
	c.cluster.witness.checkShown(c.topic, id)
	metadata, messages, err := decodeBody(f.body)
	if err != nil {
		c.cluster.history.Violate(history.Altered, "%s: the message at %s: %v", c.partition, id, err)
	}
	waits := c.kind == pb.CommandSubscribe_Shared || c.kind == pb.CommandSubscribe_Key_Shared
	if early := metadata.GetDeliverAtTime() - time.Now().UnixMilli(); waits && early > 0 && c.cluster.plan.Events()["clock jump"] == 0 {
		c.cluster.history.Violate(history.Misbehaved, "%s: %s got %s %d ms early", c.partition, c.client.name, id, early)
	}
	c.recent = append(c.recent[max(0, len(c.recent)-20):], id)
	unacked := f.Message.GetAckSet()
	for i, m := range messages {
		if len(unacked) == 0 || unacked[0]>>i&1 == 1 {
			id.Batch = int32(i)
			c.session.Received(id, m.Payload)
			c.held = append(c.held, delivery{id, len(messages)})
			if c.compacted {
				c.got.Store(new(append(slices.Clip(*c.got.Load()), id)))
			}
			c.owed++
		}
	}
}

func (c *consumer) flow() {
	if c.owed > c.queueSize/2 {
		c.link.send(&pb.BaseCommand{Type: pb.BaseCommand_FLOW.Enum(), Flow: &pb.CommandFlow{ConsumerId: new(uint64(1)), MessagePermits: new(uint32(c.owed))}}, nil)
		c.owed = 0
	}
}

// ack acknowledges some of the held messages: the first, if it does so cumulatively.
func (c *consumer) ack(count int) {
	if count == 0 {
		return
	}
	cmd := &pb.CommandAck{ConsumerId: new(uint64(1)), AckType: pb.CommandAck_Individual.Enum()}
	var acks []*history.Ack
	if c.cumulative {
		last := slices.MaxFunc(c.held[:count], func(a, b delivery) int { return a.id.Compare(b.id) })
		cmd.AckType, cmd.MessageId = pb.CommandAck_Cumulative.Enum(), []*pb.MessageIdData{last.wireID(1<<(last.id.Batch+1) - 1)}
		acks = append(acks, c.session.AckingThrough(last.id))
	} else {
		c.rng.Shuffle(len(c.held), func(i, j int) { c.held[i], c.held[j] = c.held[j], c.held[i] })
		for _, d := range c.held[:count] {
			cmd.MessageId, acks = append(cmd.MessageId, d.wireID(1<<d.id.Batch)), append(acks, c.session.Acking(d.id))
		}
	}
	c.held = c.held[count:]
	if !c.reader && (oneIn(c.rng, c.receiptOdds) || c.session.Suspicious()) {
		cmd.RequestId = c.nextRequest()
		c.asked[*cmd.RequestId] = acks
	}
	c.link.send(&pb.BaseCommand{Type: pb.BaseCommand_ACK.Enum(), Ack: cmd}, nil)
}

// wireID names the messages of the entry whose bits are set.
func (d delivery) wireID(acked int64) *pb.MessageIdData {
	id := &pb.MessageIdData{LedgerId: new(uint64(d.id.Ledger)), EntryId: new(uint64(d.id.Entry))}
	if rest := (1<<d.batchSize - 1) &^ acked; rest != 0 {
		id.AckSet = []int64{rest}
	}
	return id
}

// seek ends the attachment.
func (c *consumer) seek(ctx context.Context) error {
	to := pick(c.rng, c.recent...)
	seek := c.session.Seeking(to)
	c.link.send(&pb.BaseCommand{Type: pb.BaseCommand_SEEK.Enum(), Seek: &pb.CommandSeek{
		RequestId: c.nextRequest(), ConsumerId: new(uint64(1)), MessageId: delivery{id: to}.wireID(0),
	}}, nil)
	if _, err := c.link.expect(ctx, pb.BaseCommand_SUCCESS); err != nil {
		return err
	}
	if c.topic.keepsAll() {
		seek.Confirmed()
	}
	return errDetached
}

// nack gives back one message, or all.
func (c *consumer) nack() {
	cmd := &pb.CommandRedeliverUnacknowledgedMessages{ConsumerId: new(uint64(1))}
	if c.kind == pb.CommandSubscribe_Shared && len(c.held) > 0 && oneIn(c.rng, 2) {
		cmd.MessageIds, c.held = []*pb.MessageIdData{c.held[0].wireID(-1)}, c.held[1:]
	} else {
		c.held = nil
	}
	c.link.send(&pb.BaseCommand{Type: pb.BaseCommand_REDELIVER_UNACKNOWLEDGED_MESSAGES.Enum(), RedeliverUnacknowledgedMessages: cmd}, nil)
}
