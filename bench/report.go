package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"

	"geminga/internal/app/perf"
)

// A report is the readings of a comparison, and what follows from them.
type report struct {
	readings
	Comparisons []comparison `json:"comparisons"`
	Goals       []goal       `json:"goals"`
}

type readings struct {
	Machine          machine  `json:"machine"`
	Limits           *limits  `json:"limits,omitempty"`
	PulsarVersion    string   `json:"pulsarVersion"`
	KafkaVersion     string   `json:"kafkaVersion"`
	NATSVersion      string   `json:"natsVersion"`
	GemingaSettings  []string `json:"gemingaSettings,omitempty"`
	WindowSeconds    float64  `json:"windowSeconds"`
	Rounds           int      `json:"rounds"`
	JVMWarmupSeconds float64  `json:"jvmWarmupSeconds"`
	BacklogMiB       int      `json:"backlogMiB"`
	Topics           int      `json:"topics"`

	Results    results     `json:"results"`
	Footprints []footprint `json:"footprints"`
	Failures   []string    `json:"failures,omitempty"`
}

// loadReport reads what --json printed, and draws its conclusions afresh.
func loadReport(path string) (*report, error) {
	document, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var saved readings
	if err = json.Unmarshal(document, &saved); err == nil {
		err = saved.check()
	}
	if err != nil {
		return nil, fmt.Errorf("%s is not a comparison's report: %w; save one with go run ./bench --json", path, err)
	}
	rep := &report{readings: saved}
	rep.conclude()
	return rep, nil
}

func (saved readings) check() error {
	if saved.Rounds < 1 || saved.PulsarVersion == "" {
		return errors.New("it has no rounds, or no versions")
	}
	for i, r := range saved.Results {
		if r == nil || len(r.Rounds) == 0 || len(workloadsNamed([]string{r.Workload})) == 0 || !slices.Contains(targetNames(targets), r.Target) {
			return fmt.Errorf("result %d lacks rounds, or a known workload and target", i+1)
		}
	}
	return nil
}

// conclude orders the results by workload and target, and derives comparisons and goals.
func (rep *report) conclude() {
	loads, names := workloadNames(), targetNames(targets)
	slices.SortStableFunc(rep.Results, func(a, b *result) int {
		return cmp.Or(slices.Index(loads, a.Workload)-slices.Index(loads, b.Workload), slices.Index(names, a.Target)-slices.Index(names, b.Target))
	})
	rep.Comparisons, rep.Goals = rep.compare(), rep.judge()
}

// A round is one window of one workload on one target.
type round struct {
	Load      perf.Result `json:"load"`
	CPUMicros float64     `json:"cpuMicrosPerMessage"`
	// Cores are the server's. OtherCores are neither its nor the generator's: they
	// are those of the kernel's threads, the resting targets and whatever else runs.
	Cores          float64 `json:"cores"`
	GeneratorCores float64 `json:"generatorCores"`
	OtherCores     float64 `json:"otherCores"`
	ResidentMB     float64 `json:"residentMB"`
	// NodeCPUMicros divides CPUMicros among the nodes of a cluster.
	NodeCPUMicros map[string]float64 `json:"nodeCPUMicrosPerMessage,omitempty"`
	CatchUp       *catchUpReading    `json:"catchUp,omitempty"`
}

// A result holds a workload's rounds on one target, and their medians.
type result struct {
	Workload  string  `json:"workload"`
	Target    string  `json:"target"`
	PerSecond float64 `json:"messagesPerSecond"`
	CPUMicros float64 `json:"cpuMicrosPerMessage"`
	P50       float64 `json:"p50Ms"`
	P99       float64 `json:"p99Ms"`
	Rounds    []round `json:"rounds"`
}

func (r *result) median(of func(round) float64) float64 { return median(r.Rounds, of) }

func median[T any](items []T, of func(T) float64) float64 {
	var values []float64
	for _, item := range items {
		values = append(values, of(item))
	}
	return spreadOf(values).Value
}

type results []*result

// of returns nil if the target has not run the workload.
func (rs results) of(targetName string, w workload) *result {
	if i := slices.IndexFunc(rs, func(r *result) bool { return r.Target == targetName && r.Workload == w.name }); i >= 0 {
		return rs[i]
	}
	return nil
}

func (rs *results) add(t target, w workload, latest round) {
	r := rs.of(t.name, w)
	if r == nil {
		r = &result{Workload: w.name, Target: t.name}
		*rs = append(*rs, r)
	}
	r.Rounds = append(r.Rounds, latest)
	r.PerSecond = r.median(func(x round) float64 { return x.Load.Consumed.PerSecond })
	r.CPUMicros = r.median(func(x round) float64 { return x.CPUMicros })
	r.P50 = r.median(func(x round) float64 { return w.latency(x).P50 })
	r.P99 = r.median(func(x round) float64 { return w.latency(x).P99 })
}
