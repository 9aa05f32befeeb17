// Package compact keeps the latest message of each key of a partition, in a
// ledger of its own. Survivors keep their ids and ordinals, and outlive the
// segments that they came from.
//
// Invariants:
//   - A ledger counts only once it is closed and its listing says so. One
//     transaction says that and drops the one before, so a crash at any point
//     leaves either the old or the new.
//   - The log is held from the horizon on, so the two together miss no key.
//
// A Compactor belongs to its host's loop.
package compact

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"geminga/internal/base/meta"
	"geminga/internal/base/removal"
	"geminga/internal/storage/ledger"
	"geminga/internal/topics/compact/compactpb"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/stream"
)

// ErrRunning means that a compaction is under way.
var ErrRunning = errors.New("a compaction is already running")

// Slots bounds the compactions that a broker runs at once. Others wait.
type Slots struct {
	free    *semaphore.Weighted
	maxKeys int // For each.
	// none is the log of all partitions that were never compacted.
	none atomic.Pointer[Log]
}

// NewSlots returns a broker's slots.
func NewSlots() *Slots { return &Slots{free: semaphore.NewWeighted(2), maxKeys: maxKeys} }

func (s *Slots) emptyLog(memory *stream.Memory) *Log {
	l := s.none.Load()
	if l == nil || l.memory != memory {
		l = &Log{memory: memory}
		s.none.Store(l)
	}
	return l
}

// Status is the outcome of the last compaction since the partition was loaded.
type Status struct {
	Ran, Running bool
	Err          error
}

// Compactor is one partition's compacted ledger, and the work on the next.
type Compactor struct {
	host  *partition.Host
	slots *Slots

	log        *Log
	status     Status
	from       int64   // Where the running compaction reads the stream.
	unfinished []int64 // Listed ledgers to drop.
	lastLedger int64
}

// Load opens a claimed partition's compacted ledger, if it has one.
func Load(ctx context.Context, host *partition.Host, records partition.Records, slots *Slots, memory *stream.Memory) (*Compactor, error) {
	c := &Compactor{host: host, slots: slots, log: slots.emptyLog(memory)}
	for _, kv := range records.Under(string(partition.Compacted)) {
		var listing compactpb.Listing
		id, err := partition.LedgerID(kv.Key)
		if err = errors.Join(err, meta.Decode(kv, &listing)); err != nil {
			return nil, err
		}
		if c.lastLedger = id; !listing.GetComplete() {
			c.unfinished = append(c.unfinished, id)
			continue
		}
		opened, err := host.Ledgers.Recover(ctx, id)
		if err == nil {
			c.log, err = openLog(ctx, opened, &listing, memory)
		}
		if _, lost := errors.AsType[*ledger.LostError](err); lost {
			host.Log.Warn("the compacted ledger is lost, and its loss was accepted; keys that only it had are gone", "ledger", id)
			c.unfinished, c.log = append(c.unfinished, id), &Log{memory: memory}
		} else if err != nil {
			return nil, fmt.Errorf("compacted ledger %d: %w", id, partition.Explain(err))
		}
	}
	return c, nil
}

// Log returns the compacted entries as they now are. It is never nil.
func (c *Compactor) Log() *Log { return c.log }

// Status describes the last compaction.
func (c *Compactor) Status() Status { return c.status }

// Hold returns the lowest entry that compaction needs, if it needs any.
func (c *Compactor) Hold() (ordinal int64, holds bool) {
	if c.status.Running {
		return c.from, true
	}
	return c.log.horizon, c.log.ledger != nil || c.host.Policies.CompactionThreshold > 0
}

// Step drops what a crash or a failure has left.
func (c *Compactor) Step() {
	if ids := c.unfinished[:min(len(c.unfinished), partition.MaxDrops)]; len(ids) > 0 {
		c.unfinished = c.unfinished[len(ids):]
		order := partition.Superseded("its compaction did not finish")
		c.host.Do(func(ctx context.Context) error { return c.host.DropLedgers(ctx, order, partition.Compacted, ids) }, func() {})
	}
}

// Start compacts what a view holds, but for what is within the policy's lag, and drops
// the ledger before by the order. It calls changed on the loop whenever Log has.
// Survivors expire only under an order whose cause is retention, and whose basis is the policies.
func (c *Compactor) Start(view *stream.View, order removal.Order, changed func()) error {
	if c.status.Running {
		return ErrRunning
	}
	c.status, c.from = Status{Ran: true, Running: true}, max(c.log.horizon, view.First())
	r := c.rules()
	if r.cleanup.Lag > 0 {
		view = view.Aged(r.wall-r.cleanup.Lag.Milliseconds(), c.from)
	}
	if c.from >= view.End() && !r.tombstonesDue(c.log) && order.Cause != removal.Retention {
		c.status.Running = false
		return nil
	}
	r.expire = r.expire && order.Cause == removal.Retention
	c.round(view, order, r, changed)
	return nil
}

// round compacts as far as the bound on keys allows, and then starts the next.
func (c *Compactor) round(view *stream.View, order removal.Order, r rules, changed func()) {
	j := &job{host: c.host, order: order, layout: c.host.Layout(), above: c.lastLedger, old: c.log, view: view, from: c.from, maxKeys: c.slots.maxKeys, rules: r}
	var next *Log
	c.host.Go(func(ctx context.Context) (err error) {
		if err := c.slots.free.Acquire(ctx, 1); err != nil {
			return err
		}
		defer c.slots.free.Release(1)
		next, err = j.run(ctx)
		return err
	}, func(err error) {
		if j.ledger != nil {
			c.lastLedger = j.ledger.ID()
		}
		switch {
		case c.host.Err() != nil:
		case errors.Is(err, partition.ErrLost):
			c.host.Stop(err)
		case err != nil:
			c.host.Log.Warn("a compaction failed; nothing is changed", "cause", err)
			if c.status = (Status{Ran: true, Err: err}); j.ledger != nil {
				c.unfinished = append(c.unfinished, j.ledger.ID())
			}
		default:
			c.log, c.from = next, next.horizon
			changed()
			if c.status.Running = c.from < view.End(); c.status.Running {
				c.round(view, order, r, changed)
			}
		}
	})
}

// Discard deletes the compacted ledger, which ends the hold. It calls done as
// the host's Do does, unless the order has a basis that no longer holds.
func (c *Compactor) Discard(order removal.Order, done func()) error {
	if c.status.Running {
		return ErrRunning
	}
	ids := []int64{c.log.ledger.ID()}
	c.status, c.from = Status{Running: true}, c.log.horizon // It keeps the hold, and other work out.
	c.host.Try(func(ctx context.Context) error { return c.host.DropLedgers(ctx, order, partition.Compacted, ids) }, func(overtaken error) {
		if c.status = (Status{}); overtaken == nil {
			c.log = &Log{memory: c.log.memory}
			done()
		}
	})
	return nil
}
