package schema

import (
	"container/list"
	"sync"
)

// cache keeps the most recently used values, up to a total cost.
type cache[K comparable, V any] struct {
	mu     sync.Mutex
	room   int
	recent list.List // Of cacheEntry, newest first.
	byKey  map[K]*list.Element
}

type cacheEntry[K comparable, V any] struct {
	key   K
	value V
	cost  int
}

func newCache[K comparable, V any](room int) *cache[K, V] {
	return &cache[K, V]{room: room, byKey: map[K]*list.Element{}}
}

func (c *cache[K, V]) get(key K) (value V, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	element, ok := c.byKey[key]
	if !ok {
		return value, false
	}
	c.recent.MoveToFront(element)
	return element.Value.(cacheEntry[K, V]).value, true
}

// add leaves a key that is there as it is.
func (c *cache[K, V]) add(key K, value V, cost int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, ok := c.byKey[key]; ok {
		return
	}
	c.byKey[key] = c.recent.PushFront(cacheEntry[K, V]{key, value, cost})
	c.room -= cost
	for c.room < 0 {
		oldest := c.recent.Remove(c.recent.Back()).(cacheEntry[K, V])
		delete(c.byKey, oldest.key)
		c.room += oldest.cost
	}
}
