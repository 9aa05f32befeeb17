package main

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/app/perf"
)

func TestThePlanRunsEverythingOnceAndStopsEveryTarget(t *testing.T) {
	const rounds = 2
	windows, running := map[string]int{}, map[string]bool{}
	for _, s := range plan(targets, workloads) {
		for _, turn := range s.turns(rounds) {
			windows[turn.target.name+" "+turn.load.name]++
		}
		for _, target := range s.targets {
			if slices.ContainsFunc(s.loadsOf(target), func(w workload) bool { return w.name == topicsName }) && len(running) > 0 {
				t.Errorf("topics on %s starts beside %v", target.name, running)
			}
			if running[target.name] = true; s.last {
				delete(running, target.name)
			}
		}
	}
	if len(running) > 0 {
		t.Errorf("%v are left running", running)
	}
	for _, target := range targets {
		for _, w := range workloads {
			if got := windows[target.name+" "+w.name]; target.runs(w) && got != rounds || !target.runs(w) && got != 0 {
				t.Errorf("%s has %d windows of %s", target.name, got, w.name)
			}
		}
	}
}

func TestEachRoundStartsWithAnotherTarget(t *testing.T) {
	var order []string
	for _, turn := range plan(targets[:3], workloads[:1])[0].turns(2) {
		order = append(order, turn.target.name)
	}
	if want := []string{"geminga", "pulsar", "pulsar-best", "pulsar", "pulsar-best", "geminga"}; !slices.Equal(order, want) {
		t.Errorf("got %v, want %v", order, want)
	}
}

func TestBadFlagsAreRefusedBeforeAnythingStarts(t *testing.T) {
	for args, want := range map[string]string{
		"--targets redis":                                        `no "redis"`,
		"--targets geminga --rounds 0":                           "--rounds",
		"--targets geminga --backlog 0":                          "--backlog",
		"--targets geminga --topics 3":                           "--topics",
		"--targets geminga --workloads producer-perf":            "none of these targets",
		"--targets geminga-3 --workloads single,footprint":       "none of these targets",
		"kafka --targets geminga --workloads many --window 10ms": "--window",
	} {
		cmd := newCommand()
		cmd.SetOut(io.Discard)
		cmd.SetArgs(strings.Fields(args))
		if err := cmd.Execute(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error with %q", args, err, want)
		}
	}
}

// echoBroker delivers each message to every consumer, and confirms it, at once.
type echoBroker struct {
	mu               sync.Mutex
	consumers        []func([]byte)
	attached, closed int
	// backlog is what a new consumer gets first, a message each second.
	backlog [][]byte
}

func (b *echoBroker) Subscribe(_ context.Context, _ []string, _ string, deliver func([]byte)) error {
	b.attached++
	b.consumers = append(b.consumers, deliver)
	go func() {
		for _, payload := range b.backlog {
			time.Sleep(time.Second)
			deliver(payload)
		}
	}()
	return nil
}

func (b *echoBroker) NewProducer(_ context.Context, _ []string, receipt func([]byte, error)) (perf.Send, error) {
	b.attached++
	return func(_ context.Context, _ int, _ string, payload []byte) {
		b.mu.Lock()
		defer b.mu.Unlock()
		for _, deliver := range b.consumers {
			deliver(payload)
		}
		receipt(payload, nil)
	}, nil
}

func (b *echoBroker) Close() error {
	b.closed++
	return nil
}

func (b *echoBroker) driver(perf.Config) (perf.Driver, error) { return b, nil }

func TestTopicsAttachesOnceForAllRounds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broker, w := &echoBroker{}, workloadNamed(topicsName)
		d := &deployment{dir: t.TempDir(), newDriver: broker.driver}
		cfg := w.config()
		cfg.Topics, cfg.Rate, cfg.Warmup, cfg.Duration = 10, 20, 0, time.Second
		for range 2 {
			if result, err := apply(t.Context(), d.driverFor(w), cfg, perf.Hooks{}); err != nil || result.Consumed.Messages != 20 {
				t.Fatalf("got %+v and %v, want 20 messages", result, err)
			}
		}
		d.stop(t.Context())
		if broker.attached != cfg.Producers+1 || broker.closed != 1 {
			t.Errorf("%d clients attached and were closed %d times, want %d and 1", broker.attached, broker.closed, cfg.Producers+1)
		}
	})
}

func TestReplayCountsOnlyTheBacklogAndFailsWithoutAllOfIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broker, ended := &echoBroker{backlog: [][]byte{{1, 2}, {1}, {1, 2}, {1, 2}}}, 0
		if took, err := replay(t.Context(), broker.driver, "t", 3, 2, func() { ended++ }); err != nil || took != 3*time.Second {
			t.Errorf("got %v and %v, want 3s", took, err)
		}
		if _, err := replay(t.Context(), broker.driver, "t", 4, 2, func() { ended++ }); err == nil || !strings.Contains(err.Error(), "3 of 4") {
			t.Errorf("got %v, want the count of what was read", err)
		}
		if ended != 2 || broker.closed != 2 {
			t.Errorf("ended %d times and closed %d, want 2 and 2", ended, broker.closed)
		}
	})
}

func TestAFailureCostsOnlyItsOwnWorkload(t *testing.T) {
	var (
		b   bench
		ran []string
	)
	d := &deployment{target: targets[0]}
	for _, name := range []string{"many", "bulk", "many", "bulk"} {
		b.attempt(t.Context(), d, workloadNamed(name), func(*deployment) error {
			if ran = append(ran, name); name == "many" {
				return errors.New("refused\nwith a long log")
			}
			return nil
		})
	}
	if !slices.Equal(ran, []string{"many", "bulk", "bulk"}) || !slices.Equal(b.report.Failures, []string{"geminga: many: refused"}) {
		t.Errorf("ran %v, and reported %q", ran, b.report.Failures)
	}
}

func TestKafkaToolsOutputIsRead(t *testing.T) {
	produced, ok := parseProducerTool(`100 records sent, 20.0 records/sec (0.02 MB/sec), 9.0 ms avg latency, 90.0 ms max latency.
600 records sent, 300.5 records/sec (0.29 MB/sec), 8.10 ms avg latency, 90.00 ms max latency, 7 ms 50th, 20 ms 95th, 30 ms 99th, 40 ms 99.9th.
`)
	if want := (perf.Latency{Samples: 600, P50: 7, P99: 30, P999: 40}); !ok || produced.Consumed.PerSecond != 300.5 || produced.Receipt != want {
		t.Errorf("got %+v", produced)
	}
	const header = "start.time, end.time, data.consumed.in.MB, MB.sec, data.consumed.in.nMsg, nMsg.sec, rebalance.time.ms, fetch.time.ms, fetch.MB.sec, fetch.nMsg.sec\n"
	consumed, ok := parseConsumerTool(header + "2026-01-01 10:00:00:000, 2026-01-01 10:00:03:000, 0.58, 0.19, 600, 200.0, 1000, 2000, 0.29, 300.0\n")
	if !ok || consumed.Consumed.Messages != 600 || consumed.Consumed.PerSecond != 300 {
		t.Errorf("got %+v", consumed)
	}
	for _, out := range []string{"", header, header + "WARNING: exiting early\n"} {
		_, isProducers := parseProducerTool(out)
		if _, isConsumers := parseConsumerTool(out); isProducers || isConsumers {
			t.Errorf("%q passed for a result", out)
		}
	}
}
