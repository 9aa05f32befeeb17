package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"geminga/internal/app/archive"
	"geminga/internal/app/cli/termtext"
)

func newBackupDeleteCommand() *cobra.Command {
	var f backupFlags
	var ids []string
	cmd := &cobra.Command{
		Use:   "delete URL --id ID",
		Short: "Delete backups for good, and free what no other backup needs",
		Long: "Delete backups for good, and free what no other backup needs. It needs no cluster, and refuses while a backup " +
			"is being made. It is safe to interrupt, and to run again.\n\n" + backupURLHelp,
		Example: "  geminga backup delete s3://backups/prod --id 20260301-020000-5d1c09ae",
		Args:    needsOne("URL"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(ids) == 0 {
				return errors.New("name the backups to delete with --id; geminga backup list shows the ids")
			}
			a, done, err := f.open(cmd.Context(), args[0], false)
			if err != nil {
				return err
			}
			defer done()
			var deleted archive.Deleted
			err = f.follow(cmd, a, "Deleting", "run this again to finish", func(ctx context.Context) (err error) {
				deleted, err = a.Delete(ctx, ids)
				return err
			})
			if err != nil {
				return err
			}
			if f.asJSON {
				return termtext.WriteJSON(cmd.OutOrStdout(), struct {
					archive.Deleted
					Warnings []string `json:"warnings"`
				}{deleted, f.warned})
			}
			return printLine(cmd, "Deleted %s, which freed %s.", count(len(deleted.IDs), "backup"), byteSize(deleted.FreedBytes))
		},
	}
	f.add(cmd)
	cmd.Flags().StringArrayVar(&ids, "id", nil, "delete the backup with this `ID`; may be repeated")
	return cmd
}
