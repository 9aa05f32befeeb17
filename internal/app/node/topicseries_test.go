package node

import (
	"fmt"
	"io"
	"testing"

	"github.com/prometheus/common/expfmt"

	"geminga/internal/base/config"
	"geminga/internal/base/name"
	"geminga/internal/topics/topic"
)

// BenchmarkTopicSeries is all of a scrape that depends on the number of topics, but for their visits.
func BenchmarkTopicSeries(b *testing.B) {
	readings := make([]topic.Reading, 20_000)
	for i := range readings {
		readings[i].Name = name.Topic{Domain: name.Persistent, Namespace: name.Default(), Local: fmt.Sprint("topic-", i*7919%len(readings))}
		readings[i].Each = []topic.SubscriptionReading{{Name: "s"}}
	}
	for _, byTopic := range []bool{false, true} {
		s := config.Default(config.Standalone).Monitoring
		s.ByTopic = byTopic
		b.Run(fmt.Sprint("byTopic=", byTopic), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				rows := breakDown(s, func(take func(*topic.Reading)) {
					for i := range readings {
						take(&readings[i])
					}
				})
				for _, family := range rows.table("c").mergeInto(nil) {
					if _, err := expfmt.MetricFamilyToText(io.Discard, family); err != nil {
						b.Fatal(err)
					}
				}
			}
		})
	}
}
