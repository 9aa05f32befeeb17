package broker

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"geminga/internal/base/name"
	"geminga/internal/cluster/directory"
	"geminga/internal/cluster/group"
	"geminga/internal/cluster/peer"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/policy"
)

// This is a partition's side of the holds that package group describes.

const (
	// questionTimeout bounds one question to a namespace's coordinators.
	questionTimeout = 10 * time.Second
	// maxQuestions are under way at once, of those that cost each coordinator a write.
	maxQuestions = 32
	// topicsPerQuestion keeps the reply about where groups are small.
	topicsPerQuestion = 64
)

// policiesOf returns what is in force on a topic, and the hold that this goes by.
func (b *Broker) policiesOf(t catalog.Topic, layers catalog.Layers) (policy.Policies, catalog.GroupHold, error) {
	p := b.Policies(layers)
	hold, err := b.opts.Catalog.CachedGroupHold(t.ID)
	switch {
	case t.Name.Domain == name.Internal:
		p = group.LogPolicies(p)
	case !p.RetentionOverridesHolds:
		p.GroupHold = int64(hold.Revision)
	}
	return p, hold, err
}

// askShards returns a reply from each of a namespace's coordinators, or an error.
func askShards[Reply any](ctx context.Context, b *Broker, ns catalog.Namespace, ask func(context.Context, directory.Address, peer.GroupShard) (Reply, error)) ([]Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, questionTimeout)
	defer cancel()
	calls, ctx := errgroup.WithContext(ctx)
	replies := make([]Reply, catalog.GroupLogPartitions)
	for index := range replies {
		calls.Go(func() error {
			owner, err := b.ownerOf(ctx, ns, shardHash(ns, index))
			if err == nil {
				replies[index], err = ask(ctx, owner, peer.GroupShard{Namespace: ns.Name, NamespaceID: ns.ID, Index: index})
			}
			return err
		})
	}
	return replies, calls.Wait()
}

// promise joins those of all coordinators.
func (b *Broker) promise(ctx context.Context, found catalog.Resolved) (peer.Promise, error) {
	select {
	case b.questions <- struct{}{}:
		defer func() { <-b.questions }()
	case <-ctx.Done():
		return peer.Promise{}, context.Cause(ctx)
	}
	// The ring may have been split since the partition was loaded.
	ns, err := b.namespaceWith(ctx, found.Namespace.Name, found.Namespace.ID)
	if err != nil {
		return peer.Promise{}, err
	}
	promises, err := askShards(ctx, b, ns, func(ctx context.Context, to directory.Address, shard peer.GroupShard) (peer.Promise, error) {
		return peer.GroupPromise.Call(ctx, b.peers, to, peer.PromiseRequest{Shard: shard, Topic: found.Topic.ID, Partition: numberOf(found.Partition)})
	})
	if err != nil {
		return peer.Promise{}, err
	}
	// A backup may have older offsets than these. One that begins after this check has none.
	if walking, err := b.opts.Ledgers.Walking(ctx); walking || err != nil {
		return peer.Promise{}, err
	}
	all := peer.Promise{Floor: group.NoFloor, Unused: true}
	for _, p := range promises {
		all.Floor, all.Unused = min(all.Floor, p.Floor), all.Unused && p.Unused
	}
	return all, nil
}

func (b *Broker) namespaceWith(ctx context.Context, n name.Namespace, id catalog.ID) (catalog.Namespace, error) {
	ns, err := b.opts.Catalog.ResolveNamespace(ctx, n)
	if err == nil && ns.ID != id {
		err = fmt.Errorf("%w: %q stands for another by now", catalog.ErrNamespaceNotFound, n)
	}
	return ns, err
}

func (b *Broker) answerPromise(ctx context.Context, req peer.PromiseRequest) (peer.Promise, error) {
	ns, err := b.namespaceWith(ctx, req.Shard.Namespace, req.Shard.NamespaceID)
	if err != nil {
		return peer.Promise{}, err
	}
	floor, used, err := b.groups.Promise(ctx, ns, req.Shard.Index, req.Topic, req.Partition)
	if err != nil {
		return peer.Promise{}, err
	}
	return peer.Promise{Floor: floor, Unused: !used}, nil
}

func (b *Broker) answerFloors(ctx context.Context, req peer.FloorsRequest) ([]map[int32]int64, error) {
	ns, err := b.namespaceWith(ctx, req.Shard.Namespace, req.Shard.NamespaceID)
	if err != nil {
		return nil, err
	}
	return b.groups.Floors(ctx, ns, req.Shard.Index, req.Topics)
}

// groupFloors is where groups are on the topics whose coordinators have all answered.
type groupFloors map[catalog.ID]map[int32]int64

func (f groupFloors) of(found catalog.Resolved) int64 {
	floors, answered := f[found.Topic.ID]
	if floor, needed := floors[numberOf(found.Partition)]; needed || !answered {
		return floor
	}
	return group.NoFloor
}

// tendHolds finds out where groups are on this broker's held topics, and releases the
// holds that they have left. The owner of a topic's first partition does that.
func (b *Broker) tendHolds(ctx context.Context) groupFloors {
	held := map[catalog.ID]map[catalog.ID]catalog.Resolved{} // The lowest partition of each topic, by namespace.
	for c := range b.charges(func(p *policy.Policies) bool { return p.GroupHold != 0 }) {
		if held[c.Namespace.ID] == nil {
			held[c.Namespace.ID] = map[catalog.ID]catalog.Resolved{}
		}
		if _, seen := held[c.Namespace.ID][c.Topic.ID]; !seen {
			held[c.Namespace.ID][c.Topic.ID] = c.Resolved
		}
	}
	floors := groupFloors{}
	for _, topics := range held {
		for ids := range slices.Chunk(slices.Collect(maps.Keys(topics)), topicsPerQuestion) {
			if b.askFloors(ctx, topics[ids[0]].Namespace, ids, floors) != nil {
				break
			}
		}
		for id, first := range topics {
			if positions, answered := floors[id]; answered && len(positions) == 0 && first.Partition <= 0 {
				b.releaseIfUnused(ctx, first)
			}
		}
	}
	return floors
}

func (b *Broker) askFloors(ctx context.Context, ns catalog.Namespace, topics []catalog.ID, into groupFloors) error {
	replies, err := askShards(ctx, b, ns, func(ctx context.Context, to directory.Address, shard peer.GroupShard) ([]map[int32]int64, error) {
		reply, err := peer.GroupFloors.Call(ctx, b.peers, to, peer.FloorsRequest{Shard: shard, Topics: topics})
		if err == nil && len(reply) != len(topics) {
			err = fmt.Errorf("broker %q answered for %d of %d topics", to.Name, len(reply), len(topics))
		}
		return reply, err
	})
	if err != nil {
		return err
	}
	for i, id := range topics {
		into[id] = map[int32]int64{}
		for _, reply := range replies {
			for number, floor := range reply[i] {
				if lowest, found := into[id][number]; !found || floor < lowest {
					into[id][number] = floor
				}
			}
		}
	}
	return nil
}

// releaseIfUnused leaves a failure to the next round.
func (b *Broker) releaseIfUnused(ctx context.Context, found catalog.Resolved) {
	hold, err := b.opts.Catalog.CachedGroupHold(found.Topic.ID)
	if err != nil {
		return
	}
	if p, err := b.promise(ctx, found); err == nil && p.Unused {
		_ = b.opts.Catalog.ReleaseGroupHold(ctx, hold)
	}
}

// groupsCaughtUp returns nil if no group has yet to read anything of a partition.
func (b *Broker) groupsCaughtUp(ctx context.Context, c charge) error {
	if c.policies.GroupHold == 0 {
		return nil
	}
	end, err := b.endOffset(ctx, c)
	if err != nil {
		return err
	}
	p, err := b.promise(ctx, c.Resolved)
	if err == nil && p.Floor < end {
		err = errActive
	}
	return err
}
