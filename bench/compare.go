package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"
)

// peerRounds is the fewest rounds that give a median and a spread.
const peerRounds = 3

// The limits of --topics. Each producer needs a topic, and each topic takes the generator's memory.
const minTopics, maxTopics = 4, 50_000

// comparisonOptions are those of the comparison with the peers.
type comparisonOptions struct {
	targets, workloads     []string
	rounds                 int
	jvmWarmup, idle        time.Duration
	backlogMiB, topicCount int
	chartDir               string
}

// addComparison makes cmd run the comparison, by default of the given targets and workloads.
// ours is the target that the name geminga stands for.
func addComparison(cmd *cobra.Command, ours string, defaultTargets, defaultWorkloads []string) *cobra.Command {
	var (
		o options
		c comparisonOptions
	)
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if i := slices.Index(c.targets, gemingaName); i >= 0 {
			c.targets[i] = ours
		}
		if err := cmp.Or(c.complete(cmd), c.validate()); err != nil {
			return err
		}
		return o.run(cmd, func(ctx context.Context, r *rig) (printable, error) {
			return (&bench{rig: r, comparisonOptions: c}).run(ctx)
		})
	}
	f := cmd.Flags()
	f.StringSliceVar(&c.targets, "targets", defaultTargets, "servers to measure")
	f.StringSliceVar(&c.workloads, "workloads", defaultWorkloads, "workloads to run")
	f.IntVar(&c.rounds, "rounds", 0, fmt.Sprintf("times to run each workload; the median is reported (default: %d with a peer, else 1)", peerRounds))
	f.DurationVar(&c.jvmWarmup, "jvm-warmup", 45*time.Second, "time under load before a JVM's first workload")
	f.DurationVar(&c.idle, "idle", time.Minute, "idle time that footprint measures")
	f.IntVar(&c.backlogMiB, "backlog", defaultBacklogMiB, "`MiB` that the reader of catch-up is behind")
	f.IntVar(&c.topicCount, "topics", defaultTopics, "topics of the workload of that name")
	f.StringVar(&c.chartDir, "charts", "", "draw the charts in this `directory` (default: with a peer, in the user's cache directory)")
	o.addFlags(cmd, 5*time.Second)
	return cmd
}

// complete fills in the defaults that depend on whether a peer is measured.
func (c *comparisonOptions) complete(cmd *cobra.Command) error {
	withPeer := slices.ContainsFunc(targetsNamed(targets, c.targets), func(t target) bool { return t.product != gemingaName })
	if !cmd.Flags().Changed("rounds") {
		if c.rounds = 1; withPeer {
			c.rounds = peerRounds
		}
	}
	if !withPeer || cmd.Flags().Changed("charts") {
		return nil
	}
	cache, err := cacheDir()
	c.chartDir = filepath.Join(cache, "charts")
	return err
}

func (c *comparisonOptions) validate() error {
	if err := cmp.Or(checkChoice("targets", c.targets, targetNames(targets)), checkChoice("workloads", c.workloads, workloadNames())); err != nil {
		return err
	}
	chosen := targetsNamed(targets, c.targets)
	hasWork := slices.ContainsFunc(plan(chosen, workloadsNamed(c.workloads)), stage.hasWork) || slices.Contains(c.workloads, limitsName) ||
		slices.Contains(c.workloads, footprintName) && len(footprintTargets(chosen)) > 0
	switch {
	case c.rounds < 1 || c.idle < time.Second || c.jvmWarmup < 0:
		return errors.New("--rounds must be at least 1, --idle at least 1s, and --jvm-warmup not negative")
	case c.backlogMiB < minBacklog || c.backlogMiB > maxBacklog:
		return fmt.Errorf("--backlog must be from %d to %d MiB", minBacklog, maxBacklog)
	case c.topicCount < minTopics || c.topicCount > maxTopics:
		return fmt.Errorf("--topics must be from %d to %d", minTopics, maxTopics)
	case !hasWork:
		return errors.New("none of these targets runs these workloads: clusters run many, pipelined, bulk and fanout, and Kafka's tools need Kafka's protocol")
	}
	return nil
}

func newKafkaCommand() *cobra.Command {
	return addComparison(&cobra.Command{
		Use:     "kafka",
		Short:   "Compare only geminga's Kafka listener with Apache Kafka " + kafkaVersion,
		Example: "  go run ./bench kafka --rounds 2 --window 3s --warmup 1s",
	}, gemingaKafkaName, []string{gemingaName, kafkaName, kafkaUnsyncedName}, firstSix)
}

func newReportCommand() *cobra.Command {
	var chartDir string
	cmd := &cobra.Command{
		Use:     "report FILE",
		Short:   "Print, and draw, a comparison that was saved with --json",
		Example: "  go run ./bench report report.json --charts docs/charts",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			rep, err := loadReport(args[0])
			if err != nil {
				return err
			}
			if _, err := fmt.Fprint(cmd.OutOrStdout(), rep.text()); err != nil || chartDir == "" {
				return err
			}
			return rep.draw(chartDir)
		},
	}
	cmd.Flags().StringVar(&chartDir, "charts", "", "draw the charts in this `directory`")
	return cmd
}
