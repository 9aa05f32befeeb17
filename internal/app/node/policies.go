package node

import (
	"math"
	"time"

	"geminga/internal/base/config"
	"geminga/internal/storage/ledger"
	"geminga/internal/topics/policy"
)

func defaultQuorums(s config.Settings) ledger.Quorums {
	return ledger.Quorums{Ensemble: s.EnsembleSize, Write: s.WriteQuorum, Ack: s.AckQuorum}
}

func defaultPolicies(s config.Settings) policy.Policies {
	return policy.Policies{
		Quorums: defaultQuorums(s),
		Rollover: policy.Rollover{
			MaxEntries: int64(s.LedgerMaxEntries), MaxBytes: s.LedgerMaxSize, MinAge: s.LedgerMinAge, MaxAge: s.LedgerMaxAge,
		},
		Retention: policy.Retention{Age: retentionAge(s.RetentionMinutes), Bytes: int64(s.RetentionMB) << 20},
		Dispatch: policy.Dispatch{
			MaxUnackedPerConsumer: s.MaxUnackedPerConsumer, MaxUnackedPerSubscription: s.MaxUnackedPerSubscription,
			FailoverDelay: s.FailoverDelay, ConsistentHashing: s.ConsistentHashing,
		},
		AutoCreateSubscriptions: s.AutoCreateSubscriptions,
	}
}

// retentionAge takes more minutes than a Duration holds, which operators write
// to mean for ever, as no limit. An overflow could come out as a short one.
func retentionAge(minutes int) time.Duration {
	if int64(minutes) > int64(math.MaxInt64/time.Minute) {
		return config.Unlimited
	}
	return time.Duration(minutes) * time.Minute
}

func autoCreation(s config.Settings) policy.AutoCreation {
	auto := policy.AutoCreation{Allowed: s.AutoCreateTopics}
	if s.AutoCreateTopicType == "partitioned" {
		auto.Partitions = s.DefaultPartitions
	}
	return auto
}
