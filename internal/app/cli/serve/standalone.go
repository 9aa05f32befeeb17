package serve

import (
	"cmp"

	"github.com/spf13/cobra"

	"geminga/internal/app/node"
	"geminga/internal/base/config"
)

// NewStandaloneCommand returns "standalone", whose node reports this version.
func NewStandaloneCommand(version string) *cobra.Command {
	c := &nodeCommand{mode: config.Standalone, settingFlags: commonFlags, opts: node.Options{Version: version}, onReady: standaloneMessage}
	cmd := &cobra.Command{
		Use:   "standalone",
		Short: "Run a broker, a bookie and the metadata store in one process",
		Long: "Run a broker, a bookie and the metadata store in one process.\n\n" +
			"Settings have Pulsar's names; `geminga help settings` lists them.",
		Example: `  geminga standalone
  geminga standalone --data-dir /srv/geminga --set maxMessageSize=1048576`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return c.run(cmd) },
	}
	c.addFlags(cmd)
	return cmd
}

func standaloneMessage(n *node.Node) string {
	a := n.Addresses()
	message := "geminga is ready.\n" + labelledLines([][2]string{
		{"Pulsar", a.Pulsar}, {"Pulsar", a.PulsarTLS}, {"Kafka", a.Kafka}, {"Kafka", withTLS(a.KafkaTLS)},
		{"HTTP", a.HTTP}, {"HTTPS", a.HTTPS}, {"Data", n.DataDir()},
	})
	if url := cmp.Or(a.Pulsar, a.PulsarTLS); url != "" {
		message += "Try:  geminga produce my-topic hello --url " + url + "\n"
	}
	return message
}
