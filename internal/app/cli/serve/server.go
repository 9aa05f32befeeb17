package serve

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"geminga/internal/app/cli/termtext"
	"geminga/internal/app/node"
	"geminga/internal/base/config"
)

var serverFlags = []settingFlag{
	{"metadata-url", "metadataStoreUrl", "`URL` of the cluster's etcd, as etcd://HOST:PORT[,HOST:PORT…][/PREFIX]"},
	{"bookie-port", "bookiePort", "`PORT` on which the bookie serves other nodes; 0 picks a free one"},
	{"meta-port", "metaPort", "`PORT` on which etcd serves other nodes; 0 picks a free one"},
	{"meta-peer-port", "metaPeerPort", "`PORT` on which etcd's members talk to each other; 0 picks a free one"},
}

// roleFlags are the flags that only one role has a use for. Their settings are
// not held to that, so that all nodes can share a file.
var roleFlags = []struct {
	role  node.Roles
	flags []string
}{
	{node.Meta, []string{"meta-port", "meta-peer-port", "meta-peers", "join"}},
	{node.Bookie, []string{"bookie-port"}},
	{node.Broker, []string{"pulsar-port", "kafka-port"}},
}

// NewServerCommand returns "server", whose node reports this version.
func NewServerCommand(version string) *cobra.Command {
	var roles []string
	var cluster node.ClusterOptions
	c := &nodeCommand{
		mode: config.Server, settingFlags: slices.Concat(serverFlags, commonFlags), opts: node.Options{Version: version, Cluster: &cluster},
		onOpen:  func(n *node.Node) string { return serverMessage(n, cluster.Roles) },
		onReady: func(*node.Node) string { return "geminga is ready.\n" },
	}
	cmd := &cobra.Command{
		Use:   "server --roles meta,bookie,broker",
		Short: "Run a node of a cluster",
		Long: "Run a node of a cluster, with any of three roles: meta (a member of etcd), bookie (storage) and broker.\n" +
			"Nodes may start in any order.\n\nSettings have Pulsar's names; `geminga help settings` lists them.",
		Example: `  geminga server --roles meta,bookie,broker --name a --data-dir /srv/a
  geminga server --roles broker --metadata-url etcd://10.0.0.1:2379 --bind 10.0.0.4`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if cluster.Roles, err = node.ParseRoles(roles); err != nil {
				return err
			}
			if err := checkRoleFlags(cmd, cluster.Roles); err != nil {
				return err
			}
			if cluster.Roles == node.Broker && !cmd.Flags().Changed("data-dir") {
				c.opts.DataDir = ""
			}
			return c.run(cmd)
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&roles, "roles", nil, "`ROLES` of this node: any of meta, bookie and broker, separated by commas")
	flags.StringVar(&cluster.Name, "name", "", "`NAME` of this node, unique in the cluster (default: made from the host and the data directory)")
	flags.StringVar(&cluster.Peers, "meta-peers", "", "every founding member of etcd and its peer port, as `NAME=HOST:PORT,…`")
	flags.StringVar(&cluster.Join, "join", "", "become a member of a running etcd, whose `URL` is etcd://HOST:PORT")
	c.addFlags(cmd)
	return cmd
}

func checkRoleFlags(cmd *cobra.Command, roles node.Roles) error {
	for _, own := range roleFlags {
		if i := slices.IndexFunc(own.flags, cmd.Flags().Changed); i >= 0 && !roles.Has(own.role) {
			return fmt.Errorf("--%s is for the %v role, and --roles has only %v; add the role, or leave the flag out", own.flags[i], own.role, roles)
		}
	}
	return nil
}

// serverMessage comes before the node is ready, since that may take other nodes,
// which may need these addresses.
func serverMessage(n *node.Node, roles node.Roles) string {
	a := n.Addresses()
	return "geminga is starting.\n" + labelledLines([][2]string{
		{"Name", n.Name()}, {"Roles", roles.String()}, {"Meta", a.Meta}, {"Peer", a.MetaPeer}, {"Bookie", a.Bookie},
		{"Pulsar", a.Pulsar}, {"Pulsar", a.PulsarTLS}, {"Kafka", a.Kafka}, {"Kafka", withTLS(a.KafkaTLS)},
		{"Data", termtext.Printable(n.DataDir())}, {"HTTP", a.HTTP}, {"HTTPS", a.HTTPS},
	})
}
