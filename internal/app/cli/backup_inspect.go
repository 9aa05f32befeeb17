package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"geminga/internal/app/archive"
	"geminga/internal/app/cli/termtext"
)

func newBackupListCommand() *cobra.Command {
	var f backupFlags
	cmd := &cobra.Command{
		Use:     "list URL",
		Short:   "List the backups at a URL, oldest first",
		Long:    "List the backups at a URL, oldest first. It needs no cluster, and does not look at the messages, as verify does.\n\n" + backupURLHelp,
		Example: "  geminga backup list s3://backups/prod\n  geminga backup list file:///mnt/backups --json",
		Args:    needsOne("URL"),
		RunE: func(cmd *cobra.Command, args []string) error {
			a, done, err := f.open(cmd.Context(), args[0], false)
			if err != nil {
				return err
			}
			defer done()
			var all []archive.Backup
			err = f.follow(cmd, a, "Listing", "nothing was changed", func(ctx context.Context) (err error) {
				all, err = a.List(ctx)
				return err
			})
			if err != nil {
				return err
			}
			if f.asJSON {
				return termtext.WriteJSON(cmd.OutOrStdout(), all)
			}
			return printBackups(cmd, all)
		},
	}
	f.add(cmd)
	return cmd
}

func printBackups(cmd *cobra.Command, all []archive.Backup) error {
	if len(all) == 0 {
		return printLine(cmd, "There is no backup at this URL. geminga backup create makes one.")
	}
	rows := [][]string{{"ID", "TIME", "CLUSTER", "SCOPE", "PARTITIONS", "SIZE", "STATE"}}
	for _, b := range all {
		var cluster, scope, partitions, size string
		if b.Cluster.ID != "" {
			cluster, scope = fmt.Sprintf("%s (%.8s)", b.Cluster.Name, b.Cluster.ID), "all"
		}
		if len(b.Namespaces) > 0 {
			scope = strings.Join(b.Namespaces, ",")
		}
		if b.State == archive.Complete {
			partitions, size = fmt.Sprint(b.Partitions), byteSize(b.Bytes)
		}
		if b.Problem != "" {
			notef(cmd, "Warning: %s", termtext.Printable(b.Problem))
		}
		rows = append(rows, []string{b.ID, b.Time.Format(time.RFC3339), cluster, scope, partitions, size, string(b.State)})
	}
	return termtext.WriteTable(cmd.OutOrStdout(), rows)
}

func newBackupVerifyCommand() *cobra.Command {
	var f backupFlags
	var id string
	var all bool
	cmd := &cobra.Command{
		Use:   "verify URL",
		Short: "Read every byte of a backup, and name all that is missing or damaged",
		Long: "Read every byte of a backup, by default the newest, and name all that is missing or damaged. It needs no cluster.\n\n" +
			"It exits with 1 unless each backup that it reads is complete and whole.\n\n" + backupURLHelp,
		Example: "  geminga backup verify s3://backups/prod\n  geminga backup verify file:///mnt/backups --all",
		Args:    needsOne("URL"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := checkBackupID(cmd, id); err != nil {
				return err
			} else if all && id != "" {
				return errors.New("give only one of --id and --all")
			}
			a, done, err := f.open(cmd.Context(), args[0], false)
			if err != nil {
				return err
			}
			defer done()
			results := make([]archive.Verified, 1)
			err = f.follow(cmd, a, "Verifying", "nothing was changed, and the next run starts again", func(ctx context.Context) (err error) {
				if all {
					results, err = a.VerifyAll(ctx)
				} else {
					results[0], err = a.Verify(ctx, id)
				}
				return err
			})
			if err != nil {
				return err
			}
			if f.asJSON {
				return errors.Join(termtext.WriteJSON(cmd.OutOrStdout(), results), judgeVerified(results))
			}
			return errors.Join(printVerified(cmd, results), judgeVerified(results))
		},
	}
	f.add(cmd)
	f.addParallel(cmd)
	cmd.Flags().StringVar(&id, "id", "", "verify the backup with this `ID`")
	cmd.Flags().BoolVar(&all, "all", false, "verify every backup, reading what they share once")
	return cmd
}

func printVerified(cmd *cobra.Command, results []archive.Verified) error {
	var text strings.Builder
	for _, v := range results {
		if len(v.Problems) == 0 {
			fmt.Fprintf(&text, "Backup %s is whole: %s.\n", v.ID, describeContents(v.Contents))
			continue
		}
		fmt.Fprintf(&text, "Backup %s is not whole:\n", v.ID)
		for _, problem := range v.Problems {
			fmt.Fprintf(&text, "  %s\n", termtext.Printable(problem))
		}
	}
	_, err := fmt.Fprint(cmd.OutOrStdout(), text.String())
	return err
}

// judgeVerified gives one error for each way in which backups are not whole.
func judgeVerified(results []archive.Verified) (verdict error) {
	states := map[archive.State]int{}
	for _, v := range results {
		states[v.State]++
	}
	for _, kind := range []struct {
		n      int
		format string
	}{
		{states[archive.Damaged], "found damage in %s; make one that shares nothing with geminga backup create --afresh"},
		{states[archive.Newer], "cannot read %s; use a newer geminga"},
		{states[archive.Incomplete] + states[archive.Running], "found %s incomplete; let geminga backup create finish, or choose another with --id"},
	} {
		if kind.n > 0 {
			verdict = errors.Join(verdict, fmt.Errorf(kind.format, count(kind.n, "backup")))
		}
	}
	return verdict
}
