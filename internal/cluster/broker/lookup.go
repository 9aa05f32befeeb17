package broker

import (
	"context"
	"errors"

	"geminga/internal/base/bundle"
	"geminga/internal/base/name"
	"geminga/internal/topics/catalog"
)

// Lookup returns a topic's owner, whom the leader chooses if there is none.
// The topic need not exist if its first client could create it.
func (b *Broker) Lookup(ctx context.Context, t name.Topic) (Owner, error) {
	if b.ctx.Err() != nil {
		return Owner{}, ErrClosed
	}
	found, err := b.opts.Catalog.Resolve(ctx, t)
	if err != nil && !b.creatable(t, err) {
		return Owner{}, err
	}
	now, err := b.answeringOwner(ctx, found.Namespace, bundle.Hash(t))
	return Owner{Address: now.To, Bundle: now.Range, Self: now.Broker == b.opts.Name}, err
}

// PartitionCount returns a topic's partitions, or 0 if it is plain or is itself
// a partition. If the topic is missing, and mayCreate and the policy both allow,
// it answers by the policy: a partitioned topic is created now, and a plain one
// by its first client.
func (b *Broker) PartitionCount(ctx context.Context, t name.Topic, mayCreate bool) (int, error) {
	found, err := b.opts.Catalog.Resolve(ctx, t)
	if mayCreate && b.creatable(t, err) {
		if b.opts.AutoCreation.Partitions == 0 {
			return 0, nil
		}
		found, err = b.create(ctx, t)
	}
	if err != nil || found.Partition >= 0 {
		return 0, err
	}
	return found.Topic.Partitions, nil
}

// Resolve returns what a name stands for. A missing topic is created if
// mayCreate and the policy both allow.
func (b *Broker) Resolve(ctx context.Context, t name.Topic, mayCreate bool) (catalog.Resolved, error) {
	found, err := b.opts.Catalog.Resolve(ctx, t)
	if mayCreate && b.creatable(t, err) {
		return b.create(ctx, t)
	}
	return found, err
}

// creatable reports whether the error from resolving a name is one that
// auto-creation cures. A partition is never created on its own.
func (b *Broker) creatable(t name.Topic, err error) bool {
	_, index := t.SplitPartition()
	return errors.Is(err, catalog.ErrTopicNotFound) && b.opts.AutoCreation.Allowed && index < 0
}

func (b *Broker) create(ctx context.Context, t name.Topic) (catalog.Resolved, error) {
	_, err := b.opts.Catalog.CreateTopic(ctx, t, catalog.TopicSpec{Partitions: b.opts.AutoCreation.Partitions})
	if err != nil && !errors.Is(err, catalog.ErrExists) {
		return catalog.Resolved{}, err
	}
	return b.opts.Catalog.Resolve(ctx, t)
}
