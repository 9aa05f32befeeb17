package cli

import (
	"errors"
	"net/http"

	"github.com/spf13/cobra"

	"geminga/internal/app/cli/termtext"
	"geminga/internal/cluster/repair"
)

func newReplicateCommand() *cobra.Command {
	var client adminClient
	var cancel bool
	cmd := &cobra.Command{
		Use:   "replicate",
		Short: "Give old ledgers as many copies as new ones get",
		Long: "Give each ledger as many copies as its topic's persistence policy asks for, or with none, the default quorums.\n" +
			"No ledger loses a copy.\n\nThe cluster does the work, and this command watches. It is safe to interrupt, and to run again.",
		Example: "  geminga bookies replicate",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			const path = "repair/replicate"
			if cancel {
				if err := client.call(cmd.Context(), http.MethodDelete, path, nil, nil); err != nil {
					return err
				}
				return printLine(cmd, "Ledgers that are not yet raised stay as they are.")
			}
			if err := client.call(cmd.Context(), http.MethodPut, path, nil, nil); err != nil {
				return err
			}
			return watchReplication(cmd, client)
		},
	}
	client.addFlag(cmd)
	cmd.Flags().BoolVar(&cancel, "cancel", false, "stop raising ledgers")
	return cmd
}

// watchReplication also waits for repair, so that success means that every copy exists.
func watchReplication(cmd *cobra.Command, client adminClient) error {
	var quorums string
	err := watch(cmd.Context(), newProgress(cmd.ErrOrStderr(), "Replicating"), "run this again to watch it, or with --cancel to stop it", func() (stage, error) {
		var s repair.Status
		if err := client.call(cmd.Context(), http.MethodGet, "repair", nil, &s); err != nil {
			return stage{}, err
		}
		r := s.Replication
		if r == nil {
			return stage{}, errors.New("the replication was cancelled, so some ledgers may still have too few copies")
		}
		quorums = r.DefaultQuorums
		if r.Done {
			return stage{done: s.UnderReplicatedLedgers == 0, status: "waiting for repair: " + describeRepair(s)}, nil
		}
		return stage{remaining: r.RemainingLedgers, status: describeReplication(s)}, nil
	})
	if err != nil {
		return err
	}
	return printLine(cmd, "Every ledger has the copies that its topic's policy asks for, or with none, those of %s.", termtext.Printable(quorums))
}

// describeReplication is for one that is under way.
func describeReplication(s repair.Status) string {
	r := s.Replication
	left := countLedgers(r.RemainingLedgers) + " left to raise"
	switch {
	case r.RemainingLedgers == 0:
		return "waiting for the auditor to list the ledgers to raise"
	case r.WaitingForBookies > 0:
		return left + "; waiting for more bookies with room, so start some" + inGroups(s.WaitingForGroups) + " (the default quorums are " + termtext.Printable(r.DefaultQuorums) + ")"
	case s.LostLedgerCount > 0:
		return left + "; some entries have no copy, see geminga bookies accept-loss"
	case r.OpenLedgers == r.RemainingLedgers:
		return left + "; waiting for writers to close them"
	}
	return left
}
