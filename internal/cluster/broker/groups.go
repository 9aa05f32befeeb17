package broker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"

	"golang.org/x/sync/errgroup"

	"geminga/internal/base/bundle"
	"geminga/internal/base/formats"
	"geminga/internal/base/name"
	"geminga/internal/cluster/directory"
	"geminga/internal/cluster/group"
	"geminga/internal/cluster/peer"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/topic"
)

// Groups returns the coordinator of the groups whose log this broker owns.
func (b *Broker) Groups() *group.Coordinator { return b.groups }

func (b *Broker) openGroups() {
	b.groups = group.New(b.ctx, group.Options{
		Host: groupHost{b}, Store: b.opts.Store, Catalog: b.opts.Catalog, Trail: b.opts.Trail, Logger: b.opts.Logger,
		Retention: b.opts.OffsetsRetention, Interval: b.opts.MaintenanceInterval,
	})
	peer.GroupFloors.Handle(b.peers, b.answerFloors)
	peer.GroupPromise.Handle(b.peers, b.answerPromise)
	peer.EndOffsets.Handle(b.peers, b.answerEndOffsets)
	b.openGroupReports()
}

// FindCoordinator returns the owner of a group.ShardOf a namespace, and makes the group
// log if there is none.
func (b *Broker) FindCoordinator(ctx context.Context, n name.Namespace, shard int) (Placement, error) {
	ns, err := b.opts.Catalog.ResolveNamespace(ctx, n)
	if err == nil {
		_, err = b.groupLog(ctx, ns)
	}
	if err == nil {
		_, err = b.answeringOwner(ctx, ns, shardHash(ns, shard))
	}
	if err != nil {
		return Placement{}, err
	}
	return b.PlacementOf(ns, shardHash(ns, shard)), nil
}

func shardHash(ns catalog.Namespace, shard int) uint32 {
	return bundle.Hash(name.GroupLog(ns.Name).Partition(shard))
}

func (b *Broker) groupLog(ctx context.Context, ns catalog.Namespace) (catalog.Topic, error) {
	if log, found, err := b.opts.Catalog.CachedGroupLog(ns); found && err == nil {
		return log, nil
	}
	if b.cutOff() {
		return catalog.Topic{}, errCutOff
	}
	if err := b.RequireFormat(ctx, formats.Kafka); err != nil {
		return catalog.Topic{}, err
	}
	return b.opts.Catalog.EnsureGroupLog(ctx, ns)
}

// groupHost is the broker as its coordinator sees it.
type groupHost struct{ *Broker }

// OpenLog implements group.Host.
func (h groupHost) OpenLog(ctx context.Context, ns catalog.Namespace, index int) (*topic.Topic, error) {
	_, err := h.own(ctx, ns, shardHash(ns, index))
	var log catalog.Topic
	var loaded *topic.Topic
	if err == nil {
		log, err = h.groupLog(ctx, ns)
	}
	if err == nil {
		loaded, err = h.Topic(ctx, log.Name.Partition(index), false)
	}
	if errors.Is(err, ErrNotOwner) || errors.Is(err, ErrClosed) {
		err = group.ErrNotCoordinator
	}
	if err == nil && h.loadedAs(log.ID, index) != loaded {
		err = fmt.Errorf("%w: %q has been made anew", catalog.ErrNamespaceNotFound, ns.Name)
	}
	return loaded, err
}

// loadedAs returns a partition if it is loaded, or nil.
func (b *Broker) loadedAs(id catalog.ID, index int) *topic.Topic {
	b.mu.Lock()
	defer b.mu.Unlock()
	if s := b.topics[id][index]; s != nil && s.hasTopic() && !s.vacant() {
		return s.topic
	}
	return nil
}

// OwnsLog implements group.Host.
func (h groupHost) OwnsLog(ctx context.Context, ns catalog.Namespace, index int) (bool, error) {
	o, err := h.ownership(ctx, ns, shardHash(ns, index))
	return o.Broker == h.opts.Name, err
}

// NeedsHold implements group.Host.
func (h groupHost) NeedsHold(t catalog.Topic) bool {
	layers, err := h.opts.Catalog.CachedPolicies(t.Scope())
	return err != nil || !h.Policies(layers).RetentionOverridesHolds
}

// gatherOffsets gathers an offset of each of some partitions, with one call to each owner.
func (b *Broker) gatherOffsets(ctx context.Context, t catalog.Topic, partitions []int32, ask func(directory.Address, peer.EndsRequest) (map[int32]int64, error)) map[int32]int64 {
	offsets := map[int32]int64{}
	ns, err := b.opts.Catalog.CachedNamespace(t.Name.Namespace)
	if err != nil {
		return offsets
	}
	shares, addresses := map[string][]int32{}, map[string]directory.Address{}
	for _, number := range partitions {
		if owner, err := b.ownerOf(ctx, ns, bundle.Hash(t.Name.Partition(indexOf(t, number)))); err == nil {
			shares[owner.Name], addresses[owner.Name] = append(shares[owner.Name], number), owner
		}
	}
	var mu sync.Mutex
	var calls sync.WaitGroup
	for owner, share := range shares {
		calls.Go(func() {
			theirs, _ := ask(addresses[owner], peer.EndsRequest{Topic: t.ID, Partitions: share}) // Silence leaves them out.
			mu.Lock()
			defer mu.Unlock()
			maps.Copy(offsets, theirs)
		})
	}
	calls.Wait()
	return offsets
}

// ownerOf waits for no failover.
func (b *Broker) ownerOf(ctx context.Context, ns catalog.Namespace, hash uint32) (directory.Address, error) {
	o, err := b.ownership(ctx, ns, hash)
	if err != nil {
		return directory.Address{}, err
	}
	owner, err := b.directory.Owner(o)
	return owner.Address, err
}

// indexOf turns Kafka's number of a partition into ours, and numberOf back.
func indexOf(t catalog.Topic, number int32) int {
	if !t.Partitioned() {
		return -1
	}
	return int(number)
}

func numberOf(index int) int32 { return int32(max(index, 0)) }

func (b *Broker) answerEndOffsets(ctx context.Context, req peer.EndsRequest) (map[int32]int64, error) {
	return b.offsetsOf(req, func(c charge) (int64, error) { return b.endOffset(ctx, c) })
}

// offsetsOf leaves out the partitions that are not this broker's, and those for which find fails.
func (b *Broker) offsetsOf(req peer.EndsRequest, find func(charge) (int64, error)) (map[int32]int64, error) {
	t, err := b.opts.Catalog.CachedTopic(req.Topic)
	if err != nil {
		return nil, err
	}
	ns, err := b.opts.Catalog.CachedNamespace(t.Name.Namespace)
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	var reads errgroup.Group
	reads.SetLimit(partitionsAtOnce)
	offsets := map[int32]int64{}
	for _, number := range req.Partitions {
		index := indexOf(t, number)
		o, _, err := b.directory.Find(ns, bundle.Hash(t.Name.Partition(index)))
		if err != nil || o.Broker != b.opts.Name || index >= t.Partitions {
			continue
		}
		reads.Go(func() error {
			offset, err := find(charge{Resolved: catalog.Resolved{Namespace: ns, Topic: t, Partition: index}, epoch: o.Epoch})
			if err == nil {
				mu.Lock()
				defer mu.Unlock()
				offsets[number] = offset
			}
			return nil
		})
	}
	return offsets, reads.Wait()
}

// endOffset loads a partition only if its records cannot tell, as after a crash.
func (b *Broker) endOffset(ctx context.Context, c charge) (int64, error) {
	loaded := b.loadedAs(c.Topic.ID, c.Partition)
	if loaded == nil {
		d, known := b.dormancyOf(c)
		var err error
		if known.outlook == nil {
			if d == nil {
				d = &dormancy{}
			}
			if known, err = b.survey(ctx, c, d); err != nil {
				return 0, err
			}
		}
		if end, told := known.outlook.EndIndex(); told {
			return end, nil
		}
		if loaded, err = b.Topic(ctx, c.Topic.Name.Partition(c.Partition), false); err != nil {
			return 0, err
		}
	}
	bounds, err := loaded.IndexBounds()
	return bounds.End, err
}
