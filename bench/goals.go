package main

import (
	"fmt"
	"slices"
)

// A goal is one that geminga sets itself. One whose figures were not all measured is left out.
type goal struct {
	Workload string `json:"workload"`
	Target   string `json:"target"`
	Goal     string `json:"goal"`
	spread
	Met bool `json:"met"`
	// Note qualifies the verdict.
	Note string `json:"note,omitempty"`
}

// A bound is what a goal asks of a ratio.
type bound struct {
	text  string
	holds func(ratio float64) bool
}

func atLeast(times float64) bound {
	return bound{fmt.Sprintf("at least %.3g times", times), func(ratio float64) bool { return ratio >= times }}
}

func atMost(times float64) bound {
	return bound{fmt.Sprintf("at most %.3g times", times), func(ratio float64) bool { return ratio <= times }}
}

func aheadOn(f figure) bound {
	text := "above"
	if f.lowerIsBetter {
		text = "below"
	}
	return bound{text, func(ratio float64) bool { return f.better(ratio, 1) }}
}

// A judge gathers the verdicts on a report.
type judge struct {
	*report
	goals []goal
}

func (rep *report) judge() []goal {
	j := &judge{report: rep}
	j.pulsarListener()
	j.kafkaListener()
	for _, w := range only(workloads, func(w workload) bool { return w.is(onClusters) }) {
		j.against(w.name, gemingaClusterName, costFigure, atMost(1.0/3), pulsarClusterRival)
	}
	j.footprint()
	for i, g := range j.goals {
		switch {
		case g.Workload == catchUpName && rep.BacklogMiB < defaultBacklogMiB:
			j.goals[i].Note = fmt.Sprintf("with only %d MiB", rep.BacklogMiB)
		case g.Workload == topicsName && rep.Topics < defaultTopics:
			j.goals[i].Note = fmt.Sprintf("with only %d topics", rep.Topics)
		}
	}
	return j.goals
}

func (j *judge) pulsarListener() {
	const ours = gemingaName
	var machine limits
	floorMillis := 0.0
	if j.Limits != nil {
		machine = *j.Limits
		floorMillis = j.Machine.SyncOverwriting.P50 + machine.RoundTripMicros.Value/1000
	}
	j.against("many", ours, cpuFigure, atLeast(3), pulsarRival)
	j.againstLimit("many", costFigure, atMost(1.6), "a bare echo server's", machine.EchoCPUMicros.Value)
	j.against("many", ours, costFigure, aheadOn(costFigure), kafkaUnsyncedRival)
	j.against("many", ours, costFigure, aheadOn(costFigure), natsUnsyncedRival)
	j.against("pipelined", ours, cpuFigure, atLeast(4), pulsarRival)
	j.against("bulk", ours, cpuFigure, atLeast(2.5), pulsarRival)
	g := j.againstLimit("bulk", mibFigure, atLeast(0.7), "the disk's, or limited by the client", machine.WritePattern.Value)
	if g != nil && !g.Met && j.limitedByClient(j.Results.of(ours, workloadNamed("bulk"))) {
		g.Met, g.Note = true, "limited by the client"
	}
	j.against("fanout", ours, cpuFigure, atLeast(3), pulsarRival)
	j.againstLimit("single", p50Figure, atMost(2.5), "a sync and a round trip", floorMillis)
	j.against("single", ours, p50Figure, aheadOn(p50Figure), natsRival)
	j.against("single", ours, p99Figure, atMost(0.5), pulsarRival)
	j.against("steady", ours, p99Figure, atMost(0.5), pulsarRival)
	j.against("steady", ours, p999Figure, atMost(0.5), pulsarRival)
	j.against("keyed", ours, cpuFigure, atLeast(4), pulsarRival)
	j.against(catchUpName, ours, readFigure, atLeast(2), pulsarRival)
	j.add(catchUpName, ours, p99Figure, atMost(2), "that with no reader", j.Results.series(ours, workloadNamed(catchUpName), p99AloneFigure))
	j.add(topicsName, ours, rateFigure, atLeast(0.7), "that on one topic", j.Results.series(ours, workloadNamed("pipelined"), rateFigure))
	j.against(topicsName, ours, memoryFigure, atMost(0.2), pulsarRival)
}

// kafkaListener is ahead on a workload if it is both cheaper and faster, so each has a goal.
func (j *judge) kafkaListener() {
	ahead := func(r rival, names ...string) {
		for _, name := range names {
			speed := rateFigure
			if workloadNamed(name).config().Rate > 0 {
				speed = p99Figure // A paced load gives every server the same rate.
			}
			j.against(name, gemingaKafkaName, cpuFigure, aheadOn(cpuFigure), r)
			j.against(name, gemingaKafkaName, speed, aheadOn(speed), r)
		}
	}
	ahead(kafkaRival, slices.Concat(firstSix, []string{producerToolName, consumerToolName})...)
	ahead(kafkaUnsyncedRival, "many", "bulk")
}

func (j *judge) footprint() {
	for _, f := range only(j.Footprints, func(f footprint) bool { return f.Target == gemingaName }) {
		under := func(format string, value, limit float64) {
			j.goals = append(j.goals, goal{
				Workload: footprintName, Target: f.Target, Goal: fmt.Sprintf(format, limit), spread: spread{value, value, value}, Met: value < limit,
			})
		}
		under("first receipt under %v s", f.FirstReceiptSeconds, 0.5)
		under("idle memory under %v MB", f.IdleResidentMB, 80)
		under("idle CPU under %v%% of a core", f.IdleCPUPercent, 1)
	}
}

// against needs all the rival's targets, as otherwise its best is unknown.
func (j *judge) against(workloadName, ours string, f figure, b bound, r rival) {
	if theirs, all := j.Results.best(r, workloadNamed(workloadName), f); all {
		j.add(workloadName, ours, f, b, "that of "+r.title, theirs)
	}
}

// againstLimit takes zero for a limit that was not measured.
func (j *judge) againstLimit(workloadName string, f figure, b bound, what string, limit float64) *goal {
	r := j.Results.of(gemingaName, workloadNamed(workloadName))
	if r == nil || limit <= 0 {
		return nil
	}
	return j.add(workloadName, gemingaName, f, b, what, slices.Repeat([]float64{limit}, len(r.Rounds)))
}

// add returns the new goal, or nil if a figure is missing.
func (j *judge) add(workloadName, ours string, f figure, b bound, what string, theirs []float64) *goal {
	ratio, ok := ratioOf(j.Results.series(ours, workloadNamed(workloadName), f), theirs)
	if !ok {
		return nil
	}
	j.goals = append(j.goals, goal{Workload: workloadName, Target: ours, Goal: f.name + " " + b.text + " " + what, spread: ratio, Met: b.holds(ratio.Value)})
	return &j.goals[len(j.goals)-1]
}

// limitedByClient holds if the generator and the server keep the cores busy, and the generator takes more.
func (j *judge) limitedByClient(r *result) bool {
	const busy = 0.85
	server, generator := r.median(func(x round) float64 { return x.Cores }), r.median(func(x round) float64 { return x.GeneratorCores })
	return generator > server && generator+server >= busy*float64(j.Machine.Cores)
}
