package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"geminga/internal/app/perf"
)

// A footprint is what a server costs to start and to leave running.
type footprint struct {
	Target              string  `json:"target"`
	FirstReceiptSeconds float64 `json:"firstReceiptSeconds"`
	IdleSeconds         float64 `json:"idleSeconds"`
	IdleResidentMB      float64 `json:"idleResidentMB"`
	IdleCPUPercent      float64 `json:"idleCPUPercent"` // of one core
}

// footprintTargets are the first lone server of each product, since settings
// that tune a loaded server change nothing at rest.
func footprintTargets(chosen []target) (picked []target) {
	for _, t := range chosen {
		if !t.clustered && !slices.ContainsFunc(picked, func(other target) bool { return other.product == t.product }) {
			picked = append(picked, t)
		}
	}
	return picked
}

// measureFootprints starts the servers one after another, and lets them rest together.
func (b *bench) measureFootprints(ctx context.Context, chosen []target) {
	var resting []*deployment
	toReceipt := map[string]time.Duration{}
	for _, t := range footprintTargets(chosen) {
		b.attempt(ctx, b.deploy(ctx, t), workload{name: footprintName}, func(d *deployment) error {
			confirmed, err := firstReceipt(ctx, d.servers[0])
			if err == nil {
				resting, toReceipt[d.name] = append(resting, d), confirmed.Sub(d.servers[0].launched)
			}
			return err
		})
	}
	before := make([]usageMark, len(resting))
	for i, d := range resting {
		before[i] = markUsage(d.servers)
	}
	b.logf("resting for %v", b.idle)
	if sleep(ctx, b.idle) != nil {
		return
	}
	for i, d := range resting {
		b.attempt(ctx, d, workload{name: footprintName}, func(d *deployment) error {
			after := markUsage(d.servers)
			if err := errors.Join(before[i].err, after.err); err != nil {
				return err
			}
			b.report.Footprints = append(b.report.Footprints, footprint{
				Target: d.name, FirstReceiptSeconds: toReceipt[d.name].Seconds(), IdleSeconds: b.idle.Seconds(), IdleResidentMB: after.residentMB,
				IdleCPUPercent: 100 * (sum(after.servers) - sum(before[i].servers)).Seconds() / b.idle.Seconds(),
			})
			return nil
		})
	}
}

// firstReceipt sends one message, and returns when it was confirmed.
func firstReceipt(ctx context.Context, s *server) (_ time.Time, err error) {
	cfg := perf.DefaultConfig()
	cfg.Topic = footprintName
	driver, err := s.newDriver(cfg)
	if err != nil {
		return time.Time{}, err
	}
	defer func() { err = errors.Join(err, driver.Close()) }()
	receipt := make(chan error, 1)
	send, err := driver.NewProducer(ctx, []string{footprintName}, func(_ []byte, err error) { receipt <- err })
	if err != nil {
		return time.Time{}, err
	}
	send(ctx, 0, "", make([]byte, cfg.Size))
	select {
	case err = <-receipt:
	case <-ctx.Done():
		err = ctx.Err()
	}
	return time.Now(), err
}
