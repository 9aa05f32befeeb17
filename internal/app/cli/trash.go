package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"geminga/internal/app/cli/termtext"
	"geminga/internal/cluster/trash"
	"geminga/internal/front/ops"
	"geminga/internal/topics/trashed"
)

const trashNames = "NAME is an id from the list, a tenant, tenant/namespace, or a topic or partition in any of its forms."

func newTrashCommand() *cobra.Command {
	return newGroupCommand("trash", "List, restore or purge what was deleted", newTrashListCommand(), newTrashRestoreCommand(), newTrashPurgeCommand())
}

// trashFlags are what the commands share.
type trashFlags struct {
	client             adminClient
	kind, subscription string
	asJSON             bool
}

func (f *trashFlags) add(cmd *cobra.Command) {
	f.client.addBrokerFlag(cmd)
	cmd.Flags().StringVar(&f.kind, "kind", "", "only items of this `KIND`: tenant, namespace, topic, partition or subscription")
	cmd.Flags().StringVar(&f.subscription, "subscription", "", "only the deleted subscription with this `NAME`, and not its topic")
	cmd.Flags().BoolVar(&f.asJSON, "json", false, "print JSON")
}

func (f *trashFlags) list(ctx context.Context, name string) (list ops.Trash, err error) {
	query := url.Values{"name": {name}, "kind": {f.kind}, "subscription": {f.subscription}}
	err = f.client.call(ctx, http.MethodGet, "trash?"+query.Encode(), nil, &list)
	return list, err
}

// find returns at least one item, and all of one kind.
func (f *trashFlags) find(cmd *cobra.Command, name string) ([]trash.Item, error) {
	list, err := f.list(cmd.Context(), name)
	switch {
	case err != nil:
		return nil, err
	case len(list.Items) == 0:
		return nil, fmt.Errorf("%q is not in the trash; see geminga trash list, and name a subscription of a topic with --subscription", name)
	case slices.ContainsFunc(list.Items, func(item trash.Item) bool { return item.Kind != list.Items[0].Kind }):
		return nil, cmp.Or(printItems(cmd.ErrOrStderr(), list.Items), fmt.Errorf("%q can mean things of several kinds; give an id, or --kind", name))
	}
	return list.Items, nil
}

func newTrashListCommand() *cobra.Command {
	var flags trashFlags
	cmd := &cobra.Command{
		Use: "list [NAME]", Short: "List what can be restored, oldest first", Args: cobra.MaximumNArgs(1),
		Long:    "List what can be restored, oldest first.\n\n" + trashNames + " It also finds a topic that went with its namespace.",
		Example: examples("geminga trash list", "geminga trash list orders"),
		RunE: func(cmd *cobra.Command, args []string) error {
			list, err := flags.list(cmd.Context(), strings.Join(args, ""))
			switch {
			case err != nil:
				return err
			case flags.asJSON:
				return termtext.WriteJSON(cmd.OutOrStdout(), list)
			case len(list.Items) > 0:
				if err := printItems(cmd.OutOrStdout(), list.Items); err != nil {
					return err
				}
			}
			keeps := "The trash is off, so nothing that is deleted can be restored."
			if list.GracePeriodSeconds > 0 {
				keeps = "What is deleted is kept for " + roughly(list.GracePeriodSeconds) + "."
			}
			return printLine(cmd, "%s, %s. %s", count(len(list.Items), "item"), byteSize(list.Bytes), keeps)
		},
	}
	flags.add(cmd)
	return cmd
}

func newTrashRestoreCommand() *cobra.Command {
	var flags trashFlags
	var request ops.Restore
	cmd := &cobra.Command{
		Use: "restore NAME", Short: "Bring back something that was deleted", Args: needsOne("item of the trash"),
		Long: "Bring back something that was deleted, with all that went with it. Nothing is overwritten.\n\n" + trashNames + "\n" +
			"Retention and TTL apply again at once; --dry-run says what they will do.",
		Example: examples("geminga trash restore orders", "geminga trash restore orders --subscription billing", "geminga trash restore orders --as orders-old"),
		RunE: func(cmd *cobra.Command, args []string) error {
			items, err := flags.find(cmd, args[0])
			if err != nil {
				return err
			}
			if len(items) > 1 {
				return cmp.Or(printItems(cmd.ErrOrStderr(), items), fmt.Errorf("%q is in the trash %d times; give the id of one", args[0], len(items)))
			}
			var restored trash.Restored
			request.ID = items[0].ID
			if err := flags.client.call(cmd.Context(), http.MethodPost, "trash/restore", request, &restored); err != nil {
				return err
			}
			if flags.asJSON {
				return termtext.WriteJSON(cmd.OutOrStdout(), restored)
			}
			return printRestored(cmd, restored, request)
		},
	}
	flags.add(cmd)
	cmd.Flags().StringVar(&request.As, "as", "", "restore it under this `NAME`; a topic's bare name stays in its namespace")
	cmd.Flags().BoolVar(&request.DryRun, "dry-run", false, "change nothing, and say what would happen")
	return cmd
}

func printRestored(cmd *cobra.Command, restored trash.Restored, request ops.Restore) error {
	for _, warning := range restored.Warnings {
		if _, err := fmt.Fprintf(cmd.ErrOrStderr(), "Warning: %s.\n", termtext.Printable(warning)); err != nil {
			return err
		}
	}
	verb, as := "Restored", ""
	if request.DryRun {
		verb = "Would restore"
	}
	if request.As != "" {
		as = " as " + restored.As
	}
	return printLine(cmd, "%s %s %s.", verb, restored.Item.Kind, termtext.Printable(describeItem(restored.Item)+as))
}

// purgeBatch keeps each request well within a node's time for one.
const purgeBatch = 1000

func newTrashPurgeCommand() *cobra.Command {
	var flags trashFlags
	var all, yes bool
	cmd := &cobra.Command{
		Use: "purge {NAME | --all}", Short: "Give up what is in the trash for good, and free its space", Args: cobra.MaximumNArgs(1),
		Long: "Give up what is in the trash for good, and free its space. It shows what goes, and asks first.\n\n" +
			trashNames + " Every item with that name goes.",
		Example: examples("geminga trash purge orders", "geminga trash purge --all --yes"),
		RunE: func(cmd *cobra.Command, args []string) error {
			items, err := flags.toPurge(cmd, strings.Join(args, ""), all)
			if err == nil && len(items) > 0 && (!yes || !flags.asJSON) {
				err = printItems(cmd.ErrOrStderr(), items)
			}
			if err == nil && len(items) > 0 && !yes && !confirm(cmd, "Purge "+count(len(items), "item")+" for good?") {
				err = errors.New("nothing was purged; answer y, or give --yes")
			}
			if err != nil {
				return err
			}
			// By id, so that nothing goes that was deleted after it was shown.
			var total trash.Purged
			for batch := range slices.Chunk(items, purgeBatch) {
				var request ops.Purge
				for _, item := range batch {
					request.IDs = append(request.IDs, item.ID)
				}
				var purged trash.Purged
				if err := flags.client.call(cmd.Context(), http.MethodPost, "trash/purge", request, &purged); err != nil {
					return err
				}
				total.Items, total.Bytes = total.Items+purged.Items, total.Bytes+purged.Bytes
			}
			if flags.asJSON {
				return termtext.WriteJSON(cmd.OutOrStdout(), total)
			}
			return printLine(cmd, "Purged %s, %s.", count(total.Items, "item"), byteSize(total.Bytes))
		},
	}
	flags.add(cmd)
	cmd.Flags().BoolVar(&all, "all", false, "purge every item")
	cmd.Flags().BoolVar(&yes, "yes", false, "do not ask")
	return cmd
}

func (f *trashFlags) toPurge(cmd *cobra.Command, name string, all bool) ([]trash.Item, error) {
	if all == (name != "") {
		return nil, fmt.Errorf("either name what to purge, or give --all; see %s --help", cmd.CommandPath())
	}
	if !all {
		return f.find(cmd, name)
	}
	list, err := f.list(cmd.Context(), "")
	return slices.DeleteFunc(list.Items, func(item trash.Item) bool { return item.State == trashed.Restoring }), err
}

func printItems(w io.Writer, items []trash.Item) error {
	rows := [][]string{{"ID", "KIND", "NAME", "SIZE", "DELETED", "CAUSE", "BY", "EXPIRES IN"}}
	for _, item := range items {
		rows = append(rows, []string{
			item.ID, string(item.Kind), describeItem(item), byteSize(item.Bytes), item.Deleted.Format(time.RFC3339), item.Cause, item.Who,
			cmp.Or(string(item.State), roughly(item.ExpiresInSeconds)),
		})
	}
	return termtext.WriteTable(w, rows)
}

func describeItem(item trash.Item) string {
	switch {
	case item.Kind == trashed.Subscription && item.Partitions > 0:
		return fmt.Sprintf("%s of %s (%s)", item.Subscription, item.Name, count(item.Partitions, "partition"))
	case item.Kind == trashed.Subscription:
		return item.Subscription + " of " + item.Name
	case item.Namespaces > 0:
		return fmt.Sprintf("%s (%s, %s)", item.Name, count(item.Namespaces, "namespace"), count(item.Topics, "topic"))
	case item.Topics > 0:
		return fmt.Sprintf("%s (%s)", item.Name, count(item.Topics, "topic"))
	}
	return item.Name
}

// roughly leaves out the seconds of an hour or more.
func roughly(seconds int64) string {
	switch hours, minutes := seconds/3600, seconds%3600/60; {
	case hours == 0:
		return (time.Duration(seconds) * time.Second).String()
	case minutes == 0:
		return fmt.Sprintf("%dh", hours)
	default:
		return fmt.Sprintf("%dh%dm", hours, minutes)
	}
}
