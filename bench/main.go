// Bench runs the same workloads on geminga and on Apache Pulsar, and compares
// them. The method is in docs/performance.md.
//
// Invariants:
//   - One server runs at a time, on loopback, from an empty directory.
//   - Every server syncs a message to disk before it confirms it.
//   - Every server meets the same client code and the same load.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
)

type options struct {
	targets, workloads []string
	rounds             int
	window, warmup     time.Duration
	jvmWarmup, idle    time.Duration
	settings           []string
	binary             string
	profileDir         string
	dir                string
	asJSON             bool
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := newCommand().ExecuteContext(ctx)
	stop()
	if err != nil {
		logf("bench: %v", err)
		os.Exit(1)
	}
}

func newCommand() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Compare geminga with Apache Pulsar on this machine",
		Example: `  go run ./bench
  go run ./bench --targets geminga --workloads many --window 5s --profile /tmp/profiles`,
		Args:          cobra.NoArgs,
		SilenceUsage:  true,
		SilenceErrors: true,
		RunE:          func(cmd *cobra.Command, _ []string) error { return o.run(cmd) },
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.StringSliceVar(&o.targets, "targets", targetNames(), "servers to measure")
	f.StringSliceVar(&o.workloads, "workloads", workloadNames(), "workloads to run")
	f.DurationVar(&o.window, "window", 10*time.Second, "time to measure each workload")
	f.IntVar(&o.rounds, "rounds", 1, "times to run each workload; the median is reported")
	f.DurationVar(&o.warmup, "warmup", 2*time.Second, "time under load before each window")
	f.DurationVar(&o.jvmWarmup, "jvm-warmup", 45*time.Second, "time under load before a JVM's first workload")
	f.DurationVar(&o.idle, "idle", time.Minute, "idle time that footprint measures")
	f.StringArrayVar(&o.settings, "set", nil, "`KEY=VALUE` setting for geminga; may be repeated")
	f.StringVar(&o.binary, "binary", "", "geminga binary to measure (default: build this checkout)")
	f.StringVar(&o.profileDir, "profile", "", "save a CPU profile of geminga for each workload in this `directory`")
	f.StringVar(&o.dir, "dir", "", "`directory` on the disk to measure (default: the user's cache directory)")
	f.BoolVar(&o.asJSON, "json", false, "print the report as JSON")
	return cmd
}

func (o *options) validate() error {
	for _, choice := range []struct {
		flag         string
		given, known []string
	}{{"targets", o.targets, targetNames()}, {"workloads", o.workloads, workloadNames()}} {
		if len(choice.given) == 0 {
			return fmt.Errorf("--%s is empty; choose from %s", choice.flag, strings.Join(choice.known, ", "))
		}
		for _, name := range choice.given {
			if !slices.Contains(choice.known, name) {
				return fmt.Errorf("--%s has no %q; choose from %s", choice.flag, name, strings.Join(choice.known, ", "))
			}
		}
	}
	if o.rounds < 1 || o.window < time.Second || o.idle < time.Second || o.warmup < 0 || o.jvmWarmup < 0 {
		return errors.New("--rounds must be at least 1, --window and --idle at least 1s, and warm-ups not negative")
	}
	return nil
}

func (o *options) run(cmd *cobra.Command) error {
	if err := o.validate(); err != nil {
		return err
	}
	// The default is not the temporary directory, which is often in memory, where a sync is free.
	parent := o.dir
	if parent == "" {
		var err error
		if parent, err = cacheDir(); err != nil {
			return err
		}
	}
	scratch, err := makeScratch(parent)
	if err != nil {
		return fmt.Errorf("make a directory for the servers' data: %w", err)
	}
	defer removeAll(scratch)

	report, err := (&bench{options: o, scratch: scratch}).run(cmd.Context())
	if report == nil {
		return err
	}
	if o.asJSON {
		encoder := json.NewEncoder(cmd.OutOrStdout())
		encoder.SetIndent("", "  ")
		return errors.Join(err, encoder.Encode(report))
	}
	_, writeErr := fmt.Fprint(cmd.OutOrStdout(), report.text())
	return errors.Join(err, writeErr)
}

func makeScratch(parent string) (string, error) {
	parent, err := filepath.Abs(parent)
	if err != nil {
		return "", err
	}
	return os.MkdirTemp(parent, "bench-")
}

// cacheDir holds downloads between runs.
func cacheDir() (string, error) {
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir = filepath.Join(dir, "geminga")
	return dir, os.MkdirAll(dir, 0o755)
}

func removeAll(dir string) {
	if err := os.RemoveAll(dir); err != nil {
		logf("left %s behind: %v", dir, err)
	}
}

func logf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
}
