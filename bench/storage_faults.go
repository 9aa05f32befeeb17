package main

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// calmTime is how long the load is watched before a fault.
const calmTime = time.Second

var faultLayouts = []layout{
	{brokers: 1, bookies: 3, quorums: defaultQuorums},
	{brokers: 1, bookies: 4, quorums: defaultQuorums},
	{brokers: 1, bookies: 3, quorums: quorums{2, 2, 2}},
}

// A bookieFault has a goal for the pause that it causes.
type bookieFault struct {
	fault
	maxPause time.Duration
}

var bookieFaults = []bookieFault{{killed, time.Second}, {frozen, 3 * time.Second}}

// A faultResult is what a steady producer met when a bookie of its ensemble failed.
type faultResult struct {
	Fault   string `json:"fault"`
	Quorums string `json:"quorums"`
	Bookies int    `json:"bookies"`
	// Calm is from before the fault, and Disturbed from then until repair has finished.
	Calm            pauseReading `json:"calm"`
	Disturbed       pauseReading `json:"disturbed"`
	GoalSeconds     float64      `json:"goalSeconds"`
	EnsembleChanges int64        `json:"ensembleChanges"`
	// RepairSeconds runs from the fault, or from the bookie's return if it was brought back.
	RepairSeconds float64 `json:"repairSeconds"`
	BroughtBack   bool    `json:"broughtBack"`
	Met           bool    `json:"met"`
}

func (s *storageSuite) measureFault(ctx context.Context, c *cluster, l layout, f bookieFault) error {
	r := faultResult{
		Fault: f.name, Quorums: l.quorums.String(), Bookies: l.bookies, GoalSeconds: f.maxPause.Seconds(),
		BroughtBack: l.bookies == l.quorums.ensemble, // With no spare, nothing else lets repair finish.
	}
	cfg := s.load(workloadNamed("steady"), s.warmup, 0)
	if err := c.createRetained(ctx, cfg.Topic); err != nil {
		return err
	}
	var warmup pauseReading
	err := withPauseMeter(ctx, c.newDriver, cfg, func(meter *pauseMeter) error {
		warmup = meter.take()
		if err := sleep(ctx, calmTime); err != nil {
			return err
		}
		r.Calm = meter.take()
		victim, err := chooseVictim(ctx, c, warmup.Confirmed+r.Calm.Confirmed)
		if err != nil {
			return err
		}
		moved, err := increaseDuring(ctx, c.brokers, func() error {
			repair, err := s.disturb(ctx, c, victim, f.fault, r.BroughtBack)
			r.Disturbed, r.RepairSeconds = meter.take(), repair.Seconds()
			return err
		})
		if err != nil {
			return err
		}
		r.EnsembleChanges = int64(moved.of(ensembleChanges))
		return moved.err
	})
	if err != nil {
		return err
	}
	r.Met = r.Disturbed.LongestPauseSeconds < r.GoalSeconds && r.Disturbed.Failed == 0
	s.report.Faults = append(s.report.Faults, r)
	confirmed := warmup.Confirmed + r.Calm.Confirmed + r.Disturbed.Confirmed
	return readFromStart(ctx, c.serviceURL(), cfg.Topic, confirmed, func(int) {})
}

// chooseVictim returns a bookie that has stored most of the cluster's only load,
// and so is in its ensemble. It spares the auditor, so that every run's repair
// has the same steps.
func chooseVictim(ctx context.Context, c *cluster, confirmed int64) (*node, error) {
	status, err := c.repairStatus(ctx)
	if err != nil {
		return nil, err
	}
	for _, n := range c.bookies {
		stored, err := scrape(ctx, n)
		if err != nil {
			return nil, err
		}
		if confirmed > 0 && stored[entriesWritten] > float64(confirmed)/2 && n.name != status.Auditor {
			return n, nil
		}
	}
	return nil, errors.New("no bookie but the auditor has stored the producer's messages, so there is none to take away")
}

// disturb injects a fault and returns how long repair took. It lasts for at least a window.
func (s *storageSuite) disturb(ctx context.Context, c *cluster, victim *node, f fault, bringBack bool) (time.Duration, error) {
	from := time.Now()
	windowEnd := from.Add(s.window)
	if err := f.inject(ctx, victim); err != nil {
		return 0, fmt.Errorf("take %s away: %w", victim.name, err)
	}
	if bringBack {
		if err := sleep(ctx, time.Until(windowEnd)); err != nil {
			return 0, err
		}
		from = time.Now()
		if err := f.undo(ctx, victim); err != nil {
			return 0, fmt.Errorf("bring %s back: %w", victim.name, err)
		}
	}
	if err := c.awaitRepair(ctx); err != nil {
		return 0, err
	}
	repair := time.Since(from)
	return repair, sleep(ctx, time.Until(windowEnd))
}
