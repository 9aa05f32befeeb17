package cli

import "github.com/spf13/cobra"

func completeName(*cobra.Command, string, []string, string) ([]string, cobra.ShellCompDirective) {
	return nil, cobra.ShellCompDirectiveNoFileComp
}
