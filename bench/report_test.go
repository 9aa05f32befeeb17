package main

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"geminga/internal/app/perf"
)

func record(rep *report, targetName, workloadName string, rate, cpu, p99 float64) *round {
	w := workloadNamed(workloadName)
	rep.Results.add(targetsNamed(targets, []string{targetName})[0], w, round{CPUMicros: cpu, Load: perf.Result{
		Consumed: perf.Flow{PerSecond: rate, MiBPerSecond: rate},
		Receipt:  perf.Latency{P50: 1, P99: p99},
		EndToEnd: perf.Latency{P50: 1, P99: p99 + 1},
	}})
	rounds := rep.Results.of(targetName, w).Rounds
	return &rounds[len(rounds)-1]
}

func wantRows(t *testing.T, rep *report, rows ...string) {
	t.Helper()
	rep.conclude()
	text := strings.Join(strings.Fields(rep.text()), " ")
	for _, want := range rows {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in\n%s", want, rep.text())
		}
	}
}

func TestEachFigureIsComparedWithTheBetterPulsar(t *testing.T) {
	var rep report
	for _, cpu := range []float64{100, 10, 5} {
		record(&rep, "geminga", "many", 300, cpu, 1)
		record(&rep, "pulsar", "many", 100, 50, 9)
		record(&rep, "pulsar-best", "many", 150, 80, 3)
	}
	record(&rep, "geminga", "single", 1, 1, 3)
	record(&rep, "pulsar", "single", 1, 1, 4)
	record(&rep, "pulsar-best", "single", 1, 1, 2)
	wantRows(t, &rep,
		"| many | 2.00 | 5.00 (0.50–10.0) |",
		"| many | geminga | messages a CPU-second at least 3 times that of Pulsar | 5.00 (0.50–10.0) | met |",
		"| single | geminga | p99 at most 0.5 times that of Pulsar | 1.50 | MISSED |",
		"| single | Pulsar | p99 1.50 |")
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

func TestKafkaWithoutSyncsSetsGoalsOnlyOnManyAndBulk(t *testing.T) {
	var rep report
	for _, name := range []string{"bulk", "steady"} {
		record(&rep, "geminga-kafka", name, 100, 2, 1)
		record(&rep, "kafka", name, 100, 4, 3)
		record(&rep, "kafka-unsynced", name, 50, 1, 1)
	}
	wantRows(t, &rep,
		"| bulk | geminga-kafka | messages a second above that of Kafka | 1.00 | MISSED |",
		"| bulk | geminga-kafka | messages a second above that of Kafka without syncs | 2.00 | met |",
		"| steady | geminga-kafka | p99 below that of Kafka | 0.50 | met |")
	if len(rep.Goals) != 6 {
		t.Errorf("want six goals, got\n%s", rep.text())
	}
}

func TestBulkIsExcusedOnlyByABusyClient(t *testing.T) {
	for _, c := range []struct {
		server, generator float64
		verdict           string
	}{{0.6, 1.3, "met: limited by the client"}, {0.3, 0.6, "MISSED"}, {1.3, 0.6, "MISSED"}} {
		rep := report{readings: readings{Machine: machine{Cores: 2}, Limits: &limits{WritePattern: spread{400, 400, 400}}}}
		r := record(&rep, "geminga", "bulk", 200, 1, 1)
		r.Cores, r.GeneratorCores = c.server, c.generator
		wantRows(t, &rep, "limited by the client | 0.50 | "+c.verdict+" |")
	}
}

func TestAVerdictOnFewerTopicsSaysSo(t *testing.T) {
	rep := report{readings: readings{Topics: 100}}
	record(&rep, "geminga", "pipelined", 100, 1, 1)
	record(&rep, "geminga", "topics", 80, 1, 1)
	wantRows(t, &rep, "at least 0.7 times that on one topic | 0.80 | met: with only 100 topics |")
}

// fullReport has two rounds of everything.
func fullReport() *report {
	rep := &report{readings: readings{Rounds: 2, PulsarVersion: pulsarVersion, Failures: []string{"nats: bulk: refused"}}}
	for _, s := range plan(targets, workloads) {
		for i, turn := range s.turns(rep.Rounds) {
			r := record(rep, turn.target.name, turn.load.name, float64(100+i), float64(i), 2)
			if r.ResidentMB = 100; turn.load.name == catchUpName {
				r.CatchUp = &catchUpReading{MiBPerSecond: 50, Alone: perf.Latency{P99: 1}}
			}
		}
	}
	rep.conclude()
	return rep
}

func TestASavedReportPrintsAndDrawsAgain(t *testing.T) {
	rep, dir := fullReport(), t.TempDir()
	// One round spent no measurable CPU, which must not become an infinite ratio.
	document, err := json.Marshal(rep)
	if err != nil {
		t.Fatal(err)
	}
	saved := filepath.Join(dir, "report.json")
	if err := os.WriteFile(saved, document, 0o644); err != nil {
		t.Fatal(err)
	}
	var printed strings.Builder
	cmd := newCommand()
	cmd.SetOut(&printed)
	cmd.SetArgs([]string{"report", saved, "--charts", dir})
	if err := cmd.Execute(); err != nil || printed.String() != rep.text() {
		t.Fatalf("got %v and\n%s\nwant\n%s", err, &printed, rep.text())
	}
	charts := rep.charts()
	if len(charts) != 6 {
		t.Errorf("got %d charts, want 6", len(charts))
	}
	for _, c := range charts {
		drawn, err := os.ReadFile(filepath.Join(dir, c.file))
		if err != nil || string(drawn) != c.svg() || xml.Unmarshal(drawn, new(struct{})) != nil || bytes.Contains(drawn, []byte("NaN")) {
			t.Errorf("%s is not the same well-formed chart: %v\n%s", c.file, err, drawn)
		}
	}
}

func TestWhatIsNotAReportIsRefused(t *testing.T) {
	const start = `{"rounds":1,"pulsarVersion":"5","results":`
	for _, document := range []string{
		"", "{}", "[]", start + `[null]}`, start + `[{"workload":"many","target":"geminga"}]}`,
		start + `[{"workload":"limits","target":"geminga","rounds":[{}]}]}`, start + `[{"workload":"many","target":"<b>","rounds":[{}]}]}`,
	} {
		path := filepath.Join(t.TempDir(), "report.json")
		if err := os.WriteFile(path, []byte(document), 0o644); err != nil {
			t.Fatal(err)
		}
		if _, err := loadReport(path); err == nil || !strings.Contains(err.Error(), "--json") {
			t.Errorf("%s: got %v, want a refusal with the remedy", document, err)
		}
	}
}

func TestReportedVersionsAreThoseInstalled(t *testing.T) {
	if !bytes.Contains(pulsarPOM, []byte("<pulsar.version>"+pulsarVersion+"<")) {
		t.Errorf("pom.xml does not name Pulsar %s", pulsarVersion)
	}
	if slices.ContainsFunc([][]byte{kafkaPOM, kafkaToolsPOM}, func(pom []byte) bool { return !bytes.Contains(pom, []byte("<version>"+kafkaVersion+"<")) }) {
		t.Errorf("a pom does not name Kafka %s", kafkaVersion)
	}
}
