// Package cursor records which entries of a partition a subscription has
// acknowledged, and how often it has given each of the others back. It does no I/O.
//
// Entries are named by ordinal: their place in the partition, counted from its
// first entry ever. Ordinals have no gaps, so a cursor knows nothing of ledgers.
//
// Invariants:
//   - Every entry below First is acknowledged, and First itself is not.
//   - Acknowledgements only accumulate, except through Reset.
//   - There is no limit on the gaps between them (P3).
package cursor

import (
	"errors"
	"math/bits"
	"slices"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
)

// maxPartialWords bounds a cursor's partly acknowledged batches to 32 MiB of
// bits. Their size comes from clients, unlike that of the gaps.
const maxPartialWords = 4 << 20

// ErrTooManyPartialAcks refuses an acknowledgement that would pass the bound.
var ErrTooManyPartialAcks = errors.New("too many batches are partly acknowledged; finish acknowledging some of them first")

// Cursor is one subscription's acknowledgements.
type Cursor struct {
	first        int64
	acked        roaring64.Bitmap   // Above first.
	ceiling      int64              // Nothing in acked is this high, which spares new entries a search.
	partial      map[int64][]uint64 // Unacknowledged messages, by entry. Values are never changed in place.
	partialWords int
	redeliveries map[int64]uint32

	saving
}

// New returns a cursor that has acknowledged everything below first.
func New(first int64) *Cursor {
	return &Cursor{
		first: first, partial: map[int64][]uint64{}, redeliveries: map[int64]uint32{},
		saving: saving{inFlight: first, durable: first},
	}
}

// First is the lowest entry that is not acknowledged.
func (c *Cursor) First() int64 { return c.first }

// Acked reports whether the whole entry is acknowledged.
func (c *Cursor) Acked(ordinal int64) bool {
	return ordinal < c.first || ordinal < c.ceiling && c.acked.Contains(uint64(ordinal))
}

// NextUnacked returns the lowest unacknowledged entry at or after from.
func (c *Cursor) NextUnacked(from int64) int64 {
	from = max(from, c.first)
	for from < c.ceiling && c.acked.Contains(uint64(from)) {
		from++
	}
	return from
}

// Unacked returns a bit for each message of a partly acknowledged batch, set
// while it is unacknowledged. It is nil for any other entry, and is read-only.
func (c *Cursor) Unacked(ordinal int64) []uint64 { return c.partial[ordinal] }

// UnackedCount returns how many of an entry's messages are unacknowledged.
func (c *Cursor) UnackedCount(ordinal int64, messages int) int {
	set := c.partial[ordinal]
	if set == nil {
		return messages
	}
	count := 0
	for _, word := range set {
		count += bits.OnesCount64(word)
	}
	return min(count, messages)
}

// Backlog returns the number of unacknowledged entries below end.
func (c *Cursor) Backlog(end int64) int64 { return end - c.first - int64(c.acked.GetCardinality()) }

// UnackedAmong returns how many entries of a set are unacknowledged.
func (c *Cursor) UnackedAmong(set *roaring64.Bitmap) int64 {
	count := set.GetCardinality() - set.AndCardinality(&c.acked)
	if c.first > 0 {
		count -= set.Rank(uint64(c.first - 1))
	}
	return int64(count)
}

// End is one past the highest entry that the cursor has any record of.
func (c *Cursor) End() int64 {
	end := c.first
	if !c.acked.IsEmpty() {
		end = int64(c.acked.Maximum()) + 1
	}
	for ordinal := range c.partial {
		end = max(end, ordinal+1)
	}
	for ordinal := range c.redeliveries {
		end = max(end, ordinal+1)
	}
	return end
}

// Ack acknowledges a whole entry.
func (c *Cursor) Ack(ordinal int64) {
	switch {
	case ordinal == c.first:
		c.AckBelow(ordinal + 1)
	case ordinal > c.first && c.acked.CheckedAdd(uint64(ordinal)):
		c.ceiling = max(c.ceiling, ordinal+1)
		c.forget(ordinal)
		c.note(ordinal)
	}
}

// AckBelow acknowledges every entry below end.
func (c *Cursor) AckBelow(end int64) {
	if end <= c.first {
		return
	}
	old := c.first
	c.first = c.NextUnacked(end)
	if !c.acked.IsEmpty() {
		c.acked.RemoveRange(uint64(old), uint64(c.first))
	}
	c.forgetRange(old, c.first)
}

// AckRange acknowledges the entries from first up to end.
func (c *Cursor) AckRange(first, end int64) {
	switch {
	case first <= c.first:
		c.AckBelow(end)
	case end-first > maxChanged || c.rewritten && end > first:
		c.acked.AddRange(uint64(first), uint64(end))
		c.ceiling = max(c.ceiling, end)
		c.forgetRange(first, end)
		c.changed, c.rewritten = nil, true
	default:
		for ordinal := first; ordinal < end; ordinal++ {
			c.Ack(ordinal)
		}
	}
}

// AckPart acknowledges the messages of a batch whose bits are clear in unacked.
func (c *Cursor) AckPart(ordinal int64, unacked []uint64) error {
	if c.Acked(ordinal) {
		return nil
	}
	old := c.partial[ordinal]
	set := intersect(old, unacked)
	if len(set) == 0 {
		c.Ack(ordinal)
		return nil
	}
	if c.partialWords+len(set)-len(old) > maxPartialWords {
		return ErrTooManyPartialAcks
	}
	if !slices.Equal(set, old) {
		c.partialWords += len(set) - len(old)
		c.partial[ordinal] = set
		c.note(ordinal)
	}
	return nil
}

// Reset leaves everything below first acknowledged, and nothing else.
func (c *Cursor) Reset(first int64) {
	c.first = first
	c.acked.Clear()
	c.partial, c.partialWords, c.redeliveries = map[int64][]uint64{}, 0, map[int64]uint32{}
	c.changed, c.rewritten = nil, true
}

// intersect returns a new set without trailing zero words. A nil old is full.
func intersect(old, set []uint64) []uint64 {
	if old != nil {
		set = set[:min(len(set), len(old))]
	}
	set = slices.Clone(set)
	for i := range min(len(set), len(old)) {
		set[i] &= old[i]
	}
	for len(set) > 0 && set[len(set)-1] == 0 {
		set = set[:len(set)-1]
	}
	if len(set) < cap(set)/2 {
		return slices.Clone(set) // The bound counts only the words in use.
	}
	return set
}

func (c *Cursor) dropPartial(ordinal int64) {
	c.partialWords -= len(c.partial[ordinal])
	delete(c.partial, ordinal)
}

// forget drops what is kept only for an unacknowledged entry.
func (c *Cursor) forget(ordinal int64) {
	if len(c.partial)+len(c.redeliveries) > 0 {
		c.dropPartial(ordinal)
		delete(c.redeliveries, ordinal)
	}
}

// forgetRange walks the range or the maps, whichever is smaller.
func (c *Cursor) forgetRange(from, to int64) {
	if to-from <= int64(len(c.partial)+len(c.redeliveries)) {
		for ordinal := from; ordinal < to; ordinal++ {
			c.forget(ordinal)
		}
		return
	}
	for ordinal := range c.partial {
		if from <= ordinal && ordinal < to {
			c.dropPartial(ordinal)
		}
	}
	for ordinal := range c.redeliveries {
		if from <= ordinal && ordinal < to {
			delete(c.redeliveries, ordinal)
		}
	}
}
