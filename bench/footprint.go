package main

import (
	"context"
	"errors"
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

	product string
}

// measureFootprint takes a server that has only just become ready.
func measureFootprint(ctx context.Context, t target, s *server, idle time.Duration) (footprint, error) {
	confirmed, err := firstReceipt(ctx, s)
	if err != nil {
		return footprint{}, err
	}
	f := footprint{
		Target: t.name, product: t.product,
		FirstReceiptSeconds: confirmed.Sub(s.launched).Seconds(), IdleSeconds: idle.Seconds(),
	}
	logf("%s: first receipt after %.3f s; idling for %v", t.name, f.FirstReceiptSeconds, idle)
	before, err := s.cpuTime()
	if err != nil {
		return f, err
	}
	if err := sleep(ctx, idle); err != nil {
		return f, err
	}
	after, err := s.cpuTime()
	if err != nil {
		return f, err
	}
	f.IdleCPUPercent = 100 * (after - before).Seconds() / idle.Seconds()
	f.IdleResidentMB, err = s.residentMB()
	return f, err
}

// firstReceipt sends one message, and returns when it was confirmed.
func firstReceipt(ctx context.Context, s *server) (_ time.Time, err error) {
	cfg := perf.DefaultConfig()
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
