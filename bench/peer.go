package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
)

// A peer is another product to compare with. All its targets run from start to
// end and take turns on each workload, so that a drifting machine affects them alike.
type peer struct {
	name, title string
	// targets has geminga first.
	targets []target
	// rival names the target, as durable as geminga, whose throughput is the goal.
	rival string
}

func (p peer) command() *cobra.Command {
	var (
		o options
		c comparisonOptions
	)
	loads := slices.DeleteFunc(workloadNames(), func(name string) bool { return name == footprintName })
	cmd := &cobra.Command{
		Use:     p.name,
		Short:   "Compare geminga with " + p.title + " on this machine",
		Example: "  go run ./bench " + p.name + " --rounds 2 --window 3s --warmup 1s",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if c.rounds < 1 || c.jvmWarmup < 0 {
				return errors.New("--rounds must be at least 1, and --jvm-warmup not negative")
			}
			if err := cmp.Or(checkChoice("targets", c.targets, targetNames(p.targets)), checkChoice("workloads", c.workloads, loads)); err != nil {
				return err
			}
			return o.run(cmd, func(ctx context.Context, r *rig) (printable, error) { return p.run(ctx, r, c) })
		},
	}
	f := cmd.Flags()
	f.StringSliceVar(&c.targets, "targets", targetNames(p.targets), "servers to measure")
	f.StringSliceVar(&c.workloads, "workloads", loads, "workloads to run")
	f.IntVar(&c.rounds, "rounds", 3, "times to run each workload; the median is reported")
	f.DurationVar(&c.jvmWarmup, "jvm-warmup", 45*time.Second, "time under load before a JVM's first workload")
	o.addFlags(cmd, 5*time.Second)
	return cmd
}

// run returns what it measured, even when some of it failed.
func (p peer) run(ctx context.Context, r *rig, c comparisonOptions) (printable, error) {
	chosen, loads := targetsNamed(p.targets, c.targets), workloadsNamed(c.workloads)
	machine, err := describeMachine(r.scratch)
	if err != nil {
		return nil, err
	}
	servers := make([]*server, len(chosen))
	for i, t := range chosen {
		if servers[i], err = r.startTarget(ctx, t); err != nil {
			return nil, fmt.Errorf("%s: %w", t.name, err)
		}
		defer servers[i].stop()
	}
	for i, t := range chosen {
		if err := r.warm(ctx, t, servers[i], loads, c.jvmWarmup); err != nil {
			return nil, fmt.Errorf("%s: %w", t.name, servers[i].withLog(err))
		}
	}

	rep := &peerReport{Machine: machine, Peer: p.title, GemingaSettings: r.settings, WindowSeconds: r.window.Seconds(), Rounds: c.rounds}
	defer rep.conclude(p)
	for n := range c.rounds {
		for _, w := range loads {
			for turn := range chosen {
				// Each round starts with another target, and no target pays for what the last left unsynced.
				i := (n + turn) % len(chosen)
				syncAll()
				got, err := r.measureTarget(ctx, chosen[i], servers[i], w)
				if err != nil {
					return rep, fmt.Errorf("%s: %w", chosen[i].name, servers[i].withLog(err))
				}
				rep.Results.add(chosen[i], w, got)
			}
		}
	}
	return rep, nil
}

func (r *rig) startTarget(ctx context.Context, t target) (*server, error) {
	newLaunch, err := t.install(ctx, r)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(r.scratch, t.name+"-")
	if err != nil {
		return nil, err
	}
	logf("%s: starting", t.name)
	return startServer(ctx, newLaunch, dir)
}
