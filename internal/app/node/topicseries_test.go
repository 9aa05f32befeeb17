package node

import (
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"

	"geminga/internal/base/config"
	"geminga/internal/base/name"
	"geminga/internal/topics/topic"
)

func TestWriteLatenciesHavePulsarsNamesAndUnits(t *testing.T) {
	r := topic.Reading{Name: name.Topic{Namespace: name.Default()}}
	r.Writes = topic.Writes{Classes: [...]int64{1, 2, 3, 4, 5, 6, 7, 8, 9, 15}, Entries: 60, Waited: time.Second}
	families := breakDown(config.Monitoring{}, func(take func(*topic.Reading)) { take(&r) }).table("c").families
	for suffix, want := range map[string]float64{
		"latency_le_0_5": 1, "latency_le_1": 2, "latency_le_5": 3, "latency_le_10": 4, "latency_le_20": 5, "latency_le_50": 6, "latency_le_100": 7,
		"latency_le_200": 8, "latency_le_1000": 9, "latency_overflow": 15, "latency_count": 60, "latency_sum": 1e6, "rate": 1,
	} {
		if got := families["pulsar_storage_write_"+suffix].GetMetric(); len(got) != 1 || got[0].GetGauge().GetValue() != want {
			t.Errorf("%s: got %v, want %v", suffix, got, want)
		}
	}
}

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
