package ledger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"geminga/internal/base/meta"
	"geminga/internal/base/removal"
	"geminga/internal/base/sleep"
)

// concurrentPurges is how many ledgers are removed from one store at once.
const concurrentPurges = 16

// purges holds the deleted ledgers that bookies are done with, until object stores are too.
// Each set of stores has its own queue and goroutine, so one that is away delays no other.
// It has no more ledgers than there are intents, from which the next client fills it again.
type purges struct {
	mu      sync.Mutex
	waiting map[int64]bool
	// queues exist while their goroutines run.
	queues map[string][]purge
}

// purge is of a record that its intent keeps from changing.
type purge struct {
	ledger   int64
	stores   []string
	revision meta.Revision
}

func (p *purges) has(id int64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.waiting[id]
}

// add reports whether the queue is new.
func (p *purges) add(queue string, one purge) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.waiting == nil {
		p.waiting, p.queues = map[int64]bool{}, map[string][]purge{}
	}
	_, running := p.queues[queue]
	p.waiting[one.ledger], p.queues[queue] = true, append(p.queues[queue], one)
	return !running
}

// take returns a queue's next purges. If there are none, the queue is gone.
func (p *purges) take(queue string) []purge {
	p.mu.Lock()
	defer p.mu.Unlock()
	all := p.queues[queue]
	n := min(len(all), concurrentPurges)
	if p.queues[queue] = all[n:]; n == 0 {
		delete(p.queues, queue)
	}
	return slices.Clip(all[:n])
}

func (p *purges) done(id int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.waiting, id)
}

func (c *collector) purgeLater(ctx context.Context, id int64, rec record) {
	queue := strings.Join(rec.stores, " ")
	if c.purges.add(queue, purge{id, rec.stores, rec.revision}) {
		c.client.running.Go(func() { c.drainPurges(ctx, queue) })
	}
}

func (c *collector) drainPurges(ctx context.Context, queue string) {
	opts := c.client.opts
	var pause time.Duration
	for some := c.purges.take(queue); len(some) > 0 && ctx.Err() == nil; some = c.purges.take(queue) {
		var working errgroup.Group
		for _, one := range some {
			working.Go(func() error {
				err := c.purge(ctx, one)
				if err == nil {
					c.purges.done(one.ledger)
				} else {
					c.purges.add(queue, one)
				}
				return err
			})
		}
		err := working.Wait()
		if err == nil {
			pause = 0
			continue
		}
		pause = min(max(2*pause, opts.MinBackoff), opts.MaxBackoff)
		if ctx.Err() == nil && !errors.Is(err, removal.ErrFrozen) {
			opts.Logger.Warn("deleted ledgers are not yet removed from their object store", "error", err, "retry_in", pause)
		}
		sleep.For(ctx, pause)
	}
}

// purge removes all that stores hold of a ledger, and then its record.
func (c *collector) purge(ctx context.Context, one purge) error {
	store := c.client.store
	// The intent was read a while ago. Another collector may have finished since,
	// or a restore of the metadata have taken the intent back.
	intent, err := store.Get(ctx, intentKey(one.ledger))
	if err != nil || !intent.Exists() {
		return err
	}
	cluster, err := meta.EnsureCluster(ctx, store)
	if err != nil {
		return err
	}
	for _, location := range one.stores {
		err := c.client.walkStore(ctx, location, cluster, objectsOf(cluster, one.ledger), func(item StoreItem) error {
			if err := removal.Allowed(ctx, store); err != nil {
				return err
			}
			return item.remove(ctx)
		})
		if err != nil {
			return fmt.Errorf("delete ledger %d: %w", one.ledger, err)
		}
	}
	txn, err := forgetLedger(one.ledger, one.revision)
	if err == nil {
		_, err = store.Commit(ctx, txn)
	}
	if errors.Is(err, meta.ErrConflict) {
		return nil // If the intent is still there, the next pass finds it.
	}
	return err
}
