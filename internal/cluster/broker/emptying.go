package broker

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"geminga/internal/base/audit"
	"geminga/internal/base/bundle"
	"geminga/internal/base/formats"
	"geminga/internal/base/meta"
	"geminga/internal/base/name"
	"geminga/internal/base/removal"
	"geminga/internal/cluster/peer"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/stream"
	"geminga/internal/topics/topic"
	"geminga/internal/topics/trashed"
)

// One partition is deleted, and restored in its place, by its owner. That loads it,
// which recovers its ledgers, closes it, and changes its records under a new claim.

func (b *Broker) handleEmptying() {
	peer.Empty.Handle(b.peers, b.answerEmpty)
	peer.Refill.Handle(b.peers, b.answerRefill)
}

// deletePartition moves a partition's messages and cursors to the trash. It stays
// usable, with its subscriptions. If a client is attached, that takes force.
func (b *Broker) deletePartition(ctx context.Context, found catalog.Resolved, force bool) error {
	if found.Topic.Name.Domain == name.NonPersistent {
		return fmt.Errorf("%w: a partition of a non-persistent topic stores nothing to delete; delete the partitioned topic %s", topic.ErrNotAllowed, found.Topic.Name)
	}
	if err := b.shared.Formats.Require(ctx, formats.Trash); err != nil {
		return err
	}
	req := peer.EmptyRequest{Remains: peer.Remains{Topic: found.Topic.ID, Partition: found.Partition, ID: catalog.NewID()}, Force: force}
	return callOwner(ctx, b, found, peer.Empty, req)
}

// RestorePartition puts back what a deleted partition held, if nothing has been
// published to it since. With check it only says whether it could.
func (b *Broker) RestorePartition(ctx context.Context, part trashed.Part, check bool) error {
	topicID, topicErr := catalog.ParseID(part.Topic)
	id, err := catalog.ParseID(part.ID)
	if err = errors.Join(err, topicErr); err != nil {
		return err
	}
	remains := peer.Remains{Topic: topicID, Partition: part.Partition, ID: id}
	found, err := b.sourceOf(ctx, remains)
	if errors.Is(err, catalog.ErrTopicNotFound) {
		return fmt.Errorf("%w %s: its topic is deleted; restore that first, or use --as for a new topic", trashed.ErrTaken, part.Name)
	}
	if err != nil {
		return err
	}
	return callOwner(ctx, b, found, peer.Refill, peer.RefillRequest{Remains: remains, Check: check})
}

// AcceptEmptied removes the records which say that partitions of a topic were deleted.
func (b *Broker) AcceptEmptied(ctx context.Context, t catalog.Topic) error {
	for _, index := range t.Indexes() {
		kv, err := b.opts.Store.Get(ctx, topic.EmptiedKey(t.ID.String(), index))
		if err == nil && kv.Exists() {
			order := removal.Order{Cause: removal.Superseded, Kind: removal.Partition, Why: "its deletion is accepted", Basis: []meta.Cond{meta.Unchanged(kv.Key, kv.Revision)}}
			err = order.Commit(ctx, b.opts.Store, removal.Key(kv.Key))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// callOwner follows a partition that is moving, which an owner reports as a conflict.
func callOwner[Request any](ctx context.Context, b *Broker, found catalog.Resolved, method peer.Method[Request, peer.None], req Request) error {
	for attempt := 1; ; attempt++ {
		if err := b.directory.Barrier(ctx); err != nil {
			return err
		}
		owner, err := b.answeringOwner(ctx, found.Namespace, bundle.Hash(found.Topic.Name.Partition(found.Partition)))
		if err == nil {
			_, err = method.Call(ctx, b.peers, owner.To, req)
		}
		if !errors.Is(err, meta.ErrConflict) || attempt == claimAttempts {
			return err
		}
	}
}

func (b *Broker) sourceOf(ctx context.Context, r peer.Remains) (catalog.Resolved, error) {
	if err := b.opts.Catalog.Barrier(ctx); err != nil {
		return catalog.Resolved{}, err
	}
	t, err := b.opts.Catalog.CachedTopic(r.Topic)
	if err != nil {
		return catalog.Resolved{}, err
	}
	found, err := b.opts.Catalog.Resolve(ctx, t.Name.Partition(r.Partition))
	if err == nil && found.Topic.ID != r.Topic {
		err = fmt.Errorf("%w: %s has been made anew", catalog.ErrTopicNotFound, t.Name)
	}
	return found, err
}

func (b *Broker) answerEmpty(ctx context.Context, req peer.EmptyRequest) (peer.None, error) {
	found, err := b.sourceOf(ctx, req.Remains)
	if err != nil {
		return peer.None{}, err
	}
	order := removal.Order{
		Cause: removal.Request, By: audit.ActorFrom(ctx), Kind: removal.Partition, Why: "deleted on request",
		Name: found.Topic.Name.Partition(found.Partition).String(), Basis: []meta.Cond{found.Topic.Guard()},
	}
	to := topic.Remains{SchemaPrefix: catalog.SchemaPrefix(req.ID), Part: trashed.Part{
		Topic: req.Topic.String(), Partition: req.Partition, ID: req.ID.String(), Kind: trashed.Partition, Name: order.Name,
		Deleted: time.UnixMilli(b.wall()), Cause: string(order.Cause), Who: topic.Who(order),
	}}
	mayClose := func(ctx context.Context, t *topic.Topic) error {
		if req.Force {
			return nil
		}
		return t.CloseIfUnused(ctx)
	}
	err = b.whileClosed(ctx, found, mayClose, func(claim *partition.Claim, records partition.Records) (err error) {
		if to.Schemas, err = b.copySchemas(ctx, req.Topic, req.ID); err != nil {
			return err
		}
		return topic.Empty(ctx, claim, records, order, to)
	})
	// Not by the switch, whose format level may lag behind the one that the caller has seen.
	off := func() bool { return b.trash.Rules().Grace == 0 }
	if err == nil && off() && b.confirmDefaults(ctx) == nil && off() {
		b.purgeRemains(ctx, req.ID, order)
	}
	return peer.None{}, err
}

// copySchemas lets a partition's messages be read whatever becomes of its topic.
func (b *Broker) copySchemas(ctx context.Context, from, to catalog.ID) ([]meta.KV, error) {
	kvs, _, err := b.opts.Store.List(ctx, catalog.SchemaPrefix(from))
	copies := make([]meta.KV, len(kvs))
	for i, kv := range kvs {
		copies[i] = meta.KV{Key: catalog.SchemaPrefix(to) + strings.TrimPrefix(kv.Key, catalog.SchemaPrefix(from)), Value: kv.Value}
	}
	return copies, err
}

// purgeRemains is for a grace period of 0. If it fails, they expire as any item does.
func (b *Broker) purgeRemains(ctx context.Context, id catalog.ID, deletion removal.Order) {
	defer b.wakePurger()
	e, err := b.entryOfRemains(ctx, id)
	if err == nil {
		deletion.Kind, deletion.Why = removal.Trash, "the trash is off"
		err = b.opts.Catalog.Purge(ctx, e, deletion, meta.Txn{})
	}
	if err != nil && !errors.Is(err, trashed.ErrGone) {
		b.opts.Logger.Warn("cannot yet purge a deleted partition", "topic", deletion.Name, "cause", err)
	}
}

func (b *Broker) entryOfRemains(ctx context.Context, id catalog.ID) (e trashed.Entry, err error) {
	kv, err := b.opts.Store.Get(ctx, trashed.Key(id.String()))
	if err == nil && kv.Exists() {
		e, err = trashed.Decode(kv)
	}
	if err == nil && e.Kind != trashed.Partition {
		err = fmt.Errorf("the partition %s is %w", id, trashed.ErrGone)
	}
	return e, err
}

func (b *Broker) answerRefill(ctx context.Context, req peer.RefillRequest) (peer.None, error) {
	found, err := b.sourceOf(ctx, req.Remains)
	if err != nil {
		return peer.None{}, err
	}
	// The entry comes first, since its revision vouches for the records.
	e, err := b.entryOfRemains(ctx, req.ID)
	if err != nil {
		return peer.None{}, err
	}
	remains, err := partition.Peek(ctx, b.opts.Store, e.ID, -1)
	if err != nil {
		return peer.None{}, err
	}
	// No client is dropped for a restore that is bound to fail.
	check := func(_ context.Context, t *topic.Topic) error { return t.CheckRefill(remains) }
	if req.Check {
		t, err := b.Topic(ctx, found.Topic.Name.Partition(found.Partition), false)
		if err == nil {
			err = check(ctx, t)
		}
		return peer.None{}, asConflict(err)
	}
	order := removal.Order{Cause: removal.Superseded, Kind: removal.Trash, Why: "restored", Basis: []meta.Cond{e.Unchanged(), found.Topic.Guard()}}
	defer b.opts.Ledgers.Collect()
	return peer.None{}, b.whileClosed(ctx, found, check, func(claim *partition.Claim, records partition.Records) error {
		return topic.Refill(ctx, claim, records, remains, order,
			removal.Key(e.Key()), removal.Prefix(partition.Prefix(e.ID, -1)), removal.Prefix(catalog.SchemaPrefix(req.ID)))
	})
}

// whileClosed gives work the records of a partition that has just been closed, unless
// mayClose refuses. Its clients wait until that is done, and then load it again.
func (b *Broker) whileClosed(ctx context.Context, found catalog.Resolved, mayClose func(context.Context, *topic.Topic) error, work func(*partition.Claim, partition.Records) error) (err error) {
	defer func() { err = asConflict(err) }()
	release, err := b.barLoads(ctx, found.Topic.ID)
	if err != nil {
		return err
	}
	defer release()
	s, err := b.loadBarred(ctx, found)
	if err != nil {
		return err
	}
	closing, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	if err := mayClose(closing, s.topic); err != nil {
		return err
	}
	s.topic.Close(closing)
	owned, err := b.own(ctx, found.Namespace, s.hash)
	if err != nil {
		return err
	}
	if owned.Epoch != s.epoch.Load() { // Another owner may have had clients since.
		return partition.ErrLost
	}
	claim, records, err := partition.Take(ctx, b.opts.Store, found.Topic.ID.String(), found.Partition, found.Topic.Epoch(owned.Epoch), owned.Guard(), found.Topic.Guard())
	if err != nil {
		return err
	}
	err = work(claim, records)
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.dormant, idOf(found)) // Its outlook is that of other records.
	return err
}

// loadBarred is for the one who has barred the topic's loads.
func (b *Broker) loadBarred(ctx context.Context, found catalog.Resolved) (*slot, error) {
	b.mu.Lock()
	s, again, err := b.wantSlot(found)
	b.mu.Unlock()
	if again != nil {
		if err := wait(ctx, again); err != nil {
			return nil, err
		}
		return b.loadBarred(ctx, found)
	}
	if err == nil {
		err = wait(ctx, s.loaded)
	}
	if err != nil {
		return nil, err
	}
	return s, s.err
}

// asConflict marks the errors after which another attempt may do better.
func asConflict(err error) error {
	for _, moving := range []error{ErrNotOwner, ErrClosed, topic.ErrClosed, partition.ErrLost, stream.ErrOpen} {
		if errors.Is(err, moving) {
			return fmt.Errorf("%w: the partition is moving; try again: %w", meta.ErrConflict, err)
		}
	}
	return err
}
