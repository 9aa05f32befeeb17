package group

import (
	"context"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"geminga/internal/base/audit"
	"geminga/internal/base/name"
	"geminga/internal/base/removal"
	"geminga/internal/cluster/group/membership"
	"geminga/internal/topics/catalog"
)

const (
	// A shard of maxShardBytes takes no new group or offset. At twice that it takes
	// no join either, which groups that are there need in order to go on.
	maxShardBytes = 256 << 20
	// What a group, and an offset, take besides their text.
	groupBytes, offsetBytes = 2 << 10, 128
)

// group is one consumer group. It belongs to its shard's loop.
type group struct {
	id      string
	members *membership.Group
	offsets map[catalog.ID]*topicOffsets
	// stored is the last write with a record of its, and written the last that its
	// answers must wait for.
	stored, written int64
	// counted is the part of the shard's bytes that is not for its offsets.
	counted int
	timer   *time.Timer
	due     time.Time // When the timer fires.
}

func (g *group) exists() bool { return len(g.offsets) > 0 || g.members.Exists() }

func (g *group) stopTimer() {
	if g.timer != nil {
		g.timer.Stop()
		g.timer = nil
	}
}

// group returns the group with an id, which need not exist. Call settle afterwards.
func (s *shard) group(id string) *group {
	g := s.groups[id]
	if g == nil {
		g = &group{id: strings.Clone(id), members: membership.New(rand.Uint64), offsets: map[catalog.ID]*topicOffsets{}}
		s.groups[g.id] = g
	}
	return g
}

// settle carries out what an event has left for a group to do.
func (s *shard) settle(g *group) {
	records, replies := g.members.Take()
	for _, r := range records {
		s.put(g, memberKey(g.id, r.Key), r.Value)
	}
	for _, reply := range replies {
		s.after(&g.written, reply)
	}
	size := groupBytes + len(g.id) + g.members.Bytes()
	s.bytes, g.counted = s.bytes+size-g.counted, size
	s.arm(g)
	if !g.exists() {
		s.forget(g)
	}
}

// forget waits until the group's deletion is durable, so that nobody is told of it before.
func (s *shard) forget(g *group) {
	stored := g.stored
	s.after(&g.written, func() {
		if s.groups[g.id] == g && !g.exists() && g.stored == stored {
			g.stopTimer()
			s.bytes -= g.counted
			delete(s.groups, g.id)
		}
	})
}

// arm leaves a timer that is early, as each heartbeat moves the deadline.
func (s *shard) arm(g *group) {
	deadline := g.members.Deadline()
	if deadline.IsZero() || g.timer != nil && !g.due.After(deadline) {
		return
	}
	g.stopTimer()
	g.due = deadline
	g.timer = time.AfterFunc(time.Until(deadline), func() {
		s.loop.Run(func() {
			if !s.ended && s.groups[g.id] == g {
				g.stopTimer()
				g.members.Tick(time.Now())
				s.settle(g)
			}
		})
	})
}

// on runs an event on a group, and returns its outcome once all that it saw is durable.
func (s *shard) on(ctx context.Context, id string, event func(now time.Time, g *group) error) error {
	return s.await(ctx, func(done func()) error {
		g := s.group(id)
		err := event(time.Now(), g)
		s.settle(g)
		s.after(&g.written, done)
		return err
	})
}

// Run has a group's shard run an event, which must not block, and returns once all that
// the group has stored is durable. The event is given nil if there is no such group and
// create is not set. Replies that the membership gives later are dropped once stopped is closed.
func (c *Coordinator) Run(ctx context.Context, n name.Namespace, id string, create bool, event func(now time.Time, g *membership.Group)) (stopped <-chan struct{}, _ error) {
	s, err := c.shardOf(ctx, n, id)
	if err != nil {
		return nil, err
	}
	return s.stopped, s.on(ctx, id, func(now time.Time, g *group) error {
		switch {
		case !create && !g.exists():
			event(now, nil)
		case create && (s.bytes >= 2*maxShardBytes || s.bytes >= maxShardBytes && !g.exists()):
			return ErrFull
		default:
			event(now, g.members)
		}
		return nil
	})
}

// Listing is a group as a list shows it.
type Listing struct {
	ID string
	membership.Summary
}

// List returns a namespace's groups that this broker coordinates, in no stated order.
func (c *Coordinator) List(ctx context.Context, n name.Namespace) (groups []Listing, _ error) {
	ns, err := c.opts.Catalog.ResolveNamespace(ctx, n)
	if err != nil {
		return nil, err
	}
	indexes, err := c.owned(ctx, ns)
	if err != nil {
		return nil, err
	}
	for _, index := range indexes {
		s, err := c.loaded(ctx, ns, index)
		if err != nil {
			return nil, err
		}
		err = s.await(ctx, func(done func()) error {
			for _, g := range s.groups {
				if g.exists() {
					groups = append(groups, Listing{g.id, g.members.Summary()})
				}
			}
			s.after(&s.written, done)
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return groups, nil
}

// DeleteGroup deletes a group with its offsets. It returns ErrNotFound, or a Refusal
// if the group has members. permit judges each topic that it has offsets on, and must not block.
func (c *Coordinator) DeleteGroup(ctx context.Context, n name.Namespace, id string, permit func(topic catalog.ID) error) error {
	s, err := c.shardOf(ctx, n, id)
	if err != nil {
		return err
	}
	return s.on(ctx, id, func(_ time.Time, g *group) error {
		if !g.exists() {
			return ErrNotFound
		}
		for topic := range g.offsets {
			if err := permit(topic); err != nil {
				return err
			}
		}
		if err := refusalOf(g.members.Delete()); err != nil {
			return err
		}
		order := removal.Order{Cause: removal.Request, By: audit.ActorFrom(ctx), Why: "the group was deleted"}
		s.removeOffsets(g, order, func(catalog.ID, int32, Offset) bool { return true })
		return nil
	})
}

// removeOffsets deletes the chosen ones, and records that once it is durable.
func (s *shard) removeOffsets(g *group, order removal.Order, chosen func(catalog.ID, int32, Offset) bool) {
	removed := 0
	for topic, offsets := range g.offsets {
		for partition, o := range offsets.partitions {
			if chosen(topic, partition, o) {
				s.dropOffset(g, topic, partition)
				s.put(g, offsetKey(g.id, topic, partition), nil)
				removed++
			}
		}
	}
	if removed > 0 {
		order.Kind, order.Name, order.Subscription = removal.Subscription, s.namespace.Name.String(), g.id
		order.Details = map[string]string{"offsets": strconv.Itoa(removed)}
		s.afterNextWrite(func() { order.Note(s.coordinator.opts.Trail) })
	}
}
