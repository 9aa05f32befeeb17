package group

import (
	"context"
	"errors"
	"fmt"
	"time"

	"geminga/internal/base/removal"
	"geminga/internal/topics/catalog"
)

const (
	// expiryGrace is the time that clients have to come back after a shard was loaded,
	// which may follow an outage of any length. An empty group with no offsets stays as long.
	expiryGrace = 10 * time.Minute
	// maxInterval is how long a shard that has moved may stay out of the metrics.
	maxInterval = 30 * time.Second
)

// Tend loads the shards that this broker owns, mends holds and expires offsets, until
// the coordinator's context ends.
func (c *Coordinator) Tend() {
	ticker := time.NewTicker(min(c.opts.Interval, maxInterval))
	defer ticker.Stop()
	for {
		due := false
		select {
		case <-ticker.C:
			due = true
			c.startOwned()
		case <-c.unheld:
		case <-c.ctx.Done():
			return
		}
		ctx, cancel := context.WithTimeout(c.ctx, maxInterval)
		for _, s := range c.allShards() {
			if s.isLoaded() && s.mendHolds(ctx) == nil && due {
				_ = s.expire(ctx) // The next check tries again.
			}
		}
		cancel()
	}
}

func (c *Coordinator) startOwned() {
	ctx, cancel := context.WithTimeout(c.ctx, maxInterval)
	defer cancel()
	namespaces, _ := c.opts.Catalog.CachedNamespaces() // Requests report what cannot be read.
	for _, ns := range namespaces {
		indexes, _ := c.owned(ctx, ns)
		for _, index := range indexes {
			_, _ = c.start(ns, index) // It fails only at the end.
		}
	}
}

// expire asks the metadata store whether deletion is frozen, if anything is due. With
// no answer, all stays.
func (s *shard) expire(ctx context.Context) error {
	opts := s.coordinator.opts
	var due []*group
	err := s.call(func() error {
		now := time.Now()
		for _, g := range s.groups {
			if s.hasExpired(g, now) {
				due = append(due, g)
			}
		}
		return nil
	})
	if err != nil || len(due) == 0 || time.Since(s.loadedAt) < s.grace() {
		return err
	}
	if err := removal.Allowed(ctx, opts.Store); err != nil {
		return err
	}
	order := removal.Order{Cause: removal.SubscriptionExpiry, Policy: fmt.Sprint("offsets retention ", opts.Retention), Why: "the group has not used its offsets"}
	return s.call(func() error {
		now := time.Now()
		for _, g := range due {
			if s.groups[g.id] != g {
				continue
			}
			s.removeOffsets(g, order, s.expired(g, now))
			if s.abandoned(g, now) {
				g.members.Delete()
			}
			s.settle(g)
		}
		return nil
	})
}

func (s *shard) grace() time.Duration { return min(expiryGrace, s.coordinator.opts.Retention) }

func (s *shard) abandoned(g *group, now time.Time) bool {
	return len(g.offsets) == 0 && g.members.Exists() && g.members.Empty() && now.Sub(g.members.EmptySince()) >= s.grace()
}

func (s *shard) hasExpired(g *group, now time.Time) bool {
	expired := s.expired(g, now)
	for topic, offsets := range g.offsets {
		for partition, o := range offsets.partitions {
			if expired(topic, partition, o) {
				return true
			}
		}
	}
	return s.abandoned(g, now)
}

// expired returns the test for offsets that have outlasted the retention, since the latest
// of their commit, the leaving of the last member, a member's reading their topic, and its restore.
func (s *shard) expired(g *group, now time.Time) func(catalog.ID, int32, Offset) bool {
	if !g.members.Empty() {
		s.noteWanted(g, now)
	}
	limit := now.Add(-s.coordinator.opts.Retention)
	left := !g.members.EmptySince().After(limit)
	return func(topic catalog.ID, _ int32, o Offset) bool {
		if !left || o.committed > limit.UnixMilli() || g.offsets[topic].wantedAt.After(limit) {
			return false
		}
		t, err := s.topic(topic)
		return errors.Is(err, catalog.ErrTopicNotFound) || err == nil && !t.Restored.After(limit)
	}
}

func (s *shard) noteWanted(g *group, now time.Time) {
	for id, offsets := range g.offsets {
		switch t, err := s.topic(id); {
		case errors.Is(err, catalog.ErrTopicNotFound):
			// It may be in the trash, and have been read until the load.
			if offsets.wantedAt.IsZero() {
				offsets.wantedAt = now
			}
		case err != nil || g.members.Subscribes(t.Name.Local):
			offsets.wantedAt = now
		}
	}
}
