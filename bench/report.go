package main

import (
	"fmt"
	"slices"

	"geminga/internal/app/perf"
)

// The goals that geminga sets itself.
const (
	maxCPURatio            = 0.5
	maxFirstReceiptSeconds = 0.5
	maxIdleResidentMB      = 80
	maxIdleCPUPercent      = 1
)

type report struct {
	Machine         machine  `json:"machine"`
	PulsarVersion   string   `json:"pulsarVersion"`
	GemingaSettings []string `json:"gemingaSettings,omitempty"`
	WindowSeconds   float64  `json:"windowSeconds"`
	Rounds          int      `json:"rounds"`

	Results     results      `json:"results"`
	Footprints  []footprint  `json:"footprints"`
	Comparisons []comparison `json:"comparisons"`
	Goals       []goal       `json:"goals"`
}

// A round is one window of one workload on one target.
type round struct {
	Load       perf.Result `json:"load"`
	CPUMicros  float64     `json:"cpuMicrosPerMessage"`
	Cores      float64     `json:"cores"`
	ResidentMB float64     `json:"residentMB"`
	// NodeCPUMicros divides CPUMicros among the nodes of a cluster.
	NodeCPUMicros map[string]float64 `json:"nodeCPUMicrosPerMessage,omitempty"`
}

// latency is the one that is reported for the workload.
func (w workload) latency(r round) perf.Latency {
	if w.judgedBy == receiptFigure {
		return r.Load.Receipt
	}
	return r.Load.EndToEnd
}

// A result holds the medians of a workload's rounds on one target.
type result struct {
	Workload  string  `json:"workload"`
	Target    string  `json:"target"`
	PerSecond float64 `json:"messagesPerSecond"`
	CPUMicros float64 `json:"cpuMicrosPerMessage"`
	P50       float64 `json:"p50Ms"`
	P99       float64 `json:"p99Ms"`
	Rounds    []round `json:"rounds"`

	product string
}

func (r *result) median(of func(round) float64) float64 { return median(r.Rounds, of) }

func median[T any](items []T, of func(T) float64) float64 {
	var values []float64
	for _, item := range items {
		values = append(values, of(item))
	}
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

// A comparison divides each of geminga's figures by a peer's. For Pulsar, that is
// the best that any of its targets reached for that figure.
type comparison struct {
	Workload  string  `json:"workload"`
	PerSecond float64 `json:"messagesPerSecondRatio"`
	CPU       float64 `json:"cpuRatio"`
	P50       float64 `json:"p50Ratio"`
	P99       float64 `json:"p99Ratio"`
}

func (r *result) over(theirs *result) comparison {
	return comparison{
		Workload: r.Workload, PerSecond: r.PerSecond / theirs.PerSecond,
		CPU: r.CPUMicros / theirs.CPUMicros, P50: r.P50 / theirs.P50, P99: r.P99 / theirs.P99,
	}
}

type goal struct {
	Workload string  `json:"workload"`
	Goal     string  `json:"goal"`
	Value    float64 `json:"value"`
	Met      bool    `json:"met"`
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
		r = &result{Workload: w.name, Target: t.name, product: t.product}
		*rs = append(*rs, r)
	}
	r.Rounds = append(r.Rounds, latest)
	r.PerSecond = r.median(func(x round) float64 { return x.Load.Consumed.PerSecond })
	r.CPUMicros = r.median(func(x round) float64 { return x.CPUMicros })
	r.P50 = r.median(func(x round) float64 { return w.latency(x).P50 })
	r.P99 = r.median(func(x round) float64 { return w.latency(x).P99 })
}

// conclude orders the results by workload, and derives comparisons and goals.
func (rep *report) conclude() {
	order := workloadNames()
	slices.SortStableFunc(rep.Results, func(a, b *result) int {
		return slices.Index(order, a.Workload) - slices.Index(order, b.Workload)
	})
	for _, w := range workloads {
		ours, _ := rep.best(w, gemingaName)
		theirs, all := rep.best(w, pulsarName)
		if ours == nil || theirs == nil {
			continue
		}
		c := ours.over(theirs)
		rep.Comparisons = append(rep.Comparisons, c)
		// A goal is against the better Pulsar, which is unknown if one did not run.
		if all {
			rep.Goals = append(rep.Goals, w.goal(c))
		}
	}
	for _, f := range rep.Footprints {
		if f.Target == gemingaName {
			rep.Goals = append(rep.Goals, f.goals()...)
		}
	}
}

// best combines the best of each figure among a product's targets, and
// reports whether all of them ran the workload. It is nil if none did.
func (rep *report) best(w workload, product string) (best *result, all bool) {
	missing := 0
	for _, t := range targets {
		if t.product == product {
			missing++
		}
	}
	for _, r := range rep.Results {
		if r.Workload != w.name || r.product != product {
			continue
		}
		if best == nil {
			best = new(*r)
		}
		best.PerSecond, best.CPUMicros = max(best.PerSecond, r.PerSecond), min(best.CPUMicros, r.CPUMicros)
		best.P50, best.P99 = min(best.P50, r.P50), min(best.P99, r.P99)
		missing--
	}
	return best, missing == 0
}

func (w workload) goal(c comparison) goal {
	if w.judgedBy == cpuFigure {
		return goal{w.name, fmt.Sprintf("%s at most %v of Pulsar's", w.judgedBy, maxCPURatio), c.CPU, c.CPU <= maxCPURatio}
	}
	return goal{w.name, fmt.Sprintf("%s under 1.0 of Pulsar's", w.judgedBy), c.P99, c.P99 < 1}
}

func (f footprint) goals() []goal {
	under := func(format string, value, limit float64) goal {
		return goal{footprintName, fmt.Sprintf(format, limit), value, value < limit}
	}
	return []goal{
		under("first receipt under %v s", f.FirstReceiptSeconds, maxFirstReceiptSeconds),
		under("idle memory under %v MB", f.IdleResidentMB, maxIdleResidentMB),
		under("idle CPU under %v%% of a core", f.IdleCPUPercent, maxIdleCPUPercent),
	}
}
