package entry

import (
	"time"

	"geminga/internal/base/wire/kafkabatch"
)

// MaxTimeAhead is how far a Kafka entry's publish time may lie ahead of its arrival.
// Applications set a record's timestamp at will, and until the clock passes the highest
// publish time, a search by time cannot tell later entries apart.
const MaxTimeAhead = time.Hour

// KafkaSize is the size of the entry that holds a batch.
func KafkaSize(b kafkabatch.Batch) int { return HeaderSize + len(b) }

// FromKafka builds an entry in dst, which has KafkaSize bytes, from a checked batch that
// arrived at a time in Unix milliseconds. If the batch is already the end of dst, nothing moves.
func FromKafka(dst []byte, b kafkabatch.Batch, arrived int64) Entry {
	e := Entry(dst)
	if &e.Body()[0] != &b[0] {
		copy(e.Body(), b)
	}
	clear(e[:HeaderSize])
	e.Init(Kafka, Batch, e.Kafka().Span(), kafkaTime(e.Kafka(), arrived))
	return e
}

func kafkaTime(b kafkabatch.Batch, arrived int64) int64 {
	if b.MaxTimestamp() < 0 {
		return arrived
	}
	return min(b.MaxTimestamp(), arrived+MaxTimeAhead.Milliseconds())
}

// Kafka returns the body of a Kafka entry.
func (e Entry) Kafka() kafkabatch.Batch { return e.Body() }

// SetLeaderEpoch changes a Kafka entry that is not yet stamped.
func (e Entry) SetLeaderEpoch(epoch int32) { e.Kafka().SetLeaderEpoch(epoch) }

// WithKafka returns a Kafka entry with the same header and another batch of the same span.
func (e Entry) WithKafka(b kafkabatch.Batch) Entry {
	other := append(make([]byte, 0, KafkaSize(b)), e[:HeaderSize]...)
	other[atFormat] = byte(Kafka)
	return append(other, b...)
}

// PublishTime is a stamped entry's own publish time in Unix milliseconds. That of a Kafka entry is
// its latest timestamp, up to MaxTimeAhead after its arrival, or its arrival if it has none.
func (e Entry) PublishTime() int64 {
	if e.Format() == Kafka {
		return kafkaTime(e.Kafka(), e.BrokerTime())
	}
	return e.metadata().PublishTime
}

func (e Entry) holdsItsBatch() bool {
	b, rest, err := kafkabatch.Cut(e.Body())
	return err == nil && len(rest) == 0 && b.Span() == e.Messages() && b.Span() <= kafkabatch.MaxRecords
}
