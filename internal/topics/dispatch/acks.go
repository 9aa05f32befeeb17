package dispatch

import (
	"math/bits"
	"slices"
	"sync"
)

const (
	// maxSpread is how far apart entries may lie, on average, for a bitmap to be the cheapest way to order them.
	maxSpread = 128
	// maxPooledAcks is the size of the largest Acks whose memory is used again.
	maxPooledAcks = 4096
)

// Acks gathers the whole entries that one request acknowledges. Clients list them in
// any order, the Go client in that of a hash table. Put in order, they mostly form a
// few runs, and a run at the start of the backlog costs the cursor one step.
type Acks struct {
	ordinals []int64
	words    []uint64 // Scratch.
}

// acksPool keeps idle subscriptions from holding the memory.
var acksPool = sync.Pool{New: func() any { return new(Acks) }}

// NewAcks returns an empty set, which AckAll uses up.
func NewAcks() *Acks { return acksPool.Get().(*Acks) }

// Add includes an entry, perhaps again.
func (a *Acks) Add(ordinal int64) { a.ordinals = append(a.ordinals, ordinal) }

// AckAll acknowledges whole entries.
func (d *Dispatcher) AckAll(acks *Acks) {
	for rest := acks.ordered(); len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n] == rest[n-1]+1 {
			n++
		}
		first, end := rest[0], rest[n-1]+1
		d.cursor.AckRange(first, end)
		d.strategy.ackedRun(first, end)
		rest = rest[n:]
	}
	if len(acks.ordinals) <= maxPooledAcks {
		acks.ordinals = acks.ordinals[:0]
		acksPool.Put(acks)
	}
}

// ordered returns the entries rising, once each.
func (a *Acks) ordered() []int64 {
	if len(a.ordinals) < 2 {
		return a.ordinals
	}
	low := slices.Min(a.ordinals)
	span := slices.Max(a.ordinals) - low
	if span > maxSpread*int64(len(a.ordinals)) {
		slices.Sort(a.ordinals)
		return slices.Compact(a.ordinals)
	}
	size := int(span/64 + 1)
	a.words = slices.Grow(a.words[:0], size)[:size]
	clear(a.words)
	for _, ordinal := range a.ordinals {
		at := uint64(ordinal - low)
		a.words[at/64] |= 1 << (at % 64)
	}
	rising := a.ordinals[:0]
	for i, word := range a.words {
		for ; word != 0; word &= word - 1 {
			rising = append(rising, low+int64(64*i+bits.TrailingZeros64(word)))
		}
	}
	return rising
}
