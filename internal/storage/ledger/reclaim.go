package ledger

import (
	"context"
	"errors"
	"slices"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/storage/tier"
)

// reclaimObject is for a ledger whose bookies have lost entries. If the metadata was
// restored from before its release, its object is still there, and no sweep touches it.
// So this looks in the stores that it knows of, and records a whole one that it finds.
func (c *Client) reclaimObject(ctx context.Context, id int64, alsoIn string) (rec record, err error) {
	if rec, err = c.loadUndeleted(ctx, id); err != nil || rec.state != stateClosed || rec.released() || rec.offloaded() {
		return rec, err
	}
	if doubtful, err := c.PredatesRestore(ctx, id); err != nil || !doubtful {
		return rec, err
	}
	cluster, err := meta.EnsureCluster(ctx, c.store)
	if err != nil {
		return rec, err
	}
	locations := rec.stores
	if alsoIn != "" && !slices.Contains(locations, alsoIn) {
		locations = append(slices.Clip(locations), alsoIn)
	}
	for _, location := range locations {
		err = errors.Join(err, c.walkStore(ctx, location, cluster, objectsOf(cluster, id), func(item StoreItem) error {
			if item.Unfinished || rec.offloaded() || rec.object.is(item.Key) {
				return nil
			}
			found, err := verifyItem(ctx, item)
			if errors.Is(asObjectLoss(err), ErrObjectLost) {
				return nil
			} else if err != nil || found.Header != (tier.Header{Cluster: cluster, Ledger: id}) || found.Last != rec.end.LastEntry {
				return err
			}
			o := &object{store: location, key: item.Key, since: time.Now(), cluster: cluster, size: found.Size, checksum: found.Checksum}
			next, err := c.update(ctx, id, both(beginAttempt(o), completeAttempt(o)), meta.Txn{Then: []meta.Op{auditOp(id)}})
			if err == nil {
				rec = next
			}
			return err
		}))
	}
	return rec, err
}

func verifyItem(ctx context.Context, item StoreItem) (tier.Summary, error) {
	body, err := item.store.Get(ctx, item.Key, 0, item.Size)
	if err != nil {
		return tier.Summary{}, err
	}
	defer func() { _ = body.Close() }()
	return tier.Verify(body)
}
