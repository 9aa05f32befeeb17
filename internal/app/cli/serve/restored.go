package serve

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"geminga/internal/app/node"
	"geminga/internal/base/config"
)

// NewRestoredCommand returns "meta restored".
func NewRestoredCommand() *cobra.Command {
	var url string
	var sources config.Sources
	cmd := &cobra.Command{
		Use:   "restored --metadata-url URL",
		Short: "Prepare an external etcd that was restored from a snapshot, before any node uses it",
		Long: "Prepare an external etcd that was restored from a snapshot, before any node uses it.\n\n" +
			"Nodes then issue no ledger id twice, and keep the ledgers that the snapshot does not know. " +
			"It takes a node's settings for TLS and credentials, and is safe to repeat.",
		Example: "  geminga meta restored --metadata-url etcd://10.0.0.1:2379",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			sources.Environment = os.Environ()
			if cmd.Flags().Changed("metadata-url") {
				sources.Flags = []config.Assignment{{Key: "metadataStoreUrl", Value: url, Source: "--metadata-url"}}
			}
			settings, _, err := config.Load(config.Server, sources)
			if err != nil {
				return err
			}
			if err := node.MarkRestored(cmd.Context(), settings, startLogging(cmd.ErrOrStderr(), settings, settings.LogLevel)); err != nil {
				return err
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), "The metadata is marked as restored. Start the nodes.")
			return err
		},
	}
	cmd.Flags().StringVar(&url, "metadata-url", "", "`URL` of the cluster's etcd, as its nodes are given it")
	addSourceFlags(cmd, &sources)
	return cmd
}
