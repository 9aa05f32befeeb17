// Bench runs the same workloads on geminga, Apache Pulsar, Apache Kafka and NATS
// JetStream, and compares them. Its storage and brokers suites measure clusters of
// geminga processes, its tenants suite what a flood costs others, its tier suite offload
// and backups, and its scale suite how costs grow. The method is in docs/performance.md.
//
// Invariants:
//   - One server or cluster has load at a time, on loopback, from an empty directory.
//   - Every server syncs a message to disk before it confirms it, unless its name says otherwise.
//   - Every server meets the same load, and those of one protocol the same client code.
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

// options are those that every suite takes.
type options struct {
	window, warmup time.Duration
	settings       []string
	binary         string
	profileDir     string
	dir            string
	asJSON         bool
}

// A printable is a suite's report, which also encodes as JSON.
type printable interface{ text() string }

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
	cmd := addComparison(&cobra.Command{
		Use:   "bench",
		Short: "Compare geminga with Apache Pulsar, Apache Kafka and NATS JetStream on this machine",
		Example: `  go run ./bench
  go run ./bench --targets geminga --workloads many --window 5s --profile /tmp/profiles`,
		SilenceUsage:  true,
		SilenceErrors: true,
	}, gemingaName, targetNames(targets), workloadNames())
	cmd.CompletionOptions.DisableDefaultCmd = true
	cmd.AddCommand(newReportCommand(), newKafkaCommand(), newEchoCommand())
	cmd.AddCommand(newStorageCommand(), newBrokersCommand(), newTenantsCommand(), newTierCommand(), newScaleCommand())
	return cmd
}

func (o *options) addFlags(cmd *cobra.Command, window time.Duration) {
	f := cmd.Flags()
	f.SortFlags = false
	f.DurationVar(&o.window, "window", window, "time to measure each workload")
	f.DurationVar(&o.warmup, "warmup", 2*time.Second, "time under load before each window")
	f.StringVar(&o.profileDir, "profile", "", "save a CPU profile of geminga for each workload in this `directory`")
	o.addServerFlags(cmd)
}

func (o *options) addServerFlags(cmd *cobra.Command) {
	f := cmd.Flags()
	f.StringArrayVar(&o.settings, "set", nil, "`KEY=VALUE` setting for geminga; may be repeated")
	f.StringVar(&o.binary, "binary", "", "geminga binary to measure (default: build this checkout)")
	f.StringVar(&o.dir, "dir", "", "`directory` on the disk to measure (default: the user's cache directory)")
	f.BoolVar(&o.asJSON, "json", false, "print the report as JSON")
}

func checkChoice(flag string, given, known []string) error {
	if len(given) == 0 {
		return fmt.Errorf("--%s is empty; choose from %s", flag, strings.Join(known, ", "))
	}
	for _, name := range given {
		if !slices.Contains(known, name) {
			return fmt.Errorf("--%s has no %q; choose from %s", flag, name, strings.Join(known, ", "))
		}
	}
	return nil
}

// run runs a suite, and prints what it measured even if some of it failed.
func (o *options) run(cmd *cobra.Command, suite func(context.Context, *rig) (printable, error)) error {
	if o.window < time.Second || o.warmup < 0 {
		return errors.New("--window must be at least 1s, and --warmup not negative")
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

	report, err := suite(cmd.Context(), &rig{options: o, scratch: scratch})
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
