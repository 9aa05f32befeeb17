package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
)

// The limits of the brokers suite's flags. A namespace splits by itself above 500
// partitions a bundle, at two clients each.
const (
	maxPartitions = 500
	maxMoves      = 1000
)

// calmWindows is how many windows of a case have no event.
const calmWindows = 3

// A brokersSuite is one run of the measurements of moving bundles.
type brokersSuite struct {
	site
	parts             []string
	partitions, moves int
	interval          time.Duration
}

func newBrokersCommand() *cobra.Command {
	var (
		o = options{warmup: time.Second}
		s brokersSuite
	)
	cmd := &cobra.Command{
		Use:   "brokers",
		Short: "Measure what clients meet when bundles move, and brokers restart or fail",
		Example: `  go run ./bench brokers
  go run ./bench brokers --parts move --moves 30 --interval 10ms`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := checkChoice("parts", s.parts, brokerParts); err != nil {
				return err
			}
			if s.partitions < 1 || s.partitions > maxPartitions || s.moves < 1 || s.moves > maxMoves ||
				s.interval < time.Millisecond || s.interval > time.Second {
				return fmt.Errorf("--partitions must be from 1 to %d, --moves from 1 to %d, and --interval from 1ms to 1s", maxPartitions, maxMoves)
			}
			return o.run(cmd, s.run)
		},
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.StringSliceVar(&s.parts, "parts", brokerParts, "parts to run")
	f.IntVar(&s.partitions, "partitions", 50, "partitions, each with a producer and a consumer")
	f.DurationVar(&s.interval, "interval", 20*time.Millisecond, "time between one producer's messages")
	f.IntVar(&s.moves, "moves", 10, "times to move the bundle")
	f.DurationVar(&o.window, "window", time.Second, "least time to watch each event")
	o.addServerFlags(cmd)
	return cmd
}

// run returns what it measured, even when some of it failed.
func (s *brokersSuite) run(ctx context.Context, r *rig) (printable, error) {
	binary, err := r.gemingaBinary(ctx)
	if err != nil {
		return nil, err
	}
	s.site = site{rig: r, binary: binary, journals: r.scratch}
	machine, err := describeMachine(r.scratch)
	if err != nil {
		return nil, err
	}
	report := &brokersReport{Machine: machine, GemingaSettings: r.settings, Partitions: s.partitions, IntervalMillis: millis(s.interval)}
	var failures []error
	for _, bc := range s.cases() {
		if !slices.Contains(s.parts, bc.part) {
			continue
		}
		logf("%s", bc.name)
		err := s.withCluster(ctx, bc.layout, func(c *cluster) error {
			result, err := s.measure(ctx, c, bc)
			if err != nil {
				return err
			}
			if report.Cases = append(report.Cases, result); result.Sends.Lost > 0 {
				return fmt.Errorf("%d confirmed messages are lost", result.Sends.Lost)
			}
			return nil
		})
		if ctx.Err() != nil {
			return report, errors.Join(append(failures, errors.New("interrupted"))...)
		}
		if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", bc.name, err))
		}
	}
	return report, errors.Join(failures...)
}

func (s *brokersSuite) measure(ctx context.Context, c *cluster, bc brokerCase) (r brokerResult, _ error) {
	spec := trafficSpec{partitions: s.partitions, bundles: bc.bundles, interval: s.interval, keepAlive: bc.keepAlive}
	if err := c.createTrafficTopic(ctx, spec); err != nil {
		return r, err
	}
	events, err := bc.prepare(ctx, c)
	if err != nil {
		return r, err
	}
	t, err := startTraffic(ctx, c.serviceURL(), spec)
	if err != nil {
		return r, err
	}
	defer t.close()
	nothing := func() error { return nil }
	if _, err := t.around(ctx, s.warmup, nothing); err != nil {
		return r, err
	}
	calm, err := s.watch(ctx, t, slices.Repeat([]event{nothing}, calmWindows))
	if err != nil {
		return r, err
	}
	reconnections, backOffs := t.reconnections.Load(), t.backOffs.Load()
	disturbed, err := s.watch(ctx, t, events)
	if err != nil {
		return r, err
	}
	r = brokerResult{
		Part: bc.part, Case: bc.name, Events: len(events),
		Disconnections: t.reconnections.Load() - reconnections, BackOffs: t.backOffs.Load() - backOffs,
	}
	if r.Sends, err = t.finish(ctx); err != nil {
		return r, err
	}
	r.Calm, _ = pausesOf(t.diaries, calm)
	r.Receipts, r.Deliveries = pausesOf(t.diaries, disturbed)
	r.Goal, r.Met = bc.goal.text, bc.goal.met(r)
	return r, nil
}

func (s *brokersSuite) watch(ctx context.Context, t *traffic, events []event) ([]stretch, error) {
	stretches := make([]stretch, len(events))
	for i, e := range events {
		var err error
		if stretches[i], err = t.around(ctx, s.window, e); err != nil {
			return nil, err
		}
	}
	return stretches, nil
}
