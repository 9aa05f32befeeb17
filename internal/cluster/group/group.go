// Package group coordinates Kafka's consumer groups: it keeps their members and
// committed offsets in their namespace's group log, and tells partitions what those
// offsets still need.
//
// A group belongs to the partition of that log which its id hashes to. The broker that
// has loaded the partition keeps its groups in memory, as a shard.
//
// Invariants:
//   - All of a shard's state belongs to one loop, and ends with its partition.
//   - Nothing is shown or confirmed until it is durable. A write that fails ends the
//     shard, so memory that is ahead of the log is never seen.
//   - No answer rests on a log that was last known to be this broker's more than
//     vouchAge ago, and none that lets data go rests on it at all without a new write.
//   - A commit is confirmed only once no trim can go by a higher offset (see holds.go).
//   - An offset expires only on what a loaded shard has seen for some time (P4).
package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"geminga/internal/base/audit"
	"geminga/internal/base/meta"
	"geminga/internal/base/name"
	"geminga/internal/cluster/group/membership"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/topic"
)

var (
	// ErrNotCoordinator means that the group is another broker's, or that its shard has
	// ended. What was asked for may have happened.
	ErrNotCoordinator = errors.New("this broker does not coordinate the group; find its coordinator again")
	// ErrLoading means that the group's shard is still being read.
	ErrLoading = errors.New("the group's coordinator is loading; try again")
	// ErrBusy means that too much is waiting for the log.
	ErrBusy = errors.New("the group's coordinator is waiting for storage; try again")
	// ErrUnheld means that a commit needed the metadata store, which did not take the hold.
	ErrUnheld = errors.New("cannot protect what the group has yet to read; try again")
	// ErrFull means that a shard has no room for more groups, members or offsets.
	ErrFull = errors.New("the namespace has too many groups, members or offsets; delete groups that are not used")
	// ErrNotFound means that there is no such group.
	ErrNotFound = errors.New("the group does not exist")
	// ErrSubscribed means that an offset stays, since a member reads its topic.
	ErrSubscribed = errors.New("the group is subscribed to the topic")
	// ErrNotEmpty means that a group's members stand in the way of a deletion.
	ErrNotEmpty = errors.New("the group has members")
)

// Refusal is an error that a group's membership has given Kafka's code.
type Refusal membership.Code

func (r Refusal) Error() string {
	return fmt.Sprintf("refused by the group, with Kafka's error %d", int16(r))
}

func refusalOf(code membership.Code) error {
	if code == 0 {
		return nil
	}
	return Refusal(code)
}

const (
	// DefaultRetention is Kafka's offsets.retention.minutes.
	DefaultRetention = 7 * 24 * time.Hour
	// loadPatience is how long a request waits for a shard before it is told to come back.
	loadPatience = 3 * time.Second
)

// ShardOf returns the partition of the group log that has a group.
func ShardOf(id string) int { return int(crc32.ChecksumIEEE([]byte(id)) % catalog.GroupLogPartitions) }

// Host is what a coordinator needs of its broker.
type Host interface {
	// OpenLog returns a partition of a namespace's group log, which it makes if there
	// is none, or ErrNotCoordinator.
	OpenLog(ctx context.Context, ns catalog.Namespace, index int) (*topic.Topic, error)
	// OwnsLog reports whether such a partition is this broker's. It gives one that has
	// no owner an owner.
	OwnsLog(ctx context.Context, ns catalog.Namespace, index int) (bool, error)
	// NeedsHold reports whether offsets protect a topic's data. It never blocks.
	NeedsHold(t catalog.Topic) bool
	// EndOffsets returns the offset that each of some partitions will give next. It
	// leaves out those that it cannot find out.
	EndOffsets(ctx context.Context, t catalog.Topic, partitions []int32) map[int32]int64
}

// Options configures a Coordinator. Trail and Retention are optional.
type Options struct {
	Host    Host
	Store   meta.Store
	Catalog *catalog.Catalog
	Trail   *audit.Trail
	Logger  *slog.Logger
	// Retention is how long offsets outlast their group's last member.
	Retention time.Duration
	// Interval is the time between checks for shards to load and offsets to expire.
	Interval time.Duration
}

// Coordinator has the shards of one broker. It is safe for concurrent use.
type Coordinator struct {
	opts    Options
	ctx     context.Context
	workers sync.WaitGroup
	// unheld wakes the upkeep for a topic that has offsets and lacks a hold.
	unheld chan struct{}

	mu     sync.Mutex
	shards map[shardID]*shard
}

// shardID has the namespace's name too, which changes if it is restored as another.
type shardID struct {
	namespace catalog.ID
	name      name.Namespace
	index     int
}

// New returns a coordinator that loads no shard once ctx has ended.
func New(ctx context.Context, opts Options) *Coordinator {
	opts.Retention = cmp.Or(opts.Retention, DefaultRetention)
	return &Coordinator{opts: opts, ctx: ctx, unheld: make(chan struct{}, 1), shards: map[shardID]*shard{}}
}

// Wait returns when every shard has ended. Call it once the context has, and the
// broker has closed its topics.
func (c *Coordinator) Wait() {
	for _, s := range c.allShards() {
		<-s.stopped
	}
	c.workers.Wait()
}

func (c *Coordinator) allShards() []*shard {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.shards))
}

// start returns a shard, which may still be loading. A load outlives the request that
// began it, so that even a long one gets to its end.
func (c *Coordinator) start(ns catalog.Namespace, index int) (*shard, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	id := shardID{ns.ID, ns.Name, index}
	if s := c.shards[id]; s != nil {
		return s, nil
	}
	if c.ctx.Err() != nil {
		return nil, ErrNotCoordinator
	}
	s := newShard(c, ns, index)
	c.shards[id] = s
	c.workers.Go(func() {
		s.live(func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			delete(c.shards, id)
		})
	})
	return s, nil
}

func (c *Coordinator) loaded(ctx context.Context, ns catalog.Namespace, index int) (*shard, error) {
	s, err := c.start(ns, index)
	if err != nil {
		return nil, err
	}
	if s.isLoaded() {
		return s, nil
	}
	select {
	case <-s.loaded:
		return s, s.loadErr
	case <-time.After(loadPatience):
		return nil, ErrLoading
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (c *Coordinator) shardOf(ctx context.Context, n name.Namespace, id string) (*shard, error) {
	ns, err := c.opts.Catalog.ResolveNamespace(ctx, n)
	if err != nil {
		return nil, err
	}
	return c.loaded(ctx, ns, ShardOf(id))
}

// owned returns the partitions of a namespace's group log that are this broker's.
func (c *Coordinator) owned(ctx context.Context, ns catalog.Namespace) (indexes []int, _ error) {
	if _, found, err := c.opts.Catalog.CachedGroupLog(ns); err != nil || !found {
		return nil, err
	}
	for index := range catalog.GroupLogPartitions {
		ours, err := c.opts.Host.OwnsLog(ctx, ns, index)
		if err != nil {
			return nil, err
		}
		if ours {
			indexes = append(indexes, index)
		}
	}
	return indexes, nil
}
