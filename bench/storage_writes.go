package main

import (
	"context"
	"fmt"
)

// A writeCase is a cluster and the workloads that run on it.
type writeCase struct {
	layout
	workloads []string
}

var writeCases = []writeCase{
	{layout{brokers: 1, bookies: 1, quorums: quorums{1, 1, 1}}, []string{"single"}},
	{layout{brokers: 1, bookies: 3, quorums: defaultQuorums}, []string{"single", "pipelined", "bulk"}},
}

// A writeResult is what a workload costs on a healthy cluster.
type writeResult struct {
	Workload string `json:"workload"`
	Quorums  string `json:"quorums"`
	round
	// These are means from the nodes' histograms, over the warm-up and the window.
	SyncMillis    float64 `json:"journalSyncMeanMs"`
	ConfirmMillis float64 `json:"confirmedAddMeanMs"`
}

func (s *storageSuite) measureWrites(ctx context.Context, c *cluster, w writeCase) error {
	for _, name := range w.workloads {
		r := writeResult{Workload: name, Quorums: w.quorums.String()}
		moved, err := increaseDuring(ctx, c.nodes(), func() (err error) {
			r.round, err = s.measure(ctx, workloadNamed(name), c.newDriver, c.servers()...)
			return err
		})
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		r.SyncMillis, r.ConfirmMillis = moved.meanMillis(journalSyncs), moved.meanMillis(confirmations)
		if moved.err != nil {
			return moved.err
		}
		s.report.Writes = append(s.report.Writes, r)
	}
	return nil
}
