package ledger

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/removal"
	"geminga/internal/storage/objstore"
)

// attemptLife is longer than any upload takes. Abandoning one early only fails it.
const attemptLife = 24 * time.Hour

// SweepStores removes the objects and unfinished uploads of this cluster that are
// nobody's: what crashes and late writes have left. It also marks the ledgers whose
// objects are gone. It goes on past a store that fails.
func (c *Client) SweepStores(ctx context.Context) (removed int, err error) {
	if err := removal.Allowed(ctx, c.store); err != nil {
		return 0, err
	}
	if _, err := c.livePins(ctx); err != nil {
		return 0, err
	}
	records, err := c.recordsWithStores(ctx)
	if err != nil {
		return 0, err
	}
	named := map[string]bool{}
	if c.opts.DefaultStore != "" {
		named[c.opts.DefaultStore] = false
	}
	for id, rec := range records {
		for _, location := range rec.stores {
			named[location] = true
		}
		if rec.attempt != nil && time.Since(rec.attempt.since) > attemptLife {
			if rec, err := c.update(ctx, id, abandonAttempt(rec.attempt.key), meta.Txn{}); err == nil {
				records[id] = rec
			}
		}
	}
	if len(named) == 0 {
		return 0, nil
	}
	cluster, err := meta.EnsureCluster(ctx, c.store)
	if err != nil {
		return 0, err
	}
	for _, location := range slices.Sorted(maps.Keys(named)) {
		n, sweepErr := c.sweepStore(ctx, location, cluster, records)
		if removed += n; named[location] || !errors.Is(sweepErr, objstore.ErrNoStore) {
			err = errors.Join(err, sweepErr)
		}
	}
	return removed, err
}

// sweepStore takes records that were read before it began. They only find candidates.
func (c *Client) sweepStore(ctx context.Context, location string, cluster meta.ClusterID, records map[int64]record) (removed int, err error) {
	present := map[int64]bool{}
	err = c.WalkStore(ctx, location, cluster, func(item StoreItem) error {
		if rec := records[item.Ledger]; rec.needs(item) {
			present[item.Ledger] = present[item.Ledger] || rec.object.is(item.Key) && rec.object.size == item.Size
			return nil
		}
		leaked, err := c.proveLeaked(ctx, cluster, item)
		if leaked {
			if err = item.remove(ctx); err == nil {
				removed++
			}
		}
		return err
	})
	for id, rec := range records {
		if err == nil && rec.offloaded() && rec.object.store == location && !present[id] {
			if err = c.recordSpoilage(ctx, spoilage{id, rec.object, 0}); errors.Is(err, ErrNotFound) {
				err = nil
			}
		}
	}
	return removed, err
}

// proveLeaked reads the record after the item was seen. An attempt is recorded before
// it uploads, and a key that a record has dropped never returns to it.
func (c *Client) proveLeaked(ctx context.Context, cluster meta.ClusterID, item StoreItem) (bool, error) {
	switch rec, err := c.load(ctx, item.Ledger); {
	case errors.Is(err, meta.ErrBadRecord) || rec.needs(item):
		return false, nil
	case err != nil && !errors.Is(err, ErrNotFound):
		return false, err
	}
	// These come after the record, so as to notice a restore that happened meanwhile.
	counter, err := loadCounter(ctx, c.store)
	if err != nil || item.Ledger < counter.restoredBelow || item.Ledger >= counter.bound {
		return false, err
	}
	now, err := meta.EnsureCluster(ctx, c.store)
	if err != nil {
		return false, err
	}
	if now != cluster {
		return false, fmt.Errorf("the metadata store now belongs to cluster %s, and the objects to %s", now, cluster)
	}
	err = removal.Allowed(ctx, c.store)
	return err == nil, err
}
