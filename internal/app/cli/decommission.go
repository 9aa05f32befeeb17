package cli

import (
	"fmt"
	"net/http"
	"net/url"

	"github.com/spf13/cobra"

	"geminga/internal/app/cli/termtext"
	"geminga/internal/front/ops"
)

func newDecommissionCommand() *cobra.Command {
	var client adminClient
	var cancel bool
	cmd := &cobra.Command{
		Use:   "decommission NAME",
		Short: "Move all that a bookie holds to the others, so that it can be stopped for good",
		Long: "Move all that a bookie holds to the others, so that it can be stopped for good.\n\n" +
			"The cluster does the work, and this command watches. It is safe to interrupt, and to run again.",
		Example: "  geminga bookies decommission bookie-3\n  geminga bookies decommission bookie-3 --cancel",
		Args:    needsOne("bookie"),
		RunE: func(cmd *cobra.Command, args []string) error {
			d := decommission{client: client, name: termtext.Printable(args[0]), path: "bookies/" + url.PathEscape(args[0]) + "/decommission"}
			if cancel {
				if err := client.call(cmd.Context(), http.MethodDelete, d.path, nil, nil); err != nil {
					return err
				}
				return printLine(cmd, "Bookie %s stays in the cluster, and takes new ledgers.", d.name)
			}
			if err := client.call(cmd.Context(), http.MethodPut, d.path, nil, nil); err != nil {
				return err
			}
			if err := d.watch(cmd); err != nil {
				return err
			}
			return printLine(cmd, "Bookie %s is decommissioned. Its node may be stopped.", d.name)
		},
	}
	client.addFlag(cmd)
	cmd.Flags().BoolVar(&cancel, "cancel", false, "keep a bookie whose decommissioning has not finished")
	return cmd
}

type decommission struct {
	client     adminClient
	name, path string
}

func (d decommission) watch(cmd *cobra.Command) error {
	resume := fmt.Sprintf("keep bookie %s running, and run this again to watch it or with --cancel to keep it", d.name)
	return watch(cmd.Context(), newProgress(cmd.ErrOrStderr(), "Decommissioning "+d.name), resume, func() (stage, error) {
		var now ops.Decommission
		err := d.client.call(cmd.Context(), http.MethodGet, d.path, nil, &now)
		if err == nil && !now.Started {
			err = fmt.Errorf("the decommissioning of bookie %s was cancelled, so it stays in the cluster", d.name)
		}
		return stage{now.Done, now.RemainingLedgers, describeDecommission(now)}, err
	})
}

func describeDecommission(d ops.Decommission) string {
	left := countLedgers(d.RemainingLedgers) + " left"
	switch {
	case d.RemainingLedgers == 0:
		return "waiting for the auditor to check every ledger"
	case d.WaitingForBookies > 0:
		return left + "; waiting for a spare bookie with room, so start one" + inGroups(d.WaitingForGroups)
	case d.LostLedgers > 0:
		return left + "; some entries have no copy, see geminga bookies accept-loss"
	}
	return left
}
