package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/name"
)

var (
	// ErrNotPartitioned means that a plain topic, or one partition, was asked to grow.
	ErrNotPartitioned = errors.New("not a partitioned topic")
	// ErrFewerPartitions means that a topic was asked to shrink.
	ErrFewerPartitions = errors.New("the number of partitions cannot be lowered")
)

// staleCountAge is how long a client may take from learning a topic's count to
// subscribing. It is twice the time that clients allow for an operation.
const staleCountAge = time.Minute

// Growth says which partitions were added to a topic. It is zero if none was.
type Growth struct {
	// Original is the count that the topic was created with.
	Original int
	// Before is the lowest count that it had in the staleCountAge up to Time.
	Before int
	Time   time.Time
}

// Added reports whether a partition came later than its topic.
func (t Topic) Added(index int) bool { return t.Growth.Original > 0 && index >= t.Growth.Original }

// LowestRecentCount returns the lowest count that a client which is subscribing
// now may have been told.
func (t Topic) LowestRecentCount() int {
	if t.Growth.Original > 0 && time.Since(t.Growth.Time) < staleCountAge {
		return t.Growth.Before
	}
	return t.Partitions
}

// GrowTopic raises a partitioned topic's count, in one write. A count that it
// already has is no error.
func (c *Catalog) GrowTopic(ctx context.Context, t name.Topic, partitions int) error {
	return c.grow(ctx, t, partitions, false)
}

// CheckGrowth is GrowTopic, but changes nothing.
func (c *Catalog) CheckGrowth(ctx context.Context, t name.Topic, partitions int) error {
	return c.grow(ctx, t, partitions, true)
}

func (c *Catalog) grow(ctx context.Context, t name.Topic, partitions int, check bool) error {
	if err := (TopicSpec{Partitions: partitions}).validate(t); err != nil {
		return err
	}
	return c.updateTopics(ctx, t.Namespace, func(v view) (meta.Txn, error) {
		found, err := v.resolve(t)
		grown := found.Topic
		switch {
		case err != nil:
			return meta.Txn{}, err
		case !grown.Partitioned() || found.Partition >= 0:
			return meta.Txn{}, fmt.Errorf("%q is %w", t, ErrNotPartitioned)
		case partitions == grown.Partitions, partitions < grown.Partitions && v.unsure:
			return meta.Txn{}, errDone
		case partitions < grown.Partitions:
			return meta.Txn{}, fmt.Errorf("%w: %q has %d", ErrFewerPartitions, t, grown.Partitions)
		}
		admitted, err := c.admitTopics(v, found.Namespace, grown.Partitions, partitions)
		if err == nil && check {
			err = errDone
		}
		if err != nil {
			return meta.Txn{}, err
		}
		grown.Growth = Growth{Original: cmp.Or(grown.Growth.Original, grown.Partitions), Before: grown.LowestRecentCount(), Time: now()}
		grown.Partitions = partitions
		return meta.Txn{
			If: []meta.Cond{v.unchanged(topicKey(grown.ID))},
			// The name is written again for those who follow the namespace's list.
			Then: []meta.Op{meta.Put(topicKey(grown.ID), meta.Encode(grown.record())), link(topicNameKey(grown.NamespaceID, t), grown.ID)},
		}.And(admitted), nil
	})
}
