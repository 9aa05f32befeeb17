package meta

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"geminga/internal/base/sleep"
)

// maxDifferences bounds the keys that one Comparison names.
const maxDifferences = 20

// Difference is a key that a cache and the store disagree on. A revision of
// zero means that the key is absent there.
type Difference struct {
	Key    string   `json:"key"`
	Cached Revision `json:"cached"`
	Stored Revision `json:"stored"`
}

// Comparison says how a cache differs from the store.
type Comparison struct {
	Prefix      string       `json:"prefix"`
	Keys        int          `json:"keys"` // In the cache.
	Differing   int          `json:"differing"`
	Differences []Difference `json:"differences,omitempty"` // The first few, sorted.
	// Failure says why there was no comparison, which is no sign of a difference.
	Failure string `json:"failure,omitempty"`
}

// Compare checks the cache's keys and their revisions against the store. Keys
// that are written meanwhile are left out, so every difference is a fault.
func (c *Cache[T]) Compare(ctx context.Context) (Comparison, error) {
	if err := c.Barrier(ctx); err != nil { // It notices a restored store.
		return Comparison{}, err
	}
	stored := map[string]Revision{}
	listed, err := Scan(ctx, c.backend, c.prefix, 0, func(kv KV) error {
		stored[kv.Key] = kv.Revision
		return nil
	})
	if err != nil {
		return Comparison{}, err
	}
	if err := c.WaitFor(ctx, listed); err != nil {
		return Comparison{}, err
	}
	cached, reached := c.revisions()
	if reached < listed {
		return Comparison{}, ErrNotLoaded
	}
	differing := differences(cached, stored)
	if len(differing) > 0 && reached > listed {
		if err := c.dropWritten(ctx, differing, listed, reached); err != nil {
			return Comparison{}, err
		}
	}
	result := Comparison{Prefix: c.prefix, Keys: len(cached), Differing: len(differing)}
	for _, key := range slices.Sorted(maps.Keys(differing))[:min(len(differing), maxDifferences)] {
		result.Differences = append(result.Differences, differing[key])
	}
	return result, nil
}

// revisions returns the revision of each key, and that of the whole.
func (c *Cache[T]) revisions() (map[string]Revision, Revision) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	revisions := make(map[string]Revision, len(c.view.records))
	for key, record := range c.view.records {
		revisions[key] = record.revision
	}
	return revisions, c.revision
}

func differences(cached, stored map[string]Revision) map[string]Difference {
	differing := map[string]Difference{}
	for _, side := range []map[string]Revision{cached, stored} {
		for key := range side {
			if cached[key] != stored[key] {
				differing[key] = Difference{Key: key, Cached: cached[key], Stored: stored[key]}
			}
		}
	}
	return differing
}

// dropWritten removes the keys that changed between two revisions. It asks a
// watch of its own, since the cache's is what is in doubt.
func (c *Cache[T]) dropWritten(ctx context.Context, differing map[string]Difference, from, to Revision) error {
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithTimeout(ctx, barrierTimeout)
	defer cancel()
	watch, err := c.backend.Watch(ctx, c.prefix, from)
	if err != nil {
		return err
	}
	asking.Go(func() {
		for ctx.Err() == nil {
			_ = watch.RequestProgress(ctx) // It is asked again.
			sleep.For(ctx, maxRetryDelay/8)
		}
	})
	for from < to && len(differing) > 0 {
		update, err := watch.Next()
		if err != nil {
			return fmt.Errorf("follow the writes to %q: %w", c.prefix, err)
		}
		for _, kv := range update.Changes {
			delete(differing, kv.Key)
		}
		from = update.Revision
	}
	return nil
}

// Tracker is a Backend that knows the open caches that were made on it.
type Tracker struct {
	Backend

	mu     sync.Mutex
	caches map[comparer]string // Their prefixes.
}

type comparer interface {
	Compare(context.Context) (Comparison, error)
}

// Track wraps a backend. Only a cache that is given the Tracker itself is known to it.
func Track(backend Backend) *Tracker {
	return &Tracker{Backend: backend, caches: map[comparer]string{}}
}

// track tells a backend of a cache if it is a Tracker, and returns the undoing of that.
func track(backend Backend, cache comparer, prefix string) (forget func()) {
	t, ok := backend.(*Tracker)
	if !ok {
		return func() {}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.caches[cache] = prefix
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.caches, cache)
	}
}

// CompareCaches compares every open cache with the store, in order of prefix.
func (t *Tracker) CompareCaches(ctx context.Context) []Comparison {
	var results []Comparison
	for cache, prefix := range t.open() {
		result, err := cache.Compare(ctx)
		if err != nil {
			if _, open := t.open()[cache]; !open {
				continue
			}
			result = Comparison{Prefix: prefix, Failure: err.Error()}
		}
		results = append(results, result)
	}
	slices.SortFunc(results, func(a, b Comparison) int { return cmp.Compare(a.Prefix, b.Prefix) })
	return results
}

func (t *Tracker) open() map[comparer]string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.caches)
}
