package perf

import (
	"bytes"
	"context"
	"errors"
	"math"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// fakeBroker serves one message at a time, in simulated time.
type fakeBroker struct {
	// serve is called for the nth message. It takes as long as the broker
	// would, and says whether subscriptions get the message.
	serve func(n int) (deliver bool, err error)

	consumers []func([]byte)
	queue     chan func(n int)
	serving   sync.WaitGroup
	topics    map[int]int
}

func newFakeBroker(serve func(n int) (bool, error)) *fakeBroker {
	b := &fakeBroker{serve: serve, queue: make(chan func(int), 10_000), topics: map[int]int{}}
	b.serving.Go(func() {
		n := 0
		for work := range b.queue {
			work(n)
			n++
		}
	})
	return b
}

func (b *fakeBroker) Subscribe(_ context.Context, _ []string, _ string, deliver func([]byte)) error {
	b.consumers = append(b.consumers, deliver)
	return nil
}

func (b *fakeBroker) NewProducer(_ context.Context, _ []string, receipt func([]byte, error)) (Send, error) {
	return func(_ context.Context, topic int, _ string, payload []byte) {
		b.queue <- func(n int) {
			b.topics[topic]++
			deliver, err := b.serve(n)
			for _, consumer := range b.consumers {
				consumer(bytes.Repeat([]byte("someone else's "), 2))
				if deliver {
					consumer(payload)
				}
			}
			receipt(payload, err)
		}
	}, nil
}

func (b *fakeBroker) Close() error {
	close(b.queue)
	b.serving.Wait()
	return nil
}

// stallOn takes a millisecond for each message but the given one.
func stallOn(slow int, stall time.Duration) func(int) (bool, error) {
	return func(n int) (bool, error) {
		if n == slow {
			time.Sleep(stall)
		} else {
			time.Sleep(time.Millisecond)
		}
		return true, nil
	}
}

// paced has 100 messages due, a tenth of a second apart.
func paced() Config {
	cfg := DefaultConfig()
	cfg.Rate, cfg.InFlight, cfg.Warmup = 10, 1, 0
	return cfg
}

func mustRun(ctx context.Context, t *testing.T, b *fakeBroker, cfg Config) *Result {
	t.Helper()
	result, err := Run(ctx, b, cfg, Hooks{})
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func near(t *testing.T, what string, got, want float64) {
	t.Helper()
	if math.Abs(got-want) > want/100 {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

func TestStallCountsAgainstEveryMessageItHeldUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		result := mustRun(t.Context(), t, newFakeBroker(stallOn(20, 3*time.Second)), paced())
		// Timed from its send, only one message was slow. From when they were
		// due, thirty were, and the eleventh slowest waited two seconds.
		near(t, "p50", result.Receipt.P50, 1)
		near(t, "p90", result.Receipt.P90, 2010)
		near(t, "end-to-end p90", result.EndToEnd.P90, 2010)
		near(t, "send delay p90", result.SendDelay.P90, 1910)
	})
}

func TestStallPastTheWindowCountsInLatencyButNotInRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		result := mustRun(t.Context(), t, newFakeBroker(stallOn(90, 5*time.Second)), paced())
		near(t, "rate", result.Consumed.PerSecond, 9)
		near(t, "samples", float64(result.EndToEnd.Samples), 100)
		near(t, "max", result.EndToEnd.Max, 5000)
		if err := result.Shortfall(); err != nil {
			t.Error(err)
		}
	})
}

func TestWarmupIsNotMeasured(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := paced()
		cfg.Warmup, cfg.Duration = 1950*time.Millisecond, 2*time.Second
		result := mustRun(t.Context(), t, newFakeBroker(stallOn(0, time.Second)), cfg)
		near(t, "messages", float64(result.Produced.Messages), 20)
		near(t, "max", result.Receipt.Max, 1)
	})
}

func TestEachSubscriptionCountsAndEachTopicIsUsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := DefaultConfig()
		cfg.Producers, cfg.InFlight, cfg.Subscriptions, cfg.Topics = 2, 5, 3, 2
		b := newFakeBroker(stallOn(-1, 0))
		result := mustRun(t.Context(), t, b, cfg)
		near(t, "produced", result.Produced.PerSecond, 1000)
		near(t, "consumed", result.Consumed.PerSecond, 3000)
		near(t, "wait behind ten messages in flight", result.Receipt.P50, 10)
		near(t, "the second topic's messages", float64(b.topics[1]), float64(b.topics[0]))
	})
}

func TestProducersWaitForStalledSubscriptionsAndTheLossIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := DefaultConfig()
		cfg.InFlight = 1
		result := mustRun(t.Context(), t, newFakeBroker(func(int) (bool, error) { return false, nil }), cfg)
		if result.Undelivered != cfg.maxBacklog()+1 || result.Shortfall() == nil {
			t.Errorf("%d undelivered, with a bound of %d; shortfall: %v", result.Undelivered, cfg.maxBacklog(), result.Shortfall())
		}
	})
}

func TestUnsustainableRateIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		result := mustRun(t.Context(), t, newFakeBroker(stallOn(50, time.Minute)), paced())
		if result.Unsent != 49 || result.Unconfirmed != 1 {
			t.Errorf("%d unsent and %d unconfirmed, want 49 and 1", result.Unsent, result.Unconfirmed)
		}
	})
}

func TestInterruptedRunReportsWhatItSaw(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := paced()
		cfg.Duration = 0
		ctx, cancel := context.WithTimeout(t.Context(), 2450*time.Millisecond)
		defer cancel()
		result := mustRun(ctx, t, newFakeBroker(stallOn(-1, 0)), cfg)
		if !result.Interrupted || result.Consumed.Messages != 25 {
			t.Errorf("got %+v, want an interrupted run of 25 messages", result)
		}
	})
}

func TestRunInterruptedInAStallShowsWhatIsHeldUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		result := mustRun(ctx, t, newFakeBroker(stallOn(10, time.Minute)), paced())
		var text strings.Builder
		if err := errors.Join(result.WriteText(&text), result.Shortfall()); err != nil {
			t.Fatal(err)
		}
		if want := "leave out 19 unsent, 1 unconfirmed and 1 undelivered"; !strings.Contains(text.String(), want) {
			t.Errorf("no %q in\n%s", want, &text)
		}
	})
}

func TestFailedSendEndsTheRunWithAResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		refused := errors.New("refused")
		result, err := Run(t.Context(), newFakeBroker(func(n int) (bool, error) {
			if n == 5 {
				return false, refused
			}
			return true, nil
		}), paced(), Hooks{})
		if !errors.Is(err, refused) || result == nil || result.Produced.Messages != 5 {
			t.Errorf("got %+v and %v, want 5 messages and the refusal", result, err)
		}
	})
}

func TestValidateNamesTheSetting(t *testing.T) {
	for want, spoil := range map[string]func(*Config){
		"size is 15":     func(c *Config) { c.Size = 15 },
		"producers is 0": func(c *Config) { c.Producers = 0 },
		"rate is NaN":    func(c *Config) { c.Rate = math.NaN() },
		"rate is -1":     func(c *Config) { c.Rate = -1 },
		"negative":       func(c *Config) { c.Duration = -1 },
		"batch-delay":    func(c *Config) { c.BatchBytes, c.BatchDelay = 1, 0 },
		"GiB":            func(c *Config) { c.Size = 1 << 30 },
	} {
		cfg := DefaultConfig()
		spoil(&cfg)
		if err := cfg.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
