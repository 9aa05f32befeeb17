package offload

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"geminga/internal/base/meta"
	"geminga/internal/base/removal"
	"geminga/internal/base/sleep"
	"geminga/internal/storage/ledger"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/partition"
)

// releasePrefix has an empty key for each ledger that may need a release.
const releasePrefix = "offload/releases/"

func (o *Offloader) listForRelease(ctx context.Context, id int64) error {
	_, err := o.opts.Store.Commit(ctx, meta.Txn{Then: []meta.Op{meta.Put(fmt.Sprintf("%s%016x", releasePrefix, id), nil)}})
	return err
}

func decodeRelease(kv meta.KV) (int64, error) {
	id, _ := strconv.ParseInt(strings.TrimPrefix(kv.Key, releasePrefix), 16, 64) // No ledger has the id 0, so its key goes.
	return id, nil
}

// candidate is what the leader knows of a listed ledger.
type candidate struct {
	meta.Record[int64]
	topic catalog.ID
	// since is when its object was completed, and lag is as of looked. Either may be unknown.
	since, looked time.Time
	lag           time.Duration
	retry         backoff
	failing       bool
}

// recheck is how often a ledger that waits is looked at, since it may have been deleted.
const recheck = time.Hour

// passPause bounds the share of time spent on going through the list while it keeps changing.
const passPause = 100 * time.Millisecond

func (o *Offloader) release(ctx context.Context) {
	listed := meta.NewCache(o.opts.Store, releasePrefix, decodeRelease, o.opts.Logger)
	defer listed.Close()
	ticker := time.NewTicker(o.opts.Interval)
	defer ticker.Stop()
	var known map[int64]*candidate
	for {
		changed := listed.Changed()
		var records []meta.Record[int64]
		if o.opts.Broker.Leading() {
			_ = listed.Read(func(v *meta.View[int64]) (err error) { // Until it has loaded, nothing is released.
				records, err = v.List(releasePrefix)
				return err
			})
		}
		known = o.releaseDue(ctx, records, known)
		sleep.For(ctx, passPause)
		select {
		case <-changed:
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

func (o *Offloader) releaseDue(ctx context.Context, records []meta.Record[int64], old map[int64]*candidate) map[int64]*candidate {
	known := make(map[int64]*candidate, len(records))
	var work errgroup.Group
	work.SetLimit(o.opts.Workers)
	for _, record := range records {
		c := old[record.Value]
		if c == nil || c.Revision != record.Revision {
			c = &candidate{Record: record}
		}
		if known[record.Value] = c; ctx.Err() != nil || !o.needsLook(c) {
			continue
		}
		work.Go(func() error {
			err := o.look(ctx, c)
			if c.failing = err != nil && ctx.Err() == nil && !errors.Is(err, removal.ErrFrozen); c.failing {
				o.countFailure(err)
				o.opts.Logger.Warn("cannot release an offloaded ledger; it stays on its bookies", "ledger", c.Value, "cause", err)
			}
			if err != nil || c.since.IsZero() {
				c.retry.fail(time.Now())
			}
			return nil
		})
	}
	_ = work.Wait() // Each has reported its own failure.
	var stuck int64
	for _, c := range known {
		if c.failing {
			stuck++
		}
	}
	o.stuck.Store(stuck)
	o.lagging.Store(int64(len(known)))
	return known
}

// needsLook does no I/O.
func (o *Offloader) needsLook(c *candidate) bool {
	if p, found := o.opts.Broker.CachedPolicy(c.topic); found {
		c.lag = p.Lag
	}
	return !time.Now().Before(c.retry.until) && (c.since.IsZero() || time.Since(c.looked) > recheck || c.ripe())
}

func (c *candidate) ripe() bool { return c.lag >= 0 && time.Since(c.since) >= c.lag }

// look releases a ledger if its time has come.
func (o *Offloader) look(ctx context.Context, c *candidate) error {
	id := c.Value
	l, err := o.opts.Ledgers.Open(ctx, id)
	if errors.Is(err, ledger.ErrNotFound) || err == nil && l.Offload().State == ledger.Released {
		return o.unlist(ctx, c)
	}
	if err != nil {
		return err
	}
	topicID, _, _ := partition.ParseOwner(l.Owner())
	if c.topic, err = catalog.ParseID(topicID); err != nil {
		return fmt.Errorf("its owner %q is no partition: %w", l.Owner(), err)
	}
	name, p, err := o.opts.Broker.Policy(ctx, c.topic)
	if c.since = (time.Time{}); errors.Is(err, catalog.ErrTopicNotFound) {
		return nil // It is being purged or restored. Not knowing the lag means keeping (P4).
	} else if err != nil {
		return err
	}
	status := l.Offload()
	if status.State == ledger.NotOffloaded && status.Damaged {
		status, err = o.opts.Ledgers.Offload(ctx, id, status.Store) // Its owner takes it for done.
	}
	if err != nil || status.State != ledger.Offloaded {
		return err
	}
	if c.since, c.lag, c.looked = status.Since, p.Lag, time.Now(); !c.ripe() {
		return nil
	}
	if err := o.opts.Broker.AllSee(ctx, id); err != nil {
		// An object that is missing for all is found, and made again, by the sweep of its store.
		return err
	}
	if status, err = o.opts.Ledgers.Release(ctx, id); err == nil {
		o.releases.Add(1)
		o.note(name, "the bookies give up a ledger that the object store has", id, status)
	} else if !errors.Is(err, ledger.ErrNotFound) {
		return err
	}
	return o.unlist(ctx, c)
}

func (o *Offloader) unlist(ctx context.Context, c *candidate) error {
	order := removal.Order{Cause: removal.Superseded, Kind: removal.Ledger, Why: "it needs no release", Basis: []meta.Cond{meta.Unchanged(c.Key, c.Revision)}}
	if err := order.Commit(ctx, o.opts.Store, removal.Key(c.Key)); !errors.Is(err, meta.ErrConflict) {
		return err
	}
	return nil
}
