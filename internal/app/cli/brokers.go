package cli

import (
	"fmt"
	"net/http"
	"net/url"
	"strconv"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"geminga/internal/app/cli/termtext"
	"geminga/internal/cluster/balance"
	"geminga/internal/front/ops"
)

func newBrokersCommand() *cobra.Command {
	return newGroupCommand("brokers", "List, cordon and drain brokers, and change their settings",
		newBrokersListCommand(),
		newStandingCommand("cordon", "Keep new bundles away from a broker", http.MethodPut,
			"Broker %s keeps its bundles, and takes no more unless no other can."),
		newStandingCommand("uncordon", "Let a broker that is cordoned or drained take bundles again", http.MethodDelete,
			"Broker %s takes bundles again."),
		newDrainCommand(),
		newBrokerSettingsCommand())
}

func newBrokersListCommand() *cobra.Command {
	var client adminClient
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the brokers and their loads",
		Example: examples("geminga brokers list"),
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var brokers []ops.Broker
			if err := client.call(cmd.Context(), http.MethodGet, "brokers", nil, &brokers); err != nil {
				return err
			}
			if asJSON {
				return termtext.WriteJSON(cmd.OutOrStdout(), brokers)
			}
			rows := [][]string{{"NAME", "URL", "STATE", "BUNDLES", "TOPICS", "CLIENTS", "MSG/S", "BYTES/S", "CPU", "MEMORY"}}
			for _, b := range brokers {
				rows = append(rows, brokerRow(b))
			}
			return termtext.WriteTable(cmd.OutOrStdout(), rows)
		},
	}
	client.addBrokerFlag(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func brokerState(b ops.Broker) string {
	state := b.State
	if b.Standing != "active" && b.Standing != b.State {
		state += "," + b.Standing
	}
	if b.Leader {
		state += ",leader"
	}
	return state
}

func brokerRow(b ops.Broker) []string {
	row := []string{b.Name, b.ServiceURL, brokerState(b), strconv.Itoa(b.Bundles)}
	if b.Load == nil || b.Usage == nil {
		return append(row, make([]string, 6)...)
	}
	return append(append(row, loadCells(*b.Load)...), percent(b.Usage.CPU), percent(b.Usage.Memory))
}

// loadCells returns topics, clients, messages a second and bytes a second.
func loadCells(l balance.Load) []string {
	return []string{strconv.Itoa(l.Topics), strconv.Itoa(l.Sessions), fmt.Sprintf("%.0f", l.MessageRate), humanize.IBytes(uint64(max(l.ByteRate, 0)))}
}

func percent(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }

func brokerPath(name, action string) string { return "brokers/" + url.PathEscape(name) + "/" + action }

func newStandingCommand(use, short, method, outcome string) *cobra.Command {
	var client adminClient
	cmd := &cobra.Command{
		Use: use + " NAME", Short: short, Args: needsOne("broker"), Example: examples("geminga brokers " + use + " broker-2"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := client.call(cmd.Context(), method, brokerPath(args[0], "cordon"), nil, nil); err != nil {
				return err
			}
			return printLine(cmd, outcome, termtext.Printable(args[0]))
		},
	}
	client.addBrokerFlag(cmd)
	return cmd
}

func newDrainCommand() *cobra.Command {
	var client adminClient
	cmd := &cobra.Command{
		Use:   "drain NAME",
		Short: "Hand all of a broker's bundles to the others",
		Long: "Hand all of a broker's bundles to the others. It takes none until it is uncordoned, even after a restart.\n\n" +
			"The cluster does the work, and this command watches. It is safe to interrupt, and to run again.",
		Example: examples("geminga brokers drain broker-2"),
		Args:    needsOne("broker"),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, name, path := cmd.Context(), termtext.Printable(args[0]), brokerPath(args[0], "drain")
			if err := client.call(ctx, http.MethodPut, path, nil, nil); err != nil {
				return err
			}
			resume := "run this again to watch it, or undo it with geminga brokers uncordon " + name
			err := watch(ctx, newProgress(cmd.ErrOrStderr(), "Draining "+name), resume, func() (stage, error) {
				var now ops.Drain
				err := client.call(ctx, http.MethodGet, path, nil, &now)
				if err == nil && !now.Started {
					err = fmt.Errorf("the draining of broker %s was cancelled", name)
				}
				return stage{now.Done, int64(now.Bundles + now.Topics), describeDrain(now)}, err
			})
			if err != nil {
				return err
			}
			return printLine(cmd, "Broker %s is drained. It may be stopped, and takes no bundles until it is uncordoned.", name)
		},
	}
	client.addBrokerFlag(cmd)
	return cmd
}

func describeDrain(d ops.Drain) string {
	left := count(d.Bundles, "bundle") + " and " + count(d.Topics, "topic") + " left"
	if d.Silent {
		left = count(d.Bundles, "bundle") + " left, and the broker does not answer"
	}
	if d.Takers == 0 && d.Bundles > 0 {
		return left + "; no other broker can take them, so start or uncordon one"
	}
	return left
}
