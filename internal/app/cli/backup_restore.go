package cli

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"geminga/internal/app/archive"
	"geminga/internal/app/cli/termtext"
)

type backupRestoreFlags struct {
	backupFlags
	client adminClient
	opts   archive.RestoreOptions
	cancel bool
}

func newBackupRestoreCommand() *cobra.Command {
	var f backupRestoreFlags
	cmd := &cobra.Command{
		Use:   "restore URL",
		Short: "Restore a backup into a running cluster, with its message ids and offsets",
		Long: "Restore a backup into a running cluster, with its message ids and offsets: by default the newest complete one. " +
			"Clients are kept from its namespaces until it is done. It is safe to interrupt, and to run again.\n\n" + backupURLHelp,
		Example: "  geminga backup restore s3://backups/prod\n" +
			"  geminga backup restore file:///mnt/backups --id 20260301-020000-5d1c09ae --namespace shop/orders\n" +
			"  geminga backup restore --cancel",
		Args: func(cmd *cobra.Command, args []string) error {
			if f.cancel && len(args) == 0 {
				return nil
			}
			return needsOne("URL")(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if f.cancel {
				return f.cancelRestore(cmd)
			}
			return f.restore(cmd, args[0])
		},
	}
	f.add(cmd)
	f.addParallel(cmd)
	f.client.addBrokerFlag(cmd)
	cmd.Flags().StringVar(&f.opts.ID, "id", "", "restore the backup with this `ID`")
	cmd.Flags().StringArrayVar(&f.opts.Namespaces, "namespace", nil, "restore only this `TENANT/NAMESPACE`; may be repeated")
	cmd.Flags().BoolVar(&f.cancel, "cancel", false, "give up the cluster's unfinished restore, and delete what it has brought")
	return cmd
}

func (f *backupRestoreFlags) restore(cmd *cobra.Command, url string) error {
	if err := errors.Join(checkBackupNamespaces(f.opts.Namespaces), checkBackupID(cmd, f.opts.ID)); err != nil {
		return err
	}
	a, done, err := f.open(cmd.Context(), url, false)
	if err != nil {
		return err
	}
	defer done()
	target, err := f.client.dialBackup(cmd.Context())
	if err != nil {
		return err
	}
	var got archive.Restored
	err = f.follow(cmd, a, "Restoring", "run this again to go on, or with --cancel to give up", func(ctx context.Context) (err error) {
		got, err = a.Restore(ctx, target, f.opts)
		return explainBackupDenial(err)
	})
	if err != nil {
		return err
	}
	if f.asJSON {
		return termtext.WriteJSON(cmd.OutOrStdout(), struct {
			archive.Restored
			Warnings []string `json:"warnings"`
		}{got, f.warned})
	}
	copied := "Copied " + byteSize(got.CopiedBytes)
	if got.Resumed {
		copied += ", and kept " + byteSize(got.Bytes-got.CopiedBytes) + " from an earlier run"
	}
	return printLine(cmd, "Restored backup %s of cluster %s, from %s: %s. %s.",
		got.ID, termtext.Printable(got.Cluster.Name), got.Time.Format(time.RFC3339), describeContents(got.Contents), copied)
}

func (f *backupRestoreFlags) cancelRestore(cmd *cobra.Command) error {
	if f.opts.ID != "" || len(f.opts.Namespaces) > 0 {
		return errors.New("--cancel gives up the whole of the cluster's one unfinished restore; leave out --id and --namespace")
	}
	target, err := f.client.dialBackup(cmd.Context())
	if err != nil {
		return err
	}
	id, err := archive.CancelRestore(cmd.Context(), target)
	switch {
	case err != nil && cmd.Context().Err() != nil:
		return errors.New("interrupted; run this again to finish cancelling")
	case err != nil:
		return explainBackupDenial(err)
	case f.asJSON:
		return termtext.WriteJSON(cmd.OutOrStdout(), map[string]string{"cancelled": id})
	case id == "":
		return printLine(cmd, "No restore is unfinished.")
	}
	return printLine(cmd, "The restore of backup %s is cancelled.", termtext.Printable(id))
}

// checkBackupID keeps a script's empty variable from choosing the newest backup.
func checkBackupID(cmd *cobra.Command, id string) error {
	if id == "" && cmd.Flags().Changed("id") {
		return errors.New("--id is empty; geminga backup list shows the ids")
	}
	return nil
}
