package codec

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"hash/crc32"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"pgregory.net/rapid"

	"geminga/internal/base/wire/bookiewire"
)

func entry(id int64, size int) bookiewire.Entry {
	e := bookiewire.Entry{Ledger: 7, ID: id, LAC: id - 1, Length: 99, Payload: bytes.Repeat([]byte{byte(id)}, size)}
	e.Seal()
	return e
}

func samples() []Message {
	return []Message{
		{Kind: Hello, Lane: 2, Cluster: "c", Bookie: "b"},
		{Kind: Welcome, Limit: 5 << 20},
		{Kind: Add, ID: 1, Flags: FlagRecovery, Ledger: 7, Entries: []bookiewire.Entry{entry(1, 3), entry(4, 0)}},
		{Kind: Read, ID: 2, Flags: FlagFence, Ledger: 7, First: 1, Last: 2, Limit: -3},
		{Kind: List, ID: 3, Ledger: 7, First: 1, Last: 2},
		{Kind: Fence, ID: 4, Ledger: 7},
		{Kind: Delete, ID: 5, Ledger: 7},
		{Kind: Done, ID: 6, Count: 9},
		{Kind: Failed, ID: 7, Code: 5, Text: "why"},
		{Kind: Entries, ID: 8, Ledger: 7, Entries: []bookiewire.Entry{entry(2, 1)}},
		{Kind: Holding, ID: 9, First: 1, Last: 2, LAC: -1, Bits: []byte{5}},
		{Kind: Fenced, ID: 10, LAC: -1},
	}
}

func encode(messages ...Message) []byte {
	var buf bytes.Buffer // It never fails.
	w := NewWriter(&buf, func(int) {})
	for i := range messages {
		_ = w.Write(&messages[i])
	}
	_ = w.Flush()
	return buf.Bytes()
}

// decode returns the messages of each frame that comes before the first error.
func decode(stream []byte) (frames [][]Message, err error) {
	r := NewReader(bytes.NewReader(stream))
	for {
		header, err := r.Header(4 << 20)
		if err != nil {
			return frames, err
		}
		frame, err := r.Body(header)
		if err != nil {
			return frames, err
		}
		var messages []Message
		for m := (Message{}); frame.Next(&m); {
			messages = append(messages, m)
		}
		if frame.Err() != nil {
			return frames, frame.Err()
		}
		frames = append(frames, messages)
	}
}

func TestMessagesSurviveAnyFraming(t *testing.T) {
	sizes := rapid.SampledFrom([]int{0, 1, copyBelow - 1, copyBelow, FrameTarget / 3, FrameTarget, writeStep + 1})
	add := rapid.Custom(func(t *rapid.T) Message {
		m := Message{Kind: Add, ID: rapid.Uint64().Draw(t, "id"), Ledger: 7}
		for id, size := range rapid.SliceOfN(sizes, 1, 4).Draw(t, "sizes") {
			m.Entries = append(m.Entries, entry(int64(id), size))
		}
		return m
	})
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.SliceOfN(rapid.OneOf(rapid.SampledFrom(samples()), add), 1, 12).Draw(t, "messages")
		frames, err := decode(encode(want...))
		if !errors.Is(err, io.EOF) || !reflect.DeepEqual(slices.Concat(frames...), want) {
			t.Fatalf("the messages changed; decoding ended with %v", err)
		}
		for _, frame := range frames {
			if size := len(encode(frame...)) - headerSize; size > FrameTarget && len(frame) > 1 {
				t.Fatalf("a frame of %d messages has %d bytes", len(frame), size)
			}
		}
	})
}

func TestBytesAreAsDocumented(t *testing.T) {
	want := strings.Join(strings.Fields(`
		01 0000000000000000 02 00000001 63 00000001 62
		02 0000000000000000 0000000000500000
		03 0000000000000001 01 0000000000000007 00000000
		04 0000000000000002 04 0000000000000007 0000000000000001 0000000000000002 fffffffffffffffd
		05 0000000000000003 0000000000000007 0000000000000001 0000000000000002
		06 0000000000000004 0000000000000007
		07 0000000000000005 0000000000000007
		08 0000000000000006 00000009
		09 0000000000000007 05 00000003 776879
		0a 0000000000000008 0000000000000007 00000000
		0b 0000000000000009 00 0000000000000001 0000000000000002 ffffffffffffffff 00000001 05
		0c 000000000000000a ffffffffffffffff`), "")
	messages := samples()
	for i := range messages {
		messages[i].Entries = nil
	}
	body, _ := hex.DecodeString(want)
	if got := encode(messages...); !bytes.Equal(got, framed(body, 0)) {
		t.Errorf("got  %x\nwant %x", got, framed(body, 0))
	}
	for code, kind := range []error{
		bookiewire.ErrUnavailable, bookiewire.ErrFull, bookiewire.ErrUnavailable,
		bookiewire.ErrDamaged, bookiewire.ErrFenced, bookiewire.ErrAbsent, bookiewire.ErrUnavailable,
	} {
		if got := Code(code).Kind(); got.Error() != kind.Error() {
			t.Errorf("code %d is %q, want %q", code, got, kind)
		}
	}
}

func TestDamagedFrameYieldsNothing(t *testing.T) {
	good := encode(samples()...)
	for bit := range 8 * len(good) {
		bad := slices.Clone(good)
		bad[bit/8] ^= 1 << (bit % 8)
		if frames, err := decode(bad); len(frames) > 0 || !errors.Is(err, ErrGarbled) {
			t.Fatalf("with bit %d flipped: %d frames, %v", bit, len(frames), err)
		}
	}
	for size := range len(good) {
		if frames, _ := decode(good[:size]); len(frames) > 0 {
			t.Fatalf("%d of %d bytes passed for a frame", size, len(good))
		}
	}
}

func TestHoldingSurvives(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		first := rapid.Uint64Range(0, 1<<62).Draw(t, "first")
		ids := rapid.SliceOf(rapid.Uint64Range(first, first+bookiewire.MaxListSpan-1)).Draw(t, "ids")
		want := bookiewire.Holding{Entries: roaring64.BitmapOf(ids...), Last: 5, LAC: 4}
		m, err := HoldingMessage(want)
		if err != nil {
			t.Fatal(err)
		}
		frames, _ := decode(encode(m))
		if got := frames[0][0].Holding(); !got.Entries.Equals(want.Entries) || got.Last != 5 || got.LAC != 4 {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
	if _, err := HoldingMessage(bookiewire.Holding{Entries: roaring64.BitmapOf(0, bookiewire.MaxListSpan)}); err == nil {
		t.Error("a list past the limit was encoded")
	}
}

func TestLongErrorIsCutAndKeepsItsKind(t *testing.T) {
	m := Failure(1, errors.Join(errors.New("x"+strings.Repeat("é", maxErrorText)), bookiewire.ErrFenced))
	if len(m.Text) > maxErrorText || !utf8.ValidString(m.Text) || !errors.Is(m.Code.Kind(), bookiewire.ErrFenced) {
		t.Errorf("got %d bytes of the kind %q", len(m.Text), m.Code.Kind())
	}
}

// framed puts a valid header before any body.
func framed(body []byte, entries uint32) []byte {
	head := binary.BigEndian.AppendUint32(nil, uint32(len(body)))
	head = binary.BigEndian.AppendUint32(head, entries)
	head = binary.BigEndian.AppendUint32(head, crc32.Checksum(body, castagnoli))
	return append(binary.BigEndian.AppendUint32(head, crc32.Checksum(head, castagnoli)), body...)
}

// FuzzDecode supplies the checksums, which would otherwise stop every input.
func FuzzDecode(f *testing.F) {
	for _, m := range samples() {
		body := encode(m)[headerSize:]
		f.Add(body, uint32(len(m.Entries)))
		f.Add(body[:len(body)-1], uint32(len(m.Entries)))
		f.Add(body, uint32(0))
	}
	f.Add(encode(samples()...)[headerSize:], uint32(3))
	f.Add([]byte{}, uint32(1<<31))
	f.Fuzz(func(t *testing.T, body []byte, entries uint32) {
		if len(body) > FrameTarget {
			t.Skip()
		}
		stream := framed(body, entries)
		frames, err := decode(stream)
		if len(frames) == 0 {
			if !errors.Is(err, ErrGarbled) {
				t.Fatalf("refused with %v", err)
			}
			return
		}
		if again := encode(frames[0]...); len(body) > 0 && !bytes.Equal(again[headerSize:], body) {
			t.Fatalf("%x was taken for %x", body, again[headerSize:])
		}
		_, err = NewReader(bytes.NewReader(append([]byte(magic+"\x01"), stream...))).Handshake()
		if (err == nil) != (len(frames[0]) == 1 && len(body) <= maxHandshake) {
			t.Fatalf("as a handshake, %d messages gave %v", len(frames[0]), err)
		}
	})
}
