package pulsarwire

import (
	"bytes"
	"errors"
	"reflect"
	"runtime"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"geminga/internal/base/wire/pulsarwire/pulsarpb"
)

// A decoder is a hand-written decoder and the generated one that it must match.
type decoder struct {
	message   proto.Message
	byHand    func([]byte) (any, error)
	generated func([]byte) (any, error)
}

func newDecoder[H any, M proto.Message](decode func(*H, []byte) error, convert func(M) H) decoder {
	var zero M
	var reused H // Shows up anything that one call leaves behind for the next.
	return decoder{
		message: zero,
		byHand: func(b []byte) (any, error) {
			err := decode(&reused, b)
			got := reused
			if ids := reflect.ValueOf(&got).Elem().FieldByName("IDs"); ids.IsValid() && ids.Len() == 0 {
				ids.SetZero()
			}
			return got, err
		},
		generated: func(b []byte) (any, error) {
			m := zero.ProtoReflect().New().Interface().(M)
			err := proto.UnmarshalOptions{AllowPartial: true}.Unmarshal(b, m)
			return convert(m), err
		},
	}
}

func decoders() map[string]decoder {
	return map[string]decoder{
		"send": newDecoder((*Send).Decode, func(m *pulsarpb.CommandSend) Send {
			return Send{
				ProducerID: m.GetProducerId(), SequenceID: m.GetSequenceId(), Messages: m.GetNumMessages(),
				HighestSequenceID: m.GetHighestSequenceId(), HasHighest: m.HighestSequenceId != nil,
				Transactional: m.TxnidLeastBits != nil || m.TxnidMostBits != nil,
				Chunk:         m.GetIsChunk(), Marker: m.GetMarker(),
			}
		}),
		"flow": newDecoder((*Flow).Decode, func(m *pulsarpb.CommandFlow) Flow {
			return Flow{ConsumerID: m.GetConsumerId(), Permits: m.GetMessagePermits()}
		}),
		"ack": newDecoder((*Ack).Decode, func(m *pulsarpb.CommandAck) Ack {
			return Ack{
				ConsumerID: m.GetConsumerId(), RequestID: m.GetRequestId(), HasRequestID: m.RequestId != nil,
				Cumulative:    m.GetAckType() == pulsarpb.CommandAck_Cumulative,
				Transactional: m.TxnidLeastBits != nil || m.TxnidMostBits != nil,
				IDs:           convertIDs(m.MessageId),
			}
		}),
		"redeliver": newDecoder((*Redeliver).Decode, func(m *pulsarpb.CommandRedeliverUnacknowledgedMessages) Redeliver {
			return Redeliver{
				ConsumerID: m.GetConsumerId(), Epoch: m.GetConsumerEpoch(), HasEpoch: m.ConsumerEpoch != nil,
				IDs: convertIDs(m.MessageIds),
			}
		}),
	}
}

func convertIDs(in []*pulsarpb.MessageIdData) (out []MessageID) {
	for _, m := range in {
		id := MessageID{Ledger: int64(m.GetLedgerId()), Entry: int64(m.GetEntryId())}
		for _, word := range m.AckSet {
			id.AckSet = append(id.AckSet, uint64(word))
		}
		out = append(out, id)
	}
	return out
}

func TestDecodersMatchGeneratedCode(t *testing.T) {
	for name, d := range decoders() {
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
			b := drawEncoded(t, d.message)
			got, err := d.byHand(b)
			want, wantErr := d.generated(b)
			if err != nil || wantErr != nil || !reflect.DeepEqual(got, want) {
				t.Fatalf("got %+v, %v; want %+v, %v", got, err, want, wantErr)
			}
		}))
	}
}

func FuzzDecoders(f *testing.F) {
	f.Add(slices.Concat(number(1, 7), number(2, 1)))
	f.Add(ackOf(3, number(5, 6), nested(5, []byte{1, 2})))
	f.Add(slices.Concat(number(1, 7), nested(2, number(1, 3), number(2, 4)), number(3, 9)))
	all := decoders()
	f.Fuzz(func(t *testing.T, b []byte) {
		for name, d := range all {
			got, err := d.byHand(b)
			if err != nil {
				wantMalformed(t, err)
				continue
			}
			// Nested messages that a broker ignores are skipped, not parsed,
			// so the generated code may refuse more.
			if want, err := d.generated(b); err == nil && !reflect.DeepEqual(got, want) {
				t.Fatalf("%s: got %+v, want %+v", name, got, want)
			}
		}
	})
}

// ackOf encodes an individual ack of n ids that each carry the extra fields.
func ackOf(n int, extra ...[]byte) []byte {
	id := nested(3, number(1, 3), number(2, 4), slices.Concat(extra...))
	return slices.Concat(number(1, 7), number(2, 0), bytes.Repeat(id, n))
}

func wantMalformed(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, ErrMalformed) {
		t.Fatalf("got error %v, want ErrMalformed", err)
	}
}

func TestAckRefusesMalformedInput(t *testing.T) {
	for name, b := range map[string][]byte{
		"empty":                nil,
		"no consumer":          number(2, 0),
		"unknown type":         slices.Concat(number(1, 7), number(2, 2)),
		"text for a number":    slices.Concat(ackOf(1), nested(8)),
		"number for an id":     slices.Concat(ackOf(1), number(3, 1)),
		"id without an entry":  slices.Concat(ackOf(1), nested(3, number(1, 1), number(3, 1))),
		"truncated id":         ackOf(1)[:8],
		"truncated number":     append(ackOf(1), 0x40, 0x80),
		"truncated packed set": ackOf(1, nested(5, []byte{0x80})),
		"field zero":           append(ackOf(1), 0, 0),
		"group":                append(ackOf(1), 0x7b, 0x7c),
		"padded tag":           append(ackOf(1), 0xc0, 0x80, 0x80, 0x80, 0x80, 0, 1),
		"length of 4 GiB":      append(ackOf(1), 0x1a, 0xff, 0xff, 0xff, 0xff, 0x0f),
	} {
		t.Run(name, func(t *testing.T) { wantMalformed(t, new(Ack).Decode(b)) })
	}
}

func TestAckSetSurvivesTheNextDecode(t *testing.T) {
	var ack Ack
	var sets [][]uint64
	for word := range uint64(2) {
		if err := ack.Decode(ackOf(1, number(5, word))); err != nil {
			t.Fatal(err)
		}
		sets = append(sets, ack.IDs[0].AckSet)
	}
	if want := [][]uint64{{0}, {1}}; !reflect.DeepEqual(sets, want) {
		t.Fatalf("got %v, want %v", sets, want)
	}
}

func allocatedBy(f func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

func TestAckMemoryIsProportionalToItsSize(t *testing.T) {
	for name, b := range map[string][]byte{
		"shortest ids": ackOf(100_000),
		"empty ids":    append(ackOf(0), bytes.Repeat(nested(3), 300_000)...),
		"one long set": ackOf(1, nested(5, make([]byte, 600_000))),
		"many sets":    ackOf(1000, nested(5, make([]byte, 513))),
	} {
		if n := allocatedBy(func() { _ = new(Ack).Decode(b) }); n > 10*len(b) {
			t.Errorf("%s: %d bytes made it allocate %d", name, len(b), n)
		}
	}
}

func TestAckLetsGoOfAHugeArray(t *testing.T) {
	var ack Ack
	for _, n := range []int{maxKeptIDs + 1, 1} {
		if err := ack.Decode(ackOf(n)); err != nil || len(ack.IDs) != n {
			t.Fatalf("got %d ids, %v; want %d", len(ack.IDs), err, n)
		}
	}
	if cap(ack.IDs) > maxKeptIDs {
		t.Fatalf("kept room for %d ids", cap(ack.IDs))
	}
}
