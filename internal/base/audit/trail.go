package audit

import (
	"context"
	"log/slog"
	"maps"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/sleep"
)

const (
	// DefaultBudget holds some 40,000 records of a class.
	DefaultBudget = 8 << 20
	// routinePace bounds the rate at which a node writes routine notes.
	routinePace = 5 * time.Second
	retryPause  = time.Second
	// patience is how long a caller waits for its record, and Close for all that is queued.
	patience = time.Second
	// batchSize keeps a transaction of the largest records under meta.MaxTxnBytes.
	batchSize = 48
)

// Options configures a Trail. Store and Logger are required.
type Options struct {
	Store  meta.Store
	Logger *slog.Logger
	// Budget is the bytes that each class is pruned to.
	Budget int
}

// Trail is one node's end of the trail. It is safe for concurrent use. A nil
// Trail records nothing.
type Trail struct {
	opts Options
	// urgent is for what must not wait for routinePace.
	wake, urgent, due chan struct{}
	stop              context.CancelFunc
	working           sync.WaitGroup

	mu    sync.Mutex
	queue queue
	// flushed is closed once all that is now queued or being written is stored.
	flushed chan struct{}
	writing bool
	stats   Stats
	// credit is the bytes that the node may write to a class before it prunes that.
	credit map[Class]int
}

// Tally is what removals are counted by.
type Tally struct{ Cause, Kind string }

// Stats are a node's counts since it started.
type Stats struct {
	Removals map[Tally]int64
	// Dropped counts the events that have no record, as too many were waiting for the store.
	Dropped int64
}

// Open returns a trail, which must be closed.
func Open(opts Options) *Trail {
	if opts.Budget == 0 {
		opts.Budget = DefaultBudget
	}
	ctx, stop := context.WithCancel(context.Background())
	t := &Trail{
		opts: opts, stop: stop, wake: make(chan struct{}, 1), urgent: make(chan struct{}, 1), due: make(chan struct{}, 1),
		flushed: make(chan struct{}), stats: Stats{Removals: map[Tally]int64{}}, credit: map[Class]int{},
	}
	for _, class := range classes {
		t.credit[class] = t.newCredit()
	}
	t.working.Go(func() { t.writeUntil(ctx) })
	t.working.Go(func() { t.pruneUntil(ctx) })
	return t
}

// Close stores what is queued, if the store answers soon.
func (t *Trail) Close() {
	if !t.Flush(context.Background()) {
		t.opts.Logger.Warn("the latest acts may be missing from the audit trail, since the metadata store does not answer")
	}
	t.stop()
	t.working.Wait()
}

// Note queues an event, and never blocks. The caller may not change its details afterwards.
func (t *Trail) Note(class Class, e Event) {
	if t == nil {
		return
	}
	t.mu.Lock()
	t.count(class, e)
	if !t.queue.add(class, e.stamped()) {
		t.stats.Dropped++
	}
	t.mu.Unlock()
	signal(t.wake)
	if class != Routine {
		signal(t.urgent)
	}
}

// Flush reports whether all that was noted before is stored. It waits only briefly, and
// what is left is stored when the store returns.
func (t *Trail) Flush(ctx context.Context) bool {
	if t == nil {
		return true
	}
	t.mu.Lock()
	flushed, idle := t.flushed, t.queue.empty() && !t.writing
	t.mu.Unlock()
	if idle {
		return true
	}
	signal(t.wake)
	signal(t.urgent)
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	select {
	case <-flushed:
		return true
	case <-ctx.Done():
		return false
	}
}

// Stats returns the node's counts.
func (t *Trail) Stats() Stats {
	t.mu.Lock()
	defer t.mu.Unlock()
	return Stats{Removals: maps.Clone(t.stats.Removals), Dropped: t.stats.Dropped}
}

// count needs t.mu.
func (t *Trail) count(class Class, e Event) {
	if class != Changes {
		t.stats.Removals[Tally{e.Cause, e.Kind}]++
	}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (t *Trail) writeUntil(ctx context.Context) {
	for {
		select {
		case <-t.wake:
		case <-ctx.Done():
			return
		}
		t.mu.Lock()
		taken, flushed := t.queue, t.flushed
		t.queue, t.flushed, t.writing = queue{}, make(chan struct{}), true
		t.mu.Unlock()
		if !t.write(ctx, taken.writes()) {
			return
		}
		t.mu.Lock()
		t.writing = false
		t.mu.Unlock()
		close(flushed)

		select {
		case <-t.urgent:
		case <-time.After(routinePace):
		case <-ctx.Done():
			return
		}
	}
}

// write tries until ctx ends. A batch that lands twice writes the same keys.
func (t *Trail) write(ctx context.Context, ops []meta.Op) bool {
	for len(ops) > 0 {
		batch := ops[:min(len(ops), batchSize)]
		if _, err := t.opts.Store.Commit(ctx, meta.Txn{Then: batch}); err != nil {
			t.opts.Logger.Debug("cannot write the audit trail yet", "error", err)
			if !sleep.For(ctx, retryPause) {
				return false
			}
			continue
		}
		for _, op := range batch {
			t.spend(op)
		}
		ops = ops[len(batch):]
	}
	return true
}

// newCredit is exponentially distributed, so that every byte written is as likely as any
// other to start a pruning. A class is then pruned each time that it has grown by a
// sixteenth, on average, however many nodes write and however often they restart.
func (t *Trail) newCredit() int { return 1 + int(rand.ExpFloat64()*float64(t.opts.Budget)/16) }

func (t *Trail) spend(op meta.Op) {
	t.mu.Lock()
	defer t.mu.Unlock()
	class := classOf(op.Key)
	if t.credit[class] -= len(op.Key) + len(op.Value); t.credit[class] <= 0 {
		signal(t.due)
	}
}

func classOf(key string) Class {
	class, _, _ := strings.Cut(strings.TrimPrefix(key, Prefix), "/")
	return Class(class)
}

func (t *Trail) pruneUntil(ctx context.Context) {
	for {
		select {
		case <-t.due:
		case <-ctx.Done():
			return
		}
		for _, class := range classes {
			t.mu.Lock()
			due := t.credit[class] <= 0
			if due {
				t.credit[class] = t.newCredit()
			}
			t.mu.Unlock()
			if !due {
				continue
			}
			if err := prune(ctx, t.opts.Store, class, t.opts.Budget); err != nil && ctx.Err() == nil {
				t.opts.Logger.Warn("cannot prune the audit trail; that is tried again as it grows", "error", err)
			}
		}
	}
}

// Observe returns a store that tells the trail of the records in each transaction
// that it commits. Those are otherwise neither counted nor a reason to prune.
func (t *Trail) Observe(store meta.Backend) meta.Backend { return observed{store, t} }

type observed struct {
	meta.Backend
	trail *Trail
}

func (o observed) Commit(ctx context.Context, txn meta.Txn) (meta.Revision, error) {
	revision, err := o.Backend.Commit(ctx, txn)
	if err != nil {
		return revision, err
	}
	for _, op := range txn.Then {
		if op.Kind != meta.OpPut || !strings.HasPrefix(op.Key, Prefix) {
			continue
		}
		o.trail.spend(op)
		if e, err := decode(meta.KV{Key: op.Key, Value: op.Value}); err == nil {
			o.trail.mu.Lock()
			o.trail.count(classOf(op.Key), e)
			o.trail.mu.Unlock()
		}
	}
	return revision, nil
}
