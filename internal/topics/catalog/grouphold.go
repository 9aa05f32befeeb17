package catalog

import (
	"context"
	"fmt"
	"slices"

	"google.golang.org/protobuf/types/known/emptypb"

	"geminga/internal/base/meta"
	"geminga/internal/base/removal"
)

// groupHoldKey says that consumer groups may have offsets on a topic. It has no
// content: whoever would remove data asks their coordinators where they are, and makes
// the removal conditional on the key's revision. Writing it again voids those answers.
func groupHoldKey(topic ID) string { return groupHoldPrefix + topic.String() }

// GroupHold is the hold of consumer groups on a topic, at one moment.
type GroupHold struct {
	topic ID
	// Revision is zero if there is no hold.
	Revision meta.Revision
}

// Unchanged holds until the hold is made, renewed or released.
func (h GroupHold) Unchanged() meta.Cond { return meta.Unchanged(groupHoldKey(h.topic), h.Revision) }

// CachedGroupHold never waits for the store.
func (c *Catalog) CachedGroupHold(topic ID) (GroupHold, error) {
	return readCached(c, func(v view) (GroupHold, error) {
		record, err := v.records.Get(groupHoldKey(topic))
		return GroupHold{topic, record.Revision}, err
	})
}

// HoldForGroups makes or renews the holds on some topics. If one of them has been
// deleted, the error is meta.ErrConflict.
func (c *Catalog) HoldForGroups(ctx context.Context, topics []Topic) error {
	for some := range slices.Chunk(topics, meta.MaxTxnOps) {
		var txn meta.Txn
		for _, t := range some {
			txn.If, txn.Then = append(txn.If, t.Guard()), append(txn.Then, meta.Put(groupHoldKey(t.ID), meta.Encode(&emptypb.Empty{})))
		}
		revision, err := c.store.Commit(ctx, txn)
		if err != nil {
			return fmt.Errorf("write the catalog: %w", err)
		}
		_ = c.cache.WaitFor(ctx, revision) // The write stands even if the cache cannot follow.
	}
	return nil
}

// ReleaseGroupHold ends a hold that has not been renewed since it was read. The caller
// has heard since then, from every coordinator, that no group has an offset on the topic.
func (c *Catalog) ReleaseGroupHold(ctx context.Context, h GroupHold) error {
	order := removal.Order{Cause: removal.Collection, Kind: removal.Subscription, Why: "no group has an offset on the topic", Basis: []meta.Cond{h.Unchanged()}}
	return order.Commit(ctx, c.store, removal.Key(groupHoldKey(h.topic)))
}
