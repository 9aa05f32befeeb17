package policy

import (
	"cmp"
	"errors"
	"math"
	"time"

	"geminga/internal/base/config"
	"geminga/internal/topics/policy/policypb"
)

// The policies that say how long data lives.
const (
	RetentionKind       Kind = "retention"
	MessageTTL          Kind = "message_ttl_seconds"
	SubscriptionExpiry  Kind = "subscription_expiry_minutes"
	InactivityKind      Kind = "inactivity"
	CompactionThreshold Kind = "compaction_threshold_bytes"
)

// Retention keeps data that no subscription needs, while it is within both
// limits. A negative limit is no limit, and zero keeps nothing.
type Retention struct {
	Age   time.Duration
	Bytes int64
}

// NewRetention takes more than a limit can hold, which operators write to mean
// for ever, as no limit. An overflow could come out as a small one.
func NewRetention(minutes, megabytes int64) Retention {
	r := Retention{Age: -1, Bytes: -1}
	if minutes >= 0 && minutes <= int64(math.MaxInt64/time.Minute) {
		r.Age = time.Duration(minutes) * time.Minute
	}
	if megabytes >= 0 && megabytes <= math.MaxInt64>>20 {
		r.Bytes = megabytes << 20
	}
	return r
}

// Keeps reports whether to keep a segment whose newest entry has this age, and
// which is followed by newerBytes of data. Since segments go whole, one stays
// until the newer ones fill the size limit without it.
func (r Retention) Keeps(age time.Duration, newerBytes int64) bool {
	return (r.Age < 0 || age < r.Age) && (r.Bytes < 0 || newerBytes < r.Bytes)
}

// KeepsMoreThan reports whether p may keep a segment that was trimmed under old.
func (p Policies) KeepsMoreThan(old Policies) bool {
	// Groups have no cursors for a TTL or an eviction to move, so trimming applies those.
	if p.GroupHold != 0 && (p.GroupHold != old.GroupHold || p.Expiry != old.Expiry || p.Backlog != old.Backlog) {
		return true
	}
	// As unsigned numbers, negative limits are the highest.
	return uint64(p.Retention.Age) > uint64(old.Retention.Age) || uint64(p.Retention.Bytes) > uint64(old.Retention.Bytes) ||
		p.CompactionThreshold > 0 && old.CompactionThreshold == 0 || old.RetentionOverridesHolds && !p.RetentionOverridesHolds
}

// keepEverything turns off each rule that removes messages, subscriptions or topics.
func (p *Policies) keepEverything() {
	p.Offload.Lag = -1
	p.Retention, p.Expiry, p.Inactivity.Delete, p.CompactionThreshold = Retention{Age: -1, Bytes: -1}, Expiry{}, false, 0
	p.RetentionOverridesHolds, p.Cleanup.Expire = false, false
	if p.Backlog.OnBytes == EvictBacklog {
		p.Backlog.Bytes = 0
	}
	if p.Backlog.OnAge == EvictBacklog {
		p.Backlog.Age = 0
	}
}

// Expiry removes what nobody has come for. Zero is never.
type Expiry struct {
	// Messages count as acknowledged this long after they arrived.
	Messages time.Duration
	// FromDelivery counts that from when a delayed message is due.
	FromDelivery bool
	// Subscriptions are deleted after this long with no consumer.
	Subscriptions time.Duration
}

// Inactivity says when a topic that nobody uses is deleted.
type Inactivity struct {
	Delete bool
	After  time.Duration
	// WhenCaughtUp lets it go even if it has subscriptions, once they have no backlog.
	WhenCaughtUp bool
	// SparePartitioned is the broker's alone to set.
	SparePartitioned bool
}

// Minutes is a Duration that stops at the highest, some 292 years.
func Minutes(n int64) time.Duration {
	return time.Duration(min(n, int64(math.MaxInt64/time.Minute))) * time.Minute
}

func seconds(n int32) time.Duration   { return time.Duration(n) * time.Second }
func inSeconds(d time.Duration) int32 { return int32(d / time.Second) }

// lasting is the rule of a number of seconds.
func lasting(field func(*Policies) *time.Duration, fallback func(*config.Settings) time.Duration) rule[int32] {
	return rule[int32]{
		apply:    func(n int32, p *Policies) { *field(p) = seconds(n) },
		read:     func(p *Policies) int32 { return inSeconds(*field(p)) },
		fallback: func(s *config.Settings) int32 { return inSeconds(fallback(s)) },
	}
}

var lifetimePolicies = []Description{{
	Kind: RetentionKind, About: "how long, and how much, acknowledged data is kept",
	Settings: []string{"defaultRetentionTimeInMinutes", "defaultRetentionSizeInMB"},
	Form:     Form{Namespace: "retention", Topic: "retention", Member: "retention_policies"},
	rule: rule[*policypb.Retention]{
		check: checkRetention, fit: fitRetention,
		apply: func(v *policypb.Retention, p *Policies) {
			p.Retention = NewRetention(int64(v.GetMinutes()), v.GetMegabytes())
			p.RetentionOverridesHolds, p.Cleanup.Expire = false, false
		},
		read: func(p *Policies) *policypb.Retention {
			return &policypb.Retention{Minutes: int32(roundUp(p.Retention.Age, time.Minute)), Megabytes: roundUp(p.Retention.Bytes, 1<<20)}
		},
		fallback: func(s *config.Settings) *policypb.Retention {
			return &policypb.Retention{Minutes: int32(s.RetentionMinutes), Megabytes: int64(s.RetentionMB)}
		},
	},
}, {
	Kind: MessageTTL, About: "the seconds after which a message counts as acknowledged",
	Settings: []string{"ttlDurationDefaultInSeconds"},
	Form:     Form{Namespace: "messageTTL", Topic: "messageTTL", Member: "message_ttl_in_seconds", Query: true},
	rule:     lasting(func(p *Policies) *time.Duration { return &p.Expiry.Messages }, func(s *config.Settings) time.Duration { return s.MessageTTL }),
}, {
	Kind: SubscriptionExpiry, About: "the minutes after which a subscription with no consumer is deleted",
	Settings: []string{"subscriptionExpirationTimeMinutes"}, TooLow: "Invalid value for subscription expiration time",
	Form: Form{Namespace: "subscriptionExpirationTime", Topic: "subscriptionExpirationTime", Member: "subscription_expiration_time_minutes", Query: true},
	rule: rule[int32]{
		apply:    func(n int32, p *Policies) { p.Expiry.Subscriptions = Minutes(int64(n)) },
		read:     func(p *Policies) int32 { return int32(p.Expiry.Subscriptions / time.Minute) },
		fallback: func(s *config.Settings) int32 { return int32(s.SubscriptionExpiry / time.Minute) },
	},
}, {
	Kind: InactivityKind, About: "when a topic that nobody uses is deleted",
	Settings: []string{"brokerDeleteInactiveTopicsEnabled", "brokerDeleteInactiveTopicsMode", "brokerDeleteInactiveTopicsMaxInactiveDurationSeconds"},
	Form: Form{
		Namespace: "inactiveTopicPolicies", Topic: "inactiveTopicPolicies", Member: "inactive_topic_policies",
		Words: map[string][2]string{"inactiveTopicDeleteMode": {"delete_when_no_subscriptions", config.WhenCaughtUp}},
	},
	rule: rule[*policypb.Inactivity]{
		check: checkInactivity,
		apply: func(v *policypb.Inactivity, p *Policies) {
			p.Inactivity = Inactivity{v.GetDelete(), seconds(v.GetAfterSeconds()), v.GetWhenCaughtUp(), p.Inactivity.SparePartitioned}
		},
		read: func(p *Policies) *policypb.Inactivity {
			return &policypb.Inactivity{Delete: p.Inactivity.Delete, AfterSeconds: inSeconds(p.Inactivity.After), WhenCaughtUp: p.Inactivity.WhenCaughtUp}
		},
		fallback: func(s *config.Settings) *policypb.Inactivity {
			after := cmp.Or(s.DeleteInactiveAfter, s.DeleteInactiveFallback)
			return &policypb.Inactivity{Delete: s.DeleteInactive, AfterSeconds: inSeconds(after), WhenCaughtUp: s.DeleteInactiveMode == config.WhenCaughtUp}
		},
	},
}, {
	Kind: CompactionThreshold, About: "the new bytes after which a partition is compacted",
	Settings: []string{"brokerServiceCompactionThresholdInBytes"},
	Form:     Form{Namespace: "compactionThreshold", Topic: "compactionThreshold", Member: "compaction_threshold", Put: true},
	rule:     plain(func(p *Policies) *int64 { return &p.CompactionThreshold }, func(s *config.Settings) int64 { return s.TopicCompactionBytes }),
}}

// roundUp counts a limit in a coarser unit, so that none comes out as zero, which keeps nothing.
func roundUp[T ~int64](limit, unit T) T {
	if limit < 0 {
		return -1
	}
	return limit/unit + min(limit%unit, 1)
}

func checkRetention(v *policypb.Retention) (warning string, err error) {
	switch minutes, megabytes := v.GetMinutes(), v.GetMegabytes(); {
	case minutes < -1 || megabytes < -1:
		return "", errors.New("a limit must be -1 for none, or at least 0")
	case (minutes == 0) != (megabytes == 0):
		return "", errors.New("one limit of 0 keeps nothing, whatever the other; set both to 0, or use -1 for no limit")
	}
	return "", nil
}

func checkInactivity(v *policypb.Inactivity) (warning string, err error) {
	if v.GetAfterSeconds() < 0 || v.GetDelete() && v.GetAfterSeconds() == 0 {
		return "", errors.New("the time of inactivity must be at least a second")
	}
	return "", nil
}
