package catalog

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/name"
	"geminga/internal/topics/policy"
)

// MaxPartitions bounds a topic, since listing or deleting it visits them all.
const MaxPartitions = policy.MaxPartitions

// TopicSpec is what a topic's creator chooses.
type TopicSpec struct {
	Partitions int // Zero for a plain topic.
	Properties map[string]string
}

// Topic is a topic's record. A partitioned topic has one for all partitions.
type Topic struct {
	ID          ID
	NamespaceID ID
	Name        name.Topic // Never a partition's.
	Created     time.Time
	Growth      Growth
	// Restored is when it last came back from the trash or a backup, or zero. It tells one life
	// of the topic from the next, which may have another name and namespace.
	Restored time.Time
	// EpochBase is at least every epoch that its partitions had in other namespaces.
	EpochBase int32
	// LedgerFloor is above every ledger that it can have had in a cluster whose backup it came from.
	LedgerFloor int64
	TopicSpec
}

// Epoch returns the epoch of a partition whose bundle has the given one. It never falls.
func (t Topic) Epoch(bundle int32) int32 { return t.EpochBase + bundle }

func (t Topic) restoredMs() int64 {
	if t.Restored.IsZero() {
		return 0
	}
	return t.Restored.UnixMilli()
}

// Guard holds until the topic is deleted. A write under the topic's id carries
// it, so that nothing appears there once the clearing has begun.
func (t Topic) Guard() meta.Cond { return meta.Present(topicKey(t.ID)) }

// Partitioned reports whether the topic's messages lie in numbered partitions.
func (t Topic) Partitioned() bool { return t.Partitions > 0 }

// Indexes returns the partitions' indexes; for a plain topic, only -1.
// Name.Partition turns each into the name that clients attach to.
func (t Topic) Indexes() []int {
	if !t.Partitioned() {
		return []int{-1}
	}
	indexes := make([]int, t.Partitions)
	for i := range indexes {
		indexes[i] = i
	}
	return indexes
}

// Resolved is what a topic's name stands for.
type Resolved struct {
	Namespace Namespace
	Topic     Topic
	// Partition is N for "t-partition-N", and -1 for "t", whether t is plain or
	// partitioned.
	Partition int
}

// Resolve looks up a topic or a partition. A hit costs no call to the store,
// and may be stale; a miss is current. With ErrTopicNotFound the result still
// has its Namespace.
func (c *Catalog) Resolve(ctx context.Context, t name.Topic) (Resolved, error) {
	return readHit(ctx, c, func(v view) (Resolved, error) { return v.resolve(t) })
}

// ResolveCached is Resolve with no wait, so a miss may be stale too.
func (c *Catalog) ResolveCached(t name.Topic) (Resolved, error) {
	return readCached(c, func(v view) (Resolved, error) { return v.resolve(t) })
}

// ResolveFresh is Resolve for administration: a hit is current too.
func (c *Catalog) ResolveFresh(ctx context.Context, t name.Topic) (Resolved, error) {
	return readFresh(ctx, c, func(v view) (Resolved, error) { return v.resolve(t) })
}

// Topics returns a namespace's topics as they are now, sorted by name.
func (c *Catalog) Topics(ctx context.Context, n name.Namespace) ([]Topic, error) {
	topics, err := readFresh(ctx, c, func(v view) ([]Topic, error) { return v.topics(n) })
	slices.SortFunc(topics, func(a, b Topic) int { return strings.Compare(a.Name.Local, b.Name.Local) })
	return topics, err
}

// CreateTopic creates a topic in an existing namespace. It returns ErrExists if
// the name resolves, to a topic or a partition, and ErrPartitionName for any
// other name that is shaped like a partition's. With no room, it returns ErrLimit.
func (c *Catalog) CreateTopic(ctx context.Context, t name.Topic, spec TopicSpec) (Topic, error) {
	return c.CreateTopicWith(ctx, t, spec, Creation{})
}

// Creation is what may come with a new topic.
type Creation struct {
	// Policies are its own from the start.
	Policies *policy.Overrides
	// Chosen says that its creator chose them, which a read-only catalog forbids.
	Chosen bool
	// Check changes nothing.
	Check bool
}

// CreateTopicWith is CreateTopic, in one transaction with the topic's policies.
func (c *Catalog) CreateTopicWith(ctx context.Context, t name.Topic, spec TopicSpec, with Creation) (Topic, error) {
	if err := spec.validate(t); err != nil {
		return Topic{}, err
	}
	var created Topic
	tried := attempts[Topic]{}
	plan := func(v view) (meta.Txn, error) {
		r, err := v.resolve(t)
		if err == nil {
			created, err = tried.outcome(r.Topic.ID, "topic", t.String())
		}
		if !errors.Is(err, ErrTopicNotFound) {
			return meta.Txn{}, err
		}
		if base, index := t.SplitPartition(); index >= 0 {
			return meta.Txn{}, fmt.Errorf("%w: %q; create %q with more than %d partitions, or choose another name",
				ErrPartitionName, t, base.Local, index)
		}
		admitted, err := c.admitTopics(v, r.Namespace, 0, spec.Partitions)
		if err != nil {
			return meta.Txn{}, err
		}
		created = Topic{ID: NewID(), NamespaceID: r.Namespace.ID, Name: t, Created: now(), TopicSpec: spec}
		if with.Policies != nil {
			inherited, _, _ := get[*policy.Overrides](v, policyKey(r.Namespace.ID)) // admitTopics has read it.
			if err := c.checkPolicies(nil, Layers{inherited, with.Policies}); err != nil {
				return meta.Txn{}, err
			}
			admitted.Then = append(admitted.Then, meta.Put(policyKey(created.ID), meta.Encode(with.Policies)))
		}
		if with.Check {
			return meta.Txn{}, errDone
		}
		tried[created.ID] = created
		nameKey := topicNameKey(r.Namespace.ID, t)
		return meta.Txn{
			If:   []meta.Cond{r.Namespace.Guard(), meta.Absent(nameKey)},
			Then: []meta.Op{link(nameKey, created.ID), meta.Put(topicKey(created.ID), meta.Encode(created.record()))},
		}.And(admitted), nil
	}
	if with.Chosen {
		plan = unlessReadOnly(plan)
	}
	if err := c.updateTopics(ctx, t.Namespace, plan); err != nil {
		return Topic{}, err
	}
	return created, nil
}

func (s TopicSpec) validate(t name.Topic) error {
	if err := t.Validate(); err != nil {
		return err
	}
	if s.Partitions < 0 || s.Partitions > MaxPartitions {
		return fmt.Errorf("%w: a topic has from 0 to %d partitions, not %d", ErrInvalid, MaxPartitions, s.Partitions)
	}
	var texts []string
	for key, value := range s.Properties {
		texts = append(texts, key, value)
	}
	return checkText("a topic's properties", texts)
}
