package main

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// text renders the report as aligned Markdown, which reads well in a terminal
// and can be pasted into the docs.
func (rep *report) text() string {
	var b strings.Builder
	m := rep.Machine
	fmt.Fprintf(&b, "%s, %d cores, shared with the load generator. Pulsar %s. Windows of %v s; rounds: %d.\n",
		m.CPU, m.Cores, rep.PulsarVersion, rep.WindowSeconds, rep.Rounds)
	writeConditions(&b, m, rep.GemingaSettings)
	rep.Results.write(&b)
	writeTable(&b, "geminga divided by the better Pulsar, figure by figure:",
		"workload|msg/s|CPU/msg|p50|p99", rep.Comparisons, comparison.row)
	writeTable(&b, "From launch on an empty directory, then at rest:",
		"target|first receipt s|idle s|MB|% of a core", rep.Footprints, footprint.row)
	writeTable(&b, "Goals:", "workload|goal|measured|verdict", rep.Goals, goal.row)
	return b.String()
}

func writeConditions(b *strings.Builder, m machine, settings []string) {
	fmt.Fprintf(b, "The disk syncs 4 KiB in %.2f ms (p99 %.2f) over written blocks, and %.2f ms (p99 %.2f) appending.\n",
		m.SyncOverwriting.P50, m.SyncOverwriting.P99, m.SyncAppending.P50, m.SyncAppending.P99)
	if len(settings) > 0 {
		fmt.Fprintf(b, "geminga ran with %s.\n", strings.Join(settings, ", "))
	}
}

func (rs results) write(b *strings.Builder) {
	writeTable(b, "Latency is end to end, except for single, where it is to the receipt.",
		"workload|target|msg/s|CPU µs/msg|cores|MB|p50 ms|p99 ms|send delay p50, p99", rs, (*result).row)
}

func (r *result) row() string {
	sendDelay := ""
	if r.Rounds[0].Load.SendDelay.Samples > 0 {
		sendDelay = fmt.Sprintf("%.2f, %.2f",
			r.median(func(x round) float64 { return x.Load.SendDelay.P50 }),
			r.median(func(x round) float64 { return x.Load.SendDelay.P99 }))
	}
	return fmt.Sprintf("%s|%s|%.0f|%.2f|%.2f|%.0f|%.2f|%.2f|%s", r.Workload, r.Target, r.PerSecond, r.CPUMicros,
		r.median(func(x round) float64 { return x.Cores }),
		r.median(func(x round) float64 { return x.ResidentMB }), r.P50, r.P99, sendDelay)
}

func (c comparison) row() string {
	return fmt.Sprintf("%s|%.2f|%.2f|%.2f|%.2f", c.Workload, c.PerSecond, c.CPU, c.P50, c.P99)
}

func (f footprint) row() string {
	return fmt.Sprintf("%s|%.2f|%.0f|%.0f|%.2f", f.Target, f.FirstReceiptSeconds, f.IdleSeconds, f.IdleResidentMB, f.IdleCPUPercent)
}

func (g goal) row() string {
	return fmt.Sprintf("%s|%s|%.2f|%s", g.Workload, g.Goal, g.Value, verdict(g.Met))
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
