package pulsar

import (
	"math/bits"
	"sync"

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
	r := newAckRequest(len(cmd.IDs))
	r.conn, r.consumerID, r.requestID, r.confirm, r.cost = c, cmd.ConsumerID, cmd.RequestID, cmd.HasRequestID, cost
	switch _, handle := c.attached(cmd.ConsumerID); {
	case handle == nil:
		r.finish(errNoConsumer)
	case cmd.Transactional:
		r.finish(errTransactions)
	default:
		for _, id := range cmd.IDs {
			r.entries = append(r.entries, topic.Ack{ID: entry.ID{Ledger: id.Ledger, Entry: id.Entry}, Unacked: id.AckSet})
		}
		handle.Ack(topic.Acks{Entries: r.entries, Cumulative: cmd.Cumulative, Confirm: r.confirm, Done: r.done})
	}
	return nil
}

// ackRequest is an ACK on its way through its topic.
type ackRequest struct {
	conn                  *conn
	consumerID, requestID uint64
	confirm               bool
	cost                  int64
	entries               []topic.Ack
	done                  func(error) // It is finish.
	pool                  *sync.Pool  // Nil if it is too large to keep.
}

// spareAckRequests holds requests by the power of two of their room, so that none
// occupies much more than it was charged for. Clients send up to 1,000 ids by default.
var spareAckRequests [11]sync.Pool

func newAckRequest(ids int) *ackRequest {
	var pool *sync.Pool
	if class := bits.Len(uint(max(ids, 1) - 1)); class < len(spareAckRequests) {
		pool, ids = &spareAckRequests[class], 1<<class
		if r, ok := pool.Get().(*ackRequest); ok {
			return r
		}
	}
	r := &ackRequest{entries: make([]topic.Ack, 0, ids), pool: pool}
	r.done = r.finish
	return r
}

// finish is the request's last use.
func (r *ackRequest) finish(err error) {
	if r.confirm {
		r.conn.confirmAck(r.consumerID, r.requestID, err)
	}
	r.conn.asking.Release(r.cost)
	if r.pool != nil {
		clear(r.entries)
		r.conn, r.entries = nil, r.entries[:0]
		r.pool.Put(r)
	}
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
