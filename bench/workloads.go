package main

import (
	"slices"

	"geminga/internal/app/perf"
)

// footprintName selects the measurement of a server at rest, which has no load.
const footprintName = "footprint"

// A figure is what a workload is judged by.
type figure string

const (
	cpuFigure      figure = "CPU a message"
	receiptFigure  figure = "p99 receipt"
	endToEndFigure figure = "p99 end to end"
)

type workload struct {
	name     string
	judgedBy figure
	// shape changes a load of unbatched 128-byte messages, with one producer,
	// one topic and one Shared subscription.
	shape func(*perf.Config)
}

var workloads = []workload{
	{"many", cpuFigure, func(c *perf.Config) { c.Producers, c.InFlight = 100, 1 }},
	{"pipelined", cpuFigure, func(c *perf.Config) { c.Producers, c.InFlight = 4, 500 }},
	{"bulk", cpuFigure, func(c *perf.Config) { c.Size, c.BatchBytes, c.InFlight = 1<<10, 128<<10, 8000 }},
	{"fanout", cpuFigure, func(c *perf.Config) { c.InFlight, c.Subscriptions = 100, 100 }},
	{"single", receiptFigure, func(c *perf.Config) { c.InFlight = 1 }},
	{"steady", endToEndFigure, func(c *perf.Config) { c.Rate = 2000 }},
}

func workloadNames() []string {
	var names []string
	for _, w := range workloads {
		names = append(names, w.name)
	}
	return append(names, footprintName)
}

func workloadNamed(name string) workload {
	return workloads[slices.Index(workloadNames(), name)]
}

// workloadsNamed keeps the usual order, whatever that of the names.
func workloadsNamed(names []string) []workload {
	return slices.DeleteFunc(slices.Clone(workloads), func(w workload) bool { return !slices.Contains(names, w.name) })
}

func (w workload) config() perf.Config {
	cfg := perf.DefaultConfig()
	w.shape(&cfg)
	return cfg
}
