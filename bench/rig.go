package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"geminga/internal/app/perf"
)

// drainTimeout lets a slow peer finish what is in flight when a window closes.
const drainTimeout = time.Minute

// A rig is what every suite runs on: it launches geminga, and applies and measures loads.
type rig struct {
	*options
	scratch string
	// topics counts the topics used, so that each load gets a new one.
	topics int
	// built is the geminga that this run has built, if any.
	built string
}

func (r *rig) gemingaBinary(ctx context.Context) (string, error) {
	if r.binary != "" {
		return filepath.Abs(r.binary)
	}
	if r.built != "" {
		return r.built, nil
	}
	logf("building geminga")
	binary := filepath.Join(r.scratch, "geminga")
	build := exec.CommandContext(ctx, "go", "build", "-o", binary, "geminga/cmd/geminga")
	build.Stderr = os.Stderr
	if err := build.Run(); err != nil {
		return "", fmt.Errorf("build geminga: %w; run this from the checkout, or pass --binary", err)
	}
	r.built = binary
	return binary, nil
}

// gemingaLaunch completes a command line. The user's settings come last, and so prevail.
func (r *rig) gemingaLaunch(httpPort string, argv ...string) launch {
	l := launch{argv: append(argv, "--http-port", httpPort), ready: answersOK("http://127.0.0.1:" + httpPort + "/readyz")}
	if r.profileDir != "" {
		l.argv = append(l.argv, "--set", "enableProfiling=true")
		l.profileURL = "http://127.0.0.1:" + httpPort + "/debug/pprof/profile"
	}
	for _, setting := range r.settings {
		l.argv = append(l.argv, "--set", setting)
	}
	return l
}

// load describes a workload on a new topic.
func (r *rig) load(w workload, warmup, window time.Duration) perf.Config {
	r.topics++
	cfg := w.config()
	cfg.Topic, cfg.Warmup, cfg.Duration = fmt.Sprintf("%s-%d", w.name, r.topics), warmup, window
	cfg.Drain = drainTimeout
	return cfg
}

// apply runs a load, and fails unless every message arrives.
func apply(ctx context.Context, newDriver driverMaker, cfg perf.Config, hooks perf.Hooks) (*perf.Result, error) {
	driver, err := newDriver(cfg)
	if err != nil {
		return nil, err
	}
	result, err := perf.Run(ctx, driver, cfg, hooks)
	if err := errors.Join(err, ctx.Err()); err != nil {
		return nil, err
	}
	return result, result.Shortfall()
}

// measure runs one round of a workload, and adds up what it cost the servers.
func (r *rig) measure(ctx context.Context, w workload, newDriver driverMaker, servers ...*server) (round, error) {
	return r.measureLoad(ctx, w.name, r.load(w, r.warmup, r.window), perf.Hooks{}, newDriver, servers)
}

// measureLoad is measure for any load. label names its profiles.
func (r *rig) measureLoad(ctx context.Context, label string, cfg perf.Config, hooks perf.Hooks, newDriver driverMaker, servers []*server) (round, error) {
	var (
		before, after usageMark
		profiling     errgroup.Group
	)
	result, err := apply(ctx, newDriver, cfg, perf.Hooks{
		Until: hooks.Until,
		WindowOpened: func() {
			r.startProfiles(ctx, &profiling, label, servers)
			before = markUsage(servers)
			if hooks.WindowOpened != nil {
				hooks.WindowOpened()
			}
		},
		WindowClosed: func() { after = markUsage(servers) },
	})
	if err := errors.Join(err, profiling.Wait()); err != nil {
		return round{}, err
	}
	return roundBetween(before, after, *result, servers)
}

// startProfiles saves the next window's CPU profile of each server that offers one.
func (r *rig) startProfiles(ctx context.Context, group *errgroup.Group, label string, servers []*server) {
	for _, s := range servers {
		if s.profileURL != "" {
			path := filepath.Join(r.profileDir, strings.TrimSuffix(label+"-"+s.name, "-")+".prof")
			group.Go(func() error { return s.saveProfile(ctx, path, r.window) })
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
