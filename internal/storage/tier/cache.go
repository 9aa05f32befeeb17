package tier

import (
	"container/list"
	"context"
	"errors"
	"sync"
	"time"
)

const (
	// DefaultCacheBytes is the size of a cache that is given none.
	DefaultCacheBytes = 64 << 20
	// maxFetches bounds the requests under way. Beyond it reads wait, and nothing is read ahead.
	maxFetches = 64
	// aheadGrace is how long a block that was read ahead is kept from other readers' read-ahead.
	aheadGrace = 5 * time.Second
	// itemOverhead is about what an item costs beside its bytes.
	itemOverhead = 512
	// indexItem is the number of the item that holds an object's index.
	indexItem = -1
)

var errClosed = errors.New("the cache of offloaded entries is closed")

// Cache holds the indexes and blocks that a process has lately read or is about to.
// It is safe for concurrent use, and costs nothing until it is used.
//
// Fetches under way count against its size, which only a lone, larger block exceeds.
// They belong to the cache, so a reader that gives up fails nobody who shares one.
type Cache struct {
	limit   int64
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup

	mu    sync.Mutex
	items map[itemKey]*item
	// A fetched item is in one of these, oldest first.
	used, unused list.List
	// fetchingBytes are yet to arrive, and aheadBytes yet to be asked for.
	fetchingBytes, aheadBytes int64
	fetches                   int
	// roomier is closed when an item or a fetch next ends.
	roomier chan struct{}
	stats   Stats
}

// itemKey has all of an object's record, so that another object under one key shares nothing.
type itemKey struct {
	store  string
	object Object
	number int
}

// item is a block or an index.
type item struct {
	key  itemKey
	size int64
	// done is closed once one of the next three is set.
	done  chan struct{}
	index *index
	block *block
	err   error

	// The cache's mutex guards the rest.
	place   *list.Element // Nil while it is being fetched.
	ahead   bool
	arrived time.Time
	// served counts the bytes returned from it, and finished says that its last entry was.
	served   int64
	finished bool
	// window is how many blocks its sequential reader keeps fetched ahead.
	window int
}

// Stats counts a cache's work.
type Stats struct {
	// Requests went to a store, Failures of them failed, and they brought FetchedBytes.
	Requests, Failures, FetchedBytes int64
	// CachedBytes are held now, or reserved for fetches.
	CachedBytes int64
}

// NewCache returns a cache of that many bytes, or of DefaultCacheBytes for 0.
func NewCache(bytes int64) *Cache {
	if bytes <= 0 {
		bytes = DefaultCacheBytes
	}
	c := &Cache{limit: bytes, items: map[itemKey]*item{}}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c
}

// Close ends the fetches under way, and waits for them. Later reads fail.
func (c *Cache) Close() {
	c.mu.Lock()
	c.cancel() // Under the lock, so that no fetch starts afterwards.
	c.mu.Unlock()
	c.workers.Wait()
}

// Stats returns the counters.
func (c *Cache) Stats() Stats {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.stats
}

// get returns an item, which fetch fills if nobody else is doing so. Before any waiting
// for it, and under the lock, it calls claimed.
func (c *Cache) get(ctx context.Context, key itemKey, size int64, fetch func([]*item) error, claimed func(*item)) (*item, error) {
	it, roomier, err := c.claim(key, size, fetch, claimed)
	for ; roomier != nil; it, roomier, err = c.claim(key, size, fetch, claimed) {
		select {
		case <-roomier:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	if err != nil {
		return nil, err
	}
	select {
	case <-it.done:
		return it, it.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// claim returns an item, or a channel to wait on for room.
func (c *Cache) claim(key itemKey, size int64, fetch func([]*item) error, claimed func(*item)) (*item, <-chan struct{}, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return nil, nil, errClosed
	}
	it := c.items[key]
	switch {
	case it == nil && c.fetches > 0 && !c.canFetch(size):
		if c.roomier == nil {
			c.roomier = make(chan struct{})
		}
		return nil, c.roomier, nil
	case it == nil:
		it = c.admit(key, size, false)
		c.start([]*item{it}, fetch)
	case it.place != nil && it.ahead:
		c.unused.Remove(it.place)
		it.place = c.used.PushBack(it)
	case it.place != nil:
		c.used.MoveToBack(it.place)
	}
	c.notAhead(it)
	if claimed != nil {
		claimed(it)
	}
	return it, nil, nil
}

func (c *Cache) canFetch(size int64) bool {
	return c.fetches < maxFetches && c.fetchingBytes+size+itemOverhead <= c.limit
}

// canFetchAhead keeps read-ahead to some quarters of the cache. Readers that have
// stopped give up their share.
func (c *Cache) canFetchAhead(size, quarters int64) bool {
	fits := func() bool { return c.aheadBytes+size <= c.limit/4*quarters }
	for !fits() && c.unused.Len() > 0 && time.Since(oldest(&c.unused).arrived) > aheadGrace {
		c.drop(oldest(&c.unused))
	}
	return fits() && c.fetches < maxFetches/2 && c.canFetch(size)
}

func oldest(l *list.List) *item { return l.Front().Value.(*item) }

// admit reserves room for an item that is about to be fetched.
func (c *Cache) admit(key itemKey, size int64, ahead bool) *item {
	it := &item{key: key, size: size + itemOverhead, done: make(chan struct{}), ahead: ahead}
	for _, l := range []*list.List{&c.used, &c.unused} {
		for c.stats.CachedBytes+it.size > c.limit && l.Len() > 0 {
			c.drop(oldest(l))
		}
	}
	c.items[key] = it
	c.stats.CachedBytes += it.size
	c.fetchingBytes += it.size
	if ahead {
		c.aheadBytes += it.size
	}
	return it
}

func (c *Cache) listOf(it *item) *list.List {
	if it.ahead {
		return &c.unused
	}
	return &c.used
}

func (c *Cache) notAhead(it *item) {
	if it.ahead {
		it.ahead = false
		c.aheadBytes -= it.size
	}
}

func (c *Cache) drop(it *item) {
	if it.place != nil {
		c.listOf(it).Remove(it.place)
	}
	c.notAhead(it)
	delete(c.items, it.key)
	c.stats.CachedBytes -= it.size
}

// start fetches items in one request. Fetch settles them in order, and its error is that of the rest.
func (c *Cache) start(items []*item, fetch func([]*item) error) {
	c.fetches++
	c.stats.Requests++
	c.workers.Go(func() {
		err := fetch(items)
		failed := false
		for _, it := range items {
			select {
			case <-it.done:
			default:
				c.settle(it, err)
			}
			failed = failed || it.err != nil
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.fetches--
		if failed {
			c.stats.Failures++
		}
		c.wakeWaiters()
	})
}

// settle ends an item's fetch. A failure is not kept, so the next read tries again.
func (c *Cache) settle(it *item, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.fetchingBytes -= it.size
	if it.err = err; err != nil {
		c.drop(it)
	} else {
		it.place, it.arrived = c.listOf(it).PushBack(it), time.Now()
		c.stats.FetchedBytes += it.size - itemOverhead
	}
	close(it.done)
	c.wakeWaiters()
}

func (c *Cache) wakeWaiters() {
	if c.roomier != nil {
		close(c.roomier)
		c.roomier = nil
	}
}
