package cli

import (
	"fmt"

	"github.com/spf13/cobra"
)

// needsOne is a cobra.PositionalArgs that names what is missing.
func needsOne(what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 || args[0] == "" {
			return fmt.Errorf("name one %s; see %s --help", what, cmd.CommandPath())
		}
		return nil
	}
}

func printLine(cmd *cobra.Command, format string, args ...any) error {
	_, err := fmt.Fprintf(cmd.OutOrStdout(), format+"\n", args...)
	return err
}

func countLedgers[T int | int64](n T) string { return count(n, "ledger") }

func count[T int | int64](n T, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
