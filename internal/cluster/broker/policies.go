package broker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"sync"
	"time"

	"geminga/internal/base/formats"
	"geminga/internal/base/meta"
	"geminga/internal/base/sleep"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/topic"
)

// policyPassPause bounds the share of time spent on visiting loaded topics
// while the catalog keeps changing.
const policyPassPause = 100 * time.Millisecond

// policySets lets partitions with the same policies share one copy, of about 1 KiB.
type policySets struct {
	mu     sync.Mutex
	copies map[policy.Policies]*policy.Policies
}

// maxPolicySets are remembered. Then all are forgotten, which costs only some sharing.
const maxPolicySets = 256

func (s *policySets) share(p policy.Policies) *policy.Policies {
	s.mu.Lock()
	defer s.mu.Unlock()
	shared := s.copies[p]
	if shared == nil {
		if s.copies == nil || len(s.copies) == maxPolicySets {
			s.copies = map[policy.Policies]*policy.Policies{}
		}
		shared = new(p)
		s.copies[p] = shared
	}
	return shared
}

// Policies returns what is in force under layers of overrides.
func (b *Broker) Policies(layers catalog.Layers) policy.Policies {
	p := b.defaults().With(layers...)
	// The broker's own settings may ask for these during an upgrade.
	if !b.opts.Formats.Allows(formats.Deduplication) {
		p.Dedup.Enabled = false
	}
	if !b.opts.Formats.Allows(formats.Compaction) && p.CompactionThreshold > 0 {
		p.CompactionThreshold = math.MaxInt64 // None would let trimming take what has yet to be compacted.
	}
	return p
}

// RequireFormat returns a formats.ErrNotYet unless every node understands a feature.
func (b *Broker) RequireFormat(ctx context.Context, f formats.Feature) error {
	return b.opts.Formats.Require(ctx, f)
}

// SetPolicy is the catalog's, and returns once the change is in force on this
// broker. Other brokers follow within moments.
func (b *Broker) SetPolicy(ctx context.Context, scope catalog.Scope, kind policy.Kind, value *policy.Overrides) error {
	return b.inForce(ctx, scope, b.opts.Catalog.SetPolicy(ctx, scope, kind, value))
}

// ChangePolicies is the catalog's, and waits as SetPolicy does.
func (b *Broker) ChangePolicies(ctx context.Context, scope catalog.Scope, change func(own *policy.Overrides) *policy.Overrides) error {
	return b.inForce(ctx, scope, b.opts.Catalog.ChangePolicies(ctx, scope, change))
}

// ClearPolicies is the catalog's, and waits as SetPolicy does.
func (b *Broker) ClearPolicies(ctx context.Context, topic catalog.Scope) error {
	return b.inForce(ctx, topic, b.opts.Catalog.ClearPolicies(ctx, topic))
}

// inForce finishes a change whose write had the given outcome.
func (b *Broker) inForce(ctx context.Context, scope catalog.Scope, written error) error {
	if written != nil {
		return written
	}
	if err := b.enforce(ctx, scope); err != nil {
		return fmt.Errorf("the policy is stored, but not yet in force: %w", err)
	}
	return nil
}

func (b *Broker) enforce(ctx context.Context, scope catalog.Scope) error {
	if err := b.opts.Catalog.Barrier(ctx); err != nil {
		return err
	}
	// A slot that is still loading reads the cache again before it serves.
	var slots []*slot
	if id, isTopic := scope.Topic(); isTopic {
		slots = b.slotsOf(id, (*slot).hasTopic)
	} else {
		slots = b.slots(func(s *slot) bool { return s.hasTopic() && scope.Covers(s.Topic) })
	}
	b.updatePolicies(slots)
	for _, s := range slots {
		if err := s.topic.AwaitPolicies(ctx); err != nil {
			return err
		}
	}
	return nil
}

// followPolicies passes on the changes that other brokers make, and what a higher format level allows.
func (b *Broker) followPolicies() {
	var mark meta.Mark
	for raised := b.opts.Formats.Raised(); ; {
		// The next channel is taken first, so that a raise closes one of the two.
		changed, next := b.opts.Catalog.Changed(), b.opts.Formats.Raised()
		changes := b.opts.Catalog.TopicChangesSince(&mark)
		changes.All, raised = changes.All || isClosed(raised), next
		b.updatePolicies(b.slotsTouchedBy(changes))
		sleep.For(b.ctx, policyPassPause)
		select {
		case <-changed:
		case <-raised:
		case <-b.ctx.Done():
		}
		if b.ctx.Err() != nil {
			return
		}
	}
}

func (b *Broker) slotsTouchedBy(changes catalog.TopicChanges) (slots []*slot) {
	if changes.All || b.hasSlotsIn(maps.Keys(changes.Namespaces)) {
		return b.slots(func(s *slot) bool {
			return s.hasTopic() && (changes.All || changes.Namespaces[s.Topic.NamespaceID] || changes.Topics[s.Topic.ID])
		})
	}
	for id := range changes.Topics {
		slots = append(slots, b.slotsOf(id, (*slot).hasTopic)...)
	}
	return slots
}

func (b *Broker) updatePolicies(slots []*slot) {
	for _, s := range slots {
		b.mu.Lock()
		b.sendPolicies(s)
		b.mu.Unlock()
	}
}

// sendPolicies gives a topic its policies as the cache has them, if that is
// news. It needs mu, so that an older reading cannot overtake a newer.
func (b *Broker) sendPolicies(s *slot) {
	layers, err := b.opts.Catalog.CachedPolicies(s.Topic.Scope())
	var policies policy.Policies
	if err == nil {
		policies, _, err = b.policiesOf(s.Topic, layers)
	}
	switch {
	case errors.Is(err, catalog.ErrTopicNotFound):
		s.topic.Abandon(fmt.Errorf("%w: it is deleted", topic.ErrClosed))
	case err != nil:
		s.topic.Abandon(fmt.Errorf("read its policies: %w", err))
	case s.policies == nil || policies != *s.policies:
		s.policies = b.policySets.share(policies)
		s.topic.SetPolicies(s.policies)
	}
}
