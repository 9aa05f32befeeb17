package ledger

import (
	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"geminga/internal/base/wire/bookiewire"
)

// span is the entries from first through last.
type span struct{ first, last int64 }

func (s span) empty() bool { return s.first > s.last }

func (s span) bitmap() *roaring64.Bitmap {
	b := roaring64.New()
	if !s.empty() {
		b.AddRange(uint64(s.first), uint64(s.last)+1)
	}
	return b
}

// run is every step-th entry of a span, from its first. It has a step of its own
// so that it means the same under any quorums.
type run struct {
	span
	step int64
}

// runsOf steps by one lap of the ensemble if entries are striped, so that all
// which some bookies have lost makes few runs.
func (q Quorums) runsOf(entries *roaring64.Bitmap) (runs []run) {
	step := int64(1)
	if q.Write < q.Ensemble {
		step = int64(q.Ensemble)
	}
	for ids := entries.Iterator(); ids.HasNext(); {
		first := int64(ids.Next())
		if first >= step && entries.Contains(uint64(first-step)) {
			continue
		}
		last := first
		for entries.Contains(uint64(last + step)) {
			last += step
		}
		runs = append(runs, run{span{first, last}, step})
	}
	return runs
}

// entriesOf returns what some runs have within a span.
func entriesOf(runs []run, within span) *roaring64.Bitmap {
	entries := roaring64.New()
	for _, r := range runs {
		skipped := (max(within.first-r.first, 0) + r.step - 1) / r.step
		for entry := r.first + skipped*r.step; entry <= min(r.last, within.last); entry += r.step {
			entries.Add(uint64(entry))
		}
	}
	return entries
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
func (c census) owed(position int) *roaring64.Bitmap { return c.quorums.owed(c.span, position) }

func (q Quorums) owed(s span, position int) *roaring64.Bitmap {
	if q.Write == q.Ensemble {
		return s.bitmap()
	}
	owed := roaring64.New()
	for entry := s.first; entry <= s.last; entry++ {
		if q.writeSet(entry).has(position) {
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
func (c census) unfound(accepted []run) *roaring64.Bitmap {
	unfound := span{c.span.first, min(c.span.last, c.confirmed)}.bitmap()
	unfound.AndNot(c.available())
	unfound.AndNot(entriesOf(accepted, c.span))
	return unfound
}

// firstUnconfirmedGap returns the first entry past those known to be confirmed
// that no answer shows, or NoEntry.
func (c census) firstUnconfirmedGap() int64 {
	gaps := span{max(c.span.first, c.confirmed+1), c.span.last}.bitmap()
	if gaps.AndNot(c.available()); gaps.IsEmpty() {
		return bookiewire.NoEntry
	}
	return int64(gaps.Minimum())
}

// lost returns the unfound entries that no silent bookie may yet supply. Of
// those at the positions in gone, nothing more is expected.
func (c census) lost(accepted []run, gone positions) *roaring64.Bitmap {
	lost := c.unfound(accepted)
	for position := range c.held {
		if !lost.IsEmpty() && (c.silent() &^ gone).has(position) {
			lost.AndNot(c.owed(position))
		}
	}
	return lost
}
