package cursor

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"google.golang.org/protobuf/proto"

	"geminga/internal/topics/cursor/cursorpb"
)

const (
	// A chunk's bitmap spans this many ordinals, and so takes at most 256 KiB.
	chunkSpan = 1 << 21
	// chunkPartialBytes is where a chunk of partial acknowledgements is cut.
	chunkPartialBytes = 256 << 10
	// maxChanged bounds the list of changes between saves. Past it, the next
	// save is a snapshot. So a cursor that is never saved costs no more.
	maxChanged = 1 << 17
	// maxOrdinal is beyond any partition, and far enough from overflow.
	maxOrdinal = 1 << 62
)

// saving tracks the difference between a cursor and its stored form.
type saving struct {
	changed   []int64 // Entries acknowledged, wholly or partly, or given back since the last save.
	rewritten bool    // No delta leads from the last save to the present.
	inFlight  int64   // First, in the save under way.
	durable   int64   // First, in the last save that finished.
}

func (s *saving) note(ordinal int64) {
	switch {
	case s.rewritten:
	case len(s.changed) == maxChanged:
		s.changed, s.rewritten = nil, true
	default:
		s.changed = append(s.changed, ordinal)
	}
}

// Hold is the lowest entry that the subscription may need, now or after a
// crash. Trimming stops there.
func (c *Cursor) Hold() int64 { return min(c.first, c.inFlight, c.durable) }

// Changes starts a save of what changed since the last. If whole is set, the
// chunks are a snapshot, which replaces all that came before.
func (c *Cursor) Changes() (chunks [][]byte, whole bool) {
	if c.rewritten {
		return c.Snapshot(), true
	}
	var acked roaring64.Bitmap
	var partial, redelivered []int64
	for _, ordinal := range c.changed {
		if ordinal < c.first {
			continue // First covers it, as it does most by now.
		}
		if c.partial[ordinal] != nil {
			partial = append(partial, ordinal)
		} else if c.acked.Contains(uint64(ordinal)) {
			acked.Add(uint64(ordinal))
		}
		if c.redeliveries[ordinal] > 0 {
			redelivered = append(redelivered, ordinal)
		}
	}
	return c.save(&acked, partial, redelivered), false
}

// Snapshot starts a save of the whole cursor.
func (c *Cursor) Snapshot() (chunks [][]byte) {
	return c.save(c.acked.Clone(), slices.Collect(maps.Keys(c.partial)), slices.Collect(maps.Keys(c.redeliveries)))
}

// Essentials is Snapshot without the redelivery counts.
func (c *Cursor) Essentials() (chunks [][]byte) {
	return c.save(c.acked.Clone(), slices.Collect(maps.Keys(c.partial)), nil)
}

// Position is Snapshot without anything above First.
func (c *Cursor) Position() (chunks [][]byte) { return c.save(roaring64.New(), nil, nil) }

// Saved notes that the last save to start is durable.
func (c *Cursor) Saved() { c.durable = c.inFlight }

// save encodes at least one chunk. It uses up its arguments.
func (c *Cursor) save(acked *roaring64.Bitmap, partial, redelivered []int64) (chunks [][]byte) {
	c.changed, c.rewritten, c.inFlight = nil, false, c.first
	slices.Sort(partial)
	slices.Sort(redelivered)
	partial, redelivered = slices.Compact(partial), slices.Compact(redelivered)
	for len(chunks) == 0 || !acked.IsEmpty() || len(partial) > 0 || len(redelivered) > 0 {
		chunk := &cursorpb.Acks{FirstUnacked: c.first, Entries: cutSpan(acked)}
		for size := 0; size < chunkPartialBytes && len(partial) > 0; partial = partial[1:] {
			set := c.partial[partial[0]]
			chunk.Partial = append(chunk.Partial, &cursorpb.PartialAck{Ordinal: partial[0], Unacked: set})
			size += 16 + 8*len(set)
		}
		redelivered = c.cutRedelivered(chunk, redelivered)
		chunks = append(chunks, must(proto.Marshal(chunk)))
	}
	return chunks
}

// cutSpan removes the lowest span of the bitmap, and returns it encoded.
func cutSpan(acked *roaring64.Bitmap) []byte {
	if acked.IsEmpty() {
		return nil
	}
	from := acked.Minimum()
	span := roaring64.New()
	span.AddRange(from, from+chunkSpan)
	span.And(acked)
	acked.RemoveRange(from, from+chunkSpan)
	span.RunOptimize()
	return must(span.ToBytes())
}

// must is for encoders that write numbers to memory, and cannot fail.
func must(encoded []byte, err error) []byte {
	if err != nil {
		panic(fmt.Sprintf("cursor: encode: %v", err))
	}
	return encoded
}

// Load rebuilds a cursor that started at first from its saved chunks: those of
// its last snapshot, if whole is set, and of every save since.
func Load(first int64, chunks [][]byte, whole bool) (*Cursor, error) {
	if whole {
		first = 0 // A reset may have gone back past the start.
	}
	c := New(first)
	for _, chunk := range chunks {
		if err := c.merge(chunk); err != nil {
			return nil, fmt.Errorf("unreadable cursor: %w", err)
		}
	}
	c.saving = saving{inFlight: c.first, durable: c.first}
	return c, nil
}

func (c *Cursor) merge(chunk []byte) error {
	acks, acked, err := decodeChunk(chunk)
	if err != nil {
		return err
	}
	c.AckBelow(acks.GetFirstUnacked())
	for ordinals := acked.Iterator(); ordinals.HasNext(); {
		c.Ack(int64(ordinals.Next()))
	}
	// The bound is not applied here: what was confirmed must load, and a save
	// that a crash cut short may lack the chunks that made room for it.
	for _, partial := range acks.GetPartial() {
		if ordinal := partial.GetOrdinal(); !c.Acked(ordinal) {
			c.dropPartial(ordinal)
			c.partial[ordinal] = partial.GetUnacked()
			c.partialWords += len(partial.GetUnacked())
		}
	}
	return c.mergeRedelivered(acks)
}

// decodeChunk refuses what save could not have written.
func decodeChunk(chunk []byte) (*cursorpb.Acks, *roaring64.Bitmap, error) {
	acks, acked := &cursorpb.Acks{}, roaring64.New()
	if err := proto.Unmarshal(chunk, acks); err != nil {
		return nil, nil, err
	}
	if encoded := acks.GetEntries(); len(encoded) > 0 {
		// Unmarshalling checks only lengths, and a malformed bitmap panics in use.
		if err := cmp.Or(acked.UnmarshalBinary(encoded), acked.Validate()); err != nil {
			return nil, nil, err
		}
	}
	if acks.GetFirstUnacked() > maxOrdinal || !acked.IsEmpty() && (acked.Maximum() > maxOrdinal || acked.Maximum()-acked.Minimum() >= chunkSpan) {
		return nil, nil, errors.New("it names entries that are out of range")
	}
	for _, partial := range acks.GetPartial() {
		if partial.GetOrdinal() > maxOrdinal || !slices.ContainsFunc(partial.GetUnacked(), func(word uint64) bool { return word != 0 }) {
			return nil, nil, fmt.Errorf("the partly acknowledged entry %d is out of range, or has no message left", partial.GetOrdinal())
		}
	}
	return acks, acked, nil
}
