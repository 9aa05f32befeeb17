package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"geminga/internal/app/perf"
)

// A bench is one run of the comparison with Pulsar.
type bench struct {
	*rig
	comparisonOptions
	report report
}

// run returns what it measured, even when some of it failed.
func (b *bench) run(ctx context.Context) (printable, error) {
	chosen := targetsNamed(targets, b.targets)
	// Installing comes first, so that it fails early and disturbs no measurement.
	launchers := make([]launcher, len(chosen))
	for i, t := range chosen {
		var err error
		if launchers[i], err = t.install(ctx, b.rig); err != nil {
			return nil, fmt.Errorf("install %s: %w", t.name, err)
		}
	}
	machine, err := describeMachine(b.scratch)
	if err != nil {
		return nil, err
	}
	b.report = report{
		Machine: machine, PulsarVersion: pulsarVersion, GemingaSettings: b.settings,
		WindowSeconds: b.window.Seconds(), Rounds: b.rounds,
	}
	var failures []error
	for i, t := range chosen {
		if err := b.runTarget(ctx, t, launchers[i]); ctx.Err() != nil {
			failures = append(failures, errors.New("interrupted"))
			break
		} else if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", t.name, err))
		}
	}
	b.report.conclude()
	return &b.report, errors.Join(failures...)
}

func (b *bench) runTarget(ctx context.Context, t target, newLaunch launcher) error {
	loads := workloadsNamed(b.workloads)
	// Settings that tune a loaded server do not earn another idle minute.
	wantFootprint := slices.Contains(b.workloads, footprintName) &&
		!slices.ContainsFunc(b.report.Footprints, func(f footprint) bool { return f.product == t.product })
	if len(loads) == 0 && !wantFootprint {
		return nil
	}
	dir, err := os.MkdirTemp(b.scratch, t.name+"-")
	if err != nil {
		return err
	}
	defer removeAll(dir)
	logf("%s: starting", t.name)
	s, err := startServer(ctx, newLaunch, dir)
	if err != nil {
		return err
	}
	defer s.stop()

	if wantFootprint {
		f, err := measureFootprint(ctx, t, s, b.idle)
		if err != nil {
			return s.withLog(fmt.Errorf("%s: %w", footprintName, err))
		}
		b.report.Footprints = append(b.report.Footprints, f)
	}
	if err := b.runLoads(ctx, t, s, loads); err != nil {
		return s.withLog(err)
	}
	return nil
}

func (b *bench) runLoads(ctx context.Context, t target, s *server, loads []workload) error {
	if err := b.warm(ctx, t, s, loads, b.jvmWarmup); err != nil {
		return err
	}
	for range b.rounds {
		for _, w := range loads {
			r, err := b.measureTarget(ctx, t, s, w)
			if err != nil {
				return err
			}
			b.report.Results.add(t, w, r)
		}
	}
	return nil
}

// warm shares a time among the loads, if the target is a JVM.
func (r *rig) warm(ctx context.Context, t target, s *server, loads []workload, total time.Duration) error {
	if !t.jvm || total <= 0 || len(loads) == 0 {
		return nil
	}
	logf("%s: warming the JVM for %v", t.name, total)
	for _, w := range loads {
		if _, err := apply(ctx, s.newDriver, r.load(w, 0, total/time.Duration(len(loads))), perf.Hooks{}); err != nil {
			return fmt.Errorf("warm up with %s: %w", w.name, err)
		}
	}
	return nil
}

func (r *rig) measureTarget(ctx context.Context, t target, s *server, w workload) (round, error) {
	got, err := r.measure(ctx, w, s.newDriver, s)
	if err != nil {
		return got, fmt.Errorf("%s: %w", w.name, err)
	}
	logf("%s: %-9s %8.0f msg/s %7.2f µs of CPU each, p99 %.2f ms",
		t.name, w.name, got.Load.Consumed.PerSecond, got.CPUMicros, w.latency(got).P99)
	return got, nil
}
