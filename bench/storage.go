package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
)

// The limits of --backlog, in MiB.
const minBacklog, maxBacklog = 1, 1 << 20

// A storageSuite is one run of the measurements of replicated storage.
type storageSuite struct {
	site
	parts      []string
	backlogMiB int
	journalDir string
	report     storageReport
}

var storageParts = []string{"writes", "catch-up", "faults"}

func newStorageCommand() *cobra.Command {
	var (
		o options
		s storageSuite
	)
	cmd := &cobra.Command{
		Use:   "storage",
		Short: "Measure replicated storage on a cluster of geminga processes",
		Example: `  go run ./bench storage
  go run ./bench storage --parts catch-up --journal-dir /mnt/journal`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := checkChoice("parts", s.parts, storageParts); err != nil {
				return err
			}
			if s.backlogMiB < minBacklog || s.backlogMiB > maxBacklog {
				return fmt.Errorf("--backlog must be from %d to %d MiB", minBacklog, maxBacklog)
			}
			return o.run(cmd, s.run)
		},
	}
	f := cmd.Flags()
	f.StringSliceVar(&s.parts, "parts", storageParts, "parts to run")
	f.IntVar(&s.backlogMiB, "backlog", 1024, "`MiB` that the catch-up reader is behind")
	f.StringVar(&s.journalDir, "journal-dir", "", "`directory` on another disk for the journals (default: beside the ledgers)")
	o.addFlags(cmd, 5*time.Second)
	return cmd
}

// run returns what it measured, even when some of it failed.
func (s *storageSuite) run(ctx context.Context, r *rig) (printable, error) {
	binary, err := r.gemingaBinary(ctx)
	if err != nil {
		return nil, err
	}
	s.site = site{rig: r, binary: binary, journals: r.scratch}
	if s.journalDir != "" {
		if s.journals, err = makeScratch(s.journalDir); err != nil {
			return nil, fmt.Errorf("make a directory for the journals: %w", err)
		}
		defer removeAll(s.journals)
	}
	machine, err := describeMachine(s.journals)
	if err != nil {
		return nil, err
	}
	s.report = storageReport{Machine: machine, GemingaSettings: r.settings, WindowSeconds: r.window.Seconds(), JournalDir: s.journalDir}

	var failures []error
	attempt := func(part, name string, l layout, work func(*cluster) error) {
		if !slices.Contains(s.parts, part) || ctx.Err() != nil {
			return
		}
		label := fmt.Sprintf("%s, %v on %d", name, l.quorums, l.bookies)
		logf("%s", label)
		if err := s.withCluster(ctx, l, work); err != nil && ctx.Err() == nil {
			failures = append(failures, fmt.Errorf("%s: %w", label, err))
		}
	}
	for _, w := range writeCases {
		attempt("writes", "writes", w.layout, func(c *cluster) error { return s.measureWrites(ctx, c, w) })
	}
	attempt("catch-up", "catch-up", catchUpLayout, func(c *cluster) error { return s.measureCatchUp(ctx, c) })
	for _, l := range faultLayouts {
		for _, f := range bookieFaults {
			attempt("faults", "a bookie "+f.name, l, func(c *cluster) error { return s.measureFault(ctx, c, l, f) })
		}
	}
	if ctx.Err() != nil {
		failures = append(failures, errors.New("interrupted"))
	}
	return &s.report, errors.Join(failures...)
}
