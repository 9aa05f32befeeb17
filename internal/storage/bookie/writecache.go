package bookie

import (
	"cmp"
	"slices"

	"geminga/internal/base/wire/bookiewire"
)

const (
	// entryCost is the memory that an entry takes besides its payload.
	entryCost = 64
	// segmentLen is the number of entries in a slice of the cache. Growing one
	// long slice instead would stall the journal while it is copied.
	segmentLen = 512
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

// writeCache holds the latest entries in two halves. The active one takes adds.
// The previous one never changes: it is flushed, and then stays for tailing
// readers until the next swap.
type writeCache struct{ active, previous *generation }

type generation struct {
	ledgers map[int64]*cachedLedger
	bytes   int64
}

// cachedLedger has at least one segment, none of them empty, with ids rising
// throughout.
type cachedLedger struct {
	segments [][]bookiewire.Entry
	lac      int64
}

func newGeneration() *generation { return &generation{ledgers: map[int64]*cachedLedger{}} }

func newWriteCache() writeCache { return writeCache{newGeneration(), newGeneration()} }

func (c *writeCache) size() int64 { return c.active.bytes + c.previous.bytes }

// swap returns the half to flush. The one before it must be in the index.
func (c *writeCache) swap() *generation {
	c.active, c.previous = newGeneration(), c.active
	return c.previous
}

// add shares the payloads of entries, which are of one ledger.
func (c *writeCache) add(entries []bookiewire.Entry) {
	c.active.bytes += entriesCost(entries)
	l := c.active.ledgers[entries[0].Ledger]
	if l == nil {
		l = &cachedLedger{segments: [][]bookiewire.Entry{{entries[0]}}, lac: entries[0].LAC}
		c.active.ledgers[entries[0].Ledger], entries = l, entries[1:]
	}
	for i := range entries {
		l.insert(&entries[i])
	}
}

// from returns some entries that start with id, or nil. They are valid until
// the next add.
func (c *writeCache) from(ledger, id int64) []bookiewire.Entry {
	for _, g := range [...]*generation{c.active, c.previous} {
		if l := g.ledgers[ledger]; l != nil {
			if entries := tail(*l.segmentFor(id), id); entries != nil {
				return entries
			}
		}
	}
	return nil
}

func (c *writeCache) lac(ledger int64) int64 {
	lac := bookiewire.NoEntry
	for _, g := range [...]*generation{c.active, c.previous} {
		if l := g.ledgers[ledger]; l != nil {
			lac = max(lac, l.lac)
		}
	}
	return lac
}

// segmentFor returns the segment where an id is or belongs.
func (l *cachedLedger) segmentFor(id int64) *[]bookiewire.Entry {
	i, _ := slices.BinarySearchFunc(l.segments, id, func(s []bookiewire.Entry, id int64) int {
		return cmp.Compare(s[len(s)-1].ID, id)
	})
	return &l.segments[min(i, len(l.segments)-1)]
}

func (l *cachedLedger) insert(e *bookiewire.Entry) {
	l.lac = max(l.lac, e.LAC)
	last := &l.segments[len(l.segments)-1]
	switch {
	case e.ID <= (*last)[len(*last)-1].ID: // Sent again, or filling a gap.
		segment := l.segmentFor(e.ID)
		if i, found := search(*segment, e.ID); !found {
			*segment = slices.Insert(*segment, i, *e)
		}
	case len(*last) < segmentLen:
		*last = append(*last, *e)
	default:
		l.segments = append(l.segments, append(make([]bookiewire.Entry, 0, segmentLen), *e))
	}
}
