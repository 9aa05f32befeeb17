package topic

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"math"
	"strconv"
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"geminga/internal/base/entry"
	"geminga/internal/base/meta"
	"geminga/internal/base/removal"
	"geminga/internal/topics/policy"
)

// expiryScan is how many entries are read, and then expired in one turn.
const expiryScan = 20_000

// expiry is the state of the work that TTL and subscription expiry call for. Both
// remove data, so each first has the metadata store confirm its policy (P4).
type expiry struct {
	expiring bool
	// confirmingThreshold is set while a compaction waits for its policy likewise.
	confirmingThreshold bool
	// With a TTL that counts from delivery: no entry below scanned expires before
	// rescanAt, in Unix milliseconds, under the policy scannedUnder.
	scanned, rescanAt int64
	scannedUnder      policy.Expiry
	// truncation is nil unless an operator is removing the whole log.
	truncation *truncation
	groups     groupHolds
}

// confirm finds out whether both the stored policies and the topic's meet a condition.
// The basis holds while that answer does.
func (t *Topic) confirm(condition func(policy.Policies) bool, done func(confirmed bool, basis []meta.Cond)) {
	var current policy.Policies
	var basis []meta.Cond
	t.host.Go(func(ctx context.Context) (err error) {
		current, basis, err = t.host.CurrentPolicies(ctx)
		return err
	}, func(err error) {
		done(err == nil && t.serving() && condition(current) && condition(*t.host.Policies), basis)
	})
}

// ifConfirmed calls act once the rules for expiry are known to be those given.
func (t *Topic) ifConfirmed(rules policy.Expiry, act func(basis []meta.Cond)) {
	t.confirm(func(p policy.Policies) bool { return p.Expiry == rules }, func(confirmed bool, basis []meta.Cond) {
		if t.expiring = false; confirmed {
			act(basis)
		}
	})
}

// expire does one kind of work at a time, and subscriptions come first.
func (t *Topic) expire(now time.Time) {
	rules := t.host.Policies.Expiry
	if t.expiring {
		return
	}
	for _, sub := range t.subscriptions {
		if sub.expired(rules, now) {
			t.expiring = true
			t.ifConfirmed(rules, func(basis []meta.Cond) { t.expireSubscriptions(rules, basis) })
			return
		}
	}
	if rules.Messages > 0 && t.nextExpirable(0) < t.stream.End() {
		t.expiring = true
		t.stream.FindAge(t.host.Wall(now)-rules.Messages.Milliseconds(), func(young int64, err error) {
			t.expireBelow(young, rules, err)
		})
	}
}

// expired counts from the load, since the last owner may have had a consumer until it died.
func (s *subscription) expired(rules policy.Expiry, now time.Time) bool {
	return rules.Subscriptions > 0 && s.Durable && len(s.consumers) == 0 && s.changing == nil && now.Sub(s.idleSince) >= rules.Subscriptions
}

func (t *Topic) expireSubscriptions(rules policy.Expiry, basis []meta.Cond) {
	now := time.Now()
	order := t.ordered(removal.SubscriptionExpiry, fmt.Sprint("subscription expiry ", rules.Subscriptions), removal.Subscription, "it has had no consumer")
	order.Basis = basis
	for _, sub := range t.subscriptions {
		if sub.expired(rules, now) {
			t.host.Log.Info("deleting a subscription that has expired", "subscription", sub.Name, "backlog", sub.cursor.Backlog(t.stream.End()))
			t.deleteSubscription(sub, order, func(error) {}) // If it is overtaken, the next check decides again.
		}
	}
	t.expire(now)
}

// oldestUnacked looks at the durable subscriptions that exist.
func (t *Topic) oldestUnacked() int64 {
	return nextUnacked(maps.Values(t.subscriptions), t.stream.First())
}

// nextExpirable looks at those in the trash too, and at the log from an ordinal on.
// A TTL and eviction go on in the trash, as they bound what a partition stores and for how long.
func (t *Topic) nextExpirable(from int64) int64 {
	return nextUnacked(t.cursors, max(from, t.stream.First()))
}

func nextUnacked(subscriptions iter.Seq[*subscription], from int64) int64 {
	oldest := int64(math.MaxInt64)
	for sub := range subscriptions {
		if sub.Durable {
			oldest = min(oldest, sub.cursor.NextUnacked(from))
		}
	}
	return oldest
}

// applyTTL has each durable cursor acknowledge what has expired. That may happen at
// every check, so it makes one record for them all.
func (t *Topic) applyTTL(rules policy.Expiry, acknowledge func(*subscription)) {
	from, moved, entries := t.nextExpirable(0), 0, int64(0)
	for sub := range t.cursors {
		before := sub.expiries.messages
		if sub.Durable {
			sub.expire(func() { acknowledge(sub) })
		}
		if gone := sub.expiries.messages - before; gone > 0 {
			moved, entries = moved+1, entries+gone
		}
	}
	if moved > 0 {
		order := t.ordered(removal.TTL, fmt.Sprint("message TTL ", rules.Messages), removal.Backlog, "the messages have expired")
		order.Details = map[string]string{"before": t.resumeAt(from), "subscriptions": strconv.Itoa(moved), "entries": strconv.FormatInt(entries, 10)}
		order.Note(t.trail)
	}
}

func (t *Topic) expireBelow(young int64, rules policy.Expiry, err error) {
	switch {
	case err != nil || !t.serving() || young <= t.nextExpirable(0):
		t.expiring = false // The next check tries again.
	case rules.FromDelivery:
		t.expireUndelayed(young, rules)
	default:
		t.ifConfirmed(rules, func([]meta.Cond) { t.applyTTL(rules, func(sub *subscription) { sub.catchUp(young) }) })
	}
}

// expireUndelayed reads entries, to spare those that were due too recently.
func (t *Topic) expireUndelayed(young int64, rules policy.Expiry) {
	wall := t.host.Wall(time.Now())
	if wall >= t.rescanAt || t.scannedUnder != rules {
		t.scanned, t.rescanAt, t.scannedUnder = 0, math.MaxInt64, rules
	}
	first := t.nextExpirable(t.scanned)
	if first >= young {
		t.expiring = false
		return
	}
	view, end, rescanAt := t.stream.View(), min(young, first+expiryScan), int64(math.MaxInt64)
	t.scanned = first
	var spared roaring64.Bitmap
	t.host.Go(func(ctx context.Context) error {
		return view.Scan(ctx, first, end, func(ordinal int64, e entry.Entry) error {
			if due := e.DeliverAt(); due >= wall-rules.Messages.Milliseconds() {
				spared.Add(uint64(ordinal))
				rescanAt = min(rescanAt, min(due, math.MaxInt64/2)+rules.Messages.Milliseconds()+1)
			}
			return nil
		})
	}, func(err error) {
		if err != nil || !t.serving() {
			t.expiring = false
			return
		}
		t.ifConfirmed(rules, func([]meta.Cond) {
			t.applyTTL(rules, func(sub *subscription) { sub.discardRange(first, end, &spared) })
			if t.scanned == first { // Otherwise a seek or a new subscription has set it back.
				t.scanned = end
			}
			t.rescanAt, t.expiring = min(t.rescanAt, rescanAt), true
			t.expireBelow(young, rules, nil)
		})
	})
}

// expire counts what acknowledge takes from the backlog as expired.
func (s *subscription) expire(acknowledge func()) {
	end := s.topic.stream.End()
	before := s.cursor.Backlog(end)
	acknowledge()
	if gone := before - s.cursor.Backlog(end); gone > 0 {
		s.expiries.messages += gone
		s.lastExpiry = time.Now()
	}
}

// catchUp acknowledges every entry below end, whoever holds it.
func (s *subscription) catchUp(end int64) {
	switch {
	case end <= s.cursor.First():
		return
	case s.dispatcher == nil:
		s.cursor.AckBelow(end)
	default:
		s.dispatcher.Expire(end)
		s.wake()
	}
	s.changed()
}

// discardRange acknowledges the entries from first up to end that are not spared.
func (s *subscription) discardRange(first, end int64, spared *roaring64.Bitmap) {
	if spared.IsEmpty() && s.cursor.First() >= first {
		s.catchUp(end)
	}
	for ordinal := max(first, s.cursor.First()); ordinal < end; ordinal++ {
		if !spared.Contains(uint64(ordinal)) {
			s.discard(ordinal)
		}
	}
}

// discard acknowledges one entry, whoever holds it.
func (s *subscription) discard(ordinal int64) {
	switch {
	case s.cursor.Acked(ordinal):
		return
	case s.dispatcher == nil:
		s.cursor.Ack(ordinal)
	default:
		_ = s.dispatcher.Ack(ordinal, nil) // Only part of a batch can be refused.
		s.wake()
	}
	s.changed()
}
