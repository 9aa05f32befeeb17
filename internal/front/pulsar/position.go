package pulsar

import (
	"context"
	"fmt"
	"time"

	"geminga/internal/base/entry"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/topics/topic"
)

// idOf reads an id, whose numbers are unsigned on the wire and signed in meaning.
func idOf(id *pb.MessageIdData) entry.ID {
	return entry.ID{Ledger: int64(id.GetLedgerId()), Entry: int64(id.GetEntryId())}
}

// WireID is an id as the protocol carries it.
func WireID(id entry.ID) *pb.MessageIdData {
	return &pb.MessageIdData{LedgerId: new(uint64(id.Ledger)), EntryId: new(uint64(id.Entry))}
}

func (c *conn) seek(ctx context.Context, cmd *pb.CommandSeek) {
	s, handle := c.attached(cmd.GetConsumerId())
	if s == nil {
		c.answer(cmd.GetRequestId(), errNoConsumer)
		return
	}
	target, err := s.seekTarget(ctx, cmd)
	if err == nil {
		err = handle.Seek(c.acting(ctx), target)
	}
	c.answer(cmd.GetRequestId(), err)
}

func (s *consumer) seekTarget(ctx context.Context, cmd *pb.CommandSeek) (target topic.Ack, err error) {
	switch {
	case cmd.MessageId != nil:
		target.ID = idOf(cmd.GetMessageId())
		for _, word := range cmd.GetMessageId().GetAckSet() {
			target.Unacked = append(target.Unacked, uint64(word))
		}
	case cmd.MessagePublishTime != nil:
		target.ID, err = s.topic.FindTime(ctx, time.UnixMilli(int64(cmd.GetMessagePublishTime())), s.compacted)
	default:
		err = fmt.Errorf("%w: a seek needs a message id or a publish time", topic.ErrNotAllowed)
	}
	return target, err
}

func (c *conn) lastMessageID(ctx context.Context, cmd *pb.CommandGetLastMessageId) {
	s, handle := c.attached(cmd.GetConsumerId())
	if s == nil {
		c.answer(cmd.GetRequestId(), errNoConsumer)
		return
	}
	last, acked, err := handle.Position(ctx)
	if err != nil {
		c.answer(cmd.GetRequestId(), err)
		return
	}
	id := WireID(last.ID)
	id.Partition, id.BatchIndex = new(s.partition), new(int32(last.BatchSize-1))
	c.reply(&pb.BaseCommand{
		Type: pb.BaseCommand_GET_LAST_MESSAGE_ID_RESPONSE.Enum(),
		GetLastMessageIdResponse: &pb.CommandGetLastMessageIdResponse{
			RequestId: cmd.RequestId, LastMessageId: id, ConsumerMarkDeletePosition: WireID(acked),
		},
	})
}
