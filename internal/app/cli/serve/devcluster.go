package serve

import (
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"geminga/internal/app/cli/termtext"
	"geminga/internal/app/devcluster"
	"geminga/internal/base/config"
)

// NewDevClusterCommand returns "dev-cluster".
func NewDevClusterCommand() *cobra.Command {
	var opts devcluster.Options
	var kafkaPort int
	cmd := &cobra.Command{
		Use:   "dev-cluster",
		Short: "Run a cluster of real processes on this machine, to try things on",
		Long: "Run a cluster of real processes on this machine's loopback: brokers, bookies and one member of etcd.\n" +
			"Kill any of them and watch the rest go on. Ctrl-C stops them all, and the next run finds their messages.",
		Example: `  geminga dev-cluster
  geminga dev-cluster --brokers 2 --bookies 4 --data-dir /tmp/cluster`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if opts.Binary, err = os.Executable(); err != nil {
				return fmt.Errorf("cannot find this program's own file: %w", err)
			}
			// A cluster outlives whoever reads its logs.
			signal.Ignore(syscall.SIGPIPE)
			opts.Environment, opts.Log = os.Environ(), cmd.ErrOrStderr()
			if cmd.Flags().Changed("kafka-port") {
				opts.KafkaPort = &kafkaPort
			}
			opts.OnReady = func(nodes []devcluster.Node) {
				if err := printDevCluster(cmd, nodes, opts.DataDir); err != nil {
					cmd.PrintErrf("Cannot print the cluster's addresses: %v\n", err)
				}
			}
			return devcluster.Run(cmd.Context(), opts)
		},
	}
	usual := config.Default(config.Server)
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.IntVar(&opts.Brokers, "brokers", 3, fmt.Sprintf("`NUMBER` of brokers, up to %d", devcluster.MaxNodes))
	flags.IntVar(&opts.Bookies, "bookies", 3, fmt.Sprintf("`NUMBER` of bookies, up to %d; each message is kept on up to three", devcluster.MaxNodes))
	flags.StringVar(&opts.DataDir, "data-dir", "./dev-cluster", "`DIR` that holds messages and metadata")
	flags.IntVar(&opts.PulsarPort, "pulsar-port", usual.PulsarPort, "first broker's `PORT` of the Pulsar protocol; the others take the next free ones; 0 picks any")
	flags.IntVar(&opts.HTTPPort, "http-port", usual.HTTPPort, "first broker's `PORT` of the admin API; the others take the next free ones; 0 picks any")
	flags.IntVar(&kafkaPort, "kafka-port", usual.Kafka.Port, "first broker's `PORT` of Kafka's protocol; the others take any free ones; 0 picks any")
	flags.StringArrayVar(&opts.Sets, "set", nil, "give every process one setting as `KEY=VALUE`; may be repeated")
	return cmd
}

func printDevCluster(cmd *cobra.Command, nodes []devcluster.Node, dataDir string) error {
	rows := [][]string{{"NAME", "PID", "PULSAR", "HTTP"}}
	var brokers, kafka []string
	for _, n := range nodes {
		rows = append(rows, []string{n.Name, strconv.Itoa(n.PID), n.Pulsar, n.HTTP})
		if address, isBroker := strings.CutPrefix(n.Pulsar, "pulsar://"); isBroker {
			brokers, kafka = append(brokers, address), append(kafka, n.Kafka)
		}
	}
	if err := termtext.WriteTable(cmd.OutOrStdout(), rows); err != nil {
		return err
	}
	_, err := fmt.Fprintf(cmd.OutOrStdout(), `The cluster is ready. Ctrl-C stops it.
  Pulsar  pulsar://%s
  Kafka   %s
  HTTP    %s
  Data    %s
Try:  geminga brokers list --admin-url %[3]s
`, strings.Join(brokers, ","), strings.Join(kafka, ","), nodes[0].HTTP, termtext.Printable(dataDir))
	return err
}
