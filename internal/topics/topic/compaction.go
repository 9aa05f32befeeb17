package topic

import (
	"context"
	"fmt"
	"slices"
	"time"

	"geminga/internal/base/audit"
	"geminga/internal/base/entry"
	"geminga/internal/base/meta"
	"geminga/internal/base/removal"
	"geminga/internal/topics/compact"
	"geminga/internal/topics/policy"
)

// compactionName is the subscription that Pulsar keeps for compaction. Deleting
// it discards the compacted ledger.
const compactionName = "__compaction"

const whyCompacted = "compacted to the latest message of each key"

// Compact starts a compaction of all that the topic now holds.
func (t *Topic) Compact() error {
	return t.call(func() error {
		if t.stream.Volatile() {
			return fmt.Errorf("%w: a non-persistent topic stores nothing to compact", ErrNotAllowed)
		}
		return t.compactor.Start(t.stream.View(), t.requested(audit.Actor{}, removal.Messages, whyCompacted), t.settleRemoved)
	})
}

// CompactionStatus describes the last compaction since the topic was loaded.
func (t *Topic) CompactionStatus() (status compact.Status, err error) {
	err = t.call(func() error {
		status = t.compactor.Status()
		return nil
	})
	return status, err
}

// compactIfDue first has the metadata store confirm the policies (P4).
func (t *Topic) compactIfDue() {
	if t.confirmingThreshold || t.compactor.Status().Running || !t.compactionDue(*t.host.Policies) {
		return
	}
	t.confirmingThreshold = true
	then := *t.host.Policies
	t.confirm(func(p policy.Policies) bool {
		return t.compactionDue(p) && p.Cleanup == then.Cleanup && (!p.Cleanup.Expire || p.Retention == then.Retention)
	}, func(confirmed bool, basis []meta.Cond) {
		if t.confirmingThreshold = false; confirmed {
			_ = t.compactor.Start(t.stream.View(), t.compactionOrder(basis), t.settleRemoved) // One that is running will do.
		}
	})
}

// compactionDue follows the threshold. Under Kafka's cleanup.policy a closed segment is
// enough, as it is there, and so is anything compacted whose time is up.
func (t *Topic) compactionDue(p policy.Policies) bool {
	horizon := t.compactor.Log().Horizon()
	switch {
	case p.CompactionThreshold == 0:
		return false
	case !p.Cleanup.Compact:
		return t.stream.BytesFrom(horizon) >= p.CompactionThreshold
	case t.compactor.TombstonesDue() || t.compactor.ExpiryDue(t.stream.First()):
		return true
	}
	enough := t.stream.BytesFrom(horizon) >= p.CompactionThreshold || max(horizon, t.stream.First()) < t.stream.ClosedEnd()
	return enough && t.outlook().cleanable(p, t.host.Wall(time.Now()))
}

// discardCompactedIfExpired lets retention go on in a topic that is no longer compacted.
func (t *Topic) discardCompactedIfExpired() {
	expired := func(p policy.Policies) bool {
		return p.ExpiresCompacted() && t.compactor.Log().Exists() && t.mayTrim() && t.outlook().compactedExpired(p, t.host.Wall(time.Now()))
	}
	if t.confirmingThreshold || !expired(*t.host.Policies) {
		return
	}
	t.confirmingThreshold = true
	t.confirm(expired, func(confirmed bool, basis []meta.Cond) {
		if t.confirmingThreshold = false; confirmed {
			order := t.ordered(removal.Retention, "cleanup.policy "+policy.CleanupDelete, removal.Messages, "what compaction had kept was past retention")
			order.Basis = basis
			t.discardCompacted(order, func(error) {}) // Only a running compaction refuses.
		}
	})
}

// compactionOrder rests on the policies only if it has to, or a long compaction might never end.
func (t *Topic) compactionOrder(basis []meta.Cond) removal.Order {
	switch p := t.host.Policies; {
	case t.compactor.ExpiryDue(t.stream.First()):
		order := t.ordered(removal.Retention, "cleanup.policy "+policy.CleanupBoth, removal.Messages, whyCompacted+", within retention")
		order.Basis = basis
		return order
	case p.Cleanup.Compact:
		return t.ordered(removal.Compaction, "cleanup.policy "+policy.CleanupCompact, removal.Messages, whyCompacted)
	default:
		return t.ordered(removal.Compaction, fmt.Sprintf("compaction threshold %d bytes", p.CompactionThreshold), removal.Messages, whyCompacted)
	}
}

// settleRemoved acknowledges the entries that consumers were given, and that a
// compaction has since removed. Their ids may no longer be found.
func (t *Topic) settleRemoved() {
	log := t.compactor.Log()
	for _, sub := range t.active {
		if !sub.compacted {
			continue
		}
		end := min(sub.dispatcher.Status().Next, log.Horizon())
		for first := sub.cursor.First(); first < end; {
			survivor := log.Next(first)
			sub.cursor.AckRange(first, min(survivor, end))
			first = sub.cursor.NextUnacked(survivor + 1)
		}
		sub.changed()
		sub.wake()
	}
}

func (t *Topic) discardCompacted(order removal.Order, done func(error)) {
	err := t.compactor.Discard(order, func() {
		for sub := range t.cursors {
			sub.catchUp(t.stream.First()) // After a crash, the load does this.
		}
		done(nil)
	})
	if err != nil {
		done(err)
	}
}

// A subscription that reads compacted sees the survivors below the horizon, and the
// log from there on. So its cursor may lie below the log.

// find is the stream's Find, as a subscription of either kind sees it.
func (t *Topic) find(id entry.ID, compacted bool) (ordinal int64, exact bool) {
	ordinal, exact = t.stream.Find(id)
	if log := t.compactor.Log(); compacted && !exact && ordinal == t.stream.First() && log.Entries() > 0 {
		if survivor, exact := log.Find(id); survivor < ordinal {
			return survivor, exact
		}
	}
	return ordinal, exact
}

// idOf returns the id of an entry that is in the log, or a survivor.
func (t *Topic) idOf(ordinal int64) entry.ID {
	if ordinal < t.stream.First() {
		return t.compactor.Log().ID(ordinal)
	}
	return t.stream.ID(ordinal)
}

// before is the stream's Before, for a cursor that may lie below the log.
func (t *Topic) before(ordinal int64) entry.ID {
	if id := t.stream.Before(ordinal); ordinal >= t.stream.First() && id != entry.Earliest || !t.compactor.Log().Exists() {
		return id
	}
	return t.compactor.Log().Before(ordinal)
}

func (f *feed) belowHorizon(ordinal int64) bool {
	return f.compacted && ordinal < f.topic.compactor.Log().Horizon()
}

func (f *feed) peekCompacted(ordinal int64) entry.Entry {
	i, found := slices.BinarySearchFunc(f.survivors, ordinal, func(s compact.Survivor, ordinal int64) int { return int(s.Ordinal - ordinal) })
	if !found {
		return nil
	}
	return f.survivors[i].Entry
}

// readCompacted acknowledges what compaction has removed, as far as it reads.
// That leaves the dispatcher only survivors, and tells clients what to skip of a batch.
func (s *subscription) readCompacted(first int64, count int) {
	t, log, generation := s.topic, s.topic.compactor.Log(), s.generation
	var survivors []compact.Survivor
	var end int64
	s.reading = true
	t.host.Go(func(ctx context.Context) (err error) {
		survivors, end, err = log.Read(ctx, first, count)
		return err
	}, func(err error) {
		now := time.Now()
		if log != t.compactor.Log() || generation != s.generation || !t.serving() {
			survivors, end, err = nil, first, nil
		}
		if s.noteRead(first, err, now); err == nil && end > first {
			// Such a client would never acknowledge the rest, so it gets the empty places, as from Pulsar.
			whole := s.Durable && slices.ContainsFunc(s.consumers, func(c *Consumer) bool { return c.spec.WholeBatches })
			for _, survivor := range survivors {
				s.cursor.AckRange(first, survivor.Ordinal)
				if first = survivor.Ordinal + 1; survivor.Left != nil && !whole {
					_ = s.cursor.AckPart(survivor.Ordinal, survivor.Left) // If refused, the batch still marks them.
				}
			}
			s.cursor.AckRange(first, end)
			s.changed()
		}
		s.survivors = survivors
		s.pump(now)
		s.survivors = nil
	})
}
