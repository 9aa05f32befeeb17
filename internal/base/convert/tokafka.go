package convert

import (
	"bytes"
	"encoding/base64"
	"fmt"

	"geminga/internal/base/entry"
	"geminga/internal/base/wire/kafkabatch"
	"geminga/internal/base/wire/pulsarbatch"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
)

// maxUnpackedBytes is the size above which what came compressed is compressed again, so
// that an entry does not grow far past a consumer's limits.
const maxUnpackedBytes = 1 << 20

// Reason says why an entry has no Kafka form. It is fit for a metric's label.
type Reason string

// The reasons.
const (
	Encrypted   Reason = "encrypted"
	Chunked     Reason = "chunked"
	Marker      Reason = "marker" // It is meant for brokers, so no message is missed.
	Undecodable Reason = "undecodable"
)

// Obstacle is an entry that cannot cross.
type Obstacle struct {
	Reason Reason
	// Cause is set if it is Undecodable.
	Cause error
}

func (o *Obstacle) String() string {
	if o.Cause != nil {
		return fmt.Sprintf("%s: %v", o.Reason, o.Cause)
	}
	return string(o.Reason)
}

// ToKafka returns a batch that spans a stamped entry's offsets. For a Kafka entry that is its
// own body. With an obstacle the batch is empty, and takes a consumer past the entry.
// Messages that compaction has removed leave gaps. It may take long, so no loop calls it.
func ToKafka(e entry.Entry, leaderEpoch int32) (kafkabatch.Batch, *Obstacle) {
	var obstacle Obstacle
	switch {
	case e.Format() == entry.Kafka:
		return e.Kafka(), nil
	case e.Is(entry.Marker):
		obstacle.Reason = Marker
	case e.Is(entry.Encrypted):
		obstacle.Reason = Encrypted
	case e.Is(entry.Chunk):
		obstacle.Reason = Chunked
	default:
		b, err := asRecords(e, leaderEpoch)
		if err == nil {
			return b, nil
		}
		obstacle = Obstacle{Undecodable, err}
	}
	return kafkabatch.Empty(e.Index(), e.Messages(), leaderEpoch), &obstacle
}

func asRecords(e entry.Entry, leaderEpoch int32) (kafkabatch.Batch, error) {
	defer converting.Enter().Unlock()
	outer, payload, err := pulsarbatch.Split(e.Checked())
	if err != nil {
		return nil, err
	}
	w := recordWriter{outer: outer}
	w.Grow(len(e.Body()))
	if e.Is(entry.Batch) {
		err = pulsarbatch.Each(outer, payload, w.add)
	} else if payload, err = pulsarbatch.Plain(outer, payload); err == nil {
		w.add(pulsarbatch.Message{Payload: payload, Metadata: &pb.SingleMessageMetadata{
			PartitionKey: outer.PartitionKey, PartitionKeyB64Encoded: outer.PartitionKeyB64Encoded, NullPartitionKey: outer.NullPartitionKey,
			OrderingKey: outer.OrderingKey, NullValue: outer.NullValue, Properties: outer.Properties,
		}})
	}
	if err != nil {
		return nil, err
	}
	h := kafkabatch.Header{BaseOffset: e.Index(), Span: e.Messages(), LeaderEpoch: leaderEpoch}
	if w.Size() > maxUnpackedBytes && outer.GetCompression() != pb.CompressionType_NONE {
		h.Codec = kafkabatch.LZ4 // Every version of Fetch may carry it.
	}
	return w.Finish(h), nil
}

// recordWriter turns the messages of one entry into records.
type recordWriter struct {
	kafkabatch.Builder
	outer   *pb.MessageMetadata
	next    int
	headers kafkabatch.Headers // Scratch.
}

func (w *recordWriter) add(m pulsarbatch.Message) {
	single := m.Metadata
	r := kafkabatch.Record{OffsetDelta: w.next, Timestamp: w.timestamp(single), Key: keyOf(single)}
	if w.next++; single.GetCompactedOut() {
		return
	}
	if !single.GetNullValue() {
		r.Value = notNull(m.Payload)
	}
	w.headers.Reset()
	for _, property := range single.GetProperties() {
		w.headers.Add(property.GetKey(), notNull([]byte(property.GetValue())))
	}
	if order := single.GetOrderingKey(); len(order) > 0 && !bytes.Equal(order, r.Key) {
		w.headers.Add(OrderingKeyHeader, order)
	}
	r.Headers = w.headers
	w.Add(r)
}

// timestamp is the event time if there is one, and otherwise the publish time.
func (w *recordWriter) timestamp(single *pb.SingleMessageMetadata) int64 {
	for _, millis := range [...]uint64{single.GetEventTime(), w.outer.GetEventTime(), w.outer.GetPublishTime()} {
		if int64(millis) > 0 {
			return int64(millis)
		}
	}
	return kafkabatch.None
}

func keyOf(single *pb.SingleMessageMetadata) []byte {
	if single.PartitionKey == nil || single.GetNullPartitionKey() {
		return nil
	}
	if single.GetPartitionKeyB64Encoded() {
		if key, err := base64.StdEncoding.DecodeString(single.GetPartitionKey()); err == nil {
			return notNull(key)
		}
	}
	return notNull([]byte(single.GetPartitionKey()))
}

func notNull(b []byte) []byte {
	if b == nil {
		return []byte{}
	}
	return b
}
