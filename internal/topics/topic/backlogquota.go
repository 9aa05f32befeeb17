package topic

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync"
	"time"

	"geminga/internal/base/entry"
	"geminga/internal/base/meta"
	"geminga/internal/base/removal"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/stream"
)

// A backlog is the log from the oldest entry that a durable subscription lacks. With
// no such entry there is none, and no quota is exceeded, however old the log is.
// A subscription in the trash keeps no producer out. It is evicted like any other, or
// deleting one would lift the bound on what a partition stores.

var (
	// ErrBacklogHold means that producers must wait for the backlog to shrink.
	ErrBacklogHold = errors.New("backlog quota exceeded, and producers must wait")
	// ErrBacklogExceeded means that their sends should fail until it does.
	ErrBacklogExceeded = errors.New("backlog quota exceeded")
)

// backlogRecheck spaces the looks at a backlog that producers cause.
const backlogRecheck = time.Second

// agePatience is how long a search for a backlog's age may keep producers from attaching.
const agePatience = 2 * time.Second

// backlogQuota is the state of the checks of a backlog.
type backlogQuota struct {
	checkedAt time.Time
	// The entries below aged were older than agedUnder at agedAt. That stays true, so
	// it takes no read to see that a backlog has shrunk.
	aged      int64
	agedUnder time.Duration
	agedAt    time.Time
	aging     []func(error) // Those who wait for a search for aged.
	agingAt   time.Time     // When that began.

	evicting bool
	evicted  int64
	lastCut  offset
}

func (q *backlogQuota) busy() bool { return q.evicting || len(q.aging) > 0 }

// offset is an entry, and the size of those before it in the segment that starts at first.
type offset struct{ first, ordinal, bytes int64 }

// evicts reports whether a backlog quota removes messages.
func evicts(b policy.Backlog) bool {
	return b.CheckInterval > 0 && (b.Bytes > 0 && b.OnBytes == policy.EvictBacklog || b.Age > 0 && b.OnAge == policy.EvictBacklog)
}

// CheckBacklog applies the backlog quotas. The broker calls it on all its topics
// from one timer, so that an idle topic needs none.
func (t *Topic) CheckBacklog() { t.host.Loop.Run(t.checkBacklog) }

func (t *Topic) checkBacklog() {
	if rules := t.host.Policies.Backlog; rules.CheckInterval == 0 || rules.Bytes == 0 && rules.Age == 0 || !t.serving() {
		return
	}
	t.measureAge(func(error) {
		if t.serving() {
			t.holdProducers(time.Now())
			t.evictBacklog()
		}
	})
}

// measureAge brings aged up to date. If the log cannot be read, it stays as it was.
func (t *Topic) measureAge(done func(error)) {
	q, limit, now := &t.backlog, t.host.Policies.Backlog.Age, time.Now()
	if limit == 0 || q.agedUnder == limit && now.Sub(q.agedAt) < backlogRecheck || t.nextExpirable(0) >= t.stream.End() || !t.serving() {
		done(nil)
		return
	}
	if q.aging = append(q.aging, done); len(q.aging) > 1 {
		return
	}
	q.agingAt = now
	t.stream.FindAge(t.host.Wall(now)-limit.Milliseconds(), func(young int64, err error) {
		if err == nil {
			q.aged, q.agedUnder, q.agedAt = young, limit, now
		}
		waiting := q.aging
		q.aging = nil
		for _, done := range waiting {
			if limit == t.host.Policies.Backlog.Age {
				done(nil)
			} else {
				t.measureAge(done)
			}
		}
	})
}

// measureAgeBriefly does not wait out a search that an object store may be holding up (P6).
// A later check closes the producers that it should have kept out. It may call done off the loop.
func (t *Topic) measureAgeBriefly(done func(error)) {
	q, finish := &t.backlog, sync.OnceFunc(func() { done(nil) })
	if len(q.aging) > 0 && time.Since(q.agingAt) >= agePatience {
		finish()
		return
	}
	timer := time.AfterFunc(agePatience, finish)
	t.measureAge(func(error) {
		timer.Stop()
		finish()
	})
}

// exceeded reports which quotas the backlog of some subscriptions has reached. Its size is an estimate.
func (t *Topic) exceeded(subscriptions iter.Seq[*subscription]) (size, age bool) {
	rules := &t.host.Policies.Backlog
	if rules.Bytes == 0 && rules.Age == 0 {
		return false, false
	}
	oldest := nextUnacked(subscriptions, t.stream.First())
	return rules.Bytes > 0 && t.stream.BytesFrom(oldest) >= rules.Bytes, rules.Age > 0 && t.backlog.agedUnder == rules.Age && oldest < t.backlog.aged
}

// backlogRefusal returns why producers are kept out, or nil. Its text leaves out the
// topic's name, in which the Go client might find that of an error that it does not retry.
func (t *Topic) backlogRefusal() error {
	refusal := func(action policy.BacklogAction, quota any) error {
		kind := ErrBacklogHold
		if action == policy.FailProducers {
			kind = ErrBacklogExceeded
		}
		return fmt.Errorf("%w: the topic's backlog has reached %v; consume or skip it, or raise the quota", kind, quota)
	}
	rules := &t.host.Policies.Backlog
	switch size, age := t.exceeded(maps.Values(t.subscriptions)); {
	case size && rules.OnBytes != policy.EvictBacklog:
		return refusal(rules.OnBytes, fmt.Sprint(rules.Bytes, " bytes"))
	case age && rules.OnAge != policy.EvictBacklog:
		return refusal(rules.OnAge, fmt.Sprint("an age of ", rules.Age))
	}
	return nil
}

// checkBacklogOnSend keeps a busy topic from running far past its quota between two checks.
func (t *Topic) checkBacklogOnSend(now time.Time) {
	if rules := &t.host.Policies.Backlog; rules.Bytes > 0 && rules.CheckInterval > 0 && now.Sub(t.backlog.checkedAt) >= backlogRecheck && t.serving() {
		t.holdProducers(now)
	}
}

// holdProducers closes the producers of a backlog that is over its quota. They hear
// why, and hold or fail their sends, when they try to attach again.
func (t *Topic) holdProducers(now time.Time) {
	if t.backlog.checkedAt = now; len(t.producers) == 0 {
		return
	}
	refusal, closed := t.backlogRefusal(), 0
	for _, p := range t.producers {
		if refusal != nil && !p.leaving {
			p.leaving = true
			t.dismiss(p, refusal)
			closed++
		}
	}
	if closed > 0 {
		t.quotas.BacklogRefusals.Add(int64(closed))
		t.host.Log.Warn("closing producers until the backlog shrinks", "producers", closed, "cause", refusal)
	}
}

// evictBacklog removes data, so it goes by real sizes and a confirmed policy (P4).
func (t *Topic) evictBacklog() {
	q, rules := &t.backlog, t.host.Policies.Backlog
	if q.evicting || !evicts(rules) {
		return
	}
	size, age := t.exceeded(t.cursors)
	byAge := int64(0)
	if age && rules.OnAge == policy.EvictBacklog {
		byAge = q.aged
	}
	if !size || rules.OnBytes != policy.EvictBacklog {
		t.evictBelow(0, byAge, rules)
		return
	}
	view, segments, at, bySize := t.stream.View(), t.stream.Segments(), q.lastCut, int64(0)
	q.evicting = true
	t.host.Go(func(ctx context.Context) (err error) {
		bySize, err = findCut(ctx, view, segments, rules.Bytes, &at)
		return err
	}, func(error) { // After an error nothing is cut by size, and the next check goes on.
		q.evicting, q.lastCut = false, at
		t.evictBelow(bySize, byAge, rules)
	})
}

var errFound = errors.New("found")

// findCut returns the oldest entry from which the log is within limit, or else the
// newest entry. It reads only in the segment that has it, and from at if it can.
func findCut(ctx context.Context, view *stream.View, segments []stream.Segment, limit int64, at *offset) (int64, error) {
	first := view.End()
	for _, g := range slices.Backward(segments) {
		first -= g.Entries
		if limit -= g.Bytes; limit >= 0 {
			continue
		}
		excess := -limit
		if at.first != first || at.bytes >= excess {
			*at = offset{first: first, ordinal: first}
		}
		err := view.Scan(ctx, at.ordinal, first+g.Entries, func(ordinal int64, e entry.Entry) error {
			lost := (ordinal - at.ordinal) * (g.Bytes / g.Entries)
			if at.bytes+lost+int64(len(e)) >= excess {
				return errFound
			}
			at.ordinal, at.bytes = ordinal+1, at.bytes+lost+int64(len(e))
			return nil
		})
		if err != nil && !errors.Is(err, errFound) {
			return 0, err
		}
		return min(at.ordinal+1, first+g.Entries, view.End()-1), nil
	}
	return 0, nil
}

func (t *Topic) evictBelow(bySize, byAge int64, rules policy.Backlog) {
	q, end := &t.backlog, max(bySize, byAge)
	if !t.serving() || end <= t.nextExpirable(0) {
		return
	}
	kind, limit, evictions := "size", fmt.Sprint(rules.Bytes, " bytes"), &t.quotas.EvictionsBySize
	if byAge > bySize {
		kind, limit, evictions = "age", rules.Age.String(), &t.quotas.EvictionsByAge
	}
	q.evicting = true
	t.confirm(func(p policy.Policies) bool { return p.Backlog == rules }, func(confirmed bool, _ []meta.Cond) {
		if q.evicting = false; !confirmed {
			return
		}
		if end > t.oldestUnacked() {
			evictions.Add(1)
		}
		order := t.ordered(removal.Eviction, "backlog quota "+limit, removal.Backlog, "over its quota")
		for _, sub := range t.subscriptions {
			if !sub.Durable || sub.cursor.NextUnacked(t.stream.First()) >= end {
				continue
			}
			entries := sub.cursor.Backlog(t.stream.End())
			sub.advance(order, func() { sub.catchUp(end) })
			entries -= sub.cursor.Backlog(t.stream.End())
			q.evicted += entries
			t.quotas.EvictedEntries.Add(entries)
			t.host.Log.Warn("evicted messages from a backlog over its quota", "subscription", sub.Name, "entries", entries, "quota", kind)
		}
		order.Kind = removal.Trash // Nobody is waiting for these, so they raise no alarm.
		for _, sub := range t.trashed {
			sub.advance(order, func() { sub.catchUp(end) })
		}
	})
}
