package topic

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"geminga/internal/base/audit"
	"geminga/internal/base/entry"
	"geminga/internal/base/name"
	"geminga/internal/base/removal"
	"geminga/internal/topics/dispatch"
)

// Receiver is the connection's side of a consumer. Apart from Alive, its
// methods are called on the topic's loop, and must not block.
type Receiver interface {
	Client
	// Ready reports whether there is room for a message. After false, the
	// receiver calls Consumer.Wake when there is.
	Ready() bool
	// Deliver queues a message, and Flush starts sending what is queued.
	Deliver(Message)
	Flush()
	// ActiveChanged tells a Failover consumer whether it is the one being fed.
	ActiveChanged(active bool)
	// ReachedEnd says that the topic is terminated, and all of it acknowledged.
	ReachedEnd()
}

// Message is an entry on its way to a consumer.
type Message struct {
	dispatch.Delivery
	ID entry.ID
	// Epoch is the highest that the consumer has given, or NoEpoch.
	Epoch int64
}

// NoEpoch is the epoch of a consumer that gave none, or has no use for one.
const NoEpoch = -1

// ConsumerSpec describes a consumer that wants to attach.
type ConsumerSpec struct {
	ClientInfo
	ID           uint64 // The client's own number for it.
	Subscription SubscriptionSpec
	Mode         dispatch.Mode
	Ranges       []dispatch.Range
	Priority     int
	Epoch        int64
	Receiver     Receiver
	// WholeBatches says that the client counts the messages that it skips in a batch:
	// it returns their permits, and acknowledges no batch of which it has skipped any.
	WholeBatches bool
	// JoinOnly forbids creating a durable subscription.
	JoinOnly bool
}

// Consumer is one attached receiver.
type Consumer struct {
	topic *Topic
	spec  ConsumerSpec
	// Grants and wake-ups gather here, so that any number cost one event.
	granted atomic.Int64
	waking  atomic.Bool
	// unannounced is its subscription's, and is set before Subscribe returns.
	unannounced *atomic.Bool

	// These belong to the loop.
	sub         *subscription // Nil once detached.
	dispatch    dispatch.Consumer
	epoch       int64
	out         meter
	unflushed   traffic
	lastAck     time.Time
	lastDeliver time.Time
	lastFlow    time.Time
	// flowing is set by its first permits, and toldOfEnd once it has heard of the end.
	flowing, toldOfEnd bool
	counted            bool // Against the subscribe rate.
}

// Subscribe attaches a consumer, creating its subscription if need be. For a
// durable one it returns once acknowledgements have somewhere to go.
func (t *Topic) Subscribe(ctx context.Context, spec ConsumerSpec) (*Consumer, error) {
	if err := spec.Subscription.validate(); err != nil {
		return nil, err
	}
	if t.name.Domain == name.NonPersistent {
		spec.Subscription.Durable, spec.Subscription.Start = false, entry.Latest
	}
	c := &Consumer{topic: t, spec: spec, epoch: spec.Epoch}
	c.dispatch = dispatch.Consumer{Name: spec.Name, Priority: spec.Priority, Ranges: spec.Ranges, Sink: (*sink)(c)}
	if spec.Mode.Type.Shares() {
		c.epoch = NoEpoch
	}
	var opened <-chan struct{}
	err := t.evictDead(ctx, func() error {
		return t.withSubscription(ctx, spec.Subscription.Name, func(sub *subscription, done func(error)) {
			err := t.attach(c, sub)
			if err == nil && spec.Subscription.Durable {
				opened = t.state.Open()
			}
			done(err)
		})
	})
	if err == nil && spec.Subscription.Durable {
		err = t.wait(ctx, opened)
	}
	if err != nil {
		c.Detach() // It may have attached just as ctx ended.
		return nil, err
	}
	return c, nil
}

func (t *Topic) attach(c *Consumer, sub *subscription) error {
	if err := t.checkConsumer(c, sub); err != nil {
		return err
	}
	want := c.spec.Subscription
	switch {
	case want.Durable && len(c.spec.Ranges) > 0 && c.spec.Mode.Type != dispatch.KeyShared:
		// The entries of other keys would be acknowledged, with nobody having seen them.
		return fmt.Errorf("%w: hash ranges on a durable %s subscription; use Key_Shared, or a reader", ErrNotAllowed, c.spec.Mode.Type)
	case sub == nil && want.Durable && c.spec.JoinOnly:
		return t.errNoSubscription(want.Name)
	case sub == nil && want.Durable && !t.host.Policies.AutoCreateSubscriptions:
		return fmt.Errorf("%w: %q on %s; create it, or turn on allowAutoSubscriptionCreation", ErrSubscriptionNotFound, want.Name, t.name)
	case sub == nil:
		sub = t.createSubscription(want, func(error) {})
		if sub.unannounced.Store(true); sub.changing != nil {
			return changingError(sub.changing)
		}
	case sub.Durable != want.Durable:
		return fmt.Errorf("%w: %q cannot be both a durable subscription and a reader's; choose another name", ErrNotAllowed, want.Name)
	case len(sub.consumers) > 0 && sub.compacted != want.Compacted:
		return fmt.Errorf("%w: either all the consumers of %q read compacted, or none", dispatch.ErrBusy, want.Name)
	}

	d := sub.dispatcher
	if d == nil {
		_, index := t.name.SplitPartition()
		if sub.compacted = want.Compacted; !sub.compacted {
			sub.catchUp(t.stream.First())
		}
		config := dispatch.Config{Mode: c.spec.Mode, Policy: sub.rules(), Topic: t.name.String(), Partition: index, Delays: t.delaysInForce()}
		d = dispatch.New(config, sub.cursor)
		sub.followRate()
	}
	now := time.Now()
	if err := d.Add(&c.dispatch, c.spec.Mode, now); err != nil {
		t.forgetReader(sub)
		if holder := sub.rivalOf(c); holder != nil {
			return t.heldBy(holder, err)
		}
		return err
	}
	if sub.dispatcher == nil {
		t.active = append(t.active, sub)
	}
	sub.dispatcher, sub.lastType, sub.typed, sub.soughtAt = d, d.Mode.Type, true, time.Time{}
	sub.consumers, c.sub, c.unannounced = append(sub.consumers, c), sub, &sub.unannounced
	c.out.start(now)
	t.counters.addConsumers(1)
	sub.wake()
	return nil
}

// Unannounced reports whether a consumer has made the subscription, and nobody has
// called Announced since.
func (c *Consumer) Unannounced() bool { return c.unannounced.Load() }

// Announced says that the topic's other partitions have been seen to.
func (c *Consumer) Announced() { c.unannounced.Store(false) }

// heldBy marks a refusal that would not stand if holder were gone.
func (t *Topic) heldBy(holder *Consumer, refusal error) error {
	return &takenError{error: refusal, holder: holder.spec.Receiver, drop: func() {
		if sub := holder.sub; sub != nil {
			t.dropConsumer(holder)
			t.forgetReader(sub)
		}
	}}
}

// rivalOf returns the one consumer that may be keeping c out, or nil.
func (s *subscription) rivalOf(c *Consumer) *Consumer {
	for _, other := range s.consumers {
		if len(s.consumers) == 1 || dispatch.Overlap(c.spec.Ranges, other.spec.Ranges) {
			return other
		}
	}
	return nil
}

// Detach ends the consumer. Its acknowledgements start their write at once.
func (c *Consumer) Detach() {
	t := c.topic
	t.host.Loop.Run(func() {
		if sub := c.sub; sub != nil {
			t.detach(c)
			t.forgetReader(sub)
		}
	})
}

func (t *Topic) detach(c *Consumer) {
	sub, now := c.sub, time.Now()
	c.sub = nil
	sub.consumers = slices.DeleteFunc(sub.consumers, func(other *Consumer) bool { return other == c })
	sub.dispatcher.Remove(&c.dispatch, now)
	sub.wake()
	if len(sub.consumers) == 0 {
		sub.dispatcher, sub.idleSince = nil, now
		sub.generation++
		sub.sleepUntil(time.Time{})
		sub.pace.pass.Rest()
		t.active = slices.DeleteFunc(t.active, func(other *subscription) bool { return other == sub })
	}
	if sub.Durable {
		t.state.Flush()
		t.lastConsumer = now
	}
	t.counters.addConsumers(-1)
}

// forgetReader removes a non-durable subscription that has no consumer, and is
// not waiting for one to come back from a seek.
func (t *Topic) forgetReader(sub *subscription) {
	if !sub.Durable && len(sub.consumers) == 0 && sub.soughtAt.IsZero() {
		delete(t.subscriptions, sub.Name)
	}
}

func (t *Topic) dropConsumer(c *Consumer) {
	if c.sub != nil {
		t.detach(c)
		c.spec.Receiver.Dropped()
	}
}

func (t *Topic) dropConsumers(sub *subscription) {
	for len(sub.consumers) > 0 {
		t.dropConsumer(sub.consumers[len(sub.consumers)-1])
	}
}

// Flow lets the consumer have that many more messages.
func (c *Consumer) Flow(permits uint32) {
	c.granted.Add(int64(permits))
	c.Wake()
}

// Wake says that the receiver may have room again.
func (c *Consumer) Wake() {
	if c.waking.Swap(true) {
		return
	}
	c.topic.host.Loop.Run(func() {
		c.waking.Store(false)
		if permits := c.granted.Swap(0); permits > 0 {
			c.dispatch.Grant(permits)
			c.lastFlow = time.Now()
		}
		c.flowing = true
		if c.sub != nil {
			c.sub.wake()
		}
	})
}

// Redeliver takes back the listed entries, or all that the consumer holds if
// there are none. Messages sent afterwards carry the epoch, if it is higher.
// done is called on the loop; the caller bounds how many calls are under way.
func (c *Consumer) Redeliver(ids []entry.ID, epoch int64, done func()) {
	t := c.topic
	t.host.Loop.Run(func() {
		defer done()
		if c.epoch != NoEpoch {
			c.epoch = max(c.epoch, epoch)
		}
		if c.sub == nil || t.stream.Volatile() {
			return
		}
		var ordinals []int64
		if len(ids) > 0 {
			ordinals = make([]int64, 0, len(ids))
		}
		for _, id := range ids {
			if ordinal, exact := t.stream.Find(id); exact {
				ordinals = append(ordinals, ordinal)
			}
		}
		held, _ := c.dispatch.Unacked()
		c.sub.dispatcher.Redeliver(&c.dispatch, ordinals)
		left, _ := c.dispatch.Unacked()
		c.sub.redeliveries.messages += int64(held - left)
		if c.spec.Mode.Type.Shares() {
			c.sub.changed()
		}
		c.sub.wake()
	})
}

// Unsubscribe deletes the consumer's subscription. If it has other consumers,
// that takes force, which drops them.
func (c *Consumer) Unsubscribe(ctx context.Context, force bool) error {
	return c.await(ctx, func(sub *subscription, done func(error)) {
		if len(sub.consumers) > 1 && !force {
			done(sub.inUse())
			return
		}
		c.topic.detach(c)
		c.topic.deleteSubscription(sub, c.topic.requested(audit.ActorFrom(ctx), removal.Subscription, "a consumer unsubscribed"), done)
	})
}

// await starts an operation on the loop, if the consumer is still attached.
func (c *Consumer) await(ctx context.Context, start func(sub *subscription, done func(error))) error {
	return c.topic.whenSettled(ctx, func() *subscription { return c.sub }, func(sub *subscription, done func(error)) {
		if sub == nil {
			done(ErrClosed)
		} else {
			start(sub, done)
		}
	})
}
