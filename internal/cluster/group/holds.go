package group

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"geminga/internal/topics/catalog"
)

// A topic on which any group has an offset has a hold in the catalog. Before one of its
// partitions removes data, it reads the hold, has every shard promise a floor, and makes
// the removal conditional on the hold's being unchanged. A shard keeps its promises
// thus: before it takes an offset below one, it writes the hold again, which calls off
// every removal that was decided on them.
//
// So a promise that is not void is never above its floor. That is all that a shard
// needs to know of those that an earlier owner made.

// NoFloor is the floor of a partition on which no group has a position.
const NoFloor = math.MaxInt64

// holdTimeout is how long a commit waits for the metadata store (P6).
const holdTimeout = 3 * time.Second

// hold is a shard's part in one topic's hold. A topic that has none may have been
// promised anything.
type hold struct {
	groups map[*group]*topicOffsets
	// promised is the highest floor that a removal may be going by. Where it has no
	// entry, that is none if the hold has been renewed, and otherwise NoFloor.
	promised map[int32]int64
	renewed  bool
	// suspended counts the commits that wait for a renewal. Nothing is promised meanwhile.
	suspended int
}

func (s *shard) hold(topic catalog.ID) *hold {
	h := s.topics[topic]
	if h == nil {
		h = &hold{groups: map[*group]*topicOffsets{}, promised: map[int32]int64{}}
		s.topics[topic] = h
	}
	return h
}

func (s *shard) forgetHold(topic catalog.ID) {
	if h := s.topics[topic]; len(h.groups) == 0 && h.suspended == 0 {
		delete(s.topics, topic)
	}
}

// highest returns the highest floor that may have been promised for a partition.
func (h *hold) highest(partition int32) int64 {
	if floor, found := h.promised[partition]; found || h.renewed {
		return floor
	}
	return NoFloor
}

func (h *hold) floor(partition int32) int64 {
	floor := int64(NoFloor)
	for _, offsets := range h.groups {
		if o, found := offsets.partitions[partition]; found && o.Next >= 0 {
			floor = min(floor, o.Next)
		}
	}
	return floor
}

// floors has the partitions on which some group has a position.
func (h *hold) floors() map[int32]int64 {
	floors := map[int32]int64{}
	for _, offsets := range h.groups {
		for partition, o := range offsets.partitions {
			if floor, found := floors[partition]; o.Next >= 0 && (!found || o.Next < floor) {
				floors[partition] = o.Next
			}
		}
	}
	return floors
}

// assumePromises takes it that the last owner promised all that it could.
func (s *shard) assumePromises() {
	for _, h := range s.topics {
		h.promised = h.floors()
	}
}

// standing is how a topic is held, as far as the cached catalog shows.
type standing uint8

const (
	// held needs a hold, and has one.
	held standing = iota
	// unheld needs one, and may have none.
	unheld
	// exempt needs none, since retention wins. It has one in case that policy is removed.
	exempt
	// wanting is exempt, and is yet to be given one.
	wanting
)

func (c *Coordinator) standingOf(t catalog.Topic) standing {
	h, err := c.opts.Catalog.CachedGroupHold(t.ID)
	switch needs, has := c.opts.Host.NeedsHold(t), err == nil && h.Revision != 0; {
	case needs && has:
		return held
	case needs:
		return unheld
	case has:
		return exempt
	}
	return wanting
}

// exposes reports whether data that a commit has yet to read could go, unless the
// topic's hold is renewed first.
func (s *shard) exposes(commit *TopicCommit, st standing) bool {
	if st == exempt || st == wanting {
		return false
	}
	h := s.topics[commit.Topic.ID]
	for partition, o := range commit.Offsets {
		if o.Next >= 0 && (st == unheld || h == nil || o.Next < h.highest(partition)) {
			return true
		}
	}
	return false
}

// suspendPromises covers all of a commit's topics, so that those which needed no
// renewal still need none when the others have had theirs.
func (s *shard) suspendPromises(commits []*TopicCommit) {
	for _, commit := range commits {
		s.hold(commit.Topic.ID).suspended++
	}
}

func (s *shard) resumePromises(commits []*TopicCommit) {
	for _, commit := range commits {
		s.topics[commit.Topic.ID].suspended--
		s.forgetHold(commit.Topic.ID)
	}
}

// renewHolds refuses the commits if it fails. Confirming them would promise a
// protection that a partition whose broker still reaches the store knows nothing of.
func (c *Coordinator) renewHolds(ctx context.Context, commits []*TopicCommit) {
	ctx, cancel := context.WithTimeout(ctx, holdTimeout)
	defer cancel()
	topics := make([]catalog.Topic, len(commits))
	for i, commit := range commits {
		topics[i] = commit.Topic
	}
	if err := c.opts.Catalog.HoldForGroups(ctx, topics); err != nil {
		for _, commit := range commits {
			commit.Err = fmt.Errorf("%w: %w", ErrUnheld, err)
		}
	}
}

func (s *shard) voidPromises(renewed []*TopicCommit) {
	for _, commit := range renewed {
		if h := s.topics[commit.Topic.ID]; commit.Err == nil {
			clear(h.promised)
			h.renewed = true
		}
	}
}

// Promise returns the lowest offset that a shard's groups need of a partition, and
// whether any has an offset on its topic at all. Both stand while the topic's hold
// stays as it was before the call.
func (c *Coordinator) Promise(ctx context.Context, ns catalog.Namespace, shard int, topic catalog.ID, partition int32) (floor int64, used bool, _ error) {
	s, err := c.loaded(ctx, ns, shard)
	if err != nil {
		return 0, false, err
	}
	err = s.await(ctx, func(done func()) error {
		floor, used = s.promise(topic, partition)
		s.afterNextWrite(done)
		return nil
	})
	if err != nil {
		return 0, false, err
	}
	return floor, used, nil
}

func (s *shard) promise(topic catalog.ID, partition int32) (floor int64, used bool) {
	h := s.topics[topic]
	switch {
	case h == nil:
		return NoFloor, false
	case h.suspended > 0:
		return 0, true
	}
	if floor = h.floor(partition); floor > h.highest(partition) {
		h.promised[partition] = floor
	}
	return floor, true
}

// Floors returns, for each of some topics, those of the partitions on which a shard's groups
// have a position. It writes and promises nothing, so it tells only where Promise is worth a call.
func (c *Coordinator) Floors(ctx context.Context, ns catalog.Namespace, shard int, topics []catalog.ID) ([]map[int32]int64, error) {
	s, err := c.loaded(ctx, ns, shard)
	if err != nil {
		return nil, err
	}
	floors := make([]map[int32]int64, len(topics))
	return floors, s.call(func() error {
		for i, topic := range topics {
			if h := s.topics[topic]; h != nil {
				floors[i] = h.floors()
			}
		}
		return nil
	})
}

func (c *Coordinator) wakeForHolds() {
	select {
	case c.unheld <- struct{}{}:
	default:
	}
}

// mendHolds gives a hold to each topic that has offsets and none: one that did not need
// it, or that has been in another namespace meanwhile.
func (s *shard) mendHolds(ctx context.Context) error {
	var ids []catalog.ID
	err := s.call(func() error {
		ids = slices.Collect(maps.Keys(s.topics))
		return nil
	})
	var lacking []catalog.Topic
	for _, id := range ids {
		if h, err := s.coordinator.opts.Catalog.CachedGroupHold(id); err == nil && h.Revision == 0 {
			if t, err := s.topic(id); err == nil {
				lacking = append(lacking, t)
			}
		}
	}
	if err != nil {
		return err
	}
	return s.coordinator.opts.Catalog.HoldForGroups(ctx, lacking)
}

// topic returns one of the namespace's topics, as the cached catalog has it.
func (s *shard) topic(id catalog.ID) (catalog.Topic, error) {
	t, err := s.coordinator.opts.Catalog.CachedTopic(id)
	if err == nil && t.NamespaceID != s.namespace.ID {
		err = fmt.Errorf("%w: %s is in another namespace", catalog.ErrTopicNotFound, t.Name)
	}
	return t, err
}
