package topic

import (
	"errors"
	"fmt"
	"time"

	"geminga/internal/base/entry"
	"geminga/internal/topics/sequence"
)

var (
	// ErrBatchTooLarge means that a batch is over its topic's limit.
	ErrBatchTooLarge = errors.New("the batch is too large")
	// ErrKeyless means that a compacted topic was sent a record with a null key.
	ErrKeyless = errors.New("a compacted topic takes no record without a key; give each one, or change cleanup.policy")
	// ErrOvertaking means that an earlier batch of the producer must come again first.
	ErrOvertaking = errors.New("an earlier batch for the partition has failed; send that again first")
	// ErrInDoubt means that a write failed, and a recovery may yet find the batch.
	ErrInDoubt = errors.New("the batch may or may not be stored")
)

// Batch is one Kafka record batch on its way to the log.
type Batch struct {
	// Entry is given up to the topic.
	Entry entry.Entry
	// Keyless says that a record has a null key.
	Keyless bool
	// Overtaking says that an earlier batch of the same idempotent producer has failed,
	// and may not have come again. Sequence numbers tell that only for one that is known.
	Overtaking bool
	Sender     BatchSender

	stored  [1]entry.Entry
	topic   *Topic
	offset  int64
	refusal error
}

// BatchSender is told what became of a batch.
type BatchSender interface {
	// Stored is called once, on the topic's loop, and must not block. Without an error the
	// batch, or one that it repeats, is durable from offset on (P1).
	Stored(offset, logStart int64, err error)
}

// sequenceOf returns an entry's place among those of its idempotent Kafka producer, if it has one.
func sequenceOf(e entry.Entry) (_ sequence.Batch, idempotent bool) {
	if e.Format() != entry.Kafka {
		return sequence.Batch{}, false
	}
	return sequence.Of(e.Kafka())
}

// PublishBatches is Publish for a Kafka producer. It must have attached as Idempotent
// if any of the batches is.
func (p *Producer) PublishBatches(batches []*Batch) {
	t := p.topic
	t.host.Loop.Gather(&p.caller, func() {
		now := time.Now()
		accepting := p.mayPublish(now)
		for _, b := range batches {
			if b.topic = t; !accepting {
				b.answer(ErrClosed)
				continue
			}
			// A refusal waits its turn too, since it may rest on batches that are yet to fail.
			end := t.acceptedEnd()
			stored := t.appendBatch(b, now)
			t.pending = append(t.pending, pendingPublish{producer: p, publication: batchPublication{b}, since: now, stored: stored, end: end + int64(len(stored))})
			p.inFlight++
		}
	})
}

// appendBatch returns what it has appended, which is nothing for a repeat or a refusal.
func (t *Topic) appendBatch(b *Batch, now time.Time) []entry.Entry {
	if b.refusal = t.checkBatch(b); b.refusal != nil {
		return nil
	}
	place, idempotent := sequenceOf(b.Entry)
	if idempotent {
		var repeat bool
		if b.Overtaking && !t.sequences.Knows(place.Producer) {
			b.refusal = ErrOvertaking
		} else {
			b.offset, repeat, b.refusal = t.sequences.Check(place)
		}
		if repeat || b.refusal != nil {
			return nil
		}
	}
	b.Entry.SetLeaderEpoch(t.host.Claim.Epoch())
	b.stored[0] = b.Entry
	end := t.stream.Append(b.stored[:], now)
	if b.offset = b.Entry.Index(); idempotent {
		t.sequences.Accept(place, placeOf(b.Entry, end-1))
	}
	return b.stored[:]
}

func (t *Topic) checkBatch(b *Batch) error {
	switch t.refusalOf(b.Entry) {
	case Unencrypted:
		return t.errUnencrypted()
	case TooLarge:
		return fmt.Errorf("%w: it has %d bytes, and the topic's max.message.bytes is %d; send smaller batches, or raise that",
			ErrBatchTooLarge, len(b.Entry.Body()), t.host.Policies.Limits.MessageSize)
	}
	if b.Keyless && t.host.Policies.Cleanup.Compact {
		return ErrKeyless
	}
	return nil
}

// batchPublication gives a batch a place among the pending.
type batchPublication struct{ *Batch }

func (b batchPublication) Entries() []entry.Entry { return b.stored[:] }

func (b batchPublication) Done(_ []entry.ID, err error) {
	if err != nil {
		b.answer(fmt.Errorf("%w: %w", ErrInDoubt, err))
	} else {
		b.answer(b.refusal)
	}
}

func (b *Batch) answer(err error) {
	// The batch may share an allocation with others that take longer.
	b.Entry, b.stored[0] = nil, nil

	b.Sender.Stored(b.offset, b.topic.indexBounds().Start, err)
}

// IdempotentProducers returns those that the partition remembers.
func (t *Topic) IdempotentProducers() (producers []sequence.Last, err error) {
	err = t.call(func() error {
		producers = t.sequences.Producers()
		return nil
	})
	return producers, err
}
