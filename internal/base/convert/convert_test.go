package convert_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"

	"geminga/internal/base/convert"
	"geminga/internal/base/entry"
	"geminga/internal/base/entry/entrytest"
	"geminga/internal/base/fuzztest"
	"geminga/internal/base/wire/kafkabatch"
	"geminga/internal/base/wire/pulsarbatch"
	"geminga/internal/base/wire/pulsarwire"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
)

const maxMessageSize = 1 << 20

type failer interface{ Fatal(...any) }

func must(t failer, err error) {
	if err != nil {
		t.Fatal(err)
	}
}

func stamped(e entry.Entry) entry.Entry {
	e.Stamp(100, 1<<41, e.ProducerTime())
	return e
}

// asPulsar converts an entry, and opens it as a client would.
func asPulsar(t failer, e entry.Entry) (entry.Entry, *pb.MessageMetadata, []pulsarbatch.Message) {
	converted, err := convert.ToPulsar(e, maxMessageSize)
	must(t, err)
	checked, _, err := pulsarwire.OpenBody(converted.Body())
	must(t, err)
	must(t, new(pulsarwire.Metadata).Scan(checked))
	metadata, payload, err := pulsarbatch.Split(checked)
	must(t, err)
	messages, err := pulsarbatch.Unpack(metadata, payload)
	must(t, err)
	return converted, metadata, messages
}

func listed(t failer, b kafkabatch.Batch, withHeaders bool) (list []string) {
	must(t, b.Records(func(r kafkabatch.Record) error {
		line := fmt.Sprintf("%d@%d %s=%s", b.BaseOffset()+int64(r.OffsetDelta), r.Timestamp, quoted(r.Key), quoted(r.Value))
		for name, value := range r.Headers.All() {
			if withHeaders {
				line += fmt.Sprintf(" %s:%s", name, quoted(value))
			}
		}
		list = append(list, line)
		return nil
	}))
	return list
}

func quoted(b []byte) string {
	if b == nil {
		return "null"
	}
	return fmt.Sprintf("%q", b)
}

// headersOf recovers a record's headers as the documentation says.
func headersOf(t failer, m pulsarbatch.Message) (headers []string) {
	names := map[string]bool{}
	for _, p := range m.Metadata.GetProperties() {
		if names[p.GetKey()] || !utf8.ValidString(p.GetKey()) || !utf8.ValidString(p.GetValue()) {
			t.Fatal("a property repeats, or is not text: ", p)
		}
		names[p.GetKey()] = true
		if headers = append(headers, p.GetKey()+":"+quoted([]byte(p.GetValue()))); p.GetKey() != convert.HeadersProperty {
			continue
		}
		headers = nil
		for pair := range strings.SplitSeq(p.GetValue(), "&") {
			name, value, notNull := strings.Cut(pair, "=")
			name, nameErr := url.QueryUnescape(name)
			value, err := url.QueryUnescape(value)
			must(t, errors.Join(nameErr, err))
			headers = append(headers, name+":"+map[bool]string{true: quoted([]byte(value)), false: "null"}[notNull])
		}
	}
	return headers
}

func TestRecordsCrossToPulsarAndBackWithNothingLost(t *testing.T) {
	nullable := rapid.OneOf(rapid.Just[[]byte](nil), rapid.SliceOfN(rapid.Byte(), 0, 20), rapid.SliceOfN(rapid.ByteRange(' ', '~'), 0, 5))
	name := rapid.OneOf(rapid.StringMatching(`[a-z]{0,2}`), rapid.SampledFrom([]string{"\xff", "é&=", convert.HeadersProperty}))
	rapid.Check(t, func(t *rapid.T) {
		records := make([]kafkabatch.Record, rapid.IntRange(1, 4).Draw(t, "records"))
		headers, removed := make([][]string, len(records)), make([]bool, len(records))
		for i := range records {
			records[i] = kafkabatch.Record{Timestamp: rapid.Int64Range(1, 1<<50).Draw(t, "time"), Key: nullable.Draw(t, "key"), Value: nullable.Draw(t, "value")}
			for range rapid.IntRange(0, 25).Draw(t, "headers") {
				name, value := name.Draw(t, "name"), nullable.Draw(t, "header")
				records[i].Headers.Add(name, value)
				headers[i] = append(headers[i], name+":"+quoted(value))
			}
			removed[i] = rapid.IntRange(0, 3).Draw(t, "removed") == 3
		}
		e := stamped(entrytest.Kafka(kafkabatch.Codec(rapid.IntRange(0, 4).Draw(t, "codec")), records...))
		left, err := e.Kafka().Filter(func(r kafkabatch.Record) bool { return !removed[r.OffsetDelta] })
		must(t, err)

		converted, _, messages := asPulsar(t, e.WithKafka(left))
		if len(messages) != len(records) {
			t.Fatalf("%d messages", len(messages))
		}
		for i, m := range messages {
			if m.Metadata.GetCompactedOut() != removed[i] || !removed[i] && !slices.Equal(headersOf(t, m), headers[i]) || !utf8.ValidString(m.Metadata.GetPartitionKey()) {
				t.Fatalf("message %d is %v, want the headers %q", i, m.Metadata, headers[i])
			}
		}
		back, obstacle := convert.ToKafka(converted, 0)
		if got, want := listed(t, back, false), listed(t, left, false); obstacle != nil || !slices.Equal(got, want) || back.Span() != len(records) {
			t.Fatalf("got %q and %v, want %q", got, obstacle, want)
		}
	})
}

func TestPropertiesHaveTheLastValueAsText(t *testing.T) {
	var r kafkabatch.Record
	r.Headers.Add("twice", []byte("first"))
	r.Headers.Add("binary", []byte{0xff, 0})
	r.Headers.Add("null", nil)
	r.Headers.Add("twice", []byte("last"))
	_, _, messages := asPulsar(t, stamped(entrytest.Kafka(kafkabatch.Uncompressed, r)))
	var got []string
	for _, p := range messages[0].Metadata.GetProperties() {
		got = append(got, p.GetKey()+":"+p.GetValue())
	}
	if want := []string{"twice:last", "binary:/wA=", "null:", "kafka.headers:twice=first&binary=%FF%00&null&twice=last"}; !slices.Equal(got, want) {
		t.Fatalf("got %q, want %q", got, want)
	}
}

// joined returns an entry whose payload is compressed as its metadata says.
func joined(t failer, metadata *pb.MessageMetadata, plain []byte) entry.Entry {
	metadata.ProducerName, metadata.SequenceId, metadata.PublishTime = new("p"), new(uint64(0)), new(uint64(50))
	checked, err := pulsarbatch.Join(metadata, plain)
	must(t, err)
	_, payload, err := pulsarbatch.Split(checked)
	must(t, err)
	return stamped(entrytest.New(string(payload), metadata))
}

func TestMessagesCrossToKafka(t *testing.T) {
	properties := []*pb.KeyValue{{Key: new("p"), Value: new("")}}
	var plain []byte
	for _, m := range []pulsarbatch.Message{
		{Metadata: &pb.SingleMessageMetadata{PartitionKey: new("/w=="), PartitionKeyB64Encoded: new(true), EventTime: new(uint64(7))}, Payload: []byte("v")},
		{Metadata: &pb.SingleMessageMetadata{CompactedOut: new(true)}},
		{Metadata: &pb.SingleMessageMetadata{PartitionKey: new(""), NullValue: new(true), Properties: properties}},
		{Metadata: &pb.SingleMessageMetadata{OrderingKey: []byte("o")}},
	} {
		var err error
		plain, err = pulsarbatch.Append(plain, m)
		must(t, err)
	}
	for codec := range pb.CompressionType(5) {
		for want, e := range map[string]entry.Entry{
			`100@7 "\xff"="v"; 102@50 ""=null p:""; 103@50 null="" pulsar.ordering_key:"o"`: joined(t, &pb.MessageMetadata{Compression: &codec, NumMessagesInBatch: new(int32(4)), PartitionKey: new("outer")}, plain),

			`100@9 "k"="alone" p:""`: joined(t, &pb.MessageMetadata{Compression: &codec, PartitionKey: new("k"), EventTime: new(uint64(9)), Properties: properties}, []byte("alone")),
			`100@50 "k"=null`:        joined(t, &pb.MessageMetadata{Compression: &codec, PartitionKey: new("k"), NullValue: new(true)}, nil),
			`100@50 null=""`:         joined(t, &pb.MessageMetadata{Compression: &codec}, nil),
		} {
			b, obstacle := convert.ToKafka(e, 3)
			if got := strings.Join(listed(t, b, true), "; "); got != want || obstacle != nil || b.LeaderEpoch() != 3 {
				t.Errorf("with %v: got %s and %v, want %s", codec, got, obstacle, want)
			}
		}
	}
}

// Java's client compresses even nothing, here into one LZ4 token.
func TestACompressedTombstoneCrosses(t *testing.T) {
	for codec, payload := range map[pb.CompressionType]string{pb.CompressionType_LZ4: "\x00", pb.CompressionType_ZSTD: "\x28\xb5\x2f\xfd\x20\x00\x01\x00\x00"} {
		e := entrytest.New(payload, &pb.MessageMetadata{Compression: &codec, UncompressedSize: new(uint32(0)), PartitionKey: new("k"), NullValue: new(true)})
		b, obstacle := convert.ToKafka(stamped(e), 0)
		if got := listed(t, b, true); !slices.Equal(got, []string{`100@1 "k"=null`}) {
			t.Errorf("with %v: got %q and %v", codec, got, obstacle)
		}
	}
}

func TestAMessageOfCountlessPropertiesIsNotOpened(t *testing.T) {
	const property, payloadSize = "\x0a\x04\x0a\x00\x12\x00", "\x18\x00"
	single := strings.Repeat(property, 1<<20) + payloadSize
	plain := append(binary.BigEndian.AppendUint32(nil, uint32(len(single))), single...)
	e := joined(t, &pb.MessageMetadata{Compression: pb.CompressionType_LZ4.Enum(), NumMessagesInBatch: new(int32(1))}, plain)
	fuzztest.AllocatesAtMost(t, 2*len(plain), func() {
		if _, obstacle := convert.ToKafka(e, 0); obstacle == nil || obstacle.Reason != convert.Undecodable {
			t.Errorf("got %v", obstacle)
		}
	})
}

func TestWhatCannotCrossIsNamedAndSpanned(t *testing.T) {
	for want, metadata := range map[convert.Reason]*pb.MessageMetadata{
		convert.Encrypted:   {NumMessagesInBatch: new(int32(3)), EncryptionKeys: []*pb.EncryptionKeys{{Key: new("k"), Value: []byte("v")}}},
		convert.Chunked:     {Uuid: new("u"), ChunkId: new(int32(0)), NumChunksFromMsg: new(int32(2))},
		convert.Marker:      {MarkerType: new(int32(10))},
		convert.Undecodable: {NumMessagesInBatch: new(int32(3))},
	} {
		e := stamped(entrytest.New("payload", metadata))
		b, obstacle := convert.ToKafka(e, 0)
		if obstacle == nil || obstacle.Reason != want || b.Count() != 0 || b.BaseOffset() != 100 || b.Span() != e.Messages() {
			t.Errorf("got %x and %v, want %s", b, obstacle, want)
		}
	}
}

func TestLargeEntriesStayWithinClientsLimits(t *testing.T) {
	fits := func(e entry.Entry) error {
		b, summary, err := kafkabatch.Check(e.Body())
		must(t, err)
		return convert.FitsPulsar(b, summary, maxMessageSize)
	}
	value := bytes.Repeat([]byte("compressible"), maxMessageSize/5)
	e := stamped(entrytest.Kafka(kafkabatch.LZ4, kafkabatch.Record{Value: value}))
	must(t, fits(e))
	converted, _, messages := asPulsar(t, e)
	if len(converted) > maxMessageSize || !bytes.Equal(messages[0].Payload, value) {
		t.Fatalf("it has %d bytes, and its value %d", len(converted), len(messages[0].Payload))
	}
	if back, obstacle := convert.ToKafka(converted, 0); len(back) > maxMessageSize || obstacle != nil {
		t.Fatalf("it comes back with %d bytes and %v", len(back), obstacle)
	}

	noise := make([]byte, maxMessageSize*3/4)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	must(t, fits(entrytest.Kafka(kafkabatch.Uncompressed, kafkabatch.Record{Value: noise})))
	if err := fits(entrytest.Kafka(kafkabatch.Uncompressed, kafkabatch.Record{Key: noise})); !errors.Is(err, kafkabatch.ErrTooLarge) {
		t.Fatalf("a key that doubles in size gives %v", err)
	}
}

// Whatever a Pulsar producer may store gives a sound batch of the entry's span.
func FuzzToKafka(f *testing.F) {
	single, err := pulsarbatch.Append(nil, pulsarbatch.Message{Metadata: &pb.SingleMessageMetadata{PartitionKey: new("k")}, Payload: []byte("v")})
	must(f, err)
	for codec := range pb.CompressionType(5) {
		f.Add(joined(f, &pb.MessageMetadata{Compression: &codec, NumMessagesInBatch: new(int32(1))}, single).Checked())
		f.Add(joined(f, &pb.MessageMetadata{Compression: &codec}, single).Checked())
	}
	f.Fuzz(func(t *testing.T, checked []byte) {
		var m pulsarwire.Metadata
		if m.Scan(checked) != nil {
			return
		}
		e := stamped(entry.FromPulsar(make([]byte, entry.PulsarSize(checked)), checked, 0, &m))
		b, obstacle := convert.ToKafka(e, 0)
		if records := listed(t, b, true); b.Span() != e.Messages() || obstacle != nil && len(records) > 0 {
			t.Fatalf("%d messages give %q over %d offsets, with %v", e.Messages(), records, b.Span(), obstacle)
		}
	})
}

func BenchmarkConversion(b *testing.B) {
	var records []kafkabatch.Record
	for i := range 1000 {
		records = append(records, kafkabatch.Record{Timestamp: 1 << 40, Key: fmt.Append(nil, i), Value: make([]byte, 100)})
	}
	kafka := stamped(entrytest.Kafka(kafkabatch.Uncompressed, records...))
	pulsar, _, _ := asPulsar(b, kafka)
	b.Run("ToPulsar", func(b *testing.B) {
		for b.Loop() {
			_, _ = convert.ToPulsar(kafka, maxMessageSize)
		}
	})
	b.Run("ToKafka", func(b *testing.B) {
		for b.Loop() {
			convert.ToKafka(pulsar, 0)
		}
	})
}
