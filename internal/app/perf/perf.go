// Package perf puts a load on a message broker and measures it.
//
// Invariants:
//   - A latency runs from when the message was due, not from when it was sent,
//     so a stall counts against every message that it held up.
//   - Messages due in the window are waited for after it. Their latencies
//     count; only what arrived in the window counts towards a rate.
//   - A delivery counts only if this run produced the message.
package perf

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"geminga/internal/base/sleep"
)

const (
	progressInterval = time.Second
	defaultDrain     = 10 * time.Second
	// primeTimeout bounds the wait for a first message through every topic.
	primeTimeout = 5 * time.Minute
	// pollInterval paces the waits for consumers to catch up. Polling keeps
	// signalling off the path of each message.
	pollInterval = time.Millisecond
)

// A Driver speaks one broker's protocol for one run. Its callbacks may be
// called from any goroutine, and do not block.
type Driver interface {
	// Subscribe attaches a consumer, on a connection of its own, to a new
	// subscription on every topic. It delivers and acknowledges until Close.
	Subscribe(ctx context.Context, topics []string, subscription string, deliver func(payload []byte)) error
	// NewProducer opens a producer for the topics on a connection of its own.
	// It calls receipt once for each payload, and is then done with it.
	NewProducer(ctx context.Context, topics []string, receipt func(payload []byte, err error)) (Send, error)
	// Close removes the subscriptions, unless they are to be kept, and closes all connections.
	Close() error
}

// Send starts sending a payload to the topic with the given index.
type Send func(ctx context.Context, topic int, key string, payload []byte)

// Hooks let a caller follow a run. Any may be nil.
type Hooks struct {
	// Progress is called about once a second.
	Progress func(Progress)
	// WindowOpened and WindowClosed bracket the measured window.
	WindowOpened, WindowClosed func()
	// Until ends the window early when it is closed. What was due is still waited for.
	Until <-chan struct{}
}

// run is the state that producers, consumers and the coordinator share.
type run struct {
	cfg  Config
	id   uint64
	fail context.CancelCauseFunc

	// Payloads carry times as offsets from epoch, which is monotonic.
	epoch time.Time
	// Messages are due from start until end.
	start time.Duration
	end   atomic.Int64
	// primed counts the messages that were sent before start.
	primed int64

	sent                       atomic.Int64
	producing                  atomic.Int64
	sendDelay, receipt, arrive *meter
}

func (r *run) now() time.Duration { return time.Since(r.epoch) }

func (r *run) endsAt() time.Duration { return time.Duration(r.end.Load()) }

// Run applies the load through driver, and closes the driver.
//
// If ctx ends after the load has started, the result covers the run so far and
// the error is nil. If a send fails, both the result so far and an error are
// returned. The result is nil if the load never started.
func Run(ctx context.Context, driver Driver, cfg Config, hooks Hooks) (_ *Result, err error) {
	defer func() {
		// When the server is gone, the failure to tidy up is not news.
		if closeErr := driver.Close(); err == nil {
			err = closeErr
		}
	}()
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	runCtx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	r := &run{
		cfg: cfg, id: rand.Uint64(), fail: fail, epoch: time.Now(),
		sendDelay: newMeter(), receipt: newMeter(), arrive: newMeter(),
	}
	producers, err := r.connect(runCtx, driver)
	if err != nil {
		return nil, err
	}

	if cfg.SplitTopics {
		if err := r.prime(runCtx, producers); err != nil {
			return nil, err
		}
	}

	r.start = r.now()
	r.end.Store(math.MaxInt64)
	if cfg.Duration > 0 {
		r.end.Store(int64(r.start + cfg.Warmup + cfg.Duration))
	}
	var running sync.WaitGroup
	r.producing.Store(int64(len(producers)))
	for _, p := range producers {
		running.Go(func() {
			defer r.producing.Add(-1)
			if err := p.produce(runCtx); err != nil {
				fail(err)
			}
		})
	}
	result := r.measure(runCtx, hooks)
	if ctx.Err() == nil {
		err = context.Cause(runCtx)
	}
	fail(errors.New("the run is over"))
	running.Wait()
	return result, err
}

// connect subscribes before it opens producers, so that no message is missed.
func (r *run) connect(ctx context.Context, driver Driver) ([]*producer, error) {
	topics := r.cfg.topicNames()
	for i := range r.cfg.Subscriptions * r.cfg.Consumers {
		subscription := fmt.Sprintf("perf-%08x-%d", uint32(r.id), i/r.cfg.Consumers)
		arrivals := r.arrive.shard(i)
		err := driver.Subscribe(ctx, topics, subscription, func(payload []byte) {
			if due, ok := readStamp(payload, r.id); ok {
				arrivals.record(r.now() - due)
			}
		})
		if err != nil {
			return nil, err
		}
	}
	producers := make([]*producer, r.cfg.Producers)
	for i := range producers {
		p := newProducer(r, i)
		own := topics[:p.topics]
		if r.cfg.SplitTopics {
			topics = topics[p.topics:]
		}
		var err error
		if p.send, err = driver.NewProducer(ctx, own, p.confirmed); err != nil {
			return nil, err
		}
		producers[i] = p
	}
	return producers, nil
}

// prime passes one message through each topic, and leaves it out of every figure.
func (r *run) prime(ctx context.Context, producers []*producer) error {
	ctx, cancel := context.WithTimeoutCause(ctx, primeTimeout, fmt.Errorf("it took over %v", primeTimeout))
	defer cancel()
	var sending sync.WaitGroup
	for _, p := range producers {
		sending.Go(func() { p.touchTopics(ctx) })
	}
	sending.Wait()
	r.drain(ctx, primeTimeout)
	if ctx.Err() != nil {
		return fmt.Errorf("pass a first message through each topic: %w", context.Cause(ctx))
	}
	r.primed = r.sent.Load()
	r.collect(newSample())
	return nil
}

// measure follows the warm-up, the window and the drain.
func (r *run) measure(ctx context.Context, hooks Hooks) *Result {
	if r.cfg.Warmup > 0 {
		warmup := r.watch(ctx, r.start+r.cfg.Warmup, true, hooks.Progress)
		if ctx.Err() != nil {
			result := warmup.result(r.cfg)
			result.WarmupOnly = true
			return r.finish(ctx, result, warmup)
		}
	}
	call(hooks.WindowOpened)
	window := r.watchWindow(ctx, hooks)
	call(hooks.WindowClosed)
	result := window.result(r.cfg)
	result.drain = cmp.Or(r.cfg.Drain, defaultDrain)
	r.drain(ctx, result.drain)
	return r.finish(ctx, result, window)
}

func (r *run) watchWindow(ctx context.Context, hooks Hooks) *sample {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-hooks.Until:
			r.end.Store(int64(min(r.now(), r.endsAt())))
			cancel()
		case <-ctx.Done():
		}
	}()
	return r.watch(ctx, r.endsAt(), false, hooks.Progress)
}

// finish adds the latencies of late arrivals, and counts what never arrived.
func (r *run) finish(ctx context.Context, result *Result, measured *sample) *Result {
	measured.add(r.collect(newSample()))
	result.setLatencies(measured)
	result.Interrupted = ctx.Err() != nil
	result.Unsent = max(0, r.primed+r.due()-r.sent.Load())
	result.Unconfirmed = r.unconfirmed()
	result.Undelivered = max(0, r.undelivered())
	return result
}

func call(hook func()) {
	if hook != nil {
		hook()
	}
}

// watch gathers what happens until the given time, reporting as it goes.
func (r *run) watch(ctx context.Context, until time.Duration, warmup bool, report func(Progress)) *sample {
	total, step := newSample(), newSample()
	opened := r.now()
	for last := opened; last < until && ctx.Err() == nil; {
		sleep.For(ctx, min(progressInterval, until-last))
		now := r.now()
		r.collect(step).elapsed = now - last
		total.add(step)
		if report != nil && ctx.Err() == nil {
			report(step.progress(now-opened, warmup))
		}
		last = now
	}
	return total
}

// collect replaces s with what the meters saw since the last call.
func (r *run) collect(s *sample) *sample {
	r.sendDelay.take(s.sendDelay)
	r.receipt.take(s.receipt)
	r.arrive.take(s.arrive)
	return s
}

func (r *run) drain(ctx context.Context, limit time.Duration) {
	deadline := r.now() + limit
	for r.producing.Load() > 0 || r.unconfirmed() > 0 || r.undelivered() > 0 {
		if r.now() > deadline || !sleep.For(ctx, pollInterval) {
			return
		}
	}
}

// due is the number of messages that the rate has called for so far.
func (r *run) due() int64 {
	return int64((min(r.now(), r.endsAt()) - r.start).Seconds() * r.cfg.Rate)
}

func (r *run) unconfirmed() int64 { return r.sent.Load() - r.receipt.count() }

func (r *run) undelivered() int64 {
	return r.sent.Load()*int64(r.cfg.Subscriptions) - r.arrive.count()
}
