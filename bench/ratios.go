package main

import (
	"math"
	"slices"
)

// A spread is a median, with the lowest and the highest of its rounds.
type spread struct {
	Value float64 `json:"value"`
	Low   float64 `json:"low"`
	High  float64 `json:"high"`
}

func spreadOf(values []float64) spread {
	sorted := slices.Sorted(slices.Values(values))
	n := len(sorted)
	return spread{(sorted[(n-1)/2] + sorted[n/2]) / 2, sorted[0], sorted[n-1]}
}

// ratioOf divides one median by another. Its spread is that of the rounds, each
// divided by the one that ran beside it. It is absent if either series is.
func ratioOf(ours, theirs []float64) (_ spread, ok bool) {
	pairs := make([]float64, min(len(ours), len(theirs)))
	if len(pairs) == 0 {
		return spread{}, false
	}
	for i := range pairs {
		pairs[i] = ours[i] / theirs[i]
	}
	ratio := spreadOf(ours).Value / spreadOf(theirs).Value
	return spread{ratio, min(ratio, slices.Min(pairs)), max(ratio, slices.Max(pairs))}, true
}

// A figure is one number of a round.
type figure struct {
	name          string
	lowerIsBetter bool
	of            func(workload, round) float64
}

var (
	rateFigure = figure{"messages a second", false, func(_ workload, r round) float64 { return r.Load.Consumed.PerSecond }}
	cpuFigure  = figure{"messages a CPU-second", false, func(_ workload, r round) float64 { return 1e6 / r.CPUMicros }}
	costFigure = figure{"CPU a message", true, func(_ workload, r round) float64 { return r.CPUMicros }}
	mibFigure  = figure{"MiB a second", false, func(_ workload, r round) float64 { return r.Load.Consumed.MiBPerSecond }}
	p50Figure  = figure{"p50", true, func(w workload, r round) float64 { return w.latency(r).P50 }}
	p99Figure  = figure{"p99", true, func(w workload, r round) float64 { return w.latency(r).P99 }}
	p999Figure = figure{"p99.9", true, func(w workload, r round) float64 { return w.latency(r).P999 }}

	memoryFigure   = figure{"memory", true, func(_ workload, r round) float64 { return r.ResidentMB }}
	readFigure     = figure{"read rate", false, func(_ workload, r round) float64 { return r.catchUp().MiBPerSecond }}
	p99AloneFigure = figure{"p99 alone", true, func(_ workload, r round) float64 { return r.catchUp().Alone.P99 }}
)

func (r round) catchUp() catchUpReading {
	if r.CatchUp == nil {
		return catchUpReading{}
	}
	return *r.CatchUp
}

func (f figure) better(a, b float64) bool {
	if f.lowerIsBetter {
		return a < b
	}
	return a > b
}

// figures are those that mean something for the workload.
func (w workload) figures() []figure {
	switch {
	case w.name == catchUpName:
		return []figure{readFigure, p99Figure}
	case w.name == topicsName:
		return []figure{rateFigure, cpuFigure, memoryFigure}
	case w.is(saturating):
		return []figure{rateFigure, cpuFigure}
	case w.config().Rate > 0:
		return []figure{cpuFigure, p50Figure, p99Figure, p999Figure}
	}
	return []figure{rateFigure, cpuFigure, p50Figure, p99Figure}
}

// series is a figure of each round. It is nil if the target did not run the
// workload, or a round has no such figure, as when it was too short to measure.
func (rs results) series(targetName string, w workload, f figure) (values []float64) {
	r := rs.of(targetName, w)
	if r == nil {
		return nil
	}
	for _, x := range r.Rounds {
		v := f.of(w, x)
		if v <= 0 || math.IsInf(v, 0) {
			return nil
		}
		values = append(values, v)
	}
	return values
}

// A rival is a peer at its best: each figure is that of whichever of its targets did better.
type rival struct {
	title   string
	targets []string
}

var (
	pulsarRival        = rival{"Pulsar", []string{pulsarName, pulsarBestName}}
	pulsarClusterRival = rival{"Pulsar at 3/3/2", []string{pulsarClusterName}}
	kafkaRival         = rival{"Kafka", []string{kafkaName}}
	kafkaUnsyncedRival = rival{"Kafka without syncs", []string{kafkaUnsyncedName}}
	natsRival          = rival{"NATS", []string{natsName}}
	natsUnsyncedRival  = rival{"NATS without syncs", []string{natsUnsyncedName}}
)

// best also reports whether all the rival's targets have the figure.
func (rs results) best(r rival, w workload, f figure) (best []float64, all bool) {
	all = true
	for _, name := range r.targets {
		if values := rs.series(name, w, f); values == nil {
			all = false
		} else if best == nil || f.better(spreadOf(values).Value, spreadOf(best).Value) {
			best = values
		}
	}
	return best, all
}

// pairings are what is compared. Kafka's client batches whatever is waiting and commits
// offsets instead of acknowledging messages, so Kafka meets only the listener with that client.
var pairings = []struct {
	ours  string
	rival rival
}{
	{gemingaName, pulsarRival}, {gemingaName, natsRival}, {gemingaName, natsUnsyncedRival},
	{gemingaKafkaName, kafkaRival}, {gemingaKafkaName, kafkaUnsyncedRival},
	{gemingaClusterName, pulsarClusterRival},
}

// A comparison divides geminga's figures on one workload by a rival's.
type comparison struct {
	Workload string `json:"workload"`
	Target   string `json:"target"`
	Peer     string `json:"peer"`
	// Ratios are by the figure's name, and PeerWins names those where the rival's median is better.
	Ratios   map[string]spread `json:"ratios"`
	PeerWins []string          `json:"peerWins,omitempty"`
}

func (rep *report) compare() (comparisons []comparison) {
	for _, p := range pairings {
		for _, w := range workloads {
			c := comparison{Workload: w.name, Target: p.ours, Peer: p.rival.title, Ratios: map[string]spread{}}
			for _, f := range w.figures() {
				theirs, _ := rep.Results.best(p.rival, w, f)
				if ratio, ok := ratioOf(rep.Results.series(p.ours, w, f), theirs); ok {
					c.Ratios[f.name] = ratio
					if f.better(1, ratio.Value) {
						c.PeerWins = append(c.PeerWins, f.name)
					}
				}
			}
			if len(c.Ratios) > 0 {
				comparisons = append(comparisons, c)
			}
		}
	}
	return comparisons
}
