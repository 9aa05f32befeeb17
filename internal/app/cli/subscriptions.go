package cli

import (
	"encoding/json"
	"net/http"

	"github.com/spf13/cobra"

	"geminga/internal/app/cli/termtext"
	"geminga/internal/base/name"
	"geminga/internal/topics/trashed"
)

func newSubscriptionsCommand() *cobra.Command {
	return newGroupCommand("subscriptions", "List, create, move and delete a topic's subscriptions",
		newAction(&cobra.Command{
			Use: "list TOPIC", Short: "List subscriptions with their backlogs and consumers, and what each waits for",
			Long: "List subscriptions with their backlogs and consumers, and what each waits for. A busy one waits too, so look for a reason that lasts.\n\n" +
				"With --json, these are Pulsar's statistics, by the name of each subscription.",
			Example: examples("geminga subscriptions list orders"),
		}, onTopic(listSubscriptions)),
		newSubscriptionCreateCommand(), newSubscriptionDeleteCommand(), newSubscriptionPeekCommand(),
		newResetCommand(), newSkipCommand(), newClearCommand(), newExpireCommand())
}

func listSubscriptions(a *action, t name.Topic) error {
	stats, whole, err := a.topicStats(t, statsQuery{ages: true})
	if err != nil {
		return err
	}
	var part struct{ Subscriptions json.RawMessage }
	if err := json.Unmarshal(whole, &part); err != nil {
		return err
	}
	return a.show(part.Subscriptions, stats.subscriptionsTable(), stats.consumersTable())
}

func (a *action) subscriptionStats(s subscriptionName) (subscriptionStats, error) {
	stats, _, err := a.topicStats(s.topic, statsQuery{})
	sub, exists := stats.Subscriptions[s.name]
	if err == nil && !exists {
		err = notFoundf("there is no subscription %s; see geminga subscriptions list", s)
	}
	return sub, err
}

func newSubscriptionCreateCommand() *cobra.Command {
	var from string
	cmd := newAction(&cobra.Command{
		Use: "create TOPIC NAME", Aliases: []string{"create-subscription"}, Short: "Create a subscription, so that messages wait for it",
		Long:    "Create a subscription, so that messages wait for it.\n\n" + positionHelp,
		Example: examples("geminga subscriptions create orders billing", "geminga subscriptions create orders audit --from earliest"),
	}, onSubscription(func(a *action, s subscriptionName) error {
		start, err := parseLogPosition("--from", from)
		if err != nil {
			return err
		}
		_, missing := a.partitionCount(s.topic)
		if err := createSubscription(a, s, start); err != nil {
			return err
		}
		if httpStatus(missing) == http.StatusNotFound {
			notef(a.cmd, "%s did not exist, and was created.", termtext.Printable(s.topic.String()))
		}
		return a.report(s.fields(), "Created subscription %s at %s.", s, start)
	}))
	cmd.Flags().StringVar(&from, "from", latest, "start at this `POSITION`")
	return cmd
}

func createSubscription(a *action, s subscriptionName, start logPosition) error {
	if start.end != "" {
		return a.send(http.MethodPut, s.path(), start.end)
	}
	logs, err := a.logsToMoveIn(s.topic, start)
	switch {
	case err != nil:
		return err
	case start.id != nil && logs[0] != s.topic:
		return usageErrorf("an id says nothing of the other partitions; create the subscription at a time or an end, and then reset it")
	}
	// From the earliest, a failure in between loses no message.
	if err := a.send(http.MethodPut, s.path(), earliest); err != nil {
		return err
	}
	return moveCursor(a, s, logs, start)
}

func newSubscriptionDeleteCommand() *cobra.Command {
	var force bool
	cmd := newAskingAction(&cobra.Command{
		Use: "delete TOPIC SUBSCRIPTION", Aliases: []string{"unsubscribe"}, Short: "Delete a subscription",
		Long:    "Delete a subscription with its backlog. " + deletionHelp,
		Example: examples("geminga subscriptions delete orders billing"),
	}, onSubscription(func(a *action, s subscriptionName) error {
		return a.delete(deletion{
			kind: trashed.Subscription, name: s.topic.String(), listedAs: a.wholeOf(s.topic).String(), subscription: s.name, path: s.path(), force: force,
		})
	}))
	cmd.Flags().BoolVarP(&force, "force", "f", false, "disconnect its consumers")
	return cmd
}
