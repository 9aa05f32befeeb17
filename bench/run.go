package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"geminga/internal/app/perf"
)

const (
	// Before a window, the servers get up to settleTimeout to spend less than
	// settledCores between them for one settleStep.
	settleTimeout, settleStep = 3 * time.Second, 100 * time.Millisecond
	settledCores              = 0.35
)

// A bench is one run of the comparison.
type bench struct {
	*rig
	comparisonOptions
	began     time.Time
	deployers map[string]deployer
	running   map[string]*deployment
	tools     kafkaTools
	report    report
	failures  []error
}

// run returns what it measured, even when some of it failed. A failure costs
// only the rounds that were left of that workload on that target.
func (b *bench) run(ctx context.Context) (printable, error) {
	b.began, b.deployers, b.running = time.Now(), map[string]deployer{}, map[string]*deployment{}
	chosen, loads := targetsNamed(targets, b.targets), workloadsNamed(b.workloads)
	if err := b.install(ctx, chosen, loads); err != nil {
		return nil, err
	}
	machine, err := describeMachine(b.scratch)
	if err != nil {
		return nil, err
	}
	b.report.readings = readings{
		Machine: machine, PulsarVersion: pulsarVersion, KafkaVersion: kafkaVersion, NATSVersion: natsVersion,
		GemingaSettings: b.settings, WindowSeconds: b.window.Seconds(), Rounds: b.rounds,
		JVMWarmupSeconds: b.jvmWarmup.Seconds(), BacklogMiB: b.backlogMiB, Topics: b.topicCount,
	}
	if slices.Contains(b.workloads, limitsName) {
		if b.report.Limits, err = measureLimits(ctx, b.scratch); err != nil {
			b.fail(ctx, limitsName, err)
		}
	}
	if slices.Contains(b.workloads, footprintName) {
		b.measureFootprints(ctx, chosen)
	}
	// Every target has a last stage, which stops it even after an interruption.
	for _, s := range plan(chosen, loads) {
		b.runStage(ctx, s)
	}
	if ctx.Err() != nil {
		b.failures = append(b.failures, errors.New("interrupted"))
	}
	b.report.conclude()
	if b.chartDir != "" {
		b.failures = append(b.failures, b.report.draw(b.chartDir))
	}
	return &b.report, errors.Join(b.failures...)
}

// install comes first, so that it fails early and disturbs no measurement.
func (b *bench) install(ctx context.Context, chosen []target, loads []workload) (err error) {
	for _, t := range chosen {
		if b.deployers[t.name], err = t.install(ctx, b.rig); err != nil {
			return fmt.Errorf("install %s: %w", t.name, err)
		}
		if b.tools.java == "" && slices.ContainsFunc(loads, func(w workload) bool { return w.is(byKafkaTool) && t.runs(w) }) {
			if b.tools, err = installKafkaTools(ctx); err != nil {
				return fmt.Errorf("install Kafka's tools: %w", err)
			}
		}
	}
	return nil
}

func (b *bench) logf(format string, args ...any) {
	logf("%4.0fs %s", time.Since(b.began).Seconds(), fmt.Sprintf(format, args...))
}

// fail notes an error, unless it comes of an interruption.
func (b *bench) fail(ctx context.Context, what string, err error) {
	if ctx.Err() == nil {
		cause, _, _ := strings.Cut(err.Error(), "\n")
		b.logf("%s FAILED: %s", what, cause)
		b.report.Failures = append(b.report.Failures, what+": "+cause)
		b.failures = append(b.failures, fmt.Errorf("%s: %w", what, err))
	}
}

// deploy starts a target that is not running. It returns nil if that fails, now or before.
func (b *bench) deploy(ctx context.Context, t target) *deployment {
	if d, tried := b.running[t.name]; tried || ctx.Err() != nil {
		return d
	}
	b.running[t.name] = nil
	b.logf("%s: starting", t.name)
	dir, err := os.MkdirTemp(b.scratch, t.name+"-")
	if err != nil {
		b.fail(ctx, t.name, err)
		return nil
	}
	d := &deployment{target: t, dir: dir}
	if err := b.deployers[t.name](ctx, d); err != nil {
		b.fail(ctx, t.name, err)
		d.stop(ctx)
		return nil
	}
	b.running[t.name] = d
	return d
}

func (b *bench) runStage(ctx context.Context, s stage) {
	for _, t := range s.targets {
		if loads := s.loadsOf(t); len(loads) > 0 {
			b.warm(ctx, b.deploy(ctx, t), loads)
		}
	}
	for _, turn := range s.turns(b.rounds) {
		b.attempt(ctx, b.running[turn.target.name], turn.load, func(d *deployment) error { return b.runRound(ctx, d, turn.load) })
	}
	if !s.last {
		return
	}
	for _, t := range s.targets {
		if d := b.running[t.name]; d != nil {
			d.stop(ctx)
		}
		delete(b.running, t.name)
	}
}

// attempt does some work unless the deployment, or the workload on it, has failed.
func (b *bench) attempt(ctx context.Context, d *deployment, w workload, work func(*deployment) error) {
	if d == nil || ctx.Err() != nil || slices.Contains(d.failed, w.name) {
		return
	}
	err := errors.New("the server has exited")
	if d.alive() {
		err = work(d)
	}
	if err != nil {
		d.failed = append(d.failed, w.name)
		b.fail(ctx, d.name+": "+w.name, d.withLogs(err))
	}
}

// warm shares a time among the loads, if the deployment is a JVM that has had none.
func (b *bench) warm(ctx context.Context, d *deployment, loads []workload) {
	if d == nil || d.warm || !d.jvm() || b.jvmWarmup == 0 || ctx.Err() != nil {
		return
	}
	d.warm = true
	if own := only(loads, func(w workload) bool { return !w.is(byKafkaTool) }); len(own) > 0 {
		loads = own
	}
	b.logf("%s: warming the JVM for %v", d.name, b.jvmWarmup)
	for _, w := range loads {
		b.attempt(ctx, d, w, func(d *deployment) error {
			_, err := apply(ctx, d.driverFor(w), b.sizedLoad(w, 0, b.jvmWarmup/time.Duration(len(loads))), perf.Hooks{})
			return err
		})
	}
}

func (b *bench) sizedLoad(w workload, warmup, window time.Duration) perf.Config {
	cfg := b.load(w, warmup, window)
	if w.name == topicsName {
		cfg.Topics = b.topicCount
	}
	return cfg
}

func (b *bench) runRound(ctx context.Context, d *deployment, w workload) (err error) {
	b.settle(ctx)
	var got round
	switch w.name {
	case catchUpName:
		got, err = b.measureCatchUp(ctx, d, w)
	case producerToolName:
		got, err = b.measureProducerTool(ctx, d)
	case consumerToolName:
		got, err = b.measureConsumerTool(ctx, d)
	default:
		got, err = b.measureLoad(ctx, d.profileLabel(w), b.sizedLoad(w, b.warmup, b.window), perf.Hooks{}, d.driverFor(w), d.servers)
	}
	if err != nil {
		return err
	}
	b.report.Results.add(d.target, w, got)
	if got.CatchUp != nil {
		b.logf("%s: %-9s %8.0f MiB/s, publish p99 %.2f ms, and %.2f alone", d.name, w.name, got.CatchUp.MiBPerSecond, got.Load.Receipt.P99, got.CatchUp.Alone.P99)
	} else {
		b.logf("%s: %-9s %8.0f msg/s %7.2f µs of CPU each, p99 %.2f ms", d.name, w.name, got.Load.Consumed.PerSecond, got.CPUMicros, w.latency(got).P99)
	}
	return nil
}

// profileLabel keeps the profiles of geminga's two listeners apart.
func (d *deployment) profileLabel(w workload) string {
	if d.name == gemingaKafkaName {
		return w.name + "-kafka"
	}
	return w.name
}

// settle keeps what the last window left to do, in the kernel or in a server, out of the next.
func (b *bench) settle(ctx context.Context) {
	if len(b.running) < 2 {
		return
	}
	syncAll()
	spent := func() (total time.Duration) {
		for _, d := range b.running {
			if d != nil {
				times, _ := cpuTimes(d.servers) // A server that has exited fails its own next turn.
				total += sum(times)
			}
		}
		return total
	}
	for deadline := time.Now().Add(settleTimeout); time.Now().Before(deadline); {
		before := spent()
		if sleep(ctx, settleStep) != nil || (spent()-before).Seconds() < settledCores*settleStep.Seconds() {
			return
		}
	}
}

func sum(times []time.Duration) (total time.Duration) {
	for _, t := range times {
		total += t
	}
	return total
}
