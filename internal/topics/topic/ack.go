package topic

import (
	"cmp"
	"fmt"
	"time"

	"geminga/internal/base/entry"
	"geminga/internal/topics/dispatch"
)

// Ack acknowledges an entry or, if Unacked is not nil, the messages of a batch
// whose bits in it are clear.
type Ack struct {
	ID      entry.ID
	Unacked []uint64
}

// Acks is one request from a consumer.
type Acks struct {
	Entries []Ack // The caller may use their memory again once Done is called.
	// Cumulative acknowledges everything before the one entry as well. Where
	// that has no meaning it is ignored, as Pulsar ignores it.
	Cumulative bool
	// Confirm holds Done back until the acknowledgements are durable (P3).
	Confirm bool
	// Done is called once, on the topic's loop, and must not block.
	Done func(error)
}

// Ack applies acknowledgements. The caller bounds how many are under way.
func (c *Consumer) Ack(acks Acks) {
	t := c.topic
	t.host.Loop.Run(func() {
		sub := c.sub
		if sub == nil || !t.serving() {
			acks.Done(ErrClosed)
			return
		}
		var err error
		if !acks.Cumulative {
			err = sub.ackEach(acks.Entries)
		} else if len(acks.Entries) == 1 {
			err = sub.ack(acks.Entries[0], true)
		}
		c.lastAck = time.Now()
		sub.changed()
		sub.wake()
		if acks.Confirm && err == nil {
			sub.sync(acks.Done)
		} else {
			acks.Done(err)
		}
	})
}

// ackEach takes whole entries first and together, which is cheaper, and may make room for parts.
func (s *subscription) ackEach(acks []Ack) (err error) {
	if s.topic.stream.Volatile() {
		return nil
	}
	whole, parts := dispatch.NewAcks(), false
	for i := range acks {
		if acks[i].Unacked != nil {
			parts = true
		} else if ordinal, exact := s.topic.find(acks[i].ID, s.compacted); exact {
			whole.Add(ordinal)
		} else if err == nil {
			err = s.ack(acks[i], false)
		}
	}
	s.dispatcher.AckAll(whole)
	for i := 0; parts && i < len(acks); i++ {
		if acks[i].Unacked != nil {
			err = cmp.Or(err, s.ack(acks[i], false))
		}
	}
	return err
}

// ack ignores an id with no entry, which may have been trimmed. One beyond the
// log is refused, lest a cumulative one take the whole backlog with it.
func (s *subscription) ack(ack Ack, cumulative bool) error {
	log := s.topic.stream
	if log.Volatile() {
		return nil
	}
	ordinal, exact := s.topic.find(ack.ID, s.compacted)
	if !exact && ordinal == log.End() && log.First() < log.End() {
		return fmt.Errorf("%w: %s lies beyond the last message of %s; acknowledge only ids that it has delivered", ErrNotAllowed, ack.ID, s.topic.name)
	}
	if cumulative && !s.dispatcher.AckBelow(ordinal) || !exact {
		return nil
	}
	return s.dispatcher.Ack(ordinal, ack.Unacked)
}
