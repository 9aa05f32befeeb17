package main

import (
	"slices"

	"geminga/internal/app/perf"
)

// These are chosen like workloads, and put no load on a server.
const (
	footprintName = "footprint"
	limitsName    = "limits"
)

// The workloads that are each measured in a way of their own.
const (
	catchUpName      = "catch-up"
	topicsName       = "topics"
	producerToolName = "producer-perf"
	consumerToolName = "consumer-perf"
)

// A workload is a load, and what to read from it.
type workload struct {
	name   string
	traits trait
	// shape changes a load of unbatched 128-byte messages, with one producer,
	// one topic and one Shared subscription.
	shape func(*perf.Config)
}

type trait int

const (
	// saturating loads keep many messages in flight, so their latency is mostly queueing.
	saturating trait = 1 << iota
	// toReceipt loads are timed to the receipt, and the others end to end.
	toReceipt
	// onClusters loads also run on three bookies.
	onClusters
	// byKafkaTool loads come from Kafka's own tools. Their shape only warms a server.
	byKafkaTool
)

var workloads = []workload{
	{"many", saturating | onClusters, func(c *perf.Config) { c.Producers, c.InFlight = 100, 1 }},
	{"pipelined", saturating | onClusters, shapePipelined},
	{"bulk", saturating | onClusters, shapeBulk},
	{"fanout", saturating | onClusters, func(c *perf.Config) { c.InFlight, c.Subscriptions = 100, 100 }},
	{"single", toReceipt, func(c *perf.Config) { c.InFlight = 1 }},
	{"steady", 0, shapeSteady},
	{"keyed", saturating, func(c *perf.Config) {
		shapePipelined(c)
		c.Keys, c.Consumers, c.SubscriptionType = 10_000, 20, "key_shared"
	}},
	{catchUpName, toReceipt, shapeSteady},
	{topicsName, saturating, func(c *perf.Config) {
		shapePipelined(c)
		c.Topics, c.SplitTopics = defaultTopics, true
	}},
	{producerToolName, saturating | toReceipt | byKafkaTool, shapeBulk},
	{consumerToolName, saturating | byKafkaTool, shapeBulk},
}

// The sizes that the goals speak of.
const defaultTopics, defaultBacklogMiB = 10_000, 4096

// firstSix are the workloads that every client can apply alike.
var firstSix = workloadNames()[:6:6]

func shapePipelined(c *perf.Config) { c.Producers, c.InFlight = 4, 500 }
func shapeBulk(c *perf.Config)      { c.Size, c.BatchBytes, c.InFlight = 1<<10, 128<<10, 8000 }
func shapeSteady(c *perf.Config)    { c.Rate = 2000 }

func workloadNames() []string {
	var names []string
	for _, w := range workloads {
		names = append(names, w.name)
	}
	return append(names, footprintName, limitsName)
}

func workloadNamed(name string) workload {
	return workloads[slices.Index(workloadNames(), name)]
}

// workloadsNamed keeps the usual order, whatever that of the names.
func workloadsNamed(names []string) []workload {
	return only(workloads, func(w workload) bool { return slices.Contains(names, w.name) })
}

func (w workload) is(t trait) bool { return w.traits&t != 0 }

func (w workload) config() perf.Config {
	cfg := perf.DefaultConfig()
	w.shape(&cfg)
	return cfg
}

// latency is the one that is reported for the workload.
func (w workload) latency(r round) perf.Latency {
	if w.is(toReceipt) {
		return r.Load.Receipt
	}
	return r.Load.EndToEnd
}

// only returns a copy of the items that pass a test.
func only[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}
