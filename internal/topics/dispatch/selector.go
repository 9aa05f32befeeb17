package dispatch

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/twmb/murmur3"

	"geminga/internal/topics/policy"
)

// The arithmetic here is Pulsar's, so that a key goes to the same consumer
// there and here.

// slot is a key's place in the hash space. It needs 16 bits, but maps are faster with keys of 32.
type slot uint32

const (
	maxSlot           = 1<<16 - 1
	pointsPerConsumer = 100
)

func hash(key []byte) uint32 { return murmur3.Sum32(key) & 0x7fffffff }

func rangeSlot(key []byte) slot { return slot(hash(key) & maxSlot) }

func ringSlot(key []byte) slot { return slot(hash(key)%maxSlot + 1) }

// Range is the slots from Start through End.
type Range struct {
	Start, End int
}

func checkRanges(ranges []Range) error {
	for _, r := range ranges {
		if r.Start < 0 || r.Start > r.End || r.End > maxSlot {
			return fmt.Errorf("%w: [%d, %d] must rise, and lie within [0, %d]", ErrBadRanges, r.Start, r.End, maxSlot)
		}
	}
	return nil
}

// Overlap reports whether a slot lies in both sets of ranges.
func Overlap(these, those []Range) bool {
	return slices.ContainsFunc(these, func(a Range) bool {
		return slices.ContainsFunc(those, func(b Range) bool { return a.Start <= b.End && b.Start <= a.End })
	})
}

func covers(ranges []Range, s slot) bool {
	return slices.ContainsFunc(ranges, func(r Range) bool { return r.Start <= int(s) && int(s) <= r.End })
}

// selector assigns slots to consumers.
type selector interface {
	slot(key []byte) slot
	// owner returns nil for a slot that nobody takes.
	owner(slot) *Consumer
	// add changes nothing if it fails.
	add(*Consumer) error
	remove(*Consumer)
}

func newSelector(mode Mode, p policy.Dispatch) selector {
	switch {
	case mode.Sticky:
		return &sticky{}
	case p.ConsistentHashing:
		return &ring{}
	default:
		return &halving{}
	}
}

// span is a range and its owner.
type span struct {
	Range
	consumer *Consumer
}

// spans are sorted by End.
type spans []span

// search returns the first span that ends at or after s, or the length.
func (ss spans) search(s slot) int {
	if len(ss) == 0 {
		return 0
	}
	// Keys are random, so a branch on each comparison would be mispredicted half of the time.
	below := func(i int) int { return (ss[i].End - int(s)) >> 63 } // All ones, or zero.
	low := 0
	for n := len(ss); n > 1; n -= n / 2 {
		low += n / 2 & below(low+n/2)
	}
	return low - below(low)
}

func (ss spans) slot(key []byte) slot { return rangeSlot(key) }

func (ss spans) owner(s slot) *Consumer {
	if i := ss.search(s); i < len(ss) && ss[i].Start <= int(s) {
		return ss[i].consumer
	}
	return nil
}

func (ss *spans) remove(c *Consumer) {
	*ss = slices.DeleteFunc(*ss, func(sp span) bool { return sp.consumer == c })
}

// sticky gives each consumer the ranges that it asks for.
type sticky struct{ spans }

func (s *sticky) add(c *Consumer) error {
	if len(c.Ranges) == 0 {
		return fmt.Errorf("%w: a sticky consumer must name at least one range", ErrBadRanges)
	}
	if err := checkRanges(c.Ranges); err != nil {
		return err
	}
	all := slices.Clone(s.spans)
	for _, r := range c.Ranges {
		all = append(all, span{r, c})
	}
	slices.SortFunc(all, func(a, b span) int { return cmp.Compare(a.End, b.End) })
	for i := 1; i < len(all); i++ {
		if a, b := all[i-1], all[i]; b.Start <= a.End {
			return fmt.Errorf("%w: [%d, %d] overlaps [%d, %d]; give each consumer ranges of its own", ErrBadRanges, a.Start, a.End, b.Start, b.End)
		}
	}
	s.spans = all
	return nil
}

// halving gives a newcomer the lower half of the widest range.
type halving struct{ spans }

func (h *halving) add(c *Consumer) error {
	if len(h.spans) == 0 {
		h.spans = spans{{Range{0, maxSlot}, c}}
		return nil
	}
	// Pulsar measures between the ranges' tops, from 0 to 65,536.
	widest, low, width := 0, 0, 0
	for i, sp := range h.spans {
		bottom, top := max(sp.Start-1, 0), sp.End
		if i == len(h.spans)-1 {
			top = maxSlot + 1
		}
		if top-bottom > width {
			widest, low, width = i, bottom, top-bottom
		}
	}
	if width <= 2 {
		return fmt.Errorf("%w: no range is wide enough to split for another consumer", ErrBadRanges)
	}
	lower := Range{h.spans[widest].Start, low + width - width/2}
	h.spans[widest].Start = lower.End + 1
	h.spans = slices.Insert(h.spans, widest, span{lower, c})
	return nil
}

// remove joins a range to the one above, or to the one below if it is the top.
func (h *halving) remove(c *Consumer) {
	i := slices.IndexFunc(h.spans, func(sp span) bool { return sp.consumer == c })
	if i+1 < len(h.spans) {
		h.spans[i+1].Start = h.spans[i].Start
	} else if i > 0 {
		h.spans[i-1].End = maxSlot
	}
	h.spans = slices.Delete(h.spans, i, i+1)
}

// ring gives each consumer points, and a slot to the next point upward. Where
// points coincide, the earliest consumer has the slot.
type ring struct{ spans }

func (r *ring) slot(key []byte) slot { return ringSlot(key) }

func (r *ring) owner(s slot) *Consumer {
	if len(r.spans) == 0 {
		return nil
	}
	return r.spans[r.search(s)%len(r.spans)].consumer
}

func (r *ring) add(c *Consumer) error {
	taken := map[int]bool{}
	for _, sp := range r.spans {
		if sp.consumer.Name == c.Name {
			taken[sp.consumer.nameIndex] = true
		}
	}
	c.nameIndex = 0
	for taken[c.nameIndex] {
		c.nameIndex++
	}
	for j := range pointsPerConsumer {
		point := int(ringSlot(fmt.Appendf(nil, "%s\x00%d\x00%d", c.Name, c.nameIndex, j)))
		r.spans = append(r.spans, span{Range{point, point}, c})
	}
	slices.SortStableFunc(r.spans, func(a, b span) int { return cmp.Compare(a.End, b.End) })
	return nil
}
