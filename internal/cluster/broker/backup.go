package broker

import (
	"context"

	"geminga/internal/base/bundle"
	"geminga/internal/cluster/peer"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/topic"
)

// Frontier asks a partition's owner how far it is durable. While the partition is
// moving, the error is meta.ErrConflict.
func (b *Broker) Frontier(ctx context.Context, id catalog.ID, index int, q topic.FrontierQuery) (topic.Frontier, error) {
	found, err := b.partitionByID(ctx, id, index)
	if err != nil {
		return topic.Frontier{}, err
	}
	owner, err := b.answeringOwner(ctx, found.Namespace, bundle.Hash(found.Topic.Name.Partition(index)))
	if err != nil {
		return topic.Frontier{}, err
	}
	return peer.Frontier.Call(ctx, b.peers, owner.To, peer.FrontierRequest{Topic: id, Partition: index, FrontierQuery: q})
}

// answerFrontier trusts no name or ownership: only the load whose claim the caller has
// read gives a frontier.
func (b *Broker) answerFrontier(ctx context.Context, req peer.FrontierRequest) (f topic.Frontier, err error) {
	t := b.loadedAs(req.Topic, req.Partition)
	if t == nil {
		var found catalog.Resolved
		if found, err = b.partitionByID(ctx, req.Topic, req.Partition); err == nil {
			t, err = b.Topic(ctx, found.Topic.Name.Partition(req.Partition), false)
		}
	}
	if err == nil {
		f, err = t.Frontier(ctx, req.FrontierQuery)
	}
	return f, asConflict(err)
}

// partitionByID asks the store only after a miss.
func (b *Broker) partitionByID(ctx context.Context, id catalog.ID, index int) (catalog.Resolved, error) {
	if t, err := b.opts.Catalog.CachedTopic(id); err == nil {
		if found, err := b.opts.Catalog.Resolve(ctx, t.Name.Partition(index)); err == nil && found.Topic.ID == id {
			return found, nil
		}
	}
	return b.sourceOf(ctx, peer.Remains{Topic: id, Partition: index})
}
