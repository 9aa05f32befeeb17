package meta

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"
)

// ErrNotLoaded means that a cache cannot yet say whether a key exists. It is a
// kind of ErrUnavailable.
var ErrNotLoaded = fmt.Errorf("%w: still loading", ErrUnavailable)

const (
	// barrierTimeout bounds the wait for a cache to catch up.
	barrierTimeout = 5 * time.Second

	minRetryDelay = 10 * time.Millisecond
	maxRetryDelay = 2 * time.Second
)

// Cache keeps a decoded copy of every record under a prefix.
//
// Invariants:
//   - Once loaded, it shows the prefix as it was at one revision. While the store
//     is away it keeps showing that revision.
//   - Before that, reads fail with ErrNotLoaded; they never say "absent".
//   - A record that cannot be decoded is an error to its readers, not an absence.
type Cache[T any] struct {
	backend Backend
	prefix  string
	decode  func(KV) (T, error)
	log     *slog.Logger

	forget func() // Takes the cache off its Tracker.
	stop   context.CancelFunc
	done   chan struct{}
	retry  chan struct{} // Cuts short the pause between two loads.

	mu       sync.RWMutex
	view     *View[T] // Nil until loaded.
	revision Revision
	loads    uint64
	watch    Watch              // Nil while loading.
	endWatch context.CancelFunc // Forces a new load.
	advanced chan struct{}      // Closed and replaced when revision moves.
	changed  chan struct{}      // Closed and replaced when view may have.
}

// NewCache starts loading the prefix and returns at once. Readers share the
// values that decode returns, and must not change them. log may be nil.
func NewCache[T any](backend Backend, prefix string, decode func(KV) (T, error), log *slog.Logger) *Cache[T] {
	ctx, stop := context.WithCancel(context.Background())
	c := &Cache[T]{
		backend:  backend,
		prefix:   prefix,
		decode:   decode,
		log:      orDiscard(log).With("prefix", prefix),
		stop:     stop,
		done:     make(chan struct{}),
		retry:    make(chan struct{}, 1),
		advanced: make(chan struct{}),
		changed:  make(chan struct{}),
	}
	c.forget = track(backend, c, prefix)
	go c.run(ctx)
	return c
}

// Close stops following the store.
func (c *Cache[T]) Close() {
	c.forget()
	c.stop()
	<-c.done
}

// Read calls read with a view that may be stale, and returns its error. read
// must not block, use the cache or keep the view.
func (c *Cache[T]) Read(read func(*View[T]) error) error {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.view == nil {
		return ErrNotLoaded
	}
	return read(c.view)
}

// lookup returns one record, and the revision that the cache has reached.
func (c *Cache[T]) lookup(key string) (record Record[T], asOf Revision, err error) {
	err = c.Read(func(v *View[T]) error {
		asOf = c.revision
		record, err = v.Get(key)
		return err
	})
	return record, asOf, err
}

// Changed returns a channel that is closed at the next change. Take it before
// reading, so that no change is missed.
func (c *Cache[T]) Changed() <-chan struct{} {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.changed
}

// Loads counts the times that the whole prefix was read. Only across a load can
// the store have been restored from a backup.
func (c *Cache[T]) Loads() uint64 {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.loads
}

// Barrier waits until the cache shows every write that finished before the
// call. Only then does an absent key mean that there is no such record.
func (c *Cache[T]) Barrier(ctx context.Context) error {
	c.mu.RLock()
	known := c.revision
	c.mu.RUnlock()
	current, err := c.backend.Revision(ctx)
	if err != nil {
		return err
	}
	if current < known {
		// The store was restored from a backup, so what we hold is not its past.
		c.reload()
	}
	return c.WaitFor(ctx, current)
}

// WaitFor waits until the cache has reached a revision, such as a commit's.
func (c *Cache[T]) WaitFor(ctx context.Context, target Revision) error {
	c.mu.RLock()
	revision, watch := c.revision, c.watch
	c.mu.RUnlock()
	if revision >= target {
		return nil
	}
	deadline := time.NewTimer(barrierTimeout)
	defer deadline.Stop()
	// No timer starts out due: in a synctest bubble, Go's race detector crashes if
	// two goroutines find theirs so at once.
	c.nudge(ctx, watch)
	nudge := time.NewTimer(minRetryDelay)
	defer nudge.Stop()
	for delay := minRetryDelay; ; {
		c.mu.RLock()
		revision, watch, advanced := c.revision, c.watch, c.advanced
		c.mu.RUnlock()
		if revision >= target {
			return nil
		}
		select {
		case <-advanced:
		case <-nudge.C:
			c.nudge(ctx, watch)
			delay = min(2*delay, maxRetryDelay/8)
			nudge.Reset(delay)
		case <-deadline.C:
			c.reload() // A watch can stall without ever reporting it.
			return fmt.Errorf("%w: the cache of %q did not catch up within %v", ErrUnavailable, c.prefix, barrierTimeout)
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", ErrUnavailable, ctx.Err())
		case <-c.done:
			return fmt.Errorf("%w: the cache of %q is closed", ErrUnavailable, c.prefix)
		}
	}
}

// nudge hurries the cache. Writes outside the prefix move the store's revision
// with no word to the watch, which therefore has to ask.
func (c *Cache[T]) nudge(ctx context.Context, watch Watch) {
	if watch != nil {
		_ = watch.RequestProgress(ctx) // The waiter asks again.
		return
	}
	select {
	case c.retry <- struct{}{}:
	default:
	}
}

// reload abandons the watch. No barrier passes until the next load.
func (c *Cache[T]) reload() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.revision = 0
	if c.watch != nil {
		c.watch = nil
		c.endWatch()
	}
}

func (c *Cache[T]) run(ctx context.Context) {
	defer close(c.done)
	delay := minRetryDelay
	for {
		started := time.Now()
		err := c.follow(ctx)
		if ctx.Err() != nil {
			return
		}
		if time.Since(started) > 2*barrierTimeout {
			delay = minRetryDelay
		}
		level := slog.LevelDebug
		if delay == minRetryDelay {
			level = slog.LevelWarn
		}
		c.log.Log(ctx, level, "metadata cache lost the store; loading again", "error", err)
		select {
		case <-time.After(delay):
		case <-c.retry:
		case <-ctx.Done():
			return
		}
		delay = min(2*delay, maxRetryDelay)
	}
}

// follow loads the prefix, then applies changes until the watch breaks.
func (c *Cache[T]) follow(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	kvs, revision, err := c.list(ctx)
	if err != nil {
		return err
	}
	watch, err := c.backend.Watch(ctx, c.prefix, revision)
	if err != nil {
		return err
	}
	view := newView[T](len(kvs))
	view.apply(c.decodeAll(kvs))

	c.mu.Lock()
	c.view, c.revision, c.watch, c.endWatch = view, revision, watch, cancel
	c.loads++
	view.mark.load = c.loads
	broadcast(&c.changed)
	broadcast(&c.advanced)
	c.mu.Unlock()

	for {
		update, err := watch.Next()
		if err != nil {
			c.mu.Lock()
			c.watch = nil
			c.mu.Unlock()
			return err
		}
		c.apply(update)
	}
}

// list reads the prefix. One that is too large for the store's timeout goes page by page.
func (c *Cache[T]) list(ctx context.Context) ([]KV, Revision, error) {
	kvs, revision, err := c.backend.List(ctx, c.prefix)
	if errors.Is(err, context.DeadlineExceeded) {
		kvs = nil
		revision, err = Scan(ctx, c.backend, c.prefix, 0, func(kv KV) error {
			kvs = append(kvs, kv)
			return nil
		})
	}
	return kvs, revision, err
}

func (c *Cache[T]) apply(update Update) {
	changes := c.decodeAll(update.Changes)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.watch == nil || update.Revision <= c.revision {
		return // Abandoned, or no news.
	}
	c.revision = update.Revision
	broadcast(&c.advanced)
	if len(changes) > 0 {
		c.view.apply(changes)
		broadcast(&c.changed)
	}
}

func (c *Cache[T]) decodeAll(kvs []KV) []change[T] {
	records := make([]change[T], len(kvs))
	for i, kv := range kvs {
		records[i].key, records[i].revision = kv.Key, kv.Revision
		if kv.Exists() {
			records[i].value, records[i].err = c.decode(kv)
		}
	}
	return records
}

func broadcast(signal *chan struct{}) {
	close(*signal)
	*signal = make(chan struct{})
}

func orDiscard(log *slog.Logger) *slog.Logger {
	if log == nil {
		return slog.New(slog.DiscardHandler)
	}
	return log
}
