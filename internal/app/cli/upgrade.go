package cli

import (
	"fmt"
	"net/http"

	"github.com/spf13/cobra"

	"geminga/internal/app/cli/termtext"
	"geminga/internal/base/formats"
)

func newUpgradeCommand() *cobra.Command {
	return newGroupCommand("upgrade", "Show the format level, hold it during an upgrade, or raise it",
		newLevelCommand("status", "Show the format level, and each node's version", http.MethodGet, "upgrade"),
		newLevelCommand("hold", "Keep the format level from rising, so that an upgrade can be undone", http.MethodPut, "upgrade/hold"),
		newLevelCommand("finish", "End a hold and raise the format level, after which older versions cannot start", http.MethodPut, "upgrade/finish"))
}

func newLevelCommand(use, short, method, path string) *cobra.Command {
	var client adminClient
	var asJSON bool
	cmd := &cobra.Command{
		Use: use, Short: short, Args: cobra.NoArgs,
		Example: "  geminga upgrade " + use,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var status formats.Status
			if err := client.call(cmd.Context(), method, path, nil, &status); err != nil {
				return err
			}
			if asJSON {
				return termtext.WriteJSON(cmd.OutOrStdout(), status)
			}
			rows := [][]string{{"NAME", "ROLE", "VERSION", "UNDERSTANDS"}}
			for _, n := range status.Nodes {
				rows = append(rows, []string{n.Name, n.Role, n.Version, fmt.Sprint(n.Understands())})
			}
			if err := termtext.WriteTable(cmd.OutOrStdout(), rows); err != nil {
				return err
			}
			return printLine(cmd, "The format level is %d%s.", status.Level, describeLevel(status))
		},
	}
	client.addFlag(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func describeLevel(s formats.Status) string {
	switch {
	case s.Level >= s.Newest && s.Held:
		return ", and is held there until geminga upgrade finish"
	case s.Level >= s.Newest:
		return ", the newest"
	case s.Held && len(s.Older) > 0:
		return fmt.Sprintf(" of %d, and on hold; %s", s.Newest, termtext.Printable(s.Obstacle()))
	}
	return fmt.Sprintf(" of %d; %s", s.Newest, termtext.Printable(s.Obstacle()))
}
