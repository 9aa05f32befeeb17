package policytext

import (
	"encoding/json"
	"math"
	"slices"

	"geminga/internal/base/config"
	"geminga/internal/topics/policy"
)

// forever is the limit of a rule that removes nothing. As an unsigned number, -1 is that too.
const forever = math.MaxUint64

// keeping returns, for each policy that removes data, the limits in a value of it. A lower one removes more.
var keeping = map[policy.Kind]func(value json.RawMessage) []uint64{
	policy.RetentionKind: func(value json.RawMessage) []uint64 {
		r := decode[struct{ RetentionTimeInMinutes, RetentionSizeInMB int64 }](value)
		return []uint64{uint64(r.RetentionTimeInMinutes), uint64(r.RetentionSizeInMB)}
	},
	policy.MessageTTL:         expiryLimits,
	policy.SubscriptionExpiry: expiryLimits,
	policy.BacklogSize:        evictionLimits,
	policy.BacklogAge:         evictionLimits,
	policy.InactivityKind: func(value json.RawMessage) []uint64 {
		i := decode[struct {
			DeleteWhileInactive        bool
			MaxInactiveDurationSeconds int64
			InactiveTopicDeleteMode    string
		}](value)
		after := i.MaxInactiveDurationSeconds
		return []uint64{limitIf(i.DeleteWhileInactive, after), limitIf(i.DeleteWhileInactive && i.InactiveTopicDeleteMode == config.WhenCaughtUp, after)}
	},
}

func limitIf(applies bool, limit int64) uint64 {
	if !applies || limit <= 0 {
		return forever
	}
	return uint64(limit)
}

func expiryLimits(value json.RawMessage) []uint64 {
	return []uint64{limitIf(true, decode[int64](value))}
}

func evictionLimits(value json.RawMessage) []uint64 {
	q := decode[struct {
		LimitSize, LimitTime int64
		Policy               policy.BacklogAction
	}](value)
	evicts := q.Policy == policy.EvictBacklog
	return []uint64{limitIf(evicts, q.LimitSize), limitIf(evicts, q.LimitTime)}
}

// MayRemoveMore reports whether one value of the policy may remove messages,
// subscriptions or topics that the one before it keeps.
func (p Policy) MayRemoveMore(before, after json.RawMessage) bool {
	if p.Kind == policy.KafkaConfigs {
		return kafkaMayRemoveMore(decode[map[string]any](before), decode[map[string]any](after))
	}
	limits := keeping[p.Kind]
	if limits == nil {
		return false
	}
	old := limits(before)
	for i, limit := range limits(after) {
		if limit < old[i] {
			return true
		}
	}
	return false
}

// kafkaMayRemoveMore assumes the worst of a config that is absent, since other policies then decide.
func kafkaMayRemoveMore(before, after map[string]any) bool {
	limit := func(value any, absent uint64) uint64 {
		number, _ := value.(json.Number)
		if n, err := number.Int64(); err == nil {
			return uint64(n)
		}
		return absent
	}
	for _, key := range []string{"retention.ms", "retention.bytes", "delete.retention.ms"} {
		if before[key] != after[key] && limit(after[key], 0) < limit(before[key], forever) {
			return true
		}
	}
	return before["cleanup.policy"] != after["cleanup.policy"] || (before["kafkaDefaults"] == true) != (after["kafkaDefaults"] == true)
}

// IsRemovalDefault reports whether a broker's setting is the default of a policy that removes data.
func IsRemovalDefault(setting string) bool {
	for kind := range keeping {
		if slices.Contains(kind.Description().Settings, setting) {
			return true
		}
	}
	return false
}
