package pulsar

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"geminga/internal/base/entry"
	"geminga/internal/base/name"
	"geminga/internal/base/wire/pulsarwire"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/topics/dispatch"
	"geminga/internal/topics/topic"
)

// maxHashRanges limits a consumer's ranges, against which keys are tested.
const maxHashRanges = 1024

// consumer is one of a connection's consumer ids.
type consumer struct {
	*conn
	id uint64
	// These are set before it attaches.
	topicName name.Topic
	topic     *topic.Topic
	partition int32
	compacted bool
	// handle is nil while attaching. It changes under conn.mu.
	handle atomic.Pointer[topic.Consumer]
	// interrupted says that the topic let go of it before it had its answer.
	interrupted atomic.Bool
	used        firstUse
	stalled     bool // Guarded by the outbox.
}

// handleSubscribe starts afresh a consumer that is attached already. Its client
// has thrown away what it was sent, as the Go client does when it reconnects twice.
func (c *conn) handleSubscribe(cmd *pb.CommandSubscribe) request {
	var former *topic.Consumer
	defer func() { // Outside the lock, which the topic's loop may want.
		if former != nil {
			former.Detach()
		}
	}()
	c.mu.Lock()
	defer c.mu.Unlock()
	old := c.consumers[cmd.GetConsumerId()]
	if old != nil {
		former = old.handle.Load()
	}
	switch {
	case old != nil && former == nil:
		c.answer(cmd.GetRequestId(), errPending)
	case old == nil && len(c.consumers) >= maxAttached:
		c.answer(cmd.GetRequestId(), errTooMany)
	default:
		s := &consumer{conn: c, id: cmd.GetConsumerId(), used: newFirstUse()}
		c.consumers[s.id] = s
		return attaching(c, s.attach, cmd)
	}
	return nil
}

func (s *consumer) attach(ctx context.Context, cmd *pb.CommandSubscribe) {
	err := outlastUnload(func() error {
		handle, err := s.open(ctx, cmd)
		if err != nil {
			return err
		}
		if err = s.admit(cmd.GetRequestId(), handle); err != nil {
			handle.Detach()
		}
		return err
	})
	if err == nil {
		return
	}
	var answer *pb.BaseCommand
	if s.strands(err) && s.maySendOn() {
		answer = s.server.rehearse(ctx, s.topicName, &pb.BaseCommand{Type: pb.BaseCommand_SUBSCRIBE.Enum(), Subscribe: cmd}, s.closeCommand(nil))
	}
	if answer != nil && answer.Error == nil {
		s.reply(answer)
		s.used.await(ctx)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch wanted := s.forget(); {
	case answer == nil:
		s.answer(cmd.GetRequestId(), err)
	case answer.Error != nil:
		s.reply(answer)
	case wanted:
		s.reply(s.closeCommand(s.successorURL(s.topicName)))
	}
}

// admit answers an attach, unless either side has closed the consumer meanwhile.
func (s *consumer) admit(requestID uint64, handle *topic.Consumer) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.consumers[s.id] != s:
		return errAbandoned
	case s.interrupted.Load():
		return topic.ErrClosed
	}
	s.handle.Store(handle)
	s.answer(requestID, nil)
	return nil
}

// maySendOn allows that once in a while, so that a client whose every address
// leads here gets errors, and backs off.
func (s *consumer) maySendOn() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sentOn[s.id] || len(s.sentOn) >= maxAttached {
		return false
	}
	s.sentOn[s.id] = true
	return true
}

// forget frees the id, and reports whether it was still this consumer's. The
// caller holds conn.mu.
func (s *consumer) forget() bool {
	if s.consumers[s.id] != s {
		return false
	}
	delete(s.consumers, s.id)
	return true
}

func (s *consumer) open(ctx context.Context, cmd *pb.CommandSubscribe) (*topic.Consumer, error) {
	spec, err := s.spec(cmd)
	if err != nil {
		return nil, err
	}
	if s.topicName, err = parseTopic(cmd.GetTopic()); err != nil {
		return nil, err
	}
	t, err := s.loadTopic(ctx, s.topicName, cmd.GetForceTopicCreation())
	if err != nil {
		return nil, err
	}
	s.interrupted.Store(false)
	_, partition := t.Name().SplitPartition()
	s.topic, s.partition, s.compacted = t, int32(partition), cmd.GetReadCompacted()
	if err := s.checkSchema(ctx, t, cmd.GetSchema()); err != nil {
		return nil, err
	}
	if seconds := cmd.GetStartMessageRollbackDurationSec(); seconds > 0 {
		since := time.Now().Add(-time.Duration(min(seconds, math.MaxUint32)) * time.Second)
		if spec.Subscription.Start, err = t.FindTime(ctx, since, s.compacted); err != nil {
			return nil, err
		}
	}
	return s.subscribe(ctx, t, spec)
}

func (s *consumer) spec(cmd *pb.CommandSubscribe) (spec topic.ConsumerSpec, err error) {
	spec = topic.ConsumerSpec{
		Subscription: topic.SubscriptionSpec{
			Name: cmd.GetSubscription(), Durable: cmd.GetDurable(),
			Start: startOf(cmd), Properties: toMap(cmd.GetSubscriptionProperties()), Compacted: cmd.GetReadCompacted(),
		},
		ID: s.id, Priority: int(cmd.GetPriorityLevel()), Epoch: topic.NoEpoch, Receiver: s, WholeBatches: s.isGoClient(),
	}
	if cmd.ConsumerEpoch != nil {
		spec.Epoch = int64(cmd.GetConsumerEpoch())
	}
	if spec.Mode, spec.Ranges, err = modeOf(cmd); err != nil {
		return spec, err
	}
	spec.ClientInfo, err = s.clientInfo(cmd.GetConsumerName(), cmd.GetMetadata())
	_, spec.JoinOnly = spec.Metadata[JoinOnly]
	return spec, err
}

// startOf returns where a new subscription starts. A reader's start is always
// inclusive here: the client drops the first message if it does not want it.
func startOf(cmd *pb.CommandSubscribe) entry.ID {
	if given := cmd.GetStartMessageId(); given != nil && !cmd.GetDurable() && idOf(given).Ledger != entry.Latest.Ledger {
		return idOf(given)
	}
	if cmd.GetInitialPosition() == pb.CommandSubscribe_Earliest {
		return entry.Earliest
	}
	return entry.Latest
}

func modeOf(cmd *pb.CommandSubscribe) (mode dispatch.Mode, ranges []dispatch.Range, _ error) {
	keys := cmd.GetKeySharedMeta()
	switch cmd.GetSubType() {
	case pb.CommandSubscribe_Exclusive:
		mode.Type = dispatch.Exclusive
	case pb.CommandSubscribe_Failover:
		mode.Type = dispatch.Failover
	case pb.CommandSubscribe_Shared:
		mode.Type = dispatch.Shared
	case pb.CommandSubscribe_Key_Shared:
		mode = dispatch.Mode{
			Type: dispatch.KeyShared, Sticky: keys.GetKeySharedMode() == pb.KeySharedMode_STICKY, OutOfOrder: keys.GetAllowOutOfOrderDelivery(),
		}
	default:
		return mode, nil, fmt.Errorf("the subscription type %s is %w", cmd.GetSubType(), errUnsupported)
	}
	switch {
	case cmd.GetReplicateSubscriptionState():
		return mode, nil, fmt.Errorf("replicated subscriptions are %w", errUnsupported)
	case cmd.GetReadCompacted() && mode.Type != dispatch.Exclusive && mode.Type != dispatch.Failover:
		return mode, nil, fmt.Errorf("%w: only an Exclusive or Failover subscription can read compacted", topic.ErrNotAllowed)
	case len(keys.GetHashRanges()) > maxHashRanges:
		return mode, nil, fmt.Errorf("%w: a consumer may name at most %d", dispatch.ErrBadRanges, maxHashRanges)
	case mode.Sticky || mode.Type == dispatch.Exclusive:
		for _, r := range keys.GetHashRanges() {
			ranges = append(ranges, dispatch.Range{Start: int(r.GetStart()), End: int(r.GetEnd())})
		}
	}
	return mode, ranges, nil
}

// attached returns a consumer and its handle, or nils.
func (c *conn) attached(id uint64) (*consumer, *topic.Consumer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.consumers[id]; s != nil && s.handle.Load() != nil {
		return s, s.handle.Load()
	}
	return nil, nil
}

func (c *conn) handleCloseConsumer(cmd *pb.CommandCloseConsumer) {
	c.mu.Lock()
	var handle *topic.Consumer
	if s := c.consumers[cmd.GetConsumerId()]; s != nil && s.forget() {
		handle = s.handle.Load()
	}
	c.mu.Unlock()
	if handle != nil {
		handle.Detach()
	}
	c.answer(cmd.GetRequestId(), nil)
}

func (c *conn) unsubscribe(ctx context.Context, cmd *pb.CommandUnsubscribe) {
	s, handle := c.attached(cmd.GetConsumerId())
	if s == nil {
		c.answer(cmd.GetRequestId(), errNoConsumer)
		return
	}
	ctx = c.acting(ctx)
	err := handle.Unsubscribe(ctx, cmd.GetForce())
	if err == nil {
		c.mu.Lock()
		s.forget()
		c.mu.Unlock()
		c.unsubscribed(ctx, s.topicName, handle.Subscription())
	}
	c.answer(cmd.GetRequestId(), err)
	if err != nil && !errors.Is(err, topic.ErrInUse) {
		// The topic may have let go of it before it failed.
		handle.Detach()
		s.Dropped()
	}
}

// Dropped tells the client to subscribe again.
func (s *consumer) Dropped() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.handle.Load() == nil {
		s.interrupted.Store(true)
	} else if s.forget() {
		s.reply(s.closeCommand(s.successorURL(s.topicName)))
	}
}

func (s *consumer) closeCommand(nextURL *string) *pb.BaseCommand {
	return &pb.BaseCommand{
		Type: pb.BaseCommand_CLOSE_CONSUMER.Enum(),
		CloseConsumer: &pb.CommandCloseConsumer{ConsumerId: &s.id, RequestId: new(noRequest),
			AssignedBrokerServiceUrl: plainURL(nextURL), AssignedBrokerServiceUrlTls: tlsURL(nextURL)},
	}
}

// Ready implements topic.Receiver.
func (s *consumer) Ready() bool { return s.out.hasRoom(s) }

// Flush implements topic.Receiver.
func (s *consumer) Flush() { s.out.flush() }

// Deliver queues the stored bytes as they are, behind a command. The outbox converts Kafka's.
func (s *consumer) Deliver(m topic.Message) {
	// A set longer than its batch came from a faulty client.
	words := min(len(m.Unacked), (m.Entry.Messages()+63)/64)
	s.out.message(&pulsarwire.Message{
		ConsumerID: s.id, Ledger: m.ID.Ledger, Entry: m.ID.Entry, Partition: s.partition,
		RedeliveryCount: m.Redeliveries, AckSet: m.Unacked[:words],
		Epoch: uint64(m.Epoch), HasEpoch: m.Epoch != topic.NoEpoch,
		Stamped: s.entryMetadata, BrokerTime: m.Entry.BrokerTime(), LastIndex: m.Entry.Index() + int64(m.Entry.Messages()) - 1,
	}, m.Entry)
}

// ActiveChanged implements topic.Receiver.
func (s *consumer) ActiveChanged(active bool) {
	s.reply(&pb.BaseCommand{
		Type:                 pb.BaseCommand_ACTIVE_CONSUMER_CHANGE.Enum(),
		ActiveConsumerChange: &pb.CommandActiveConsumerChange{ConsumerId: &s.id, IsActive: &active},
	})
}

// ReachedEnd says nothing to the Go client, which hangs up on that command.
func (s *consumer) ReachedEnd() {
	if !s.isGoClient() {
		s.reply(&pb.BaseCommand{Type: pb.BaseCommand_REACHED_END_OF_TOPIC.Enum(), ReachedEndOfTopic: &pb.CommandReachedEndOfTopic{ConsumerId: &s.id}})
	}
}
