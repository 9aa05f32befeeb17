package main

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// text renders the report as aligned Markdown, which reads well in a terminal
// and can be pasted into the docs.
func (rep *report) text() string {
	var b strings.Builder
	m := rep.Machine
	fmt.Fprintf(&b, "%s, %d cores, shared with the load generator. Windows of %v s; rounds: %d.\n", m.CPU, m.Cores, rep.WindowSeconds, rep.Rounds)
	if slices.ContainsFunc(rep.Results, func(r *result) bool { return !strings.HasPrefix(r.Target, gemingaName) }) {
		fmt.Fprintf(&b, "The peers are Pulsar %s, Kafka %s and NATS %s. Each JVM was warmed for %v s.\n",
			rep.PulsarVersion, rep.KafkaVersion, rep.NATSVersion, rep.JVMWarmupSeconds)
	}
	writeConditions(&b, m, rep.GemingaSettings)
	if rep.Limits != nil {
		writeTable(&b, "What the machine allows:", "limit|measured", rep.Limits.rows(), func(row string) string { return row })
	}
	rep.writeResults(&b)
	writeTable(&b, "From launch on an empty directory, then at rest:",
		"target|first receipt s|idle s|MB|% of a core", rep.Footprints, footprint.row)
	rep.writeComparisons(&b)
	writeTable(&b, fmt.Sprintf("Goals, of which %d of %d are met:", len(only(rep.Goals, func(g goal) bool { return g.Met })), len(rep.Goals)),
		"workload|target|goal|measured|verdict", rep.Goals, goal.row)
	for _, failure := range rep.Failures {
		fmt.Fprintf(&b, "\nFAILED: %s\n", failure)
	}
	return b.String()
}

func writeConditions(b *strings.Builder, m machine, settings []string) {
	fmt.Fprintf(b, "The disk syncs 4 KiB in %.2f ms (p99 %.2f) over written blocks, and %.2f ms (p99 %.2f) appending.\n",
		m.SyncOverwriting.P50, m.SyncOverwriting.P99, m.SyncAppending.P50, m.SyncAppending.P99)
	if len(settings) > 0 {
		fmt.Fprintf(b, "geminga ran with %s.\n", strings.Join(settings, ", "))
	}
}

// text leaves out a range that is too narrow to show.
func (s spread) text() string {
	if brief(s.Low) == brief(s.High) {
		return brief(s.Value)
	}
	return fmt.Sprintf("%s (%s–%s)", brief(s.Value), brief(s.Low), brief(s.High))
}

func (l *limits) rows() []string {
	return []string{
		"MiB a second over written blocks, with a sync for each|" + l.Overwriting.text(),
		"the same, appending|" + l.Appending.text(),
		"MiB a second written twice, as by a bookie|" + l.WritePattern.text(),
		"a loopback round trip, in µs|" + l.RoundTripMicros.text(),
		fmt.Sprintf("a bare echo server's CPU µs a request, on %d connections|%s", echoConnections, l.EchoCPUMicros.text()),
	}
}

func (rep *report) writeResults(b *strings.Builder) {
	caption := "Latency is end to end, except for single and producer-perf, where it is to the receipt."
	if slices.ContainsFunc(rep.Results, func(r *result) bool { return r.Workload == topicsName }) {
		caption += fmt.Sprintf(" topics has %d.", rep.Topics)
	}
	writeTable(b, caption, "workload|target|msg/s|CPU µs/msg|cores|generator|others|MB|p50 ms|p99 ms|p99.9 ms|send delay p50, p99",
		only(rep.Results, func(r *result) bool { return r.Workload != catchUpName }), (*result).row)
	writeTable(b, fmt.Sprintf("catch-up, with a backlog of %d MiB:", rep.BacklogMiB),
		"target|read MiB/s|cores|generator|others|publish p99 ms|with no reader",
		only(rep.Results, func(r *result) bool { return r.Workload == catchUpName }), (*result).catchUpRow)
}

func (r *result) row() string {
	sendDelay := ""
	if r.Rounds[0].Load.SendDelay.Samples > 0 {
		sendDelay = fmt.Sprintf("%.2f, %.2f",
			r.median(func(x round) float64 { return x.Load.SendDelay.P50 }),
			r.median(func(x round) float64 { return x.Load.SendDelay.P99 }))
	}
	return fmt.Sprintf("%s|%s|%.0f|%.2f|%s|%s|%s|%s|%s|%s", r.Workload, r.Target, r.PerSecond, r.CPUMicros, r.coreCells(),
		r.cell("%.0f", memoryFigure), r.cell("%.2f", p50Figure), r.cell("%.2f", p99Figure), r.cell("%.2f", p999Figure), sendDelay)
}

func (r *result) catchUpRow() string {
	return strings.Join([]string{r.Target, r.cell("%.0f", readFigure), r.coreCells(), r.cell("%.2f", p99Figure), r.cell("%.2f", p99AloneFigure)}, "|")
}

// cell is empty if the rounds have no such figure.
func (r *result) cell(format string, f figure) string {
	if value := r.median(func(x round) float64 { return f.of(workloadNamed(r.Workload), x) }); value > 0 {
		return fmt.Sprintf(format, value)
	}
	return ""
}

func (r *result) coreCells() string {
	return fmt.Sprintf("%.2f|%.2f|%.2f", r.median(func(x round) float64 { return x.Cores }),
		r.median(func(x round) float64 { return x.GeneratorCores }), r.median(func(x round) float64 { return x.OtherCores }))
}

func (rep *report) writeComparisons(b *strings.Builder) {
	for _, p := range pairings {
		rows := only(rep.Comparisons, func(c comparison) bool { return c.Target == p.ours && c.Peer == p.rival.title })
		names := only([]string{rateFigure.name, cpuFigure.name, p50Figure.name, p99Figure.name, p999Figure.name, readFigure.name, memoryFigure.name},
			func(name string) bool {
				return slices.ContainsFunc(rows, func(c comparison) bool { return c.Ratios[name].Value > 0 })
			})
		writeTable(b, fmt.Sprintf("%s divided by %s, with the range of the rounds:", p.ours, p.rival.title),
			"workload|"+strings.Join(names, "|"), rows, func(c comparison) string { return c.row(names) })
	}
	writeTable(b, "Where a peer wins:", "workload|peer|geminga divided by it",
		only(rep.Comparisons, func(c comparison) bool { return len(c.PeerWins) > 0 }), comparison.lossRow)
}

func (c comparison) row(figureNames []string) string {
	row := c.Workload
	for _, name := range figureNames {
		row += "|"
		if ratio, ok := c.Ratios[name]; ok {
			row += ratio.text()
		}
	}
	return row
}

func (c comparison) lossRow() string {
	var losses []string
	for _, name := range c.PeerWins {
		losses = append(losses, name+" "+brief(c.Ratios[name].Value))
	}
	return c.Workload + "|" + c.Peer + "|" + strings.Join(losses, ", ")
}

func (f footprint) row() string {
	return fmt.Sprintf("%s|%.2f|%.0f|%.0f|%.2f", f.Target, f.FirstReceiptSeconds, f.IdleSeconds, f.IdleResidentMB, f.IdleCPUPercent)
}

func (g goal) row() string {
	return strings.Join([]string{g.Workload, g.Target, g.Goal, g.text(), strings.TrimSuffix(verdict(g.Met)+": "+g.Note, ": ")}, "|")
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "MISSED"
}

// writeTable takes a header and rows whose cells are separated by "|". It
// writes nothing if there are no items.
func writeTable[T any](b *strings.Builder, caption, header string, items []T, row func(T) string) {
	if len(items) == 0 {
		return
	}
	columns := strings.Split(header, "|")
	rule := make([]string, len(columns))
	rows := [][]string{columns, rule}
	for _, item := range items {
		rows = append(rows, strings.Split(row(item), "|"))
	}
	for _, cells := range rows {
		for i, cell := range cells {
			rule[i] = strings.Repeat("-", max(len(rule[i]), utf8.RuneCountInString(cell)))
		}
	}
	fmt.Fprintf(b, "\n%s\n\n", caption)
	for _, cells := range rows {
		for i, cell := range cells {
			fmt.Fprintf(b, "| %-*s ", len(rule[i]), cell)
		}
		b.WriteString("|\n")
	}
}
