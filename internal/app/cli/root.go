// Package cli is geminga's command line.
//
// Results go to standard output and logs to standard error. A failure is one
// line on standard error and a non-zero exit status. A command's context ends
// at the first SIGINT or SIGTERM; a second one ends the process.
package cli

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"geminga/internal/base/config"
)

// Main runs the command that the process's arguments name, and returns its
// exit status.
func Main() int {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	defer signal.Stop(signals)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	done := make(chan error, 1)
	go func() { done <- newRootCommand().ExecuteContext(ctx) }()
	for {
		select {
		case err := <-done:
			if err != nil {
				fmt.Fprintln(os.Stderr, "geminga:", oneLine(err.Error()))
				return 1
			}
			return 0
		case <-signals:
			if ctx.Err() != nil {
				fmt.Fprintln(os.Stderr, "geminga: exiting at once on a second signal")
				return 1
			}
			cancel()
		}
	}
}

// oneLine joins the lines of joined errors, and of cobra's suggestions.
func oneLine(text string) string {
	var line string
	for part := range strings.Lines(text) {
		switch part = strings.TrimSpace(part); {
		case part == "":
		case line == "":
			line = part
		case strings.HasSuffix(line, "?"):
			line += " " + part
		default:
			line += "; " + part
		}
	}
	return line
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "geminga",
		Short:         "A message broker that Apache Pulsar clients use unchanged",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetVersionTemplate(versionLine())
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	root.AddCommand(
		newStandaloneCommand(),
		newServerCommand(),
		newDevClusterCommand(),
		newProduceCommand(),
		newConsumeCommand(),
		newPerfCommand(),
		newBrokersCommand(),
		newBundlesCommand(),
		newBalanceCommand(),
		newPoliciesCommand(),
		newTrashCommand(),
		newBackupCommand(),
		newBookiesCommand(),
		newMetaCommand(),
		newDoctorCommand(),
		newAuditCommand(),
		newUpgradeCommand(),
		newMetadataCommand(),
		newTokensCommand(),
		newVersionCommand(),
		&cobra.Command{Use: "settings", Short: "The settings that --set and --config take", Long: config.Help()},
	)
	return root
}
