package main

import (
	"fmt"
	"strings"
)

type peerReport struct {
	Machine         machine  `json:"machine"`
	Peer            string   `json:"peer"`
	GemingaSettings []string `json:"gemingaSettings,omitempty"`
	WindowSeconds   float64  `json:"windowSeconds"`
	Rounds          int      `json:"rounds"`

	Results     results          `json:"results"`
	Comparisons []peerComparison `json:"comparisons"`
	Goals       []goal           `json:"goals"`
}

type peerComparison struct {
	Target string `json:"target"`
	comparison
}

// conclude derives comparisons and goals from the workloads that both sides ran.
func (rep *peerReport) conclude(p peer) {
	for _, t := range p.targets[1:] {
		for _, w := range workloads {
			ours, theirs := rep.Results.of(gemingaName, w), rep.Results.of(t.name, w)
			if ours == nil || theirs == nil {
				continue
			}
			c := ours.over(theirs)
			rep.Comparisons = append(rep.Comparisons, peerComparison{t.name, c})
			// A paced load gives every server the same throughput.
			if t.name == p.rival && w.config().Rate == 0 {
				rep.Goals = append(rep.Goals, goal{w.name, fmt.Sprintf("messages a second at least 1.0 of %s's", t.name), c.PerSecond, c.PerSecond >= 1})
			}
		}
	}
}

func (rep *peerReport) text() string {
	var b strings.Builder
	m := rep.Machine
	fmt.Fprintf(&b, "%s, %d cores, shared with the load generator. %s. Windows of %v s; rounds: %d.\n",
		m.CPU, m.Cores, rep.Peer, rep.WindowSeconds, rep.Rounds)
	writeConditions(&b, m, rep.GemingaSettings)
	rep.Results.write(&b)
	writeTable(&b, "geminga divided by each target, figure by figure:", "target|workload|msg/s|CPU/msg|p50|p99",
		rep.Comparisons, func(c peerComparison) string { return c.Target + "|" + c.row() })
	writeTable(&b, "Goals:", "workload|goal|measured|verdict", rep.Goals, goal.row)
	return b.String()
}
