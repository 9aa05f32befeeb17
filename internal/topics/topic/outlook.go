package topic

import (
	"errors"
	"maps"
	"math"
	"time"

	"geminga/internal/topics/compact"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/statelog"
	"geminga/internal/topics/stream"
)

// Outlook is what it takes to tell, under any policies and at any later time,
// whether a partition that nobody touches has something due. Its size is fixed.
// Times are those of the wall clock, in Unix milliseconds.
type Outlook struct {
	// open says that a data ledger is not closed, which leaves the log unknown.
	open          bool
	first, end    int64
	subscriptions int
	// unacked is the oldest entry that some subscription lacks, or Unknown.
	unacked int64
	// unackedTime is when the segment that holds that entry ended.
	unackedTime int64
	// backlogBytes estimates the size of the log from that entry on.
	backlogBytes int64
	// These are the same three for the subscriptions in the trash.
	held, heldTime, heldBytes int64

	// These describe the oldest segment, and the newest.
	oldestEnd, oldestTime, bytesAfterOldest, newestTime int64

	// These indexes follow the oldest segment and the log. groupsAt is the lowest that
	// consumer groups need, which is all unless Given says otherwise.
	afterOldest, endIndex, groupsAt int64

	compacted        compact.Extent
	uncompactedBytes int64
	// uncompactedTime is when the first segment with such bytes ended.
	uncompactedTime int64
}

// Survey works out a partition's outlook from its records. unacked is used if they
// do not hold the cursors: it is from the last close, or else Unknown.
func Survey(records partition.Records, unacked int64) (Outlook, error) {
	first, segments, logErr := stream.Survey(records)
	compacted, compactErr := compact.Survey(records)
	saved, known, stateErr := statelog.Survey(records)
	afterOldest, endIndex, indexErr := stream.SurveyIndexes(records)
	if err := errors.Join(logErr, compactErr, stateErr, indexErr); err != nil {
		return Outlook{}, err
	}
	count := len(records.Under(subscriptionsDir))
	if known || count == 0 {
		subscriptions, err := storedSubscriptions(records)
		if err != nil {
			return Outlook{}, err
		}
		unacked = math.MaxInt64
		for _, record := range subscriptions {
			acks, err := loadCursor(record, saved)
			if err != nil {
				return Outlook{}, err
			}
			unacked = min(unacked, max(acks.First(), first))
		}
	}
	held, err := surveyTrashed(records, saved, known)
	if err != nil {
		return Outlook{}, err
	}
	o := Outlook{first: first, subscriptions: count, unacked: unacked, held: max(held, first), compacted: compacted}
	o.afterOldest, o.endIndex = afterOldest, endIndex
	o.measure(segments)
	return o, nil
}

// outlook is that of the partition if it were closed now.
func (t *Topic) outlook() Outlook {
	o := Outlook{first: t.stream.First(), subscriptions: len(t.subscriptions), unacked: t.oldestUnacked(), compacted: t.compactor.Log().Extent()}
	o.held = nextUnacked(maps.Values(t.trashed), o.first)
	o.measure(t.stream.Segments())
	o.open = false
	return o
}

func (o *Outlook) measure(segments []stream.Segment) {
	o.end = o.first
	for _, g := range segments {
		if o.open = o.open || g.Open; g.Entries <= 0 {
			continue
		}
		start := o.end
		o.end, o.newestTime = start+g.Entries, g.LastTime.UnixMilli()
		if start == o.first {
			o.oldestEnd, o.oldestTime = o.end, o.newestTime
		} else {
			o.bytesAfterOldest += g.Bytes
		}
		if o.unacked >= start && o.unacked < o.end {
			o.unackedTime = o.newestTime
		}
		if o.held >= start && o.held < o.end {
			o.heldTime = o.newestTime
		}
		if horizon := max(o.compacted.Horizon, o.first); horizon >= start && horizon < o.end {
			o.uncompactedTime = o.newestTime
		}
		bytesFrom := func(ordinal int64) int64 {
			return int64(float64(g.Bytes) * float64(max(o.end-max(ordinal, start), 0)) / float64(g.Entries))
		}
		o.backlogBytes += bytesFrom(o.unacked)
		o.heldBytes += bytesFrom(o.held)
		o.uncompactedBytes += bytesFrom(o.compacted.Horizon)
	}
}

// Known reports whether the records told all. If not, the last owner may have
// had clients for longer than it had the bundle, and only a load shuts it out.
func (o Outlook) Known() bool { return !o.open && o.unacked != Unknown }

// EndIndex returns the index that the next message will have, if the records told.
func (o Outlook) EndIndex() (index int64, known bool) { return o.endIndex, !o.open }

// Given returns the outlook if consumer groups need nothing below an index.
func (o Outlook) Given(groupsAt int64) Outlook {
	o.groupsAt = groupsAt
	return o
}

// Perishable reports whether time alone can change a partition under the policies.
func Perishable(p policy.Policies) bool {
	return p.Retention.Age >= 0 || p.Retention.Bytes >= 0 || p.Expiry.Messages > 0 || p.Expiry.Subscriptions > 0 ||
		p.CompactionThreshold > 0 || p.Inactivity.Delete || evicts(p.Backlog) || p.Offload.Automatic()
}

// Due reports whether a load could achieve anything, for a partition that has had
// no client for idle. Expiry by age waits for a whole segment, since less frees nothing.
func (o Outlook) Due(p policy.Policies, wall int64, idle time.Duration) bool {
	switch {
	case o.open:
		return Perishable(p)
	case o.unacked == Unknown && (p.Expiry.Messages > 0 || p.Expiry.Subscriptions > 0 || evicts(p.Backlog) || p.Inactivity.Delete && p.Inactivity.WhenCaughtUp):
		return true
	case o.subscriptions > 0 && p.Expiry.Subscriptions > 0 && idle >= p.Expiry.Subscriptions:
		return true
	case o.first == o.end:
		// What compaction has kept may be as far past retention as its segments were.
		return p.Cleanup.Expire && p.CompactionThreshold > 0 && p.Retention.Age >= 0 && o.compacted.Survivors > 0
	case p.CompactionThreshold > 0 && (p.Cleanup.Compact || o.uncompactedBytes >= p.CompactionThreshold) && o.cleanable(p, wall):
		return true
	case p.Expiry.Messages > 0 && o.unacked < o.end && ageAt(wall, o.unackedTime) > p.Expiry.Messages:
		return true
	case p.Expiry.Messages > 0 && o.held < o.end && ageAt(wall, o.heldTime) > p.Expiry.Messages:
		return true
	case o.evictionDue(p.Backlog, wall):
		return true
	}
	needed := o.unacked != Unknown && o.unacked < o.oldestEnd || o.held < o.oldestEnd || o.awaitsCompaction(p, o.oldestEnd) && !p.ExpiresCompacted()
	if p.GroupHold != 0 && o.groupsAt < o.afterOldest {
		cause, _ := forfeits(p, ageAt(wall, o.oldestTime), o.bytesAfterOldest)
		needed = needed || cause == ""
	}
	return !needed && !o.retainsOldest(p, wall)
}

// cleanable reports whether the policies' Cleanup lets a compaction start. The ratio
// does not keep a segment past a retention that applies to it.
func (o Outlook) cleanable(p policy.Policies, wall int64) bool {
	dirty := o.end - max(o.compacted.Horizon, o.first)
	if dirty <= 0 || ageAt(wall, o.uncompactedTime) < p.Cleanup.Lag {
		return false
	}
	return float64(dirty) >= p.Cleanup.DirtyRatio*float64(dirty+o.compacted.Survivors) || p.Cleanup.Expire && !o.retainsOldest(p, wall)
}

func (o Outlook) retainsOldest(p policy.Policies, wall int64) bool {
	return p.Retention.Keeps(ageAt(wall, o.oldestTime), o.bytesAfterOldest)
}

// compactedExpired reports whether only a ledger of older messages holds the oldest segment, and may go.
func (o Outlook) compactedExpired(p policy.Policies, wall int64) bool {
	return p.ExpiresCompacted() && o.first < o.end && o.awaitsCompaction(p, o.oldestEnd) &&
		min(o.unacked, o.held) >= o.oldestEnd && !o.retainsOldest(p, wall)
}

func (o Outlook) evictionDue(b policy.Backlog, wall int64) bool {
	over := func(bytes, stamp int64) bool {
		return b.OnBytes == policy.EvictBacklog && b.Bytes > 0 && bytes > b.Bytes || b.OnAge == policy.EvictBacklog && b.Age > 0 && ageAt(wall, stamp) > b.Age
	}
	return evicts(b) && (o.unacked < o.end && over(o.backlogBytes, o.unackedTime) || o.held < o.end && over(o.heldBytes, o.heldTime))
}

// Disposable reports whether the policies let the partition go, once it has had no
// client for long enough. What is not known keeps it (P4). Under a GroupHold, its
// caller must also find that the groups have caught up.
func (o Outlook) Disposable(p policy.Policies, wall int64) bool {
	switch {
	case !p.Inactivity.Delete || !o.Known() || o.compacted.Survivors > 0:
		return false
	case p.GroupHold != 0 && !p.Inactivity.WhenCaughtUp:
		return false
	case o.subscriptions > 0 && (!p.Inactivity.WhenCaughtUp || o.unacked < o.end):
		return false
	}
	return o.first == o.end || !o.awaitsCompaction(p, o.end) && !p.Retention.Keeps(ageAt(wall, o.newestTime), 0)
}

// awaitsCompaction reports whether compaction holds an entry below end.
func (o Outlook) awaitsCompaction(p policy.Policies, end int64) bool {
	return (o.compacted.Exists || p.CompactionThreshold > 0) && o.compacted.Horizon < end
}

func ageAt(wall, stamp int64) time.Duration {
	return max(0, time.UnixMilli(wall).Sub(time.UnixMilli(stamp)))
}
