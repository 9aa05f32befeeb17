package compact

import (
	"math"
	"slices"
	"time"

	"geminga/internal/topics/compact/compactpb"
	"geminga/internal/topics/policy"
)

// Under Kafka's cleanup.policy, time decides two things. A tombstone stays for a while after
// the compaction that first met it, since a consumer may have read the key's value until then.
// And survivors that have outlived their segments may expire by retention.

// maxPasses bounds the record of compactions. Without its pass, a tombstone counts from the next.
const maxPasses = 64

// ages is what a log knows of time.
type ages struct {
	firstTombstone               *int64 // The first survivor with a hidden tombstone.
	passes                       []*compactpb.Pass
	oldestTime, bytesAfterOldest int64
}

// rules are the policies and the clock as one compaction finds them.
type rules struct {
	cleanup   policy.Cleanup
	retention policy.Retention
	expire    bool
	began     time.Time
	wall      int64 // When it began.
}

func (c *Compactor) rules() rules {
	p, now := c.host.Policies, time.Now()
	return rules{p.Cleanup, p.Retention, p.Cleanup.Expire, now, c.host.Wall(now)}
}

// TombstonesDue reports whether a compaction would remove a tombstone that has had its time.
func (c *Compactor) TombstonesDue() bool { return c.rules().tombstonesDue(c.log) }

// ExpiryDue reports whether retention has passed for a survivor below the stream's first entry.
func (c *Compactor) ExpiryDue(first int64) bool {
	l := c.log
	return l.nthOf(&l.stored, 0) < min(first, l.horizon) && c.rules().expired(l.ages.oldestTime, l.ages.bytesAfterOldest)
}

func (r rules) wallNow() int64 { return r.wall + time.Since(r.began).Milliseconds() }

func (r rules) age(since int64) time.Duration {
	return max(0, time.UnixMilli(r.wall).Sub(time.UnixMilli(since)))
}

// tombstonesFrom returns the lowest entry whose tombstones are to stay.
func (r rules) tombstonesFrom(old *Log) (ordinal int64) {
	if !r.cleanup.Compact {
		return math.MaxInt64
	}
	for _, pass := range old.ages.passes {
		if r.age(pass.GetTime()) < r.cleanup.Tombstones {
			break
		}
		ordinal = pass.GetHorizon()
	}
	return ordinal
}

func (r rules) tombstonesDue(l *Log) bool {
	return l.ages.firstTombstone != nil && *l.ages.firstTombstone < r.tombstonesFrom(l)
}

func (r rules) expired(arrived, newerBytes int64) bool {
	return r.expire && !r.retention.Keeps(r.age(arrived), newerBytes)
}

// expiry returns a judge of each of a log's survivors in turn. Only those at the front expire,
// so no tombstone goes before a message that it deletes.
func (r rules) expiry(old *Log, first int64) (expired func(Survivor) bool) {
	newerBytes, oldest := old.ages.bytesAfterOldest, old.nthOf(&old.stored, 0)
	return func(s Survivor) bool {
		if s.Ordinal != oldest {
			newerBytes = max(newerBytes-int64(len(s.Entry)), 0)
		}
		return s.Ordinal < first && r.expired(s.Entry.BrokerTime(), newerBytes)
	}
}

// addPass returns the passes that some tombstone may count from, with another.
func addPass(old []*compactpb.Pass, firstTombstone int64, pass *compactpb.Pass) []*compactpb.Pass {
	passes := slices.DeleteFunc(slices.Clone(old), func(p *compactpb.Pass) bool { return p.GetHorizon() <= firstTombstone })
	if passes = append(passes, pass); len(passes) <= maxPasses {
		return passes
	}
	// One goes from where they lie closest. The first stays, or its tombstones might never be due.
	around := func(i int) int64 { return passes[i+1].GetTime() - passes[i-1].GetTime() }
	closest := 1
	for i := 2; i < len(passes)-1; i++ {
		if around(i) < around(closest) {
			closest = i
		}
	}
	return slices.Delete(passes, closest, closest+1)
}
