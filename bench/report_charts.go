package main

import (
	"fmt"
	"os"
	"path/filepath"
)

// draw saves the charts for which the report has figures.
func (rep *report) draw(dir string) error {
	charts := rep.charts()
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return fmt.Errorf("make a directory for the charts: %w", err)
	}
	for _, c := range charts {
		if err := os.WriteFile(filepath.Join(dir, c.file), []byte(c.svg()), 0o644); err != nil {
			return fmt.Errorf("save a chart: %w", err)
		}
	}
	logf("charts drawn in %s: %d", dir, len(charts))
	return nil
}

// A column is a figure and its caption.
type column struct {
	figure
	caption string
}

func (rep *report) charts() []chart {
	lone := only(targets, func(t target) bool { return !t.clustered })
	kafkas := only(lone, func(t target) bool { return t.speaks == kafkaName })
	others := only(lone, func(t target) bool { return t.speaks != kafkaName })
	clusters := only(targets, func(t target) bool { return t.clustered })
	speed := []column{{cpuFigure, cpuFigure.name}, {rateFigure, rateFigure.name}}
	const (
		longer  = "Longer is better."
		shorter = "Shorter is better."
	)
	all := []chart{
		{"throughput.svg", "Throughput against Pulsar and NATS", longer, rep.panels(others, speed, "many", "pipelined", "bulk", "fanout", "keyed")},
		{"kafka.svg", "Throughput with Kafka's clients", longer,
			rep.panels(kafkas, speed, "many", "pipelined", "bulk", "fanout", "keyed", producerToolName, consumerToolName)},
		{"replicated.svg", "Three bookies at 3/3/2, with the CPU of all processes", longer, rep.panels(clusters, speed, firstSix...)},
		{"latency.svg", "Latency, in ms", shorter, append(
			rep.panels(lone, []column{{p50Figure, "p50 to the receipt"}, {p99Figure, "p99 to the receipt"}}, "single"),
			rep.panels(lone, []column{{p99Figure, "p99 end to end"}, {p999Figure, "p99.9 end to end"}}, "steady")...)},
		{"catch-up.svg", fmt.Sprintf("Reading a backlog of %d MiB beside a steady load", rep.BacklogMiB), "",
			rep.panels(lone, []column{{readFigure, "MiB read a second"}, {p99Figure, "publish p99, in ms (shorter is better)"}}, catchUpName)},
		{"topics.svg", fmt.Sprintf("A load spread over %d topics", rep.Topics), "",
			rep.panels(lone, []column{{rateFigure, rateFigure.name}, {memoryFigure, "resident MB (shorter is better)"}}, topicsName)},
	}
	for i := range all {
		all[i].subtitle = rep.legend(all[i])
	}
	return only(all, func(c chart) bool { return len(c.panels) > 0 })
}

// legend explains the marks that a chart has.
func (rep *report) legend(c chart) string {
	legend := c.subtitle
	if rep.Rounds > 1 {
		legend += fmt.Sprintf(" Bars are medians of %d rounds; lines run from the lowest to the highest.", rep.Rounds)
	}
	for _, p := range c.panels {
		for _, b := range p.bars {
			if b.target.unsynced {
				return legend + " Hollow bars do not sync."
			}
		}
	}
	return legend
}

// panels has one for each column of each workload that any of the targets ran.
func (rep *report) panels(among []target, columns []column, workloadNames ...string) (panels []panel) {
	for _, name := range workloadNames {
		for _, c := range columns {
			p := panel{title: name + ": " + c.caption}
			for _, t := range among {
				if values := rep.Results.series(t.name, workloadNamed(name), c.figure); values != nil {
					p.bars = append(p.bars, bar{t, spreadOf(values)})
				}
			}
			if len(p.bars) > 0 {
				panels = append(panels, p)
			}
		}
	}
	return panels
}
