package broker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"sync/atomic"
	"time"

	"geminga/internal/base/bundle"
	"geminga/internal/base/meta"
	"geminga/internal/base/name"
	"geminga/internal/cluster/setup"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/topic"
)

// claimAttempts covers a bundle that is split, or a topic that is made anew, during a load.
const claimAttempts = 3

// lineage is a topic and its namespace, as they were when a partition was asked for.
// A topic's slots share one while it stays the same.
type lineage struct {
	Namespace catalog.Namespace
	Topic     catalog.Topic
}

// slot is one load of a partition, from its start until the topic is done.
type slot struct {
	*lineage
	Partition int
	hash      uint32
	// epoch is that of the ownership under which it is claimed, or 0 before that.
	epoch  atomic.Int32
	rates  atomic.Pointer[rates] // Nil until it has had traffic.
	began  time.Time
	loaded chan struct{} // Closed once topic or err is set.
	// abort ends the load. It is nil once that is over.
	abort atomic.Pointer[context.CancelCauseFunc]
	topic *topic.Topic
	err   error

	// Broker.mu guards the rest.
	policies *policy.Policies // The last that the topic was sent, or nil.
	// wantedAt is when a request first asked for it. It is zero during a visit.
	wantedAt time.Time
	leaving  bool // Its visit is over.
}

// Topic returns a plain topic or a partition, loading it if need be. A missing
// topic is created if mayCreate and the policy both allow.
func (b *Broker) Topic(ctx context.Context, t name.Topic, mayCreate bool) (*topic.Topic, error) {
	for lost := 0; ; {
		found, err := b.Resolve(ctx, t, mayCreate)
		if err != nil {
			return nil, err
		}
		if found.Topic.Partitioned() && found.Partition < 0 {
			return nil, fmt.Errorf("%w: %s has %d partitions; name one of them", ErrPartitioned, t, found.Topic.Partitions)
		}
		loaded, again, err := b.topic(ctx, found)
		if errors.Is(err, partition.ErrLost) {
			if lost++; lost < claimAttempts && b.directory.Barrier(ctx) == nil && b.opts.Catalog.Barrier(ctx) == nil {
				continue
			}
		}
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
	if attempt := b.deleting[found.Topic.ID]; attempt != nil && !b.closed {
		return nil, attempt, nil
	}
	return b.wantSlot(found)
}

// wantSlot is slotFor, whether or not loads are barred. It needs mu.
func (b *Broker) wantSlot(found catalog.Resolved) (_ *slot, again <-chan struct{}, _ error) {
	if b.closed {
		return nil, nil, ErrClosed
	}
	s := b.slotOf(found)
	if s == nil {
		s = b.startLoad(found)
	} else if s.leaving {
		return nil, s.topic.Done(), nil
	}
	if s.wantedAt.IsZero() {
		s.wantedAt = time.Now()
		delete(b.dormant, idOf(found))
	}
	return s, nil, nil
}

// slotOf returns a partition's slot if it is in use, or nil. It needs mu.
func (b *Broker) slotOf(found catalog.Resolved) *slot {
	if s := b.topics[found.Topic.ID][found.Partition]; s != nil && !s.vacant() {
		return s
	}
	return nil
}

// lineageOf needs mu.
func (b *Broker) lineageOf(found catalog.Resolved) *lineage {
	own := &lineage{found.Namespace, found.Topic}
	for _, sibling := range b.topics[found.Topic.ID] {
		if reflect.DeepEqual(sibling.lineage, own) {
			return sibling.lineage
		}
		break // To look further would make the loading of a topic quadratic.
	}
	return own
}

func (s *slot) resolved() catalog.Resolved {
	return catalog.Resolved{Namespace: s.Namespace, Topic: s.Topic, Partition: s.Partition}
}

// startLoad needs mu.
func (b *Broker) startLoad(found catalog.Resolved) *slot {
	id, full := found.Topic.ID, found.Topic.Name.Partition(found.Partition)
	ctx, abort := context.WithCancelCause(b.ctx)
	s := &slot{lineage: b.lineageOf(found), Partition: found.Partition, hash: bundle.Hash(full), began: time.Now(), loaded: make(chan struct{})}
	s.abort.Store(&abort)
	if b.topics[id] == nil {
		b.topics[id] = map[int]*slot{}
	}
	b.removeSlot(id, found.Partition)
	b.topics[id][found.Partition] = s
	b.namespaces[found.Namespace.ID]++
	// A load outlives the request that began it, so that even one that takes
	// longer than any client waits gets to its end.
	b.workers.Go(func() {
		defer s.abort.Store(nil)
		defer abort(nil)
		s.topic, s.err = b.load(ctx, s)
		if cause := context.Cause(ctx); s.err != nil && errors.Is(cause, partition.ErrLost) {
			s.err = cause
		}
		if s.err != nil && b.ctx.Err() == nil && !errors.Is(s.err, ErrNotOwner) && !errors.Is(s.err, partition.ErrLost) {
			b.opts.Logger.Warn("cannot load topic", "topic", full.String(), "cause", s.err)
		}
		// Under mu, a change of policy either finds the topic or is found by it.
		b.mu.Lock()
		defer b.mu.Unlock()
		if s.err == nil {
			b.sendPolicies(s)
		}
		close(s.loaded)
		b.loadsEnded.Add(1)
	})
	return s
}

func (b *Broker) load(ctx context.Context, s *slot) (*topic.Topic, error) {
	found, full := s.resolved(), s.Topic.Name.Partition(s.Partition)
	owned, err := b.own(ctx, found.Namespace, s.hash)
	if err != nil {
		return nil, err
	}
	if b.cutOff() {
		return nil, fmt.Errorf("load %s: %w", full, errCutOff)
	}
	select {
	case b.loads <- struct{}{}:
		defer func() { <-b.loads }()
	case <-ctx.Done():
		return nil, ErrClosed
	}
	layers, err := b.opts.Catalog.Policies(ctx, found.Topic.Scope())
	if errors.Is(err, catalog.ErrTopicNotFound) {
		err = partition.ErrLost // The name may stand for a new topic by now.
	}
	var policies policy.Policies
	if err == nil {
		policies, _, err = b.policiesOf(found.Topic, layers)
	}
	if err != nil {
		return nil, fmt.Errorf("load the policies of %s: %w", full, err)
	}
	b.awaitRelease(ctx, owned, found)
	// Before the claim, so that whoever sees the bundle move after it finds the epoch.
	s.epoch.Store(owned.Epoch)
	claim, records, err := partition.Take(ctx, b.opts.Store, found.Topic.ID.String(), found.Partition, found.Topic.Epoch(owned.Epoch), owned.Guard(), found.Topic.Guard())
	if err == nil && found.Topic.Added(found.Partition) && full.Domain == name.Persistent {
		records, err = topic.Inherit(ctx, b.opts.Store, found.Topic.ID.String(), found.Partition, claim, records)
	}
	if err != nil {
		return nil, err
	}
	label := full.String()
	host := partition.NewHost(claim, b.opts.Ledgers, b.policySets.share(policies), slog.New(topicLog{b.opts.Logger.Handler(), label}))
	host.Name, host.ClockError, host.LedgerFloor = label, b.opts.ClockError, found.Topic.LedgerFloor
	// These two go through the slot, or the partition would keep a copy of what that holds.
	host.CurrentPolicies = func(ctx context.Context) (policy.Policies, []meta.Cond, error) {
		return b.currentPolicies(ctx, s.Topic)
	}
	host.GroupsFloor = func(ctx context.Context) (int64, error) {
		promise, err := b.promise(ctx, s.resolved())
		return promise.Floor, err
	}
	shared := b.shared
	if s.internal() { // Groups must be able to commit their way out of a full disk, and are nobody's traffic.
		host.Essential, shared.Counters, shared.Quotas = true, &b.groupLogs, &topic.Quotas{}
	}
	return topic.Load(ctx, full, host, records, shared)
}

// currentPolicies takes the settings' revision before it confirms the defaults,
// so that those are no older.
func (b *Broker) currentPolicies(ctx context.Context, t catalog.Topic) (policy.Policies, []meta.Cond, error) {
	settings, err := setup.SettingsUnchanged(ctx, b.opts.Store)
	if err == nil {
		err = b.confirmDefaults(ctx)
	}
	if err != nil {
		return policy.Policies{}, nil, err
	}
	stored, basis, err := b.opts.Catalog.PoliciesWithBasis(ctx, t.Scope())
	if err != nil {
		return policy.Policies{}, nil, err
	}
	p, hold, err := b.policiesOf(t, stored)
	return p, append(basis, settings, hold.Unchanged()), err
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
