package cli

import (
	"fmt"
	"net/http"

	"github.com/spf13/cobra"

	"geminga/internal/app/cli/termtext"
	"geminga/internal/base/name"
)

// The commands here close, empty or end a topic's log.

func newTopicUnloadCommand() *cobra.Command {
	return newAction(&cobra.Command{
		Use: "unload TOPIC", Short: "Close a topic and its open ledgers; clients reconnect", Example: examples("geminga topics unload orders"),
	}, onTopic(func(a *action, t name.Topic) error {
		if err := a.send(http.MethodPut, topicPath(t)+"/unload", nil); err != nil {
			return err
		}
		return a.report(fields{"topic": t.String()}, "Unloaded %s.", t)
	}))
}

func newTruncateCommand() *cobra.Command {
	return newAskingAction(&cobra.Command{
		Use: "truncate TOPIC", Short: "Remove all of a topic's messages for good, after asking",
		Long:    "Remove all of a topic's messages, whatever retention and subscriptions would keep. They do not go to the trash.",
		Example: examples("geminga topics truncate orders"),
	}, onTopic(func(a *action, t name.Topic) error {
		stats, _, err := a.topicStats(t, statsQuery{})
		if err != nil {
			return err
		}
		if err := a.ask("Remove all messages of %s (%s) for good? They do not go to the trash.", t, byteSize(stats.StorageSize)); err != nil {
			return err
		}
		if err := a.send(http.MethodDelete, topicPath(t)+"/truncate", nil); err != nil {
			return err
		}
		return a.report(fields{"topic": t.String()}, "Removed all messages of %s.", t)
	}))
}

type lastEntry struct {
	Topic string `json:"topic"`
	ID    string `json:"id"`
}

func newTerminateCommand() *cobra.Command {
	return newAskingAction(&cobra.Command{
		Use: "terminate TOPIC", Aliases: []string{"partitioned-terminate"}, Short: "End a topic for good, after asking; what it holds can still be read",
		Example: examples("geminga topics terminate orders-2025"),
	}, onTopic(func(a *action, t name.Topic) error {
		logs, err := a.logsOf(t)
		if err == nil {
			err = a.ask("Terminate %s? It will never take another message.", t)
		}
		if err != nil {
			return err
		}
		var all []lastEntry
		rows := table{{"TERMINATED", "LAST ENTRY"}}
		for _, log := range logs {
			var last entryPosition
			if err := a.call(http.MethodPost, topicPath(log)+"/terminate", nil, &last); err != nil {
				return fmt.Errorf("%s: %w", termtext.Printable(log.String()), err)
			}
			all, rows = append(all, lastEntry{log.String(), last.String()}), append(rows, []string{log.String(), last.String()})
		}
		return a.show(all, rows)
	}))
}
