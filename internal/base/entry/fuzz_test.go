package entry_test

import (
	"bytes"
	"errors"
	"testing"

	"geminga/internal/base/entry"
	"geminga/internal/base/entry/entrytest"
	"geminga/internal/base/wire/kafkabatch"
	"geminga/internal/base/wire/pulsarwire"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
)

// What Parse accepts is safe to ask anything of, and a body that a connection
// would admit is stored unchanged, under a header that agrees with it.
func FuzzEntry(f *testing.F) {
	for _, m := range []*pb.MessageMetadata{
		nil,
		{NumMessagesInBatch: new(int32(10)), PartitionKey: new("a2V5"), PartitionKeyB64Encoded: new(true)},
		{OrderingKey: []byte("key"), DeliverAtTime: new(int64(99))},
		{Uuid: new("u"), ChunkId: new(int32(1)), NumChunksFromMsg: new(int32(2))},
	} {
		f.Add([]byte(entrytest.New("payload", m)))
	}
	f.Add([]byte(entrytest.Kafka(kafkabatch.Uncompressed, kafkabatch.Record{Key: []byte("key")})))
	f.Fuzz(func(t *testing.T, stored []byte) {
		e, err := entry.Parse(stored)
		if err != nil {
			if !errors.Is(err, entry.ErrUnreadable) {
				t.Fatal(err)
			}
			return
		}
		if key := e.AppendKey([]byte("kept")); !bytes.HasPrefix(key, []byte("kept")) || e.Messages() < 1 {
			t.Fatalf("the key is %q, with %d messages", key, e.Messages())
		}
		e.DeliverAt()
		e.ChunkOf()
		e.Sequence()
		e.PublishTime()
		const magicAndChecksum = 6 // Without them, the body gets a checksum that fits.
		checkAdmitted(t, e.Body()[magicAndChecksum:])
	})
}

func checkAdmitted(t *testing.T, body []byte) {
	var m pulsarwire.Metadata
	checked, crc, err := pulsarwire.OpenBody(body)
	if err != nil || m.Scan(checked) != nil {
		return
	}
	built := entry.FromPulsar(make([]byte, entry.PulsarSize(checked)), checked, crc, &m)
	built.Stamp(1, 2, 3)
	e, err := entry.Parse(built)
	if err != nil {
		t.Fatal(err)
	}
	if served, _, err := pulsarwire.OpenBody(e.Body()); err != nil || !bytes.Equal(served, checked) {
		t.Fatalf("%x is served as %x, %v", checked, served, err)
	}
	got := [...]any{e.Index(), e.BrokerTime(), e.ProducerTime(), e.Messages(), e.Is(entry.Batch), e.Is(entry.Chunk), e.DeliverAt()}
	want := [...]any{int64(1), int64(2), int64(3), int(m.Messages), m.Batch, m.Chunks > 1, max(m.DeliverAt, 0)}
	if got != want {
		t.Fatalf("the entry says %v, want %v", got, want)
	}
	if m.OrderingKey != nil && !bytes.Equal(e.AppendKey(nil), m.OrderingKey) {
		t.Fatalf("the key is %q, want %q", e.AppendKey(nil), m.OrderingKey)
	}
}
