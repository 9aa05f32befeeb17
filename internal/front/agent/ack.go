package agent

import (
	"context"
	"fmt"

	"geminga/internal/base/name"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
)

const (
	// maxHeldAcks bounds those that wait for a partition to be attached again. The
	// messages of any more are delivered again.
	maxHeldAcks = 1000
	// maxAckWords ends an ACK, so that it stays well within a frame.
	maxAckWords = 8 << 10
)

// Ref is a message of one consumer.
type Ref struct {
	ID    ID
	inlet *inlet
}

// Topic names the message's partition.
func (r Ref) Topic() name.Topic { return r.inlet.topic }

// RefOf finds the partition of an id. That fails if several topics could have it.
func (s *Consumer) RefOf(id ID) (Ref, error) {
	if id.BatchIndex >= max(id.BatchSize, 1) {
		return Ref{}, fmt.Errorf("an id whose batch index is past its batch is %w", ErrBadID)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var found []*inlet
	for _, in := range s.inlets {
		if in.partition == id.Partition {
			found = append(found, in)
		}
	}
	if len(found) != 1 {
		return Ref{}, fmt.Errorf("here, an id with the partition %d is %w", id.Partition, ErrBadID)
	}
	return Ref{id, found[0]}, nil
}

func ackCommand(consumerID uint64, ids []*pb.MessageIdData) *pb.BaseCommand {
	return &pb.BaseCommand{Type: pb.BaseCommand_ACK.Enum(), Ack: &pb.CommandAck{ConsumerId: &consumerID, AckType: pb.CommandAck_Individual.Enum(), MessageId: ids}}
}

// Ack acknowledges a message, and waits for no confirmation (P3).
func (s *Consumer) Ack(ctx context.Context, r Ref) {
	if s.opts.Reader {
		return
	}
	s.mu.Lock()
	in, l := r.inlet, r.inlet.link
	if l == nil && len(in.heldAcks) < maxHeldAcks {
		in.heldAcks = append(in.heldAcks, r.ID)
	}
	s.mu.Unlock()
	if l != nil {
		l.conn.send(ctx, ackCommand(l.id, r.ID.acks()))
	}
}

// AckDurably returns once the acknowledgements are on disk. If Next has been called,
// Options.QueuedBytes must have room for all that it asked for, or the answer waits behind that.
func (s *Consumer) AckDurably(ctx context.Context, refs []Ref) error {
	byInlet := map[*inlet][]ID{}
	for _, r := range refs {
		byInlet[r.inlet] = append(byInlet[r.inlet], r.ID)
	}
	for in, ids := range byInlet {
		for len(ids) > 0 {
			var acks []*pb.MessageIdData
			for words := 0; len(ids) > 0 && words < maxAckWords; ids = ids[1:] {
				more := ids[0].acks()
				acks, words = append(acks, more...), words+2*len(more)+len(more[0].GetAckSet())
			}
			err := persist(ctx, true, func(ctx context.Context) error {
				return in.ask(ctx, func(id, requestID uint64) *pb.BaseCommand {
					cmd := ackCommand(id, acks)
					cmd.Ack.RequestId = &requestID
					return cmd
				})
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// Redeliver asks for messages again. A subscription that keeps order sends again
// all that their partitions have not had acknowledged.
func (s *Consumer) Redeliver(ctx context.Context, refs []Ref) {
	ordered := s.opts.Type == pb.CommandSubscribe_Exclusive || s.opts.Type == pb.CommandSubscribe_Failover
	byInlet := map[*inlet][]*pb.MessageIdData{}
	for _, r := range refs {
		byInlet[r.inlet] = append(byInlet[r.inlet], r.ID.entries()...)
	}
	for in, ids := range byInlet {
		cmd := &pb.CommandRedeliverUnacknowledgedMessages{MessageIds: ids}
		s.mu.Lock()
		l := in.link
		if l == nil || in.topic.Domain != name.Persistent { // They come again anyway, or cannot.
			s.mu.Unlock()
			continue
		}
		if cmd.ConsumerId = &l.id; ordered {
			in.epoch++
			cmd.MessageIds, cmd.ConsumerEpoch = nil, new(in.epoch)
		}
		s.mu.Unlock()
		l.conn.send(ctx, &pb.BaseCommand{Type: pb.BaseCommand_REDELIVER_UNACKNOWLEDGED_MESSAGES.Enum(), RedeliverUnacknowledgedMessages: cmd})
	}
}
