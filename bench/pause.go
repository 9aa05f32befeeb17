package main

import (
	"context"
	"errors"
	"sync"
	"time"

	"geminga/internal/app/perf"
)

// A pauseReading is what a producer met over a stretch of time.
type pauseReading struct {
	LongestPauseSeconds float64 `json:"longestPauseSeconds"`
	Confirmed           int64   `json:"confirmed"`
	Failed              int64   `json:"failed"`
}

// A pauseMeter is a driver that times the gaps between receipts. It counts a
// failed send and hides it from the load, which would otherwise end.
type pauseMeter struct {
	perf.Driver

	mu          sync.Mutex
	lastReceipt time.Time
	reading     pauseReading
}

func (m *pauseMeter) NewProducer(ctx context.Context, topics []string, receipt func([]byte, error)) (perf.Send, error) {
	return m.Driver.NewProducer(ctx, topics, func(payload []byte, err error) {
		m.note(err)
		receipt(payload, nil)
	})
}

func (m *pauseMeter) note(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err != nil {
		m.reading.Failed++
		return
	}
	m.extendPause()
	m.lastReceipt = time.Now()
	m.reading.Confirmed++
}

func (m *pauseMeter) extendPause() {
	m.reading.LongestPauseSeconds = max(m.reading.LongestPauseSeconds, time.Since(m.lastReceipt).Seconds())
}

// take returns what happened since the last take. A pause that has not ended
// counts as far as it has come, and in full in the next reading.
func (m *pauseMeter) take() pauseReading {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.extendPause()
	reading := m.reading
	m.reading = pauseReading{}
	return reading
}

// withPauseMeter runs a load for as long as work takes, which starts after the
// warm-up. The load has no consumer, since one that lagged would hold its producer back.
func withPauseMeter(ctx context.Context, newDriver driverMaker, cfg perf.Config, work func(*pauseMeter) error) error {
	cfg.Subscriptions, cfg.Duration = 0, 0
	driver, err := newDriver(cfg)
	if err != nil {
		return err
	}
	meter := &pauseMeter{Driver: driver, lastReceipt: time.Now()}
	loadCtx, stop := context.WithCancel(ctx)
	defer stop()
	warm, ended := make(chan struct{}), make(chan error, 1)
	go func() {
		_, err := perf.Run(loadCtx, meter, cfg, perf.Hooks{WindowOpened: func() { close(warm) }})
		ended <- err
	}()
	select {
	case <-warm:
	case err := <-ended:
		return errors.Join(err, ctx.Err())
	}
	err = work(meter)
	stop()
	return errors.Join(err, <-ended)
}
