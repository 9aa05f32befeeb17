package node

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"geminga/internal/cluster/group"
)

const (
	// maxLagSeries bounds the series of lag, whose labels clients choose.
	maxLagSeries = 10_000
	// lagTimeout keeps a broker that is away from costing a whole scrape.
	lagTimeout = 2 * time.Second
)

// watchGroups shows each consumer group on the broker that coordinates it.
func (m *metrics) watchGroups(serving func() *fronts) {
	m.watch(func() []sample {
		f := serving()
		if f == nil {
			return nil
		}
		ctx, cancel := context.WithTimeout(context.Background(), lagTimeout)
		defer cancel()
		return groupSamples(f.broker.Groups().Census(ctx))
	})
}

func groupSamples(c group.Census) []sample {
	shown := c.Lags[:min(len(c.Lags), maxLagSeries)]
	samples := []sample{
		gauge("geminga_kafka_groups", "Consumer groups that this broker coordinates.", c.Groups),
		gauge("geminga_kafka_group_members", "Their members.", c.Members),
		gauge("geminga_kafka_group_lags_omitted", "Pairs of a group and a topic with no series of lag: the smallest beyond the limit, and those whose end is not known.",
			len(c.Lags)-len(shown)+c.UnknownLags),
	}
	for _, lag := range shown {
		s := gauge("geminga_kafka_group_lag", "Records between a group's committed offsets and the end of a topic.", lag.Records)
		s.labels = prometheus.Labels{"namespace": lag.Topic.Namespace.String(), "topic": lag.Topic.Local, "group": lag.Group}
		samples = append(samples, s)
	}
	return samples
}
