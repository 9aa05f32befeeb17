package cli

import (
	"context"

	"github.com/spf13/cobra"

	"geminga/internal/app/archive"
	"geminga/internal/app/cli/termtext"
)

func newBackupCreateCommand() *cobra.Command {
	var f backupFlags
	var client adminClient
	var opts archive.CreateOptions
	cmd := &cobra.Command{
		Use:   "create URL",
		Short: "Back up a live cluster, copying only what earlier backups lack",
		Long: "Back up a live cluster: its catalog, schemas, messages and cursors, each partition at a consistent point. " +
			"It copies only what earlier backups at the URL lack. It is safe to interrupt, and to run again.\n\n" + backupURLHelp,
		Example: "  geminga backup create s3://backups/prod\n" +
			"  geminga backup create file:///mnt/backups --namespace shop/orders --namespace shop/stock\n" +
			"  geminga backup create s3://backups/prod --s3-endpoint https://s3.example.com --admin-url https://broker:8443 --token-file admin.jwt",
		Args: needsOne("URL"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := checkBackupNamespaces(opts.Namespaces); err != nil {
				return err
			}
			a, done, err := f.open(cmd.Context(), args[0], true)
			if err != nil {
				return err
			}
			defer done()
			source, err := client.dialBackup(cmd.Context())
			if err != nil {
				return err
			}
			var made archive.Created
			err = f.follow(cmd, a, "Backing up", "run this again to finish, which reuses what has been copied", func(ctx context.Context) (err error) {
				made, err = a.Create(ctx, source, opts)
				return explainBackupDenial(err)
			})
			if err != nil {
				return err
			}
			if f.asJSON {
				return termtext.WriteJSON(cmd.OutOrStdout(), struct {
					archive.Created
					Warnings []string `json:"warnings"`
				}{made, f.warned})
			}
			return printLine(cmd, "Backup %s is complete: %s. Copied %s, and reused %s.",
				made.ID, describeContents(made.Contents), byteSize(made.CopiedBytes), byteSize(made.ReusedBytes))
		},
	}
	f.add(cmd)
	f.addParallel(cmd)
	client.addBrokerFlag(cmd)
	cmd.Flags().StringArrayVar(&opts.Namespaces, "namespace", nil, "back up only this `TENANT/NAMESPACE`; may be repeated")
	cmd.Flags().BoolVar(&opts.Afresh, "afresh", false, "copy everything again, as after verify has found damage")
	return cmd
}
