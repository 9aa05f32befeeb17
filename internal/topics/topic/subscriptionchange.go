package topic

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"geminga/internal/base/audit"
	"geminga/internal/base/entry"
	"geminga/internal/base/meta"
	"geminga/internal/base/name"
	"geminga/internal/base/removal"
	"geminga/internal/topics/cursor"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/topic/topicpb"
	"geminga/internal/topics/trashed"
)

// createSubscription holds back trimming from the moment that it is called.
func (t *Topic) createSubscription(spec SubscriptionSpec, created func(error)) *subscription {
	start, _ := t.find(spec.Start, spec.Compacted)
	sub := t.addSubscription(spec, rand.Uint64(), cursor.New(start))
	if sub.start, sub.madeAt, t.scanned = start, time.Now(), 0; spec.Durable {
		t.changeRecord(sub, sub.putRecord(spec.Properties), func() { created(nil) })
	}
	return sub
}

func (s *subscription) putRecord(properties map[string]string) meta.Op {
	return meta.Put(s.topic.recordKey(s), meta.Encode(s.record(properties)))
}

func (s *subscription) record(properties map[string]string) *topicpb.Subscription {
	return &topicpb.Subscription{Id: s.id, Name: s.Name, Start: s.start, Properties: properties}
}

// SetSubscriptionProperties replaces the properties of a subscription.
func (t *Topic) SetSubscriptionProperties(ctx context.Context, subName string, properties map[string]string) error {
	if err := (SubscriptionSpec{Name: subName, Properties: properties}).validate(); err != nil {
		return err
	}
	return t.withSubscription(ctx, subName, func(sub *subscription, done func(error)) {
		set := func() {
			sub.Properties = properties
			done(nil)
		}
		switch {
		case sub == nil:
			done(t.errNoSubscription(subName))
		case sub.Durable:
			t.changeRecord(sub, sub.putRecord(properties), set)
		default:
			set()
		}
	})
}

func (t *Topic) recordKey(sub *subscription) string {
	return subscriptionKey(t.host.Claim, sub.id)
}

func (t *Topic) changeRecord(sub *subscription, op meta.Op, done func()) {
	t.beginChange(sub)
	t.host.Do(func(ctx context.Context) error {
		return t.host.Claim.Commit(ctx, meta.Txn{Then: []meta.Op{op}})
	}, func() {
		t.endChange(sub)
		done()
	})
}

func (t *Topic) beginChange(sub *subscription) {
	sub.changing = make(chan struct{})
	t.changing++
}

func (t *Topic) endChange(sub *subscription) {
	close(sub.changing)
	sub.changing = nil
	t.changing--
}

// changingError asks withSubscription to come back when the channel is closed.
type changingError chan struct{}

func (changingError) Error() string { return "subscription is changing" }

// withSubscription starts an operation on the loop once the named subscription
// is not changing. It is given nil if there is no such subscription.
func (t *Topic) withSubscription(ctx context.Context, subName string, start func(sub *subscription, done func(error))) error {
	return t.whenSettled(ctx, func() *subscription { return t.subscriptions[subName] }, start)
}

// whenSettled is withSubscription for the one that find returns, on the loop.
func (t *Topic) whenSettled(ctx context.Context, find func() *subscription, start func(sub *subscription, done func(error))) error {
	for {
		err := t.await(ctx, func(done func(error)) {
			if sub := find(); sub != nil && sub.changing != nil {
				done(changingError(sub.changing))
			} else {
				start(sub, done)
			}
		})
		if errors.Is(err, ErrSubscriptionNotFound) || errors.Is(err, trashed.ErrGone) {
			return t.vouchFor(ctx, err)
		}
		var changing changingError
		if !errors.As(err, &changing) {
			return err
		}
		if err := t.wait(ctx, changing); err != nil {
			return err
		}
	}
}

// vouchFor returns a refusal that clients take for final, unless another owner has
// the topic by now, and may have other subscriptions (P4).
func (t *Topic) vouchFor(ctx context.Context, refusal error) error {
	switch err := t.host.Claim.Held(ctx); {
	case errors.Is(err, partition.ErrLost):
		t.Abandon(err)
		return ErrClosed
	case err != nil:
		return err
	}
	return refusal
}

// CreateSubscription creates a durable subscription whose first entry is the
// one with the id start, or the next after it.
func (t *Topic) CreateSubscription(ctx context.Context, subName string, start entry.ID, properties map[string]string) error {
	err := t.createDurable(ctx, subName, start, properties)
	if errors.Is(err, ErrSubscriptionExists) {
		return t.vouchFor(ctx, err)
	}
	return err
}

func (t *Topic) createDurable(ctx context.Context, subName string, start entry.ID, properties map[string]string) error {
	spec := SubscriptionSpec{Name: subName, Durable: true, Start: start, Properties: properties}
	if err := spec.validate(); err != nil {
		return err
	}
	if t.name.Domain == name.NonPersistent {
		return fmt.Errorf("%w: a non-persistent topic keeps nothing for a subscription with no consumer", ErrNotAllowed)
	}
	return t.withSubscription(ctx, subName, func(sub *subscription, done func(error)) {
		if sub != nil {
			done(fmt.Errorf("%w: %q on %s", ErrSubscriptionExists, subName, t.name))
		} else if err := t.roomForSubscription(); err != nil {
			done(err)
		} else {
			t.createSubscription(spec, done)
		}
	})
}

// CreateInitialSubscription makes sure that a producer's messages are kept for
// a subscription that has yet to get a consumer.
func (t *Topic) CreateInitialSubscription(ctx context.Context, subName string) error {
	err := t.call(func() error {
		if !t.host.Policies.AutoCreateSubscriptions {
			return fmt.Errorf("%w: an initial subscription needs allowAutoSubscriptionCreation; create %q through the admin API", ErrNotAllowed, subName)
		}
		return nil
	})
	if err == nil {
		err = t.createDurable(ctx, subName, entry.Earliest, nil)
	}
	if !errors.Is(err, ErrSubscriptionExists) {
		return err
	}
	return nil
}

// DeleteSubscription deletes a subscription. If it has consumers, that takes
// force, which drops them.
func (t *Topic) DeleteSubscription(ctx context.Context, subName string, force bool) error {
	return t.withSubscription(ctx, subName, func(sub *subscription, done func(error)) {
		switch {
		case sub == nil && subName == compactionName && t.compactor.Log().Exists():
			t.discardCompacted(t.requested(audit.ActorFrom(ctx), removal.Messages, "the compacted ledger was discarded"), done)
		case sub == nil:
			done(t.errNoSubscription(subName))
		case len(sub.consumers) > 0 && !force:
			done(sub.inUse())
		default:
			t.deleteSubscription(sub, t.requested(audit.ActorFrom(ctx), removal.Subscription, "deleted"), done)
		}
	})
}
