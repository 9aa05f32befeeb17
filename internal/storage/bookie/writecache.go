package bookie

import (
	"cmp"
	"math"
	"slices"
	"time"

	"geminga/internal/base/wire/bookiewire"
)

const (
	// entryCost is the memory that an entry takes besides its payload.
	entryCost = 64
	// segmentLen is the number of entries in a slice of the cache. Growing one
	// long slice instead would stall the journal while it is copied.
	segmentLen = 512
	// maxGenerations keeps a lookup short.
	maxGenerations = 32
)

func entriesCost(entries []bookiewire.Entry) int64 {
	cost := int64(len(entries)) * entryCost
	for i := range entries {
		cost += int64(len(entries[i].Payload))
	}
	return cost
}

func search(entries []bookiewire.Entry, id int64) (int, bool) {
	return slices.BinarySearchFunc(entries, id, func(e bookiewire.Entry, id int64) int { return cmp.Compare(e.ID, id) })
}

// tail returns entries from id on, or nil if id is not among them.
func tail(entries []bookiewire.Entry, id int64) []bookiewire.Entry {
	if i, found := search(entries, id); found {
		return entries[i:]
	}
	return nil
}

// writeCache holds the latest entries. Half of it is for the generation that
// takes adds. The other half is for the one being flushed and, for the sake of
// tailing readers, those that were flushed lately.
type writeCache struct {
	limit int64
	// generations starts with the active one, and gets older.
	generations []*generation
}

// generation is what arrived between two swaps.
type generation struct {
	ledgers map[int64]*cachedLedger
	// recovered is the part of bytes that came in recovery adds.
	bytes, recovered int64
	swapped          time.Time
	// stored means that the index has all of it.
	stored bool
}

// cachedLedger has at least one segment, none of them empty, with ids rising
// throughout.
type cachedLedger struct {
	segments [][]bookiewire.Entry
	lac      int64
	bytes    int64
	// tailFrom is the lowest id that came in a plain add, or noTail.
	tailFrom int64
}

const noTail = math.MaxInt64

func newGeneration() *generation { return &generation{ledgers: map[int64]*cachedLedger{}} }

func newWriteCache(limit int64) writeCache {
	return writeCache{limit: limit, generations: []*generation{newGeneration()}}
}

func (c *writeCache) active() *generation { return c.generations[0] }

// full reports whether adds must wait for a swap.
func (c *writeCache) full() bool { return c.active().bytes > c.limit/2 }

// wantsSwap is early with recovery adds, so that they displace little.
func (c *writeCache) wantsSwap() bool { return c.full() || c.active().recovered > c.limit/8 }

func (c *writeCache) size() (bytes int64) {
	for _, g := range c.generations {
		bytes += g.bytes
	}
	return bytes
}

// unstored yields the generations that the index may lack.
func (c *writeCache) unstored(yield func(*generation) bool) {
	for _, g := range c.generations {
		if g.stored || !yield(g) {
			return
		}
	}
}

// swap returns the generation to flush. Those before it must be stored, and
// stay as far as they fit and were swapped after oldest.
func (c *writeCache) swap(now, oldest time.Time) *generation {
	flushing := c.active()
	flushing.swapped = now
	kept, bytes := []*generation{newGeneration(), flushing}, flushing.bytes
	for _, g := range c.generations[1:] {
		if bytes += g.bytes; bytes > c.limit/2 || !g.swapped.After(oldest) || len(kept) == maxGenerations {
			break
		}
		if g.bytes > 0 {
			kept = append(kept, g)
		}
	}
	c.generations = kept
	return flushing
}

// add shares the payloads of entries, which are of one ledger.
func (c *writeCache) add(entries []bookiewire.Entry, recovery bool) {
	g := c.active()
	l := g.ledgers[entries[0].Ledger]
	if l == nil {
		l = &cachedLedger{lac: bookiewire.NoEntry, tailFrom: noTail}
		g.ledgers[entries[0].Ledger] = l
	}
	before := l.bytes
	for i := range entries {
		l.insert(&entries[i])
	}
	if g.bytes += l.bytes - before; recovery {
		g.recovered += l.bytes - before
	} else {
		l.tailFrom = min(l.tailFrom, entries[0].ID)
	}
}

// from returns some entries that start with id, or nil. They are valid until
// the next add.
func (c *writeCache) from(ledger, id int64) []bookiewire.Entry {
	for _, g := range c.generations {
		if l := g.ledgers[ledger]; l != nil {
			if entries := tail(l.segments[l.segmentFor(id)], id); entries != nil {
				return entries
			}
		}
	}
	return nil
}

func (c *writeCache) forget(ledger int64) {
	for _, g := range c.generations {
		g.forget(ledger)
	}
}

func (g *generation) forget(ledger int64) {
	if l := g.ledgers[ledger]; l != nil {
		g.bytes -= l.bytes
		delete(g.ledgers, ledger)
	}
}

// markStored also lets go of what only recovery adds brought, for which no
// tailing reader waits.
func (g *generation) markStored() {
	if g.stored = true; g.recovered == 0 {
		return
	}
	for ledger, l := range g.ledgers {
		if l.tailFrom == noTail {
			g.forget(ledger)
		} else {
			g.bytes -= l.keepTail()
		}
	}
}

// keepTail returns the bytes that it frees.
func (l *cachedLedger) keepTail() (freed int64) {
	n := l.segmentFor(l.tailFrom)
	for _, segment := range l.segments[:n] {
		freed += entriesCost(segment)
	}
	l.segments = slices.Delete(l.segments, 0, n)
	i, _ := search(l.segments[0], l.tailFrom)
	freed += entriesCost(l.segments[0][:i])
	l.segments[0] = slices.Delete(l.segments[0], 0, i)
	l.bytes -= freed
	return freed
}

func lastID(entries []bookiewire.Entry) int64 { return entries[len(entries)-1].ID }

func (l *cachedLedger) last() int64 { return lastID(l.segments[len(l.segments)-1]) }

// appendIDs appends the ids that it has from first through last.
func (l *cachedLedger) appendIDs(ids []uint64, first, last int64) []uint64 {
	for _, segment := range l.segments[l.segmentFor(first):] {
		for i, _ := search(segment, first); i < len(segment); i++ {
			if segment[i].ID > last {
				return ids
			}
			ids = append(ids, uint64(segment[i].ID))
		}
	}
	return ids
}

// segmentFor returns the segment where an id is or belongs.
func (l *cachedLedger) segmentFor(id int64) int {
	i, _ := slices.BinarySearchFunc(l.segments, id, func(s []bookiewire.Entry, id int64) int {
		return cmp.Compare(lastID(s), id)
	})
	return min(i, len(l.segments)-1)
}

func (l *cachedLedger) insert(e *bookiewire.Entry) {
	switch n := len(l.segments); {
	case n == 0:
		l.segments = [][]bookiewire.Entry{{*e}}
	case e.ID <= l.last():
		if !l.fillGap(e) {
			return
		}
	case len(l.segments[n-1]) < segmentLen:
		l.segments[n-1] = append(l.segments[n-1], *e)
	default:
		l.segments = append(l.segments, append(make([]bookiewire.Entry, 0, segmentLen), *e))
	}
	l.lac, l.bytes = max(l.lac, e.LAC), l.bytes+entryCost+int64(len(e.Payload))
}

// fillGap reports false for an entry that is there already.
func (l *cachedLedger) fillGap(e *bookiewire.Entry) bool {
	n := l.segmentFor(e.ID)
	i, found := search(l.segments[n], e.ID)
	if found {
		return false
	}
	segment := slices.Insert(l.segments[n], i, *e)
	if l.segments[n] = segment; len(segment) >= 2*segmentLen {
		l.segments = slices.Replace(l.segments, n, n+1, slices.Clone(segment[:segmentLen]), slices.Clone(segment[segmentLen:]))
	}
	return true
}
