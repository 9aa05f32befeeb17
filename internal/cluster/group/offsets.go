package group

import (
	"context"
	"maps"
	"slices"
	"time"

	"geminga/internal/base/audit"
	"geminga/internal/base/name"
	"geminga/internal/base/removal"
	"geminga/internal/cluster/group/membership"
	"geminga/internal/topics/catalog"
)

// MaxMetadataBytes is Kafka's offset.metadata.max.bytes.
const MaxMetadataBytes = 4096

// Offset is where a group stands on one partition.
type Offset struct {
	// Next is the first offset that it has yet to read. A negative one is no position.
	Next        int64
	LeaderEpoch int32
	Metadata    string

	committed int64 // In Unix milliseconds.
}

// topicOffsets are a group's offsets on one topic. There is at least one.
type topicOffsets struct {
	partitions map[int32]Offset
	// wantedAt is when the shard last saw that a member was subscribed to the topic.
	wantedAt time.Time
}

func (g *group) offset(topic catalog.ID, partition int32) (o Offset, found bool) {
	if offsets := g.offsets[topic]; offsets != nil {
		o, found = offsets.partitions[partition]
	}
	return o, found
}

func (g *group) sizeOf(o Offset) int { return offsetBytes + len(g.id) + len(o.Metadata) }

// growth is how much more the group takes once it has an offset.
func (g *group) growth(topic catalog.ID, partition int32, o Offset) int {
	if old, found := g.offset(topic, partition); found {
		return g.sizeOf(o) - g.sizeOf(old)
	}
	return g.sizeOf(o)
}

func (s *shard) setOffset(g *group, topic catalog.ID, partition int32, o Offset) {
	s.bytes += g.growth(topic, partition, o)
	if g.offsets[topic] == nil {
		g.offsets[topic] = &topicOffsets{partitions: map[int32]Offset{}}
		s.hold(topic).groups[g] = g.offsets[topic]
	}
	g.offsets[topic].partitions[partition] = o
}

func (s *shard) dropOffset(g *group, topic catalog.ID, partition int32) {
	old, found := g.offset(topic, partition)
	if !found {
		return
	}
	s.bytes -= g.sizeOf(old)
	if delete(g.offsets[topic].partitions, partition); len(g.offsets[topic].partitions) == 0 {
		delete(g.offsets, topic)
		delete(s.topics[topic].groups, g)
		s.forgetHold(topic)
	}
}

// Committer is who a commit says that it is from.
type Committer struct {
	Member   string
	Instance *string
	// Generation is negative for a client that is no member.
	Generation int32
	// Version is that of the request.
	Version int16
}

// TopicCommit is the part of a commit that is about one topic.
type TopicCommit struct {
	Topic   catalog.Topic
	Offsets map[int32]Offset
	// Err is set if these offsets were refused, though the commit was not.
	Err error
}

// Commit stores offsets, and returns once they are durable and protect what they have
// yet to read. Only a first commit, or one that goes back past what a trim has been
// told, may need the metadata store.
func (c *Coordinator) Commit(ctx context.Context, n name.Namespace, id string, by Committer, commits []*TopicCommit) error {
	s, err := c.shardOf(ctx, n, id)
	if err != nil {
		return err
	}
	standings := make([]standing, len(commits))
	for i, commit := range commits {
		standings[i] = c.standingOf(commit.Topic)
	}
	check := func(now time.Time, g *group) error {
		return refusalOf(g.members.CheckCommit(now, by.Member, by.Instance, by.Generation, by.Version))
	}
	var exposed []*TopicCommit
	err = s.on(ctx, id, func(now time.Time, g *group) error {
		if err := check(now, g); err != nil {
			return err
		}
		for i, commit := range commits {
			if s.exposes(commit, standings[i]) {
				exposed = append(exposed, commit)
			}
		}
		if len(exposed) > 0 {
			s.suspendPromises(commits)
			return nil
		}
		return s.commit(now, g, commits)
	})
	if len(exposed) == 0 {
		if err == nil && slices.Contains(standings, wanting) {
			c.wakeForHolds()
		}
		return err
	}
	defer s.loop.Run(func() { s.resumePromises(commits) })
	if err != nil {
		return err
	}
	c.renewHolds(ctx, exposed)
	return s.on(ctx, id, func(now time.Time, g *group) error {
		s.voidPromises(exposed)
		if err := check(now, g); err != nil {
			return err
		}
		return s.commit(now, g, commits)
	})
}

func (s *shard) commit(now time.Time, g *group, commits []*TopicCommit) error {
	commits = slices.DeleteFunc(slices.Clone(commits), func(commit *TopicCommit) bool { return commit.Err != nil })
	growth := 0
	for _, commit := range commits {
		for partition, o := range commit.Offsets {
			growth += g.growth(commit.Topic.ID, partition, o)
		}
	}
	if growth > 0 && s.bytes+growth > maxShardBytes {
		return ErrFull
	}
	for _, commit := range commits {
		for partition, o := range commit.Offsets {
			o.committed = now.UnixMilli()
			s.setOffset(g, commit.Topic.ID, partition, o)
			s.put(g, offsetKey(g.id, commit.Topic.ID, partition), o.encode())
		}
	}
	return nil
}

// Fetch returns a group's offsets on the wanted topics, or with nil on all. A member
// that gives its id must have the right epoch.
func (c *Coordinator) Fetch(ctx context.Context, n name.Namespace, id string, member *string, epoch int32, wanted map[catalog.ID]bool) (map[catalog.ID]map[int32]Offset, error) {
	s, err := c.shardOf(ctx, n, id)
	if err != nil {
		return nil, err
	}
	found := map[catalog.ID]map[int32]Offset{}
	err = s.on(ctx, id, func(_ time.Time, g *group) error {
		if !g.exists() {
			return nil
		}
		for topic, offsets := range g.offsets {
			if wanted == nil || wanted[topic] {
				found[topic] = maps.Clone(offsets.partitions)
			}
		}
		return refusalOf(g.members.CheckFetch(member, epoch))
	})
	if err != nil {
		return nil, err
	}
	return found, nil
}

// TopicDeletion names some offsets on one topic.
type TopicDeletion struct {
	Topic      catalog.Topic
	Partitions map[int32]bool
	// Err is set to ErrSubscribed if they stay.
	Err error
}

// DeleteOffsets deletes offsets on topics that no member reads. It returns ErrNotFound,
// or ErrNotEmpty if there is no telling what the members read.
func (c *Coordinator) DeleteOffsets(ctx context.Context, n name.Namespace, id string, deletions map[catalog.ID]*TopicDeletion) error {
	s, err := c.shardOf(ctx, n, id)
	if err != nil {
		return err
	}
	return s.on(ctx, id, func(_ time.Time, g *group) error {
		switch {
		case !g.exists():
			return ErrNotFound
		case !g.members.Empty() && g.members.Summary().ProtocolType != membership.ConsumerProtocolType:
			return ErrNotEmpty
		}
		for _, d := range deletions {
			if g.members.Subscribes(d.Topic.Name.Local) {
				d.Err = ErrSubscribed
			}
		}
		order := removal.Order{Cause: removal.Request, By: audit.ActorFrom(ctx), Why: "offsets of the group were deleted"}
		s.removeOffsets(g, order, func(topic catalog.ID, partition int32, _ Offset) bool {
			d := deletions[topic]
			return d != nil && d.Err == nil && d.Partitions[partition]
		})
		return nil
	})
}
