package entrytest

import (
	"geminga/internal/base/entry"
	"geminga/internal/base/wire/kafkabatch"
)

// Kafka returns an entry with the records, whose offset deltas it fills in. Its publish
// time is their latest timestamp.
func Kafka(codec kafkabatch.Codec, records ...kafkabatch.Record) entry.Entry {
	var builder kafkabatch.Builder
	for i, r := range records {
		r.OffsetDelta = i
		builder.Add(r)
	}
	b, _, err := kafkabatch.Check(builder.Finish(kafkabatch.Header{Codec: codec}))
	check(err)
	return entry.FromKafka(make([]byte, entry.KafkaSize(b)), b, max(b.MaxTimestamp(), 0))
}
