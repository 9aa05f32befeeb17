package main

import (
	"fmt"
	"slices"
	"strings"
)

type storageReport struct {
	Machine         machine  `json:"machine"`
	GemingaSettings []string `json:"gemingaSettings,omitempty"`
	WindowSeconds   float64  `json:"windowSeconds"`
	JournalDir      string   `json:"journalDir,omitempty"`

	Writes  []writeResult   `json:"writes"`
	CatchUp []catchUpResult `json:"catchUp"`
	Faults  []faultResult   `json:"faults"`
}

func (rep *storageReport) text() string {
	var b strings.Builder
	disks := "Journals and ledgers are in separate directories of one disk."
	if rep.JournalDir != "" {
		disks = "Journals are under --journal-dir, whose disk is the one timed."
	}
	fmt.Fprintf(&b, "%s, %d cores, shared by all nodes and the load generator. Windows of %v s.\n%s\n",
		rep.Machine.CPU, rep.Machine.Cores, rep.WindowSeconds, disks)
	writeConditions(&b, rep.Machine, rep.GemingaSettings)

	isLoaded := func(r writeResult) bool { return workloadNamed(r.Workload).is(saturating) }
	isLone := func(r writeResult) bool { return !isLoaded(r) }
	writeTable(&b, "One message at a time, in ms:",
		"Quorums|Mean journal sync|Mean confirmed add|Above the sync|Receipt p50|Receipt p99",
		slices.DeleteFunc(slices.Clone(rep.Writes), isLoaded), writeResult.latencyRow)
	writeTable(&b, "Under load, with the CPU of all nodes:",
		"Workload|Quorums|Messages a second|MiB/s|CPU µs a message|Broker|Bookies|Mean journal sync ms|End to end p99 ms",
		slices.DeleteFunc(slices.Clone(rep.Writes), isLone), writeResult.throughputRow)
	if len(rep.CatchUp) > 0 {
		writeTable(&b, fmt.Sprintf("`steady` at %v on a topic with a backlog of %d MiB. The goal is no journal read and no tail miss.",
			catchUpLayout.quorums, rep.CatchUp[0].BacklogMiB),
			"Catch-up reader|Publish p50 ms|Publish p99 ms|Send delay p99 ms|Entry log reads|Journal reads|Tail misses|Goal",
			rep.CatchUp, catchUpResult.row)
	}
	writeTable(&b, "`steady` when a bookie of its ensemble fails:",
		"Quorums|Bookies|Fault|Longest pause ms|Before the fault|Failed sends|Ensemble changes|Repair reports 0|Goal",
		rep.Faults, faultResult.row)
	return b.String()
}

func (r writeResult) latencyRow() string {
	return fmt.Sprintf("%s|%.3f|%.3f|%.3f|%.2f|%.2f",
		r.Quorums, r.SyncMillis, r.ConfirmMillis, r.ConfirmMillis-r.SyncMillis, r.Load.Receipt.P50, r.Load.Receipt.P99)
}

func (r writeResult) throughputRow() string {
	cpuOf := func(role string) (micros float64) {
		for name, spent := range r.NodeCPUMicros {
			if strings.HasPrefix(name, role) {
				micros += spent
			}
		}
		return micros
	}
	return fmt.Sprintf("`%s`|%s|%.0f|%.1f|%.1f|%.1f|%.1f|%.2f|%.0f", r.Workload, r.Quorums, r.Load.Consumed.PerSecond,
		r.Load.Consumed.MiBPerSecond, r.CPUMicros, cpuOf("broker"), cpuOf("bookie"), r.SyncMillis, r.Load.EndToEnd.P99)
}

func (r catchUpResult) row() string {
	reader := "none"
	if r.WithReader {
		reader = fmt.Sprintf("%.0f MiB/s", r.ReaderMiBPerSecond)
	}
	return fmt.Sprintf("%s|%.2f|%.2f|%.2f|%d|%d|%d|%s", reader, r.Load.Receipt.P50, r.Load.Receipt.P99, r.Load.SendDelay.P99,
		r.EntryLogReads, r.JournalReads, r.TailMisses, verdict(r.Met))
}

func (r faultResult) row() string {
	since := "the fault"
	if r.BroughtBack {
		since = "its return"
	}
	return fmt.Sprintf("%s|%d|%s|%.0f|%.0f|%d|%d|%.1f s after %s|under %v s: %s", r.Quorums, r.Bookies, r.Fault,
		1000*r.Disturbed.LongestPauseSeconds, 1000*r.Calm.LongestPauseSeconds, r.Disturbed.Failed, r.EnsembleChanges,
		r.RepairSeconds, since, r.GoalSeconds, verdict(r.Met))
}
