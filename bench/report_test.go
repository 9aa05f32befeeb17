package main

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"geminga/internal/app/perf"
)

func record(rep *report, targetName, workloadName string, rate, cpu, p99 float64) {
	t := targets[slices.Index(targetNames(targets), targetName)]
	w := workloadNamed(workloadName)
	rep.Results.add(t, w, round{CPUMicros: cpu, Load: perf.Result{
		Consumed: perf.Flow{PerSecond: rate},
		Receipt:  perf.Latency{P50: 1, P99: p99},
		EndToEnd: perf.Latency{P50: 1, P99: p99 + 1},
	}})
}

func TestEachFigureIsComparedWithTheBetterPulsar(t *testing.T) {
	var rep report
	for _, cpu := range []float64{900, 20, 10} {
		record(&rep, "geminga", "many", 300, cpu, 1)
	}
	record(&rep, "pulsar", "many", 100, 50, 9)
	record(&rep, "pulsar-best", "many", 150, 80, 3)
	record(&rep, "geminga", "single", 1, 1, 3)
	record(&rep, "pulsar", "single", 1, 1, 4)
	record(&rep, "pulsar-best", "single", 1, 1, 2)
	rep.conclude()

	if want := (comparison{Workload: "many", PerSecond: 2, CPU: 0.4, P50: 1, P99: 0.5}); rep.Comparisons[0] != want {
		t.Errorf("got %+v, want %+v", rep.Comparisons[0], want)
	}
	text := strings.Join(strings.Fields(rep.text()), " ")
	for _, want := range []string{
		"| many | CPU a message at most 0.5 of Pulsar's | 0.40 | met |",
		"| single | p99 receipt under 1.0 of Pulsar's | 1.50 | MISSED |",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in\n%s", want, rep.text())
		}
	}
}

func TestNoGoalIsMetAgainstOnlyOnePulsar(t *testing.T) {
	var rep report
	record(&rep, "geminga", "steady", 1, 1, 1)
	record(&rep, "pulsar", "steady", 1, 1, 9)
	rep.conclude()
	if len(rep.Comparisons) != 1 || len(rep.Goals) != 0 {
		t.Errorf("got comparisons %+v and goals %+v, want one and none", rep.Comparisons, rep.Goals)
	}
}

func TestReportedPulsarVersionIsTheOneInstalled(t *testing.T) {
	if !bytes.Contains(pulsarPOM, []byte("<pulsar.version>"+pulsarVersion+"<")) {
		t.Errorf("pom.xml does not name Pulsar %s", pulsarVersion)
	}
}
