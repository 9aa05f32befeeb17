package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

// newGroupCommand returns a command that only holds others. Left to itself,
// cobra would answer a misspelt one with help and success.
func newGroupCommand(use, short string, commands ...*cobra.Command) *cobra.Command {
	group := &cobra.Command{Use: use, Short: short, Args: noSubcommand, RunE: showHelp}
	group.AddCommand(commands...)
	return group
}

func showHelp(cmd *cobra.Command, _ []string) error { return cmd.Help() }

// noSubcommand is the cobra.PositionalArgs of a command whose only arguments are its subcommands.
func noSubcommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	cmd.SuggestionsMinimumDistance = 2
	remedy := "see " + cmd.CommandPath() + " --help"
	if similar := cmd.SuggestionsFor(args[0]); len(similar) > 0 {
		remedy = "did you mean " + strings.Join(similar, " or ") + "?"
	}
	return fmt.Errorf("unknown command %q for %q; %s", args[0], cmd.CommandPath(), remedy)
}

// addBuiltins adds cobra's help and completion, which by themselves succeed
// whatever follows them.
func addBuiltins(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		switch cmd.Name() {
		case "help":
			cmd.Example = "  geminga help brokers drain"
			cmd.Args = func(_ *cobra.Command, args []string) error {
				subject, rest, err := root.Find(args)
				if err != nil || !subject.HasSubCommands() {
					return err
				}
				return noSubcommand(subject, rest)
			}
		case "completion":
			cmd.Short, cmd.Args, cmd.RunE = "Print a script that completes commands and names in a shell", noSubcommand, showHelp
			for _, shell := range cmd.Commands() {
				shell.Example = "  geminga completion " + shell.Name() + " > " + completionFiles[shell.Name()]
			}
		}
	}
}

var completionFiles = map[string]string{
	"bash":       "~/.local/share/bash-completion/completions/geminga",
	"zsh":        `"${fpath[1]}/_geminga"`,
	"fish":       "~/.config/fish/completions/geminga.fish",
	"powershell": "geminga.ps1",
}

// maxGroupExamples keeps a group's help to a screen.
const maxGroupExamples = 4

// borrowExamples gives a group the first example of each of its first commands.
func borrowExamples(group *cobra.Command) {
	if group.Example != "" {
		return
	}
	var examples []string
	for _, cmd := range group.Commands() {
		for line := range strings.SplitSeq(cmd.Example, "\n") {
			if strings.Contains(line, cmd.CommandPath()) && !strings.HasSuffix(line, `\`) {
				examples = append(examples, line)
				break
			}
		}
	}
	group.Example = strings.Join(examples[:min(len(examples), maxGroupExamples)], "\n")
}

// eachCommand visits a tree of commands, children first.
func eachCommand(cmd *cobra.Command, visit func(*cobra.Command)) {
	for _, child := range cmd.Commands() {
		eachCommand(child, visit)
	}
	visit(cmd)
}

// executeTree also refuses "GROUP MISSPELT --help", which cobra answers with the
// group's help and success. Scripts ask that way whether a command exists.
func executeTree(ctx context.Context, root *cobra.Command) (*cobra.Command, error) {
	var unknown error
	help := root.HelpFunc()
	root.SetHelpFunc(func(cmd *cobra.Command, args []string) {
		if cmd.HasSubCommands() {
			unknown = noSubcommand(cmd, cmd.Flags().Args())
		}
		if unknown == nil {
			help(cmd, args)
		}
	})
	cmd, err := root.ExecuteContextC(ctx)
	return cmd, cmp.Or(err, withExit(exitUsage, unknown))
}
