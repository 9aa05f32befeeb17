package main

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

type brokersReport struct {
	Machine         machine        `json:"machine"`
	GemingaSettings []string       `json:"gemingaSettings,omitempty"`
	Partitions      int            `json:"partitions"`
	IntervalMillis  float64        `json:"intervalMs"`
	Cases           []brokerResult `json:"cases"`
}

// A brokerResult is what the clients met in one case.
type brokerResult struct {
	Part   string `json:"part"`
	Case   string `json:"case"`
	Events int    `json:"events"`
	// Calm is Receipts for the windows before the first event.
	Calm           pauses `json:"calm"`
	Receipts       pauses `json:"receipts"`
	Deliveries     pauses `json:"deliveries"`
	Disconnections int64  `json:"disconnections"`
	BackOffs       int64  `json:"backOffs"`
	Sends          tally  `json:"sends"`
	Goal           string `json:"goal"`
	Met            bool   `json:"met"`
}

// pauses sums up each partition's longest pause in each stretch, in milliseconds.
type pauses struct {
	P50     float64 `json:"p50Ms"`
	P99     float64 `json:"p99Ms"`
	Longest float64 `json:"longestMs"`
}

func pausesOf(diaries []*diary, stretches []stretch) (receipts, deliveries pauses) {
	var ofReceipts, ofDeliveries []time.Duration
	for _, d := range diaries {
		for _, s := range stretches {
			receipt, delivery := d.longestGaps(s)
			ofReceipts, ofDeliveries = append(ofReceipts, receipt), append(ofDeliveries, delivery)
		}
	}
	return summarize(ofReceipts), summarize(ofDeliveries)
}

func summarize(gaps []time.Duration) pauses {
	slices.Sort(gaps)
	percentile := func(p int) float64 { return millis(gaps[(len(gaps)*p+99)/100-1]) }
	return pauses{P50: percentile(50), P99: percentile(99), Longest: percentile(100)}
}

func millis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func (rep *brokersReport) text() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s, %d cores, shared by all nodes and the clients. %d partitions, each sent a message every %v ms.\n",
		rep.Machine.CPU, rep.Machine.Cores, rep.Partitions, rep.IntervalMillis)
	writeConditions(&b, rep.Machine, rep.GemingaSettings)
	writeTable(&b, "Each partition's longest pause between two receipts around each event, in ms:",
		"Case|Events|p50|p99|Longest|Calm p99|Calm longest|Longest between deliveries|Goal", rep.Cases, brokerResult.pauseRow)
	writeTable(&b, "What became of the sends, and of the producers and consumers:",
		"Case|Sent|Failed|Lost|Doubled|Reordered|Disconnections|Back-offs", rep.Cases, brokerResult.sendsRow)
	return b.String()
}

func (r brokerResult) pauseRow() string {
	return fmt.Sprintf("%s|%d|%.0f|%.0f|%.0f|%.0f|%.0f|%.0f|%s: %s", r.Case, r.Events, r.Receipts.P50, r.Receipts.P99, r.Receipts.Longest,
		r.Calm.P99, r.Calm.Longest, r.Deliveries.Longest, r.Goal, verdict(r.Met))
}

func (r brokerResult) sendsRow() string {
	s := r.Sends
	return fmt.Sprintf("%s|%d|%d|%d|%d|%d|%d|%d", r.Case, s.Sent, s.Failed, s.Lost, s.Doubled, s.Reordered, r.Disconnections, r.BackOffs)
}
