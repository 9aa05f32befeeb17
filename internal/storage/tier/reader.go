package tier

import (
	"context"
	"fmt"

	"geminga/internal/storage/objstore"
)

// Reader reads one stored object by ranges. It is safe for concurrent use. All its
// state is in the cache, so one can be made for each read, and none is closed.
type Reader struct {
	cache  *Cache
	store  objstore.Store
	object Object
}

// Reader returns a reader of an object. It does no I/O.
func (c *Cache) Reader(store objstore.Store, object Object) *Reader {
	return &Reader{cache: c, store: store, object: object}
}

func (r *Reader) key(number int) itemKey {
	return itemKey{store: r.store.URL(), object: r.object, number: number}
}

func (r *Reader) index(ctx context.Context) (*index, error) {
	it, err := r.cache.get(ctx, r.key(indexItem), 2*max(tailSize(r.object.Size), 0), r.fetchIndex, nil)
	if err != nil {
		return nil, err
	}
	return it.index, nil
}

// Summary describes the object from its footer and index, which it checks against the record.
func (r *Reader) Summary(ctx context.Context) (Summary, error) {
	x, err := r.index(ctx)
	if err != nil {
		return Summary{}, named(r.store, r.object.Key, err)
	}
	return x.summary, nil
}

// Read returns consecutive, verified entries from first: at least one, and at most through
// last and maxBytes of payload. Nobody may change their payloads. If first is in a gap, the
// error is a *GapError. Any other but ctx's names the object: a kind of ErrDamaged,
// ErrVersion or ErrOutOfRange, or the store's, such as objstore.ErrNotFound.
func (r *Reader) Read(ctx context.Context, first, last int64, maxBytes int) ([]Entry, error) {
	entries, err := r.read(ctx, first, last, maxBytes)
	return entries, named(r.store, r.object.Key, err)
}

func (r *Reader) read(ctx context.Context, first, last int64, maxBytes int) ([]Entry, error) {
	x, err := r.index(ctx)
	if err != nil {
		return nil, err
	}
	if first < x.summary.First || first > min(last, x.summary.Last) {
		return nil, fmt.Errorf("%w: %d to %d were asked for, and it has %d to %d", ErrOutOfRange, first, last, x.summary.First, x.summary.Last)
	}
	n := x.find(first)
	if n < 0 {
		return nil, &GapError{First: first, Through: x.through(n)}
	}
	it, err := r.cache.get(ctx, r.key(n), x.blockSize(n), r.blockFetcher(x), func(it *item) {
		if first == x.heads[n].first {
			r.readAhead(x, it, last > first)
		}
	})
	if err != nil {
		return nil, err
	}
	c := it.block.seek(first)
	e, ok := c.take()
	for ok && e.ID < first {
		e, ok = c.take()
	}
	if !ok {
		return nil, &GapError{First: first, Through: x.through(n)}
	} else if e.ID > first {
		return nil, &GapError{First: first, Through: e.ID - 1}
	}
	entries, size := []Entry{e}, len(e.Payload)
	for e, ok = c.take(); ok && e.ID == first+int64(len(entries)) && e.ID <= last && size+len(e.Payload) <= maxBytes; e, ok = c.take() {
		entries, size = append(entries, e), size+len(e.Payload)
	}
	r.cache.mu.Lock()
	it.served += int64(size)
	it.finished = it.finished || !ok
	r.cache.mu.Unlock()
	// A caller who keeps a few small entries must not keep their whole block alive.
	if int64(size) < x.blockSize(n)/16 {
		detach(entries, size)
	}
	return entries, nil
}

func detach(entries []Entry, size int) {
	slab := make([]byte, size)
	for i, e := range entries {
		n := copy(slab, e.Payload)
		entries[i].Payload, slab = slab[:n:n], slab[n:]
	}
}
