package ledger

import (
	"math"

	"github.com/RoaringBitmap/roaring/v2/roaring64"
)

// span is the entries from first through last.
type span struct{ first, last int64 }

func noSpan() span { return span{first: math.MaxInt64, last: -1} }

func (s span) empty() bool               { return s.first > s.last }
func (s span) contains(entry int64) bool { return s.first <= entry && entry <= s.last }

// with returns the least span that covers s and some entries.
func (s span) with(entries *roaring64.Bitmap) span {
	if entries.IsEmpty() {
		return s
	}
	return span{min(s.first, int64(entries.Minimum())), max(s.last, int64(entries.Maximum()))}
}

func (s span) bitmap() *roaring64.Bitmap {
	b := roaring64.New()
	if !s.empty() {
		b.AddRange(uint64(s.first), uint64(s.last)+1)
	}
	return b
}

// census is what the bookies of a fragment say they hold of a span of its entries.
type census struct {
	quorums Quorums
	span    span
	// held is by position, and nil where the bookie did not answer.
	held []*roaring64.Bitmap
	// confirmed is the last entry known to be confirmed, and highest the last
	// that any of the bookies holds, in the span or beyond it.
	confirmed, highest int64
}

func (c census) silent() (p positions) {
	for position, held := range c.held {
		if held == nil {
			p.add(position)
		}
	}
	return p
}

// owed returns the entries that belong at a position.
func (c census) owed(position int) *roaring64.Bitmap {
	if c.quorums.Write == c.quorums.Ensemble {
		return c.span.bitmap()
	}
	owed := roaring64.New()
	for entry := c.span.first; entry <= c.span.last; entry++ {
		if c.quorums.writeSet(entry).has(position) {
			owed.Add(uint64(entry))
		}
	}
	return owed
}

// available returns the entries that some bookie holds.
func (c census) available() *roaring64.Bitmap {
	all := roaring64.New()
	for _, held := range c.held {
		if held != nil {
			all.Or(held)
		}
	}
	all.And(c.span.bitmap())
	return all
}

// gaps returns the entries that a bookie which answered lacks, and another has.
func (c census) gaps(position int) *roaring64.Bitmap {
	gaps := c.owed(position)
	if gaps.AndNot(c.held[position]); !gaps.IsEmpty() {
		gaps.And(c.available())
	}
	return gaps
}

// unfound returns the confirmed entries that no answer shows, but for those
// whose loss was accepted.
func (c census) unfound(accepted span) *roaring64.Bitmap {
	unfound := span{c.span.first, min(c.span.last, c.confirmed)}.bitmap()
	unfound.AndNot(c.available())
	if !accepted.empty() {
		unfound.RemoveRange(uint64(accepted.first), uint64(accepted.last)+1)
	}
	return unfound
}

// lost returns the unfound entries that no silent bookie may yet supply. Of
// those at the positions in gone, nothing more is expected.
func (c census) lost(accepted span, gone positions) *roaring64.Bitmap {
	lost := c.unfound(accepted)
	for position := range c.held {
		if !lost.IsEmpty() && (c.silent() &^ gone).has(position) {
			lost.AndNot(c.owed(position))
		}
	}
	return lost
}
