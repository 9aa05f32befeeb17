package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/google/shlex"
	"github.com/spf13/cobra"
)

// invocations returns the arguments of each geminga in a shell's text.
func invocations(t *testing.T, example string) (all [][]string) {
	t.Helper()
	for line := range strings.Lines(strings.ReplaceAll(example, "\\\n", " ")) {
		if strings.TrimSpace(line) != "" && !strings.HasPrefix(line, "  ") {
			t.Errorf("the example %q is not indented", line)
		}
		words, err := shlex.Split(line)
		if err != nil {
			t.Errorf("%q: %v", line, err)
		}
		for start := slices.Index(words, "geminga"); start >= 0; start = slices.Index(words, "geminga") {
			words = words[start+1:]
			end := slices.IndexFunc(words, func(word string) bool { return word != "" && strings.Trim(word, "|<>&;") == "" })
			if end < 0 {
				end = len(words)
			}
			all, words = append(all, words[:end]), words[end:]
		}
	}
	return all
}

// parse goes as far as cobra does before it runs a command.
func parse(args []string) (*cobra.Command, error) {
	cmd, rest, err := newRootCommand().Find(args)
	if err == nil {
		err = cmd.ParseFlags(rest)
	}
	if err == nil {
		err = cmd.ValidateArgs(cmd.Flags().Args())
	}
	return cmd, err
}

func TestEveryCommandHasExamplesThatParse(t *testing.T) {
	eachCommand(newRootCommand(), func(cmd *cobra.Command) {
		if cmd.IsAdditionalHelpTopicCommand() && cmd.Name() != "help" {
			return
		}
		shown := false
		for _, args := range invocations(t, cmd.Example) {
			ran, err := parse(args)
			if err != nil {
				t.Errorf("%s: the example %q: %v", cmd.CommandPath(), args, err)
			}
			shown = shown || ran.CommandPath() == cmd.CommandPath() ||
				cmd.HasSubCommands() && strings.HasPrefix(ran.CommandPath(), cmd.CommandPath()+" ")
		}
		if !shown {
			t.Errorf("%s has no example of itself", cmd.CommandPath())
		}
	})
}

func TestNoUnknownSubcommandSucceeds(t *testing.T) {
	eachCommand(newRootCommand(), func(group *cobra.Command) {
		if !group.HasSubCommands() {
			return
		}
		misspelt := append(strings.Fields(shortPath(group)), "no-such-thing")
		for _, args := range [][]string{misspelt, append([]string{"help"}, misspelt...), append(misspelt, "--help")} {
			root := newRootCommand()
			root.SetArgs(args)
			root.SetOut(io.Discard)
			if _, err := executeTree(t.Context(), root); err == nil || !strings.Contains(err.Error(), `"no-such-thing"`) {
				t.Errorf("%q: got %v, want a refusal", args, err)
			}
		}
	})
}

func TestReleasedCommandsKeepStatusOne(t *testing.T) {
	failure := fmt.Errorf("wrapped: %w", withExit(exitNotFound, errors.New("gone")))
	status := func(path string) int {
		cmd, _, err := newRootCommand().Find(strings.Fields(path))
		if err != nil || shortPath(cmd) != strings.TrimSpace(path) {
			t.Fatalf("the command %q is gone", path)
		}
		return exitStatus(cmd, failure)
	}
	for name, subcommands := range plainFailures {
		for _, subcommand := range append(subcommands, "") {
			if got := status(name + " " + subcommand); got != exitFailed {
				t.Errorf("%s %s exits with %d", name, subcommand, got)
			}
		}
	}
	if got := status("context show"); got != exitNotFound {
		t.Errorf("a new command exits with %d", got)
	}
}
