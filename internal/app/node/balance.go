package node

import (
	"geminga/internal/base/bundle"
	"geminga/internal/base/config"
	"geminga/internal/cluster/balance"
	"geminga/internal/cluster/broker"
	"geminga/internal/cluster/usage"
	"geminga/internal/storage/fleet"
	"geminga/internal/storage/ledger"
)

func balanceConfig(s config.Settings) balance.Config {
	return balance.Config{
		Interval:        s.BalanceInterval,
		DisableShedding: !s.Balancing || !s.Shedding, DisableAutoSplit: !s.Balancing || !s.AutoSplit,
		TolerancePercent: s.TolerancePercent, OverloadedPercent: s.OverloadedPercent,
		MaxTopics: orNoLimit(s.BundleMaxTopics), MaxSessions: orNoLimit(s.BundleMaxSessions),
		MaxMessageRate: float64(orNoLimit(s.BundleMaxMessageRate)), MaxByteRate: float64(orNoLimit(s.BundleMaxByteRate)),
		MaxBundles: s.MaxBundles, FailureDomains: s.Isolation.FailureDomains,
	}
}

// orNoLimit keeps the planner from taking 0 for its default.
func orNoLimit[T int | int64](limit T) T {
	if limit <= 0 {
		return -1
	}
	return limit
}

func defaultAffinity(s config.Settings) ledger.Affinity {
	return ledger.Affinity{Primary: s.Isolation.BookieGroups, Secondary: s.Isolation.SecondaryBookieGroups}
}

func splitOptions(s config.Settings) broker.SplitOptions {
	return broker.SplitOptions{
		Default: s.SplitAlgorithm, Supported: s.SplitAlgorithms,
		Limits: bundle.Limits{
			MessageRate: float64(max(s.BundleMaxMessageRate, 0)), ByteRate: float64(max(s.BundleMaxByteRate, 0)),
			TolerancePercent: s.SplitTolerancePercent,
		},
	}
}

// newSampler counts the traffic with other nodes' bookies too, since a broker
// sends each byte that is published to several.
func newSampler(s config.Settings, b *broker.Broker, bookies *fleet.Fleet) *usage.Sampler {
	return usage.NewSampler(usage.Options{
		NICBitsPerSecond: int64(s.NICGigabits * 1e9),
		Bytes: func() (in, out int64) {
			in, out = b.Bytes()
			for _, client := range bookies.Stats() {
				in, out = in+client.BytesReceived, out+client.BytesSent
			}
			return in, out
		},
	})
}
