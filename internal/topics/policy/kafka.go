package policy

import (
	"errors"
	"math"
	"time"

	"geminga/internal/topics/policy/policypb"
)

// KafkaConfigs sets Cleanup, and may set Retention, Inactivity and Rollover. Pulsar's
// policies of the same topic win over it.
const KafkaConfigs Kind = "kafka_configs"

// The values of cleanup.policy.
const (
	CleanupDelete  = "delete"
	CleanupCompact = "compact"
	CleanupBoth    = "compact,delete"
)

// Kafka's defaults.
const (
	KafkaRetentionAge  = 7 * 24 * time.Hour
	KafkaTombstonesAge = 24 * time.Hour
)

const (
	// cleanupThreshold is the CompactionThreshold under Cleanup.Compact, if none is set.
	cleanupThreshold = 64 << 20
	// shortestSegment bounds the ledgers that Kafka's configs can make a partition open.
	shortestSegment = time.Second
	// LeastSegmentBytes is the lowest segment.bytes that any version of Kafka takes.
	LeastSegmentBytes = 14
)

// Cleanup is compaction as Kafka's cleanup.policy asks for it. It is zero for other topics.
type Cleanup struct {
	// Compact says that the topic keeps the last message of each key, and that Kafka's
	// consumers read what compaction has left. CompactionThreshold is then positive,
	// unless the policies are in doubt, when no compaction may run.
	Compact bool
	// Tombstones is how long compaction keeps the message that deletes a key.
	Tombstones time.Duration
	// Expire says that Retention removes what compaction has left, too.
	Expire bool
	// Lag is the age that a segment must have to be compacted.
	Lag time.Duration
	// DirtyRatio is the share of a partition's entries that must be new to start a compaction.
	DirtyRatio float64
	// DeleteOnly says that the policy is delete. See Policies.ExpiresCompacted.
	DeleteOnly bool
}

// ExpiresCompacted reports whether what an earlier policy has compacted goes once it is
// past Retention. With no more compactions to come, it would hold the log for good.
func (p Policies) ExpiresCompacted() bool {
	return p.Cleanup.DeleteOnly && p.RetentionOverridesHolds && p.CompactionThreshold == 0
}

var kafkaPolicies = []Description{{
	Kind: KafkaConfigs, About: "the topic's Kafka configs",
	Form: Form{Topic: "kafkaConfigs"},
	rule: rule[*policypb.KafkaConfigs]{check: checkKafkaConfigs, apply: applyKafkaConfigs},
}}

func applyKafkaConfigs(v *policypb.KafkaConfigs, p *Policies) {
	cleanup := v.GetCleanupPolicy()
	p.Cleanup = Cleanup{DeleteOnly: cleanup == CleanupDelete || cleanup == "" && v.GetNative()}
	if cleanup == CleanupCompact || cleanup == CleanupBoth {
		p.Cleanup = Cleanup{
			Compact: true, Tombstones: KafkaTombstonesAge, Expire: cleanup == CleanupBoth,
			Lag: milliseconds(v.GetMinCompactionLagMs()), DirtyRatio: v.GetMinCleanableDirtyRatio(),
		}
		if v.DeleteRetentionMs != nil {
			p.Cleanup.Tombstones = milliseconds(v.GetDeleteRetentionMs())
		}
	}
	if v.GetNative() || p.Cleanup.Compact {
		p.Inactivity.Delete = false
	}
	switch {
	case cleanup == CleanupCompact:
		// The log is needed only until it has been compacted.
		p.Retention, p.RetentionOverridesHolds = Retention{}, true
	case v.GetNative() || cleanup == CleanupBoth || v.RetentionMs != nil || v.RetentionBytes != nil:
		p.Retention, p.RetentionOverridesHolds = KafkaRetention(v, p.Retention), true
	}
	if v.SegmentMs != nil {
		p.Rollover.MaxAge = max(milliseconds(v.GetSegmentMs()), shortestSegment)
		p.Rollover.MinAge = min(p.Rollover.MinAge, p.Rollover.MaxAge)
	}
	if v.SegmentBytes != nil {
		p.Rollover.MaxBytes, p.Rollover.MinAge = int64(v.GetSegmentBytes()), min(p.Rollover.MinAge, shortestSegment)
	}
}

// KafkaRetention returns what retention.ms and retention.bytes come to. A limit that
// is not set is Kafka's default, or an inherited age that is longer. Pulsar's other limits
// were chosen for what has been read, and here they would remove what has not.
func KafkaRetention(v *policypb.KafkaConfigs, inherited Retention) Retention {
	r := Retention{Age: KafkaRetentionAge, Bytes: -1}
	if inherited.Bytes != 0 {
		r.Age = looser(r.Age, inherited.Age)
	}
	if v != nil && v.RetentionMs != nil {
		if r.Age = milliseconds(v.GetRetentionMs()); r.Age < 0 || r.Age == math.MaxInt64 {
			r.Age = -1
		}
	}
	if v != nil && v.RetentionBytes != nil {
		r.Bytes = v.GetRetentionBytes()
	}
	return r
}

// milliseconds is a Duration that stops at the highest.
func milliseconds(n int64) time.Duration {
	if n > int64(math.MaxInt64/time.Millisecond) {
		return math.MaxInt64
	}
	return time.Duration(n) * time.Millisecond
}

// IsRatio reports whether a number is from 0 to 1, which NaN is not.
func IsRatio(n float64) bool { return n >= 0 && n <= 1 }

func checkKafkaConfigs(v *policypb.KafkaConfigs) (warning string, err error) {
	switch {
	case v.GetRetentionMs() < -1 || v.GetRetentionBytes() < -1:
		return "", errors.New("retention.ms and retention.bytes must be -1 for no limit, or at least 0")
	case v.GetDeleteRetentionMs() < 0 || v.GetMinCompactionLagMs() < 0:
		return "", errors.New("delete.retention.ms and min.compaction.lag.ms must be at least 0")
	case !IsRatio(v.GetMinCleanableDirtyRatio()):
		return "", errors.New("min.cleanable.dirty.ratio must be from 0 to 1")
	case v.SegmentMs != nil && v.GetSegmentMs() < 1:
		return "", errors.New("segment.ms must be at least 1")
	case v.SegmentBytes != nil && v.GetSegmentBytes() < LeastSegmentBytes:
		return "", errors.New("segment.bytes must be at least 14")
	case v.CleanupPolicy != nil:
		return "", oneOf(v.GetCleanupPolicy(), CleanupDelete, CleanupCompact, CleanupBoth)
	}
	return "", nil
}
