// Package cli is geminga's command line, and has the commands that call a server.
// Those that run or open a node are in package serve.
//
// Results go to standard output and logs to standard error. A failure is one
// line on standard error and a non-zero exit status. A command's context ends
// at the first SIGINT or SIGTERM; a second one ends the process.
package cli

import (
	"context"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"geminga/internal/app/cli/serve"
	"geminga/internal/app/cli/termtext"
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

	done := make(chan int, 1)
	go func() { done <- execute(ctx) }()
	for {
		select {
		case status := <-done:
			return status
		case <-signals:
			if ctx.Err() != nil {
				sayLastWords("exiting at once on a second signal")
				return exitFailed
			}
			cancel()
		}
	}
}

func execute(ctx context.Context) int {
	cmd, err := executeTree(ctx, newRootCommand())
	if err == nil {
		return 0
	}
	sayLastWords(termtext.Printable(oneLine(err.Error())))
	return exitStatus(cmd, err)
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
		Example:       "  geminga standalone\n  geminga produce greetings hello\n  geminga consume greetings",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetVersionTemplate(versionLine())
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return usageErrorf("%w; see %s --help", err, cmd.CommandPath())
	})
	for _, section := range sections() {
		root.AddGroup(&cobra.Group{ID: section.title, Title: section.title + ":"})
		for _, cmd := range section.commands {
			cmd.GroupID = section.title
			root.AddCommand(cmd)
		}
	}
	root.SetHelpCommandGroupID(toolsSection)
	root.SetCompletionCommandGroupID(toolsSection)
	root.AddCommand(&cobra.Command{Use: "settings", Short: "The settings that --set and --config take", Long: config.Help()})
	addBuiltins(root)
	eachCommand(root, func(cmd *cobra.Command) {
		markUsageErrors(cmd)
		borrowExamples(cmd)
		addCompletions(cmd)
	})
	return root
}

// A section is a heading of the help, and the commands under it.
type section struct {
	title    string
	commands []*cobra.Command
}

const toolsSection = "Tools"

func sections() []section {
	return []section{
		{"Servers", []*cobra.Command{
			serve.NewStandaloneCommand(version()),
			serve.NewServerCommand(version()),
			serve.NewDevClusterCommand(),
		}},
		{"Messages", []*cobra.Command{
			newProduceCommand(),
			newConsumeCommand(),
			newReplayCommand(),
			newPerfCommand(),
		}},
		{"Topics and tenants", []*cobra.Command{
			newTopicsCommand(),
			newSubscriptionsCommand(),
			newGroupsCommand(),
			newSchemasCommand(),
			newPoliciesCommand(),
			newNamespacesCommand(),
			newTenantsCommand(),
		}},
		{"Cluster", []*cobra.Command{
			newStatusCommand(),
			newBrokersCommand(),
			newBundlesCommand(),
			newBalanceCommand(),
			newBookiesCommand(),
			newMetaCommand(),
			newMetadataCommand(),
			newUpgradeCommand(),
		}},
		{"Checks and recovery", []*cobra.Command{
			newReadyCommand(),
			newDoctorCommand(),
			newAuditCommand(),
			newTrashCommand(),
			newBackupCommand(),
		}},
		{toolsSection, []*cobra.Command{
			newContextCommand(),
			newTokensCommand(),
			newVersionCommand(),
		}},
	}
}
