package schema

import (
	"container/list"
	"sync"
)

// cache keeps the most recently used schemas, up to a number of bytes.
type cache struct {
	mu     sync.Mutex
	room   int
	recent list.List // Of cacheEntry, newest first.
	byKey  map[string]*list.Element
}

type cacheEntry struct {
	key    string
	schema Stored
}

// cost includes the bookkeeping, so that empty schemas are bounded too.
func (e cacheEntry) cost() int { return e.schema.size() + 512 }

func newCache(maxBytes int) *cache {
	return &cache{room: maxBytes, byKey: map[string]*list.Element{}}
}

func (c *cache) get(key string) (Stored, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	element, ok := c.byKey[key]
	if !ok {
		return Stored{}, false
	}
	c.recent.MoveToFront(element)
	return element.Value.(cacheEntry).schema, true
}

func (c *cache) add(key string, schema Stored) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, ok := c.byKey[key]; ok {
		return
	}
	entry := cacheEntry{key: key, schema: schema}
	c.byKey[key] = c.recent.PushFront(entry)
	c.room -= entry.cost()
	for c.room < 0 {
		oldest := c.recent.Remove(c.recent.Back()).(cacheEntry)
		delete(c.byKey, oldest.key)
		c.room += oldest.cost()
	}
}
