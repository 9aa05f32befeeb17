package topic

import (
	"context"
	"fmt"
	"math"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"geminga/internal/base/entry"
	"geminga/internal/base/name"
	"geminga/internal/topics/cursor"
	"geminga/internal/topics/dispatch"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/statelog"
	"geminga/internal/topics/topic/topicpb"
)

// maxPropertyBytes limits a subscription's properties, which its record holds.
const maxPropertyBytes = 16 << 10

// SubscriptionSpec describes a subscription. All but its name and durability
// count only when it is created.
type SubscriptionSpec struct {
	Name    string
	Durable bool
	// Start is the first entry to deliver, or an id just below it.
	Start      entry.ID
	Properties map[string]string
	// Compacted is how its consumers read. It lets Start lie below the log.
	Compacted bool
}

// subscription is a cursor and whoever consumes through it. A non-durable one
// has no record, and its cursor is never saved.
type subscription struct {
	SubscriptionSpec
	id     uint64
	start  int64 // Where its cursor began.
	cursor *cursor.Cursor
	// idleSince is when its last consumer left, or else when it was loaded or made.
	idleSince time.Time
	// madeAt is zero if that was before the load.
	madeAt time.Time
	// deleted is set while it is in the trash, or on its way in or out.
	deleted *topicpb.TrashedSubscription
	// seeks is nil until a consumer has sought.
	seeks *seekLog
	// unannounced is set from its creation by a consumer until Announced.
	unannounced atomic.Bool
	counted     counted
	// changing is set while its record or a seek is being written, and closed
	// afterwards. No consumer attaches meanwhile.
	changing chan struct{}
	// soughtAt is when a seek dropped its consumers, if none has come back.
	soughtAt time.Time
	out      meter
	history

	consumers  []*Consumer
	dispatcher *dispatch.Dispatcher // Nil without consumers.
	lastType   dispatch.Type
	typed      bool // It has had a consumer since the load, so lastType is known.
	feed
}

func (s SubscriptionSpec) validate() error {
	if err := name.ValidateSubscription(s.Name); err != nil {
		return fmt.Errorf("%w: %w", ErrNotAllowed, err)
	}
	size := 0
	for key, value := range s.Properties {
		if size += len(key) + len(value) + 1; size > maxPropertyBytes || !utf8.ValidString(key) || !utf8.ValidString(value) {
			return fmt.Errorf("%w: a subscription's properties must be UTF-8, and at most %d bytes in all", ErrNotAllowed, maxPropertyBytes)
		}
	}
	return nil
}

func (t *Topic) loadSubscriptions(ctx context.Context, records partition.Records) error {
	state, saved, err := statelog.Load(ctx, t.host, records, t.stream.End)
	if err != nil {
		return err
	}
	t.state = state
	if err := t.loadMarks(saved); err != nil {
		return err
	}
	if err := t.loadDelays(saved); err != nil {
		return err
	}
	subscriptions, err := storedSubscriptions(records)
	if err != nil {
		return err
	}
	for _, record := range subscriptions {
		acks, err := loadCursor(record, saved)
		if err != nil {
			return err
		}
		// After a loss, or a seek that a crash left half saved.
		if first := t.stream.First(); acks.First() < first && !t.compactor.Log().Exists() {
			t.host.Log.Warn("a subscription lies behind the log, and goes on from its start", "subscription", record.GetName(), "entries", first-acks.First())
			acks.AckBelow(first)
		}
		sub := t.addSubscription(SubscriptionSpec{Name: record.GetName(), Durable: true, Properties: record.GetProperties()}, record.GetId(), acks)
		sub.start = record.GetStart()
	}
	return t.loadTrashed(records, saved)
}

func (t *Topic) newSubscription(spec SubscriptionSpec, id uint64, acks *cursor.Cursor) *subscription {
	sub := &subscription{SubscriptionSpec: spec, id: id, cursor: acks, idleSince: time.Now()}
	sub.topic = t
	sub.out.start(time.Now())
	sub.history.start(acks.First(), time.Now())
	return sub
}

func (t *Topic) addSubscription(spec SubscriptionSpec, id uint64, acks *cursor.Cursor) *subscription {
	sub := t.newSubscription(spec, id, acks)
	put(&t.subscriptions, spec.Name, sub)
	if spec.Durable {
		t.state.Track(statelog.CursorKey(id), acks)
	}
	return sub
}

func (t *Topic) errNoSubscription(subName string) error {
	return fmt.Errorf("%w: %q on %s", ErrSubscriptionNotFound, subName, t.name)
}

func (s *subscription) inUse() error {
	return fmt.Errorf("subscription %q is %w by connected consumers; close them, or use force", s.Name, ErrInUse)
}

// rules are those that its dispatcher follows.
func (s *subscription) rules() policy.Dispatch {
	rules := s.topic.host.Policies.Dispatch
	if !s.Durable {
		rules.MaxUnackedPerConsumer, rules.MaxUnackedPerSubscription = 0, 0
	}
	return rules
}

// changed notes that the cursor has something to save.
func (s *subscription) changed() {
	s.noteFirst(s.cursor.First())
	if s.Durable {
		s.topic.state.Changed(statelog.CursorKey(s.id))
	}
}

// sync calls done when the cursor's changes so far are as safe as they will be.
func (s *subscription) sync(done func(error)) {
	if s.Durable {
		s.topic.state.Sync(done)
	} else {
		done(nil)
	}
}

// hold is the lowest entry that the subscription may still need.
func (s *subscription) hold() int64 {
	if s.Durable {
		return s.cursor.Hold()
	}
	if s.compacted {
		return max(s.cursor.First(), s.topic.compactor.Log().Horizon()) // Below that it reads survivors.
	}
	return s.cursor.First()
}

// clientsHold returns the lowest entry that a subscription or a receipt still
// needs, or the first that it finds below floor.
func (t *Topic) clientsHold(floor int64) int64 {
	hold := int64(math.MaxInt64)
	for sub := range t.cursors {
		if hold = min(hold, sub.hold()); hold < floor {
			return hold
		}
	}
	// Receipts look their ids up in the segments.
	if len(t.pending) > 0 {
		hold = min(hold, t.pending[0].end-int64(len(t.pending[0].stored)))
	}
	return hold
}
