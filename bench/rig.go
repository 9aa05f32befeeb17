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

// A rig is what every suite runs on: it launches geminga, and applies and measures loads.
type rig struct {
	*options
	scratch string
	// topics counts the topics used, so that each load gets a new one.
	topics int
}

func (r *rig) gemingaBinary(ctx context.Context) (string, error) {
	if r.binary != "" {
		return filepath.Abs(r.binary)
	}
	logf("building geminga")
	binary := filepath.Join(r.scratch, "geminga")
	build := exec.CommandContext(ctx, "go", "build", "-o", binary, "geminga/cmd/geminga")
	build.Stderr = os.Stderr
	if err := build.Run(); err != nil {
		return "", fmt.Errorf("build geminga: %w; run this from the checkout, or pass --binary", err)
	}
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
	var (
		before, after       []time.Duration
		beforeErr, afterErr error
		profiling           errgroup.Group
	)
	result, err := apply(ctx, newDriver, r.load(w, r.warmup, r.window), perf.Hooks{
		WindowOpened: func() {
			r.startProfiles(ctx, &profiling, w.name, servers)
			before, beforeErr = cpuTimes(servers)
		},
		WindowClosed: func() { after, afterErr = cpuTimes(servers) },
	})
	if err := errors.Join(err, beforeErr, afterErr, profiling.Wait()); err != nil {
		return round{}, err
	}
	if result.Consumed.Messages == 0 {
		return round{}, errors.New("no message arrived in the window")
	}
	total := round{Load: *result, NodeCPUMicros: map[string]float64{}}
	for i, s := range servers {
		resident, err := s.residentMB()
		if err != nil {
			return round{}, err
		}
		spent := after[i] - before[i]
		micros := float64(spent.Microseconds()) / float64(result.Consumed.Messages)
		total.CPUMicros += micros
		total.Cores += spent.Seconds() / result.Seconds
		total.ResidentMB += resident
		if s.name != "" {
			total.NodeCPUMicros[s.name] = micros
		}
	}
	return total, nil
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

func cpuTimes(servers []*server) ([]time.Duration, error) {
	times := make([]time.Duration, len(servers))
	for i, s := range servers {
		var err error
		if times[i], err = s.cpuTime(); err != nil {
			return nil, err
		}
	}
	return times, nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
