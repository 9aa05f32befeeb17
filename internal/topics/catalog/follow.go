package catalog

import (
	"context"
	"sync"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/name"
	"geminga/internal/base/sleep"
)

// followPause lets a burst of changes count as one.
const followPause = 100 * time.Millisecond

// CachedNamespaces returns every namespace. It never waits for the store.
func (c *Catalog) CachedNamespaces() ([]Namespace, error) {
	return readCached(c, func(v view) ([]Namespace, error) {
		return allNamed[Namespace](v, namespaceNamesPrefix, namespaceKey)
	})
}

// CachedTopics is Topics with no wait, and in no stated order.
func (c *Catalog) CachedTopics(n name.Namespace) ([]Topic, error) {
	return readCached(c, func(v view) ([]Topic, error) { return v.topics(n) })
}

// feeds has one feed for each namespace whose topics somebody follows.
type feeds struct {
	mu  sync.Mutex
	all map[name.Namespace]*feed
}

// feed's fields are guarded by feeds.mu.
type feed struct {
	followers int
	changed   chan struct{}
	stop      context.CancelFunc
}

// FollowTopics is Changed for the topics of one namespace and their counts. Changes
// elsewhere cost all its followers together one glance. Call stop once, when done.
func (c *Catalog) FollowTopics(n name.Namespace) (changed func() <-chan struct{}, stop func()) {
	c.feeds.mu.Lock()
	defer c.feeds.mu.Unlock()
	f := c.feeds.all[n]
	if f == nil {
		ctx, cancel := context.WithCancel(context.Background())
		f = &feed{changed: make(chan struct{}), stop: cancel}
		c.feeds.all[n] = f
		var seen listMark
		seen.advance(c, n)
		go c.runFeed(ctx, n, f, seen)
	}
	f.followers++
	changed = func() <-chan struct{} {
		c.feeds.mu.Lock()
		defer c.feeds.mu.Unlock()
		return f.changed
	}
	return changed, func() {
		c.feeds.mu.Lock()
		defer c.feeds.mu.Unlock()
		if f.followers--; f.followers == 0 {
			f.stop()
			delete(c.feeds.all, n)
		}
	}
}

func (c *Catalog) runFeed(ctx context.Context, n name.Namespace, f *feed, seen listMark) {
	for {
		changed := c.Changed()
		if seen.advance(c, n) {
			c.feeds.mu.Lock()
			close(f.changed)
			f.changed = make(chan struct{})
			c.feeds.mu.Unlock()
		}
		if !awaitChange(ctx, changed) {
			return
		}
	}
}

// awaitChange lets a burst of changes count as one. It reports false once ctx has ended.
func awaitChange(ctx context.Context, changed <-chan struct{}) bool {
	sleep.For(ctx, followPause)
	select {
	case <-changed:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// listMark is how far a feed has looked.
type listMark struct {
	namespace ID // Zero while the name stands for none.
	mark      meta.Mark
}

// advance moves to the present, and reports whether the list may have changed.
func (m *listMark) advance(c *Catalog, n name.Namespace) bool {
	changed, _ := readCached(c, func(v view) (bool, error) { // Loading the cache is a change.
		ns, _ := v.namespace(n) // Followers meet any error when they read.
		before := *m
		*m = listMark{ns.ID, v.records.Mark()}
		return ns.ID != before.namespace || v.records.ChangedSince(before.mark, topicNames(ns.ID)) ||
			v.records.ChangedSince(before.mark, hiddenKey(ns.ID)), nil
	})
	return changed
}
