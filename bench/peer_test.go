package main

import (
	"bytes"
	"slices"
	"testing"

	"geminga/internal/app/perf"
)

func TestOnlyTheDurablePeerSetsAGoal(t *testing.T) {
	var rep peerReport
	for name, rates := range map[string][]float64{"many": {200, 100, 400}, "bulk": {50, 100, 100}, "steady": {1, 1, 1}, "single": {1}} {
		for i, rate := range rates {
			rep.Results.add(kafkaPeer.targets[i], workloadNamed(name), round{Load: perf.Result{Consumed: perf.Flow{PerSecond: rate}}})
		}
	}
	rep.conclude(kafkaPeer)
	const text = "messages a second at least 1.0 of kafka's"
	if want := []goal{{"many", text, 2, true}, {"bulk", text, 0.5, false}}; !slices.Equal(rep.Goals, want) || len(rep.Comparisons) != 6 {
		t.Errorf("want the goals %v and six comparisons, got\n%s", want, rep.text())
	}
}

func TestReportedKafkaVersionIsTheOneInstalled(t *testing.T) {
	if !bytes.Contains(kafkaPOM, []byte("<version>"+kafkaVersion+"<")) {
		t.Errorf("kafka.pom.xml does not name Kafka %s", kafkaVersion)
	}
}
