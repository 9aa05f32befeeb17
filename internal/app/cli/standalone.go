package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"geminga/internal/app/node"
	"geminga/internal/base/config"
)

func newStandaloneCommand() *cobra.Command {
	c := &nodeCommand{mode: config.Standalone, settingFlags: commonFlags, onReady: standaloneMessage}
	cmd := &cobra.Command{
		Use:   "standalone",
		Short: "Run a broker, a bookie and the metadata store in one process",
		Long: "Run a broker, a bookie and the metadata store in one process.\n\n" +
			"Settings have Pulsar's names; `geminga help settings` lists them.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd) },
	}
	c.addFlags(cmd)
	return cmd
}

func standaloneMessage(n *node.Node) string {
	return fmt.Sprintf(`geminga is ready.
  Pulsar  %s
  HTTP    %s
  Data    %s
Try:  geminga produce my-topic hello --url %[1]s
`, n.Addresses().Pulsar, n.Addresses().HTTP, n.DataDir())
}
