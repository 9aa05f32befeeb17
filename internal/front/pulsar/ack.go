package pulsar

import (
	"geminga/internal/base/entry"
	"geminga/internal/base/wire/pulsarwire"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/topics/topic"
)

// idsCost is what an ACK or a REDELIVER of that size occupies once decoded.
func idsCost(inner []byte) int64 { return 256 + 10*int64(len(inner)) }

func (c *conn) handleFlow(inner []byte) error {
	var cmd pulsarwire.Flow
	if err := cmd.Decode(inner); err != nil {
		return err
	}
	c.mu.Lock()
	s := c.consumers[cmd.ConsumerID]
	c.mu.Unlock()
	if s == nil {
		return nil
	}
	if handle := s.handle.Load(); handle != nil {
		handle.Flow(cmd.Permits)
	} else {
		s.used.note()
	}
	return nil
}

func (c *conn) handleAck(inner []byte) error {
	cost := idsCost(inner)
	if err := c.take(c.asking, cost); err != nil {
		return err
	}
	cmd := &c.ack
	if err := cmd.Decode(inner); err != nil {
		return err
	}
	consumerID, requestID, confirm := cmd.ConsumerID, cmd.RequestID, cmd.HasRequestID
	done := func(err error) {
		if confirm {
			c.confirmAck(consumerID, requestID, err)
		}
		c.asking.Release(cost)
	}
	switch _, handle := c.attached(consumerID); {
	case handle == nil:
		done(errNoConsumer)
	case cmd.Transactional:
		done(errTransactions)
	default:
		acks := make([]topic.Ack, len(cmd.IDs))
		for i, id := range cmd.IDs {
			acks[i] = topic.Ack{ID: entry.ID{Ledger: id.Ledger, Entry: id.Entry}, Unacked: id.AckSet}
		}
		handle.Ack(topic.Acks{Entries: acks, Cumulative: cmd.Cumulative, Confirm: confirm, Done: done})
	}
	return nil
}

func (c *conn) confirmAck(consumerID, requestID uint64, err error) {
	if err == nil {
		c.out.reply(func(dst []byte) []byte { return pulsarwire.AppendAckResponse(dst, consumerID, requestID) })
		return
	}
	code, message := describe(err)
	c.reply(&pb.BaseCommand{Type: pb.BaseCommand_ACK_RESPONSE.Enum(), AckResponse: &pb.CommandAckResponse{
		ConsumerId: new(consumerID), RequestId: new(requestID), Error: code, Message: message,
	}})
}

func (c *conn) handleRedeliver(inner []byte) error {
	var cmd pulsarwire.Redeliver
	if err := cmd.Decode(inner); err != nil {
		return err
	}
	_, handle := c.attached(cmd.ConsumerID)
	if handle == nil {
		return nil
	}
	cost := idsCost(inner)
	if err := c.take(c.asking, cost); err != nil {
		return err
	}
	ids := make([]entry.ID, len(cmd.IDs))
	for i, id := range cmd.IDs {
		ids[i] = entry.ID{Ledger: id.Ledger, Entry: id.Entry}
	}
	epoch := int64(topic.NoEpoch)
	if cmd.HasEpoch {
		epoch = int64(cmd.Epoch)
	}
	handle.Redeliver(ids, epoch, func() { c.asking.Release(cost) })
	return nil
}
