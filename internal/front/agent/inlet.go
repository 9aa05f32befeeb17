package agent

import (
	"context"
	"errors"

	"geminga/internal/base/name"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/front/pulsar"
)

var errDetached = errors.New("the topic is moving to another broker; try again")

// inlet is a consumer's part at one partition.
type inlet struct {
	consumer  *Consumer
	topic     name.Topic
	partition int32
	earliest  bool

	// These are guarded by the consumer's mu.
	link    *link // Nil while detached.
	permits int   // Granted on the link, less those of the entries that have been opened.
	// epoch rises whenever the owner starts again from what is not acknowledged.
	// What was sent before that is dropped, since it comes again.
	epoch uint64
	ended bool
	// resume is where a subscription that is not durable starts if it has to be made anew.
	resume *place
	// heldAcks came while it was detached.
	heldAcks []ID
}

// arrival is an entry that has not been opened.
type arrival struct {
	inlet *inlet
	link  *link
	epoch uint64
	cmd   *pb.CommandMessage
	body  []byte
	held  Hold
}

// resumes reports whether the inlet keeps its own position. Ids that are not
// stored mean nothing to the next owner.
func (in *inlet) resumes() bool {
	return !in.consumer.opts.Durable && in.topic.Domain == name.Persistent
}

func (in *inlet) attach(ctx context.Context, to *conn) (*link, error) {
	s, opts := in.consumer, &in.consumer.opts
	cmd := &pb.CommandSubscribe{
		Topic: new(in.topic.String()), Subscription: &opts.Subscription, SubType: &opts.Type, Durable: &opts.Durable,
		ConsumerName: &opts.Name, PriorityLevel: &opts.Priority,
	}
	if opts.JoinOnly {
		cmd.ForceTopicCreation, cmd.Metadata = new(false), []*pb.KeyValue{{Key: new(pulsar.JoinOnly), Value: new("true")}}
	}
	if in.earliest {
		cmd.InitialPosition = pb.CommandSubscribe_Earliest.Enum()
	}
	s.mu.Lock()
	in.epoch++
	cmd.ConsumerEpoch = new(in.epoch)
	resume := in.resume
	s.mu.Unlock()
	if resume != nil {
		cmd.StartMessageId = pulsar.WireID(resume.ID)
	}
	l, _, err := to.attach(ctx, in, func(id uint64) *pb.BaseCommand {
		cmd.ConsumerId, cmd.RequestId = &id, &id
		return &pb.BaseCommand{Type: pb.BaseCommand_SUBSCRIBE.Enum(), Subscribe: cmd}
	})
	if err != nil {
		return nil, err
	}
	if resume == nil && !in.earliest && in.resumes() {
		if resume, err = startOf(ctx, l); err != nil {
			l.abandon()
			return nil, err
		}
	}
	// The acknowledgements go ahead of any permit, so that their messages do not come again.
	for {
		s.mu.Lock()
		acks := in.heldAcks
		if in.heldAcks = nil; len(acks) == 0 {
			defer s.mu.Unlock()
			in.link, in.resume, in.permits, in.ended = l, resume, 0, false
			s.wake()
			return l, nil
		}
		s.mu.Unlock()
		for _, id := range acks {
			to.send(ctx, ackCommand(l.id, id.acks()))
		}
	}
}

// startOf asks what "latest" has come to. To ask for it again after a move would skip messages.
func startOf(ctx context.Context, l *link) (*place, error) {
	requestID := l.conn.client.ids.Add(1)
	answer, err := l.conn.request(ctx, requestID, &pb.BaseCommand{
		Type: pb.BaseCommand_GET_LAST_MESSAGE_ID.Enum(), GetLastMessageId: &pb.CommandGetLastMessageId{ConsumerId: &l.id, RequestId: &requestID},
	})
	if err != nil {
		return nil, err
	}
	return placeAfter(ID{ID: entryID(answer.GetGetLastMessageIdResponse().GetConsumerMarkDeletePosition()), BatchIndex: -1}), nil
}

func (in *inlet) detached(error) {
	in.consumer.mu.Lock()
	defer in.consumer.mu.Unlock()
	in.link = nil
}

func (in *inlet) receive(from *link, cmd *pb.BaseCommand, body []byte, held Hold) {
	s := in.consumer
	s.mu.Lock()
	defer s.mu.Unlock()
	if cmd.GetType() == pb.BaseCommand_REACHED_END_OF_TOPIC {
		in.ended = true
		return
	}
	message := cmd.GetMessage()
	epoch := message.GetConsumerEpoch()
	if message.ConsumerEpoch == nil && from == in.link { // Only a subscription that keeps order is told.
		epoch = in.epoch
	}
	s.queue = append(s.queue, arrival{in, from, epoch, message, body, held})
	s.wake()
}

// ask makes a request on the present link.
func (in *inlet) ask(ctx context.Context, request func(id, requestID uint64) *pb.BaseCommand) error {
	in.consumer.mu.Lock()
	l := in.link
	in.consumer.mu.Unlock()
	if l == nil {
		return errDetached
	}
	requestID := l.conn.client.ids.Add(1)
	_, err := l.conn.request(ctx, requestID, request(l.id, requestID))
	return err
}

func (in *inlet) closeCommand(id, requestID uint64) *pb.BaseCommand {
	return &pb.BaseCommand{Type: pb.BaseCommand_CLOSE_CONSUMER.Enum(), CloseConsumer: &pb.CommandCloseConsumer{ConsumerId: &id, RequestId: &requestID}}
}
