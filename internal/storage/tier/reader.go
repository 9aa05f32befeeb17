package tier

import (
	"context"
	"errors"

	"geminga/internal/storage/objstore"
)

// DefaultCacheBytes is the size of a cache that is given none.
const DefaultCacheBytes = 64 << 20

// Cache holds the indexes and blocks that a process has lately read or is about to.
// It is safe for concurrent use, and costs nothing until it is used.
type Cache struct{}

// Stats counts a cache's work.
type Stats struct {
	// Requests went to a store, Failures of them failed, and they brought FetchedBytes.
	Requests, Failures, FetchedBytes int64
	// CachedBytes are held now, or reserved for fetches.
	CachedBytes int64
}

// NewCache returns a cache of that many bytes, or of DefaultCacheBytes for 0.
func NewCache(int64) *Cache { return &Cache{} }

// Close ends the fetches under way, and waits for them. Later reads fail.
func (c *Cache) Close() {}

// Stats returns the counters.
func (c *Cache) Stats() Stats { return Stats{} }

// Reader reads one stored object by ranges. It is safe for concurrent use. All its
// state is in the cache, so one can be made for each read, and none is closed.
type Reader struct{}

// Reader returns a reader of an object. It does no I/O.
func (c *Cache) Reader(objstore.Store, Object) *Reader { return &Reader{} }

// Read returns consecutive, verified entries from first: at least one, and at most through
// last and maxBytes of payload. Nobody may change their payloads. If first is in a gap, the
// error is a *GapError. Any other names the object: a kind of ErrDamaged, ErrVersion or
// ErrOutOfRange, or the store's, such as objstore.ErrNotFound.
func (r *Reader) Read(ctx context.Context, first, last int64, maxBytes int) ([]Entry, error) {
	return nil, errors.ErrUnsupported
}

// Summary describes the object from its footer and index, which it checks against the record.
func (r *Reader) Summary(ctx context.Context) (Summary, error) {
	return Summary{}, errors.ErrUnsupported
}
