package bookie

import (
	"container/list"
	"slices"
	"sync"

	"geminga/internal/base/wire/bookiewire"
)

// maxChunksPerLedger keeps lookups short, and one ledger's readers from pushing
// out all others.
const maxChunksPerLedger = 32

// readCache holds what was read ahead from the entry logs, dropping the least
// recently used. Entries never change, so it is never stale.
type readCache struct {
	limit int64

	mu      sync.Mutex
	bytes   int64
	ledgers map[int64][]*chunk
	recent  list.List
}

// chunk is the result of one read from disk.
type chunk struct {
	entries []bookiewire.Entry
	bytes   int64
	place   *list.Element
}

func (c *readCache) size() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.bytes
}

// from returns some entries that start with id, or nil.
func (c *readCache) from(ledger, id int64) []bookiewire.Entry {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, ch := range slices.Backward(c.ledgers[ledger]) {
		if id < ch.entries[0].ID || id > lastID(ch.entries) {
			continue
		}
		if entries := tail(ch.entries, id); entries != nil {
			c.recent.MoveToBack(ch.place)
			return entries
		}
	}
	return nil
}

// add keeps entries of one ledger, with rising ids.
func (c *readCache) add(entries []bookiewire.Entry) {
	const chunkCost = 192
	ch, ledger := &chunk{entries: entries, bytes: chunkCost + entriesCost(entries)}, entries[0].Ledger
	if ch.bytes > c.limit {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if chunks := c.ledgers[ledger]; len(chunks) == maxChunksPerLedger {
		c.drop(chunks[0])
	}
	for c.bytes+ch.bytes > c.limit {
		c.drop(c.recent.Front().Value.(*chunk))
	}
	ch.place = c.recent.PushBack(ch)
	c.ledgers[ledger] = append(c.ledgers[ledger], ch)
	c.bytes += ch.bytes
}

func (c *readCache) drop(ch *chunk) {
	c.recent.Remove(ch.place)
	c.bytes -= ch.bytes
	ledger := ch.entries[0].Ledger
	c.ledgers[ledger] = slices.DeleteFunc(c.ledgers[ledger], func(other *chunk) bool { return other == ch })
	if len(c.ledgers[ledger]) == 0 {
		delete(c.ledgers, ledger)
	}
}

func (c *readCache) forget(ledger int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.ledgers[ledger]) > 0 {
		c.drop(c.ledgers[ledger][0])
	}
}
