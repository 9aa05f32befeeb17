package main

import (
	"fmt"
	"strings"
)

// tierGoal is the least share of a plain client's rate.
const tierGoal = 0.7

type tierReport struct {
	Machine         machine      `json:"machine"`
	GemingaSettings []string     `json:"gemingaSettings,omitempty"`
	MessageSize     int          `json:"messageSize"`
	Steps           []tierResult `json:"steps"`
}

// A tierResult is one move of a ledger's bytes. Peaks are of resident memory.
type tierResult struct {
	Step             string  `json:"step"`
	LedgerMiB        int     `json:"ledgerMiB"`
	MiBPerSecond     float64 `json:"miBPerSecond"`
	Against          string  `json:"against,omitempty"`
	Ratio            float64 `json:"ratio,omitempty"`
	Met              bool    `json:"met"`
	ServerCPUSeconds float64 `json:"serverCpuSeconds,omitempty"`
	ServerPeakMB     float64 `json:"serverPeakMB,omitempty"`
	CommandPeakMB    float64 `json:"commandPeakMB,omitempty"`
}

// judged compares a result with the earlier one of that name, if there is one.
func (r tierResult) judged(against string, earlier []tierResult) tierResult {
	for _, plain := range earlier {
		if plain.Step == against {
			r.Against, r.Ratio = against, r.MiBPerSecond/plain.MiBPerSecond
			r.Met = r.Ratio >= tierGoal
		}
	}
	return r
}

func (rep *tierReport) text() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s, %d cores, shared by SeaweedFS, the server and the clients. Entries have %d bytes.\n",
		rep.Machine.CPU, rep.Machine.Cores, rep.MessageSize)
	writeConditions(&b, rep.Machine, rep.GemingaSettings)
	writeTable(&b, "Moving one ledger, and the peak of resident memory meanwhile:",
		"Step|Ledger, MiB|MiB/s|Of a plain client's|At least 70%|Server's CPU, s|Server, MB|Command, MB", rep.Steps, tierResult.row)
	return b.String()
}

func (r tierResult) row() string {
	goal := "|"
	if r.Against != "" {
		goal = fmt.Sprintf("%.0f%% of %s|%s", 100*r.Ratio, r.Against, verdict(r.Met))
	}
	ifAny := func(format string, n float64) string {
		if n == 0 {
			return ""
		}
		return fmt.Sprintf(format, n)
	}
	return fmt.Sprintf("%s|%d|%.0f|%s|%s|%s|%s", r.Step, r.LedgerMiB, r.MiBPerSecond, goal,
		ifAny("%.1f", r.ServerCPUSeconds), ifAny("%.0f", r.ServerPeakMB), ifAny("%.0f", r.CommandPeakMB))
}
