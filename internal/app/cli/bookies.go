package cli

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"geminga/internal/app/cli/termtext"
	"geminga/internal/cluster/repair"
	"geminga/internal/front/ops"
)

func newBookiesCommand() *cobra.Command {
	return newGroupCommand("bookies", "List and decommission bookies, give old ledgers more copies, and accept a loss",
		newBookiesListCommand(), newDecommissionCommand(), newReplicateCommand(), newAcceptLossCommand())
}

func newBookiesListCommand() *cobra.Command {
	var client adminClient
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the bookies, and say how far repair has come",
		Example: "  geminga bookies list",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var listing struct {
				Bookies []ops.Bookie  `json:"bookies"`
				Repair  repair.Status `json:"repair"`
			}
			if err := client.call(cmd.Context(), http.MethodGet, "bookies", nil, &listing.Bookies); err != nil {
				return err
			}
			if err := client.call(cmd.Context(), http.MethodGet, "repair", nil, &listing.Repair); err != nil {
				return err
			}
			if asJSON {
				return termtext.WriteJSON(cmd.OutOrStdout(), listing)
			}
			rows := [][]string{{"NAME", "ID", "ADDRESS", "RACK", "STATE", "STORED", "FREE", "DISK"}}
			for _, b := range listing.Bookies {
				rows = append(rows, bookieRow(b))
			}
			if err := termtext.WriteTable(cmd.OutOrStdout(), rows); err != nil {
				return err
			}
			return printLine(cmd, "Repair: %s.", describeRepair(listing.Repair))
		},
	}
	client.addFlag(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func bookieRow(b ops.Bookie) []string {
	row := []string{b.Name, b.ID, b.Address, b.Rack, b.State}
	for _, size := range []int64{b.StoredBytes, b.FreeBytes, b.TotalBytes} {
		var cell string
		if b.Live {
			cell = humanize.IBytes(uint64(max(size, 0)))
		}
		row = append(row, cell)
	}
	return row
}

func describeRepair(s repair.Status) string {
	var notes []string
	switch {
	case !s.Current:
		notes = append(notes, "the auditor has yet to check the bookies as they now are")
	case s.UnderReplicatedLedgers == 0:
		notes = append(notes, "every ledger has all its copies")
	default:
		notes = append(notes, countLedgers(s.UnderReplicatedLedgers)+" with too few copies")
	}
	if s.Growing {
		notes = append(notes, "new ledgers get less than the default quorums until more bookies join")
	}
	if s.Replication != nil && !s.Replication.Done {
		notes = append(notes, describeReplication(s))
	}
	if len(s.UnreachableBookies) > 0 {
		notes = append(notes, "no answer from "+termtext.Printable(strings.Join(s.UnreachableBookies, ", ")))
	}
	if s.WaitingForBookies > 0 {
		notes = append(notes, countLedgers(s.WaitingForBookies)+" waiting for a spare bookie"+inGroups(s.WaitingForGroups))
	}
	if s.LostLedgerCount > 0 {
		notes = append(notes, countLedgers(s.LostLedgerCount)+" with lost entries, see geminga bookies accept-loss")
	}
	return strings.Join(notes, "; ")
}

func newAcceptLossCommand() *cobra.Command {
	var client adminClient
	var yes, asJSON bool
	cmd := &cobra.Command{
		Use:   "accept-loss [LEDGER...]",
		Short: "Give up entries that have no copy left, so that their topics can go on",
		Long: "Give up entries that have no copy left, so that their topics can go on.\n\n" +
			"Without --yes it only shows the ledgers. With none named, it takes all that repair reports as lost.",
		Example: "  geminga bookies accept-loss\n  geminga bookies accept-loss 1042 --yes",
		RunE: func(cmd *cobra.Command, args []string) error {
			ids, err := parseLedgerIDs(args)
			if err != nil {
				return err
			}
			var status repair.Status
			if err := client.call(cmd.Context(), http.MethodGet, "repair", nil, &status); err != nil {
				return err
			}
			lost, err := chooseLost(status, ids)
			if err != nil {
				return err
			}
			if yes && len(lost) > 0 {
				// Only what was listed is named, whatever has been reported since.
				var request ops.AcceptLoss
				for _, l := range lost {
					request.Ledgers = append(request.Ledgers, l.ID)
				}
				var answer ops.Accepted
				if err := client.call(cmd.Context(), http.MethodPost, "repair/accept-loss", request, &answer); err != nil {
					return err
				}
				lost = answer.Accepted
			}
			if err := printLost(cmd, lost, asJSON); err != nil {
				return err
			}
			return concludeLoss(cmd, status, len(lost), yes)
		},
	}
	client.addFlag(cmd)
	cmd.Flags().BoolVar(&yes, "yes", false, "give the entries up; consumers will skip them")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func parseLedgerIDs(args []string) (ids []int64, err error) {
	for _, arg := range args {
		id, err := strconv.ParseInt(arg, 10, 64)
		if err != nil || id < 0 {
			return nil, fmt.Errorf("%.40q is not a ledger's id; give whole numbers, as this command lists them", arg)
		}
		ids = append(ids, id)
	}
	return ids, nil
}

// chooseLost returns the reported ledgers that have the ids, or with none, all.
func chooseLost(status repair.Status, ids []int64) ([]repair.LostLedger, error) {
	if len(ids) == 0 {
		return status.LostLedgers, nil
	}
	slices.Sort(ids)
	var chosen []repair.LostLedger
	for _, id := range slices.Compact(ids) {
		i := slices.IndexFunc(status.LostLedgers, func(l repair.LostLedger) bool { return l.ID == id })
		if i < 0 {
			return nil, fmt.Errorf("repair does not list ledger %d as lost, so nothing was given up; name no ledger to see those that it lists", id)
		}
		chosen = append(chosen, status.LostLedgers[i])
	}
	return chosen, nil
}

func printLost(cmd *cobra.Command, lost []repair.LostLedger, asJSON bool) error {
	if asJSON {
		return termtext.WriteJSON(cmd.OutOrStdout(), lost)
	}
	if len(lost) == 0 {
		return nil
	}
	rows := [][]string{{"LEDGER", "TOPIC", "OWNER"}}
	for _, l := range lost {
		rows = append(rows, []string{strconv.FormatInt(l.ID, 10), l.Topic, l.Owner})
	}
	return termtext.WriteTable(cmd.OutOrStdout(), rows)
}

func concludeLoss(cmd *cobra.Command, status repair.Status, ledgers int, yes bool) error {
	if unlisted := status.LostLedgerCount - int64(len(status.LostLedgers)); unlisted > 0 {
		notef(cmd, "Repair reports %d more, which it lists once these are dealt with.", unlisted)
	}
	switch {
	case ledgers > 0 && yes:
		notef(cmd, "Gave up the lost entries of %s. Consumers will skip them.", countLedgers(ledgers))
	case ledgers > 0:
		return fmt.Errorf("nothing was given up; bring back a bookie that holds the entries if you can, "+
			"or run this again with --yes to give up those of %s", countLedgers(ledgers))
	case !status.Current:
		notef(cmd, "No ledger is known to be lost, but the auditor has yet to check the bookies as they now are.")
	default:
		notef(cmd, "No ledger is lost.")
	}
	return nil
}

// inGroups says where repair needs its spare bookies, unless any will do.
func inGroups(groups []string) string {
	if len(groups) == 0 {
		return ""
	}
	return " in " + termtext.Printable(strings.Join(groups, " and in "))
}
