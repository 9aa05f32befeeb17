package serve

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"geminga/internal/app/cli/termtext"
	"geminga/internal/app/node"
	"geminga/internal/base/config"
)

// NewRecoverCommand returns "meta recover".
func NewRecoverCommand() *cobra.Command {
	var dataDir, snapshot string
	var sources config.Sources
	cmd := &cobra.Command{
		Use:   "recover --data-dir DIR [--snapshot FILE]",
		Short: "Make a stopped node the one member of the metadata store, after its quorum is lost for good",
		Long: "Make a stopped node the one member of the metadata store, after its quorum is lost for good.\n\n" +
			"It starts from the node's own metadata, or from a snapshot, and deletes nothing.",
		Example: `  geminga meta recover --data-dir /srv/geminga
  geminga meta recover --data-dir /srv/geminga --snapshot metadata.db`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			sources.Environment = os.Environ()
			settings, _, err := config.Load(config.Server, sources)
			if err != nil {
				return err
			}
			done, err := node.RecoverMetadata(cmd.Context(), dataDir, snapshot, settings, startLogging(cmd.ErrOrStderr(), settings, settings.LogLevel))
			if err != nil {
				return err
			}
			if done.KeptIn != "" {
				cmd.PrintErrf("The former metadata is kept in %s.\n", termtext.Printable(done.KeptIn))
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(),
				"Recovered revision %d of the metadata. Start this node, and then add members with empty directories and --join.\n", done.Revision)
			return err
		},
	}
	cmd.Flags().StringVar(&dataDir, "data-dir", "", "`DIR` of a stopped node; with --snapshot it may be new")
	cmd.Flags().StringVar(&snapshot, "snapshot", "", "`FILE` that geminga meta snapshot wrote")
	addSourceFlags(cmd, &sources)
	return cmd
}
