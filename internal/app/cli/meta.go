package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"geminga/internal/app/cli/serve"
	"geminga/internal/app/cli/termtext"
	"geminga/internal/base/meta/etcdstore"
)

func newMetaCommand() *cobra.Command {
	return newGroupCommand("meta", "List and remove members of the metadata store, save it, and recover it",
		newMembersCommand(), newRemoveMemberCommand(), newSnapshotCommand(), serve.NewRecoverCommand(), serve.NewRestoredCommand())
}

func newMembersCommand() *cobra.Command {
	var client adminClient
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "members",
		Short:   "List the members of the metadata store",
		Example: "  geminga meta members",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var members []etcdstore.Member
			if err := client.call(cmd.Context(), http.MethodGet, "meta/members", nil, &members); err != nil {
				return err
			}
			if asJSON {
				return termtext.WriteJSON(cmd.OutOrStdout(), members)
			}
			rows := [][]string{{"NAME", "ID", "CLIENTS", "PEERS", "STATE", "VERSION", "DATABASE"}}
			for _, m := range members {
				rows = append(rows, memberRow(m))
			}
			return termtext.WriteTable(cmd.OutOrStdout(), rows)
		},
	}
	client.addFlag(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func memberRow(m etcdstore.Member) []string {
	state, size := "follower", humanize.IBytes(uint64(max(m.DatabaseBytes, 0)))
	switch {
	case !m.Reachable:
		state, size = "unreachable", ""
	case m.Leader:
		state = "leader"
	case m.Learner:
		state = "learner"
	}
	return []string{m.Name, m.ID, strings.Join(m.ClientURLs, ","), strings.Join(m.PeerURLs, ","), state, m.Version, size}
}

func newRemoveMemberCommand() *cobra.Command {
	var client adminClient
	cmd := &cobra.Command{
		Use:   "remove NAME",
		Short: "Remove a member of the metadata store, by its name or id",
		Long: "Remove a member of the metadata store, by its name or id. If its node is running, it stops.\n\n" +
			"It is refused if too few working members would remain. Give --admin-url of a node that stays.",
		Example: "  geminga meta remove node-c",
		Args:    needsOne("member"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := client.call(cmd.Context(), http.MethodDelete, "meta/members/"+url.PathEscape(args[0]), nil, nil); err != nil {
				return err
			}
			return printLine(cmd, "Removed member %s.", termtext.Printable(args[0]))
		},
	}
	client.addFlag(cmd)
	return cmd
}

func newSnapshotCommand() *cobra.Command {
	var client adminClient
	cmd := &cobra.Command{
		Use:     "snapshot FILE",
		Short:   "Save a snapshot of the metadata store",
		Long:    "Save a snapshot of the metadata store. FILE is replaced only by one that is whole, verified and synced.",
		Example: "  geminga meta snapshot metadata.db",
		Args:    needsOne("file"),
		RunE: func(cmd *cobra.Command, args []string) error {
			info, err := saveSnapshot(cmd.Context(), client, args[0])
			if err != nil {
				return fmt.Errorf("cannot save a snapshot to %q: %w", args[0], err)
			}
			return printLine(cmd, "Saved revision %d of the metadata to %s (%s).",
				info.Revision, termtext.Printable(args[0]), humanize.IBytes(uint64(info.Bytes)))
		},
	}
	client.addFlag(cmd)
	return cmd
}

func saveSnapshot(ctx context.Context, client adminClient, path string) (info etcdstore.SnapshotInfo, err error) {
	err = replaceFile(path, func(temp *os.File) (err error) {
		if err = download(ctx, client, temp); err == nil {
			info, err = etcdstore.VerifySnapshot(temp.Name())
		}
		return err
	})
	return info, err
}

func download(ctx context.Context, client adminClient, to io.Writer) error {
	body, err := client.open(ctx, http.MethodGet, "meta/snapshot", nil)
	if err != nil {
		return err
	}
	_, err = io.Copy(to, body)
	return errors.Join(err, body.Close())
}
