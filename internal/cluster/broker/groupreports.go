package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"geminga/internal/cluster/directory"
	"geminga/internal/cluster/group"
	"geminga/internal/cluster/peer"
	"geminga/internal/topics/catalog"
)

// These tell an operator of groups, whichever broker coordinates them. They make no group log.

func (b *Broker) openGroupReports() {
	peer.GroupIDs.Handle(b.peers, b.answerGroupIDs)
	peer.GroupReport.Handle(b.peers, b.answerGroupReport)
	peer.StartOffsets.Handle(b.peers, b.answerStartOffsets)
}

// GroupIDs returns a namespace's groups, sorted. If a topic is given, they are those that use it.
func (b *Broker) GroupIDs(ctx context.Context, ns catalog.Namespace, on *catalog.ID) ([]string, error) {
	if _, found, err := b.opts.Catalog.CachedGroupLog(ns); err != nil || !found {
		return nil, err
	}
	shards := make([][]string, catalog.GroupLogPartitions)
	var calls errgroup.Group
	for index := range shards {
		calls.Go(func() error {
			owner, err := b.answeringOwner(ctx, ns, shardHash(ns, index))
			if err == nil {
				shard := peer.GroupShard{Namespace: ns.Name, NamespaceID: ns.ID, Index: index}
				shards[index], err = peer.GroupIDs.Call(ctx, b.peers, owner.To, peer.GroupIDsRequest{Shard: shard, Topic: on})
			}
			return err
		})
	}
	err := calls.Wait()
	ids := slices.Concat(shards...)
	slices.Sort(ids)
	return ids, err
}

// GroupReport returns a group and the name of its coordinator, or nil if there is no such group.
func (b *Broker) GroupReport(ctx context.Context, ns catalog.Namespace, id string) (_ *group.Report, coordinator string, _ error) {
	if _, found, err := b.opts.Catalog.CachedGroupLog(ns); err != nil || !found {
		return nil, "", err
	}
	owner, err := b.answeringOwner(ctx, ns, shardHash(ns, group.ShardOf(id)))
	if err != nil {
		return nil, "", err
	}
	report, err := peer.GroupReport.Call(ctx, b.peers, owner.To, peer.GroupReportRequest{Namespace: ns.Name, Group: id})
	return report, owner.Broker, err
}

func (b *Broker) answerGroupIDs(ctx context.Context, req peer.GroupIDsRequest) ([]string, error) {
	ns, err := b.opts.Catalog.ResolveNamespace(ctx, req.Shard.Namespace)
	if err != nil {
		return nil, err
	}
	var on *catalog.Topic
	if req.Topic != nil {
		t, err := b.opts.Catalog.CachedTopic(*req.Topic)
		if err != nil {
			return nil, err
		}
		on = &t
	}
	ids, err := b.groups.IDs(ctx, ns, req.Shard.Index, on)
	return ids, retryable(err)
}

func (b *Broker) answerGroupReport(ctx context.Context, req peer.GroupReportRequest) (*group.Report, error) {
	ns, err := b.opts.Catalog.ResolveNamespace(ctx, req.Namespace)
	if err != nil {
		return nil, err
	}
	report, err := b.groups.Report(ctx, ns, req.Group)
	return report, retryable(err)
}

// retryable gives the passing errors of a coordinator a kind that outlasts a call.
func retryable(err error) error {
	if errors.Is(err, group.ErrNotCoordinator) || errors.Is(err, group.ErrLoading) || errors.Is(err, group.ErrBusy) {
		return fmt.Errorf("%w: %w", peer.ErrUnreachable, err)
	}
	return err
}

// EndOffsets returns the offset that each of some partitions will give next. It leaves out
// those that it cannot find out.
func (b *Broker) EndOffsets(ctx context.Context, t catalog.Topic, partitions []int32) map[int32]int64 {
	return b.gatherOffsets(ctx, t, partitions, func(owner directory.Address, req peer.EndsRequest) (map[int32]int64, error) {
		return peer.EndOffsets.Call(ctx, b.peers, owner, req)
	})
}

// StartOffsets is EndOffsets for the first that may be read. Only a loaded partition
// can tell, so without load it leaves out the others.
func (b *Broker) StartOffsets(ctx context.Context, t catalog.Topic, partitions []int32, load bool) map[int32]int64 {
	return b.gatherOffsets(ctx, t, partitions, func(owner directory.Address, req peer.EndsRequest) (map[int32]int64, error) {
		return peer.StartOffsets.Call(ctx, b.peers, owner, peer.StartsRequest{EndsRequest: req, Load: load})
	})
}

func (b *Broker) answerStartOffsets(ctx context.Context, req peer.StartsRequest) (map[int32]int64, error) {
	return b.offsetsOf(req.EndsRequest, func(c charge) (_ int64, err error) {
		loaded := b.loadedAs(c.Topic.ID, c.Partition)
		// A load goes on without its caller, so one that has left would start them all at once.
		if loaded == nil && (!req.Load || ctx.Err() != nil) {
			return 0, errors.New("the partition is not loaded")
		}
		if loaded == nil {
			if loaded, err = b.Topic(ctx, c.Topic.Name.Partition(c.Partition), false); err != nil {
				return 0, err
			}
		}
		bounds, err := loaded.IndexBounds()
		return bounds.Start, err
	})
}
