package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"geminga/internal/app/perf"
)

// A catchUpReading is what a round of catch-up adds to the steady load beside the reader.
type catchUpReading struct {
	MiBPerSecond float64 `json:"readMiBPerSecond"`
	// Alone is the latency to the receipt in the window before, with no reader.
	Alone perf.Latency `json:"receiptAlone"`
}

// measureCatchUp applies the steady load to a topic with a backlog: first for a
// window, then for as long as a new subscription takes to read the backlog.
func (b *bench) measureCatchUp(ctx context.Context, d *deployment, w workload) (round, error) {
	cfg := b.load(w, b.warmup, b.window)
	count := int64(b.backlogMiB) << 20 / backlogMessageSize
	if d.backlogTopic == "" {
		b.logf("%s: writing a backlog of %d MiB", d.name, b.backlogMiB)
		d.backlogTopic = cfg.Topic
		if err := retain(ctx, d.newDriver, cfg.Topic); err != nil {
			return round{}, err
		}
		if err := writeBacklog(ctx, d.newDriver, cfg.Topic, count, backlogMessageSize); err != nil {
			return round{}, err
		}
		b.settle(ctx)
	}
	cfg.Topic, cfg.KeepSubscriptions = d.backlogTopic, true
	alone, err := apply(ctx, d.newDriver, cfg, perf.Hooks{})
	if err != nil {
		return round{}, err
	}
	syncAll() // Only clean pages can be evicted.
	if err := evictFromPageCache(d.dir); err != nil {
		return round{}, fmt.Errorf("evict the backlog from the page cache: %w", err)
	}

	var (
		reading errgroup.Group
		took    time.Duration
	)
	readCtx, stopReading := context.WithCancel(ctx)
	defer stopReading()
	cfg.Duration = 0
	got, err := b.measureLoad(ctx, d.profileLabel(w), cfg, perf.Hooks{Until: readCtx.Done(), WindowOpened: func() {
		reading.Go(func() (err error) {
			took, err = replay(readCtx, d.newDriver, cfg.Topic, count, backlogMessageSize, stopReading)
			return err
		})
	}}, d.newDriver, d.servers)
	stopReading()
	if err := errors.Join(reading.Wait(), err); err != nil {
		return round{}, err
	}
	got.CatchUp = &catchUpReading{MiBPerSecond: float64(b.backlogMiB) / took.Seconds(), Alone: alone.Receipt}
	return got, nil
}

// retain creates a topic with a subscription that nobody reads.
func retain(ctx context.Context, newDriver driverMaker, topic string) error {
	cfg := perf.DefaultConfig()
	cfg.Topic, cfg.KeepSubscriptions = topic, true
	driver, err := newDriver(cfg)
	if err != nil {
		return err
	}
	return errors.Join(driver.Subscribe(ctx, []string{topic}, "retain", func([]byte) {}), driver.Close())
}

// replay has a new subscription take count messages of one size from a topic's
// start. It returns the time from the first to the last, which leaves out that
// of joining a group. It calls ended, whatever happens, before it closes the client.
func replay(ctx context.Context, newDriver driverMaker, topic string, count int64, size int, ended func()) (_ time.Duration, err error) {
	cfg := perf.DefaultConfig()
	cfg.Topic, cfg.FromStart, cfg.KeepSubscriptions = topic, true, true
	driver, err := newDriver(cfg)
	if err != nil {
		ended()
		return 0, err
	}
	defer func() {
		ended()
		err = errors.Join(err, driver.Close())
	}()
	var got atomic.Int64
	first, last := make(chan time.Time, 1), make(chan time.Time, 1)
	err = driver.Subscribe(ctx, []string{topic}, fmt.Sprintf("replay-%08x", rand.Uint32()), func(payload []byte) {
		if len(payload) != size {
			return
		}
		n := got.Add(1)
		if n == 1 {
			first <- time.Now()
		}
		if n == count {
			last <- time.Now()
		}
	})
	if err != nil {
		return 0, err
	}
	for before := int64(0); ; before = got.Load() {
		select {
		case end := <-last:
			return end.Sub(<-first), nil
		case <-ctx.Done():
			return 0, ctx.Err()
		case <-time.After(readTimeout):
			if got.Load() == before {
				return 0, fmt.Errorf("read %d of %d confirmed messages, and then none for %v", before, count, readTimeout)
			}
		}
	}
}
