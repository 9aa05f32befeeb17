package browse

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"

	"geminga/internal/base/entry"
	"geminga/internal/base/wire/pulsarbatch"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/front/view"
	"geminga/internal/topics/payload"
	"geminga/internal/topics/schema"
)

// log is the entries of ledger 1.
type log []entry.Entry

func (l *log) add(t *testing.T, flags entry.Flags, m *pb.MessageMetadata, plain []byte) {
	m.ProducerName, m.SequenceId, m.PublishTime = new("p"), new(uint64), new(uint64)
	checked, err := pulsarbatch.Join(m, plain)
	if err != nil {
		t.Fatal(err)
	}
	e, index := entry.Entry(make([]byte, entry.HeaderSize)), int64(0)
	if n := len(*l); n > 0 {
		index = (*l)[n-1].Index() + int64((*l)[n-1].Messages())
	}
	e.Init(entry.Pulsar, flags, int(m.GetNumMessagesInBatch()), 0)
	e.Stamp(index, 0, 0)
	*l = append(*l, e.WithChecked(checked))
}

func batchOf(t *testing.T, values ...string) (plain []byte) {
	for _, value := range values {
		var err error
		if plain, err = pulsarbatch.Append(plain, pulsarbatch.Message{Metadata: &pb.SingleMessageMetadata{CompactedOut: new(value == "")}, Payload: []byte(value)}); err != nil {
			t.Fatal(err)
		}
	}
	return plain
}

// pages follows the tokens from one end to the other, and returns the pages in the log's order.
func (l log) pages(t *testing.T, backward bool, limit int) (pages []view.Messages) {
	place := Place{Point{ID: entry.Earliest}, backward}
	if backward {
		place.ID = entry.Latest
	}
	for {
		p := NewPage(Options{
			From: place, Limit: limit, MaxBytes: MaxText, Decoder: func(schema.Version) *payload.Decoder { return &payload.Decoder{} },
			Oldest: entry.ID{Ledger: 1}, Next: entry.ID{Ledger: 1, Entry: int64(len(l))},
		})
		entries := slices.All(l)
		if backward {
			entries = slices.Backward(l)
		}
		for i, e := range entries {
			id := entry.ID{Ledger: 1, Entry: int64(i)}
			if side := id.Compare(place.ID); (side == 0 || side < 0 == backward) && !p.Add(id, e) {
				break
			}
		}
		page := p.Finish()
		token, ended := page.Newer, page.AtEnd
		if pages = append(pages, page); backward {
			token, ended = page.Older, page.Older == ""
		}
		if ended && backward {
			slices.Reverse(pages)
		}
		if ended {
			return pages
		}
		next, err := ParseToken(token)
		if err != nil || next == place {
			t.Fatalf("the page from %s leads to %q: %v", place, token, err)
		}
		place = next
	}
}

func TestPagesShowEachMessageOnceWhateverLiesBetween(t *testing.T) {
	var l log
	l.add(t, entry.Batch, &pb.MessageMetadata{NumMessagesInBatch: new(int32(4))}, batchOf(t, "a", "", "b", "c"))
	for range maxEntries + 1 {
		l.add(t, entry.Marker, &pb.MessageMetadata{}, nil)
	}
	l.add(t, entry.Batch, &pb.MessageMetadata{NumMessagesInBatch: new(int32(3))}, batchOf(t, "cut", "short"))
	l.add(t, entry.Encrypted, &pb.MessageMetadata{EncryptionKeys: []*pb.EncryptionKeys{{Key: new("k"), Value: []byte{1}}}}, []byte("sealed"))
	l.add(t, entry.Chunk, &pb.MessageMetadata{NumChunksFromMsg: new(int32(2)), ChunkId: new(int32(1))}, []byte("half"))
	l.add(t, 0, &pb.MessageMetadata{NullValue: new(true)}, nil)
	l.add(t, 0, &pb.MessageMetadata{}, nil)
	want := []string{
		"1:0:0 1 ", "1:0:2 1 ", "1:0:3 1 ", "1:10002 24 the batch cannot be opened: its metadata runs past its end",
		"1:10003 6 it is encrypted", "1:10004 4 it is chunk 2 of 2", "1:10005 -1 ", "1:10006 0 ",
	}
	for _, backward := range []bool{false, true} {
		for _, limit := range []int{1, 2, 500} {
			var got []string
			for _, page := range l.pages(t, backward, limit) {
				for _, m := range page.Messages {
					size := -1
					if m.Value != nil {
						size = m.Value.Size
					}
					got = append(got, fmt.Sprintf("%s %d %s", m.ID, size, m.Opaque))
				}
			}
			if !slices.Equal(got, want) {
				t.Errorf("backward %t, %d at a time: got %q", backward, limit, got)
			}
		}
	}
}

func TestAPageOfLargeMessagesEndsEarly(t *testing.T) {
	var l log
	large := strings.Repeat("x", MaxText+1)
	l.add(t, entry.Batch, &pb.MessageMetadata{NumMessagesInBatch: new(int32(3))}, batchOf(t, large, large, large))
	l.add(t, 0, &pb.MessageMetadata{Properties: []*pb.KeyValue{{Key: new("large"), Value: &large}, {Key: new("small"), Value: new("")}}}, nil)
	pages := l.pages(t, false, 500)
	if len(pages) != 2 || len(pages[0].Messages) != 2 || len(pages[1].Messages) != 2 {
		t.Fatalf("got %d pages, the first with %d messages", len(pages), len(pages[0].Messages))
	}
	if v, m := pages[1].Messages[0].Value, pages[1].Messages[1]; !v.Truncated || len(v.Text) != MaxText || m.PropertiesOmitted != 1 || len(m.Properties) != 1 {
		t.Errorf("got %d bytes of text, and %d properties with %d left out", len(v.Text), len(m.Properties), m.PropertiesOmitted)
	}
}

// Each of these payloads fills most of its text before it proves wrong, and then shows as a few bytes.
func TestAPageOfFailedDecodingsEndsEarly(t *testing.T) {
	avro, err := schema.ParseType("AVRO")
	if err != nil {
		t.Fatal(err)
	}
	nulls := payload.New(schema.Schema{Type: avro, Data: []byte(`{"type": "array", "items": "null"}`)})
	var l log
	costly := string(binary.AppendVarint(nil, MaxText/6))
	l.add(t, entry.Batch, &pb.MessageMetadata{NumMessagesInBatch: new(int32(100))}, batchOf(t, slices.Repeat([]string{costly}, 100)...))
	p := NewPage(Options{Limit: 500, MaxBytes: MaxText, Decoder: func(schema.Version) *payload.Decoder { return nulls }, Next: entry.ID{Ledger: 2}})
	p.Add(entry.ID{Ledger: 1}, l[0])
	if page := p.Finish(); len(page.Messages) != 3 || page.Messages[0].Value.Problem == "" || page.AtEnd || page.Newer != "newer:1:0:3" {
		t.Errorf("got %d messages, and then %q", len(page.Messages), page.Newer)
	}
}
