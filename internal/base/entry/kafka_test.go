package entry_test

import (
	"errors"
	"slices"
	"testing"

	"geminga/internal/base/entry"
	"geminga/internal/base/entry/entrytest"
	"geminga/internal/base/wire/kafkabatch"
)

func TestStampedKafkaEntryIsABatchToSend(t *testing.T) {
	e := entrytest.Kafka(kafkabatch.Gzip, kafkabatch.Record{Timestamp: 9}, kafkabatch.Record{Timestamp: 7})
	e.SetLeaderEpoch(5)
	e.Stamp(40, 10, 9)
	b, _, err := kafkabatch.Check(slices.Clone(e.Body()))
	if err != nil || b.BaseOffset() != 40 || b.LeaderEpoch() != 5 || e.Messages() != 2 || !e.Is(entry.Batch) {
		t.Fatalf("got %x, %v", e, err)
	}
	if _, err := entry.Parse(e); err != nil {
		t.Fatal(err)
	}
	for size := range len(e) {
		if _, err := entry.Parse(e[:size]); !errors.Is(err, entry.ErrUnreadable) {
			t.Fatalf("%d of its %d bytes give %v", size, len(e), err)
		}
	}
}

func TestKafkaTimestampsCannotRunFarAhead(t *testing.T) {
	const arrived = 1_000_000
	limit := arrived + entry.MaxTimeAhead.Milliseconds()
	for timestamp, want := range map[int64]int64{kafkabatch.None: arrived, 5: 5, limit: limit, 1 << 60: limit} {
		b := entrytest.Kafka(kafkabatch.Uncompressed, kafkabatch.Record{Timestamp: timestamp}).Kafka()
		e := entry.FromKafka(make([]byte, entry.KafkaSize(b)), b, arrived)
		e.Stamp(0, arrived, e.ProducerTime())
		if e.ProducerTime() != want || e.PublishTime() != want || e.Kafka().MaxTimestamp() != timestamp {
			t.Errorf("%d is indexed at %d and published at %d, want %d", timestamp, e.ProducerTime(), e.PublishTime(), want)
		}
	}
}
