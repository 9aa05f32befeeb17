package broker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"geminga/internal/base/bundle"
	"geminga/internal/base/name"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/topic"
)

// closeTimeout bounds the clean close of one topic.
const closeTimeout = 10 * time.Second

// slot is one load of a partition, from its start until the topic is done.
type slot struct {
	catalog.Resolved
	loaded chan struct{} // Closed once topic or err is set.
	topic  *topic.Topic
	err    error
	// policies are the last that the topic was sent. Broker.mu guards them.
	policies policy.Policies
}

// Topic returns a plain topic or a partition, loading it if need be. A missing
// topic is created if mayCreate and the policy both allow.
func (b *Broker) Topic(ctx context.Context, t name.Topic, mayCreate bool) (*topic.Topic, error) {
	for {
		found, err := b.Resolve(ctx, t, mayCreate)
		if err != nil {
			return nil, err
		}
		if found.Topic.Partitioned() && found.Partition < 0 {
			return nil, fmt.Errorf("%w: %s has %d partitions; name one of them", ErrPartitioned, t, found.Topic.Partitions)
		}
		loaded, again, err := b.topic(ctx, found)
		if again == nil {
			return loaded, err
		}
		if err := wait(ctx, again); err != nil {
			return nil, err
		}
	}
}

// topic returns the partition or, if it is on its way out, a channel that is
// closed when it is worth asking again.
func (b *Broker) topic(ctx context.Context, found catalog.Resolved) (_ *topic.Topic, again <-chan struct{}, _ error) {
	s, again, err := b.slotFor(found)
	if s == nil {
		return nil, again, err
	}
	if err := wait(ctx, s.loaded); err != nil {
		return nil, nil, err
	}
	if s.err != nil {
		return nil, nil, s.err
	}
	if isClosed(s.topic.Closing()) {
		return nil, s.topic.Done(), nil
	}
	return s.topic, nil, nil
}

// slotFor returns the partition's slot, and starts a load if it has none.
func (b *Broker) slotFor(found catalog.Resolved) (_ *slot, again <-chan struct{}, _ error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	id := found.Topic.ID
	if b.closed {
		return nil, nil, ErrClosed
	}
	if attempt := b.deleting[id]; attempt != nil {
		return nil, attempt, nil
	}
	if s := b.topics[id][found.Partition]; s != nil && !s.vacant() {
		return s, nil, nil
	}
	s := &slot{Resolved: found, loaded: make(chan struct{})}
	if b.topics[id] == nil {
		b.topics[id] = map[int]*slot{}
	}
	b.topics[id][found.Partition] = s
	// A load outlives the request that began it, so that even one that takes
	// longer than any client waits gets to its end.
	b.workers.Go(func() {
		if s.topic, s.err = b.load(b.ctx, found); s.err != nil && b.ctx.Err() == nil {
			b.opts.Logger.Warn("cannot load topic", "topic", found.Topic.Name.Partition(found.Partition).String(), "cause", s.err)
		}
		// Under mu, a change of policy either finds the topic or is found by it.
		b.mu.Lock()
		defer b.mu.Unlock()
		if s.err == nil {
			b.sendPolicies(s)
		}
		close(s.loaded)
	})
	return s, nil, nil
}

func (b *Broker) load(ctx context.Context, found catalog.Resolved) (*topic.Topic, error) {
	select {
	case b.loads <- struct{}{}:
		defer func() { <-b.loads }()
	case <-ctx.Done():
		return nil, ErrClosed
	}
	full := found.Topic.Name.Partition(found.Partition)
	layers, err := b.opts.Catalog.Policies(ctx, found.Topic.Scope())
	if errors.Is(err, catalog.ErrTopicNotFound) {
		err = partition.ErrLost // The name may stand for a new topic by now.
	}
	if err != nil {
		return nil, fmt.Errorf("load the policies of %s: %w", full, err)
	}
	owned, err := b.bundles.own(ctx, found.Namespace, found.Namespace.Bundles.Find(bundle.Hash(full)))
	if err != nil {
		return nil, err
	}
	claim, records, err := partition.Take(ctx, b.opts.Store, found.Topic.ID.String(), found.Partition, owned.epoch, owned.guard, found.Topic.Guard())
	if errors.Is(err, partition.ErrLost) {
		b.bundles.forget(found.Namespace.ID)
	}
	if err != nil {
		return nil, err
	}
	host := partition.NewHost(claim, b.opts.Ledgers, b.Policies(layers), b.opts.Logger.With("topic", full.String()))
	return topic.Load(ctx, full, host, records, b.shared)
}

func (s *slot) hasTopic() bool { return isClosed(s.loaded) && s.err == nil }

// vacant reports whether the load failed or its topic is done.
func (s *slot) vacant() bool { return isClosed(s.loaded) && (s.err != nil || isClosed(s.topic.Done())) }

// slots returns the chosen slots that are in use, and removes vacant ones.
func (b *Broker) slots(chosen func(*slot) bool) (slots []*slot) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for id := range b.topics {
		slots = b.appendSlots(slots, id, chosen)
	}
	return slots
}

// slotsOf is slots for one topic's partitions.
func (b *Broker) slotsOf(id catalog.ID, chosen func(*slot) bool) []*slot {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.appendSlots(nil, id, chosen)
}

func (b *Broker) appendSlots(slots []*slot, id catalog.ID, chosen func(*slot) bool) []*slot {
	for index, s := range b.topics[id] {
		if s.vacant() {
			delete(b.topics[id], index)
		} else if chosen(s) {
			slots = append(slots, s)
		}
	}
	if len(b.topics[id]) == 0 {
		delete(b.topics, id)
	}
	return slots
}

func anySlot(*slot) bool { return true }

// Loaded returns the topics and partitions that are loaded now.
func (b *Broker) Loaded() (topics []*topic.Topic) {
	for _, s := range b.slots((*slot).hasTopic) {
		topics = append(topics, s.topic)
	}
	return topics
}

// Unload closes a topic, a partition, or all of a topic's partitions. Their
// clients reconnect, which loads them again.
func (b *Broker) Unload(ctx context.Context, t name.Topic) error {
	found, err := b.opts.Catalog.ResolveFresh(ctx, t)
	if err != nil {
		return err
	}
	b.unload(b.ctx, b.slotsOf(found.Topic.ID, func(s *slot) bool { return found.Partition < 0 || s.Partition == found.Partition }))
	return nil
}

// UnloadNamespace closes all of a namespace's topics.
func (b *Broker) UnloadNamespace(ctx context.Context, n name.Namespace) error {
	namespace, err := b.opts.Catalog.Namespace(ctx, n)
	if err != nil {
		return err
	}
	b.unload(b.ctx, b.slots(func(s *slot) bool { return s.Namespace.ID == namespace.ID }))
	return nil
}

// unload closes topics. The end of ctx cuts a clean close short, so callers
// pass one that a client cannot end by hanging up.
func (b *Broker) unload(ctx context.Context, slots []*slot) {
	_ = closeEach(ctx, slots, func(t *topic.Topic, ctx context.Context) error {
		t.Close(ctx)
		return nil
	})
}

func closeEach(ctx context.Context, slots []*slot, closeTopic func(*topic.Topic, context.Context) error) error {
	var group errgroup.Group
	group.SetLimit(maxConcurrentLoads)
	for _, s := range slots {
		group.Go(func() error {
			if <-s.loaded; s.err != nil {
				return nil
			}
			ctx, cancel := context.WithTimeout(ctx, closeTimeout)
			defer cancel()
			return closeTopic(s.topic, ctx)
		})
	}
	return group.Wait()
}

func wait(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}
