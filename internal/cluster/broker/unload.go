package broker

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"geminga/internal/base/bundle"
	"geminga/internal/base/name"
	"geminga/internal/cluster/directory"
	"geminga/internal/cluster/peer"
	"geminga/internal/topics/catalog"
)

// closeTimeout bounds the clean close of one topic.
const closeTimeout = 10 * time.Second

// Unload closes a topic, a partition, or all of a topic's partitions, wherever
// they are. Their clients reconnect, which loads them again.
func (b *Broker) Unload(ctx context.Context, t name.Topic) error {
	found, err := b.opts.Catalog.ResolveFresh(ctx, t)
	if err != nil {
		return err
	}
	return b.unloadEverywhere(ctx, found, false)
}

func (b *Broker) unloadEverywhere(ctx context.Context, found catalog.Resolved, ifUnused bool) error {
	if err := b.directory.Barrier(ctx); err != nil {
		return err
	}
	indexes := []int{found.Partition}
	if found.Partition < 0 {
		indexes = found.Topic.Indexes()
	}
	// Former owners may be anywhere in a hand-over, or long gone.
	owners, formers, seen := map[string]directory.Address{}, map[string]bool{}, map[directory.BundleID]bool{}
	for _, index := range indexes {
		hash := bundle.Hash(found.Topic.Name.Partition(index))
		o, owned, err := b.directory.Find(found.Namespace, hash)
		if err != nil {
			return err
		}
		if !owned || seen[o.BundleID] {
			continue
		}
		now, err := b.answeringOwner(ctx, found.Namespace, hash)
		if err != nil {
			return err
		}
		seen[o.BundleID], owners[now.Broker] = true, now.To
		for _, former := range now.Previous {
			formers[former] = true
		}
	}
	for former := range formers {
		if other, _ := b.directory.Broker(former); other.Present() {
			if _, answers := b.pulse.Silence(ctx, other); answers {
				owners[former] = other.Address
			}
		}
	}
	var calls errgroup.Group
	calls.SetLimit(maxConcurrentLoads)
	for _, owner := range owners {
		calls.Go(func() error {
			_, err := peer.Unload.Call(ctx, b.peers, owner, peer.UnloadRequest{Topic: found.Topic.ID, Partition: found.Partition, IfUnused: ifUnused})
			return err
		})
	}
	return calls.Wait()
}

func (b *Broker) answerUnload(_ context.Context, req peer.UnloadRequest) (peer.None, error) {
	slots := b.slotsOf(req.Topic, func(s *slot) bool { return req.Partition < 0 || s.Partition == req.Partition })
	if !req.IfUnused {
		b.unload(context.Background(), slots)
		return peer.None{}, nil
	}
	return peer.None{}, closeEach(slots, maxConcurrentLoads, func(s *slot) error {
		ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
		defer cancel()
		return s.topic.CloseIfUnused(ctx)
	})
}

// unload closes topics. The end of ctx cuts a clean close short, so callers
// pass one that ends neither when a client hangs up nor when Close begins.
func (b *Broker) unload(ctx context.Context, slots []*slot) {
	_ = closeEach(slots, maxConcurrentLoads, func(s *slot) error {
		ctx, cancel := context.WithTimeout(ctx, closeTimeout)
		defer cancel()
		s.topic.Close(ctx)
		return nil
	})
}

// closeEach waits for each slot's load, and passes over those that failed.
func closeEach(slots []*slot, atOnce int, closeTopic func(*slot) error) error {
	var group errgroup.Group
	group.SetLimit(max(atOnce, 1))
	for _, s := range slots {
		group.Go(func() error {
			if <-s.loaded; s.err != nil {
				return nil
			}
			return closeTopic(s)
		})
	}
	return group.Wait()
}
