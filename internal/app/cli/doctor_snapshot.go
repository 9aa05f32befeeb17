package cli

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"time"

	"github.com/spf13/cobra"

	"geminga/internal/app/cli/termtext"
	"geminga/internal/cluster/doctor"
)

// inventoryTally counts a snapshot's items by kind, and as "unknown" those that are incomplete.
type inventoryTally map[doctor.Kind]int

const incompleteItems doctor.Kind = "unknown"

func newDoctorSnapshotCommand() *cobra.Command {
	var client adminClient
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "snapshot FILE",
		Short: "Save a list of all that the cluster holds, to compare with later",
		Long: "Save a list of all that the cluster holds, for `geminga doctor compare`. It is no backup; see `geminga meta snapshot`.\n\n" +
			"FILE is replaced only by a whole list. - is standard output.",
		Example: "  geminga doctor snapshot before.jsonl",
		Args:    needsOne("file"),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			tally := inventoryTally{}
			write := func(w io.Writer) error { return writeInventory(cmd, &client, w, tally) }
			if args[0] == "-" {
				err = write(cmd.OutOrStdout())
			} else if err = replaceFile(args[0], func(f *os.File) error { return write(f) }); err == nil && asJSON {
				err = termtext.WriteJSON(cmd.OutOrStdout(), tally)
			} else if err == nil {
				err = printLine(cmd, "Saved %s, %s and %s to %s.", count(tally[doctor.Namespace], "namespace"),
					count(tally[doctor.Topic], "topic"), count(tally[doctor.Subscription], "subscription"), termtext.Printable(args[0]))
			}
			if err != nil {
				return fmt.Errorf("cannot save a snapshot to %q: %w", args[0], err)
			}
			if n := tally[incompleteItems]; n > 0 {
				return fmt.Errorf("the snapshot is saved, but %s could not be read; run geminga doctor", count(n, "thing"))
			}
			return nil
		},
	}
	client.addBrokerFlag(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the counts as JSON")
	return cmd
}

func writeInventory(cmd *cobra.Command, client *adminClient, w io.Writer, tally inventoryTally) error {
	file := doctor.NewSnapshotWriter(w)
	_, err := followDoctor(cmd, client, http.MethodGet, "doctor/inventory", nil, func(item doctor.Item) error {
		if item.Unknown != "" {
			tally[incompleteItems]++
		} else if item.Name != "" {
			tally[item.Kind]++
		}
		return file.Add(item)
	})
	if err != nil {
		return err
	}
	return file.Close()
}

func newDoctorCompareCommand() *cobra.Command {
	var client adminClient
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "compare FILE",
		Short: "Report whatever has vanished since a snapshot",
		Long: "Report whatever has vanished since `geminga doctor snapshot FILE`. - is standard input.\n\n" +
			"It exits with 1 unless all of that is in the trash, or explained by the audit trail.",
		Example: "  geminga doctor compare before.jsonl",
		Args:    needsOne("file"),
		RunE: func(cmd *cobra.Command, args []string) error {
			before, err := readInventory(cmd, args[0])
			if err != nil {
				return fmt.Errorf("cannot read %q: %w", args[0], err)
			}
			var after doctor.Snapshot
			path := "doctor/inventory?since=" + url.QueryEscape(before.Taken.Format(time.RFC3339Nano))
			if _, err := followDoctor(cmd, &client, http.MethodGet, path, nil, func(item doctor.Item) error {
				after.Add(item)
				return nil
			}); err != nil {
				return err
			}
			losses, err := doctor.Compare(before, &after)
			if err != nil {
				return err
			}
			return printLosses(cmd, before.Taken, losses, asJSON)
		},
	}
	client.addBrokerFlag(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print what has vanished as JSON")
	return cmd
}

func readInventory(cmd *cobra.Command, path string) (*doctor.Snapshot, error) {
	if path == "-" {
		return doctor.ReadSnapshot(cmd.InOrStdin())
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // Nothing was written to it.
	return doctor.ReadSnapshot(file)
}

func printLosses(cmd *cobra.Command, since time.Time, losses []doctor.Loss, asJSON bool) (err error) {
	fates := map[doctor.Fate]int{}
	rows := [][]string{{"FATE", "KIND", "NAME", "SUBSCRIPTION", "WHAT", "WHY"}}
	for _, l := range losses {
		fates[l.Fate]++
		rows = append(rows, []string{string(l.Fate), string(l.Kind), l.Name, l.Subscription, l.Problem, l.Explanation})
	}
	switch {
	case asJSON:
		err = termtext.WriteJSON(cmd.OutOrStdout(), map[string]any{"since": since, "vanished": losses})
	case len(losses) == 0:
		err = printLine(cmd, "Nothing has vanished since %s.", since.Format(time.RFC3339))
	default:
		err = termtext.WriteTable(cmd.OutOrStdout(), rows)
	}
	if n := fates[doctor.Trashed]; n > 0 {
		notef(cmd, "%s can be restored; see geminga trash list.", count(n, "thing"))
	}
	switch {
	case err != nil:
		return err
	case fates[doctor.Unexplained] > 0:
		return fmt.Errorf("%s vanished with no explanation; set automaticDeletionFrozen, and run geminga doctor", count(fates[doctor.Unexplained], "thing"))
	case fates[doctor.Unknown] > 0:
		return fmt.Errorf("could not compare %s; run geminga doctor", count(fates[doctor.Unknown], "thing"))
	}
	return nil
}
