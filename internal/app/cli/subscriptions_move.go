package cli

import (
	"fmt"
	"math"
	"net/http"

	"github.com/spf13/cobra"

	"geminga/internal/app/cli/amount"
	"geminga/internal/app/cli/termtext"
	"geminga/internal/base/name"
)

func (s subscriptionStats) backlog() string {
	if s.BacklogMessages < 0 {
		return "at least " + count(s.MsgBacklog, "message")
	}
	return count(s.BacklogMessages, "message")
}

// A cursorMove changes what a subscription has yet to get.
type cursorMove struct {
	// question is empty if no message can be passed over.
	question, outcome string
	send              func() error
}

// move shows the backlog before and after, since that is what a move is made for.
func (a *action) move(s subscriptionName, m cursorMove) error {
	before, err := a.subscriptionStats(s)
	if err == nil && m.question != "" {
		err = a.ask("Subscription %s has a backlog of %s. %s", s, before.backlog(), m.question)
	}
	if err == nil {
		err = m.send()
	}
	if err != nil {
		return err
	}
	result := s.fields()
	after, err := a.subscriptionStats(s)
	if err != nil { // The move was made, and a script must not repeat a skip.
		return a.report(result, "%s subscription %s.", m.outcome, s)
	}
	result["backlogBefore"], result["backlog"] = before.BacklogMessages, after.BacklogMessages
	return a.report(result, "%s subscription %s. Its backlog went from %s to %s.", m.outcome, s, before.backlog(), after.backlog())
}

func (a *action) post(path string) func() error {
	return func() error { return a.send(http.MethodPost, path, nil) }
}

func moveCursor(a *action, s subscriptionName, logs []name.Topic, to logPosition) error {
	var body any = to.end
	if to.id != nil {
		body = to.id
	} else if to.end == "" {
		return a.send(http.MethodPost, fmt.Sprintf("%s/resetcursor/%d", s.path(), to.time.UnixMilli()), nil)
	}
	// As with a time, partitions that lack the subscription are passed over. Some partition has it.
	var missing []error
	for _, log := range logs {
		err := a.send(http.MethodPost, subscriptionName{log, s.name}.path()+"/resetcursor", body)
		if httpStatus(err) == http.StatusNotFound {
			missing = append(missing, err)
		} else if err != nil {
			return err
		}
	}
	if len(missing) == len(logs) {
		return missing[0]
	}
	return nil
}

func newResetCommand() *cobra.Command {
	var text string
	cmd := newAskingAction(&cobra.Command{
		Use: "reset TOPIC SUBSCRIPTION", Aliases: []string{"reset-cursor"}, Short: "Make a subscription go on from another position",
		Long: "Make a subscription go on from another position. Its consumers reconnect. Unless that is the earliest, this asks first.\n\n" + positionHelp,
		Example: examples("geminga subscriptions reset orders billing --to earliest", "geminga subscriptions reset orders billing --to 2h",
			"geminga subscriptions reset orders billing --to 2026-01-31T08:00:00Z --yes", "geminga subscriptions reset orders billing --to 7:3"),
	}, onSubscription(func(a *action, s subscriptionName) error {
		to, err := parseLogPosition("--to", text)
		if err != nil {
			return err
		}
		logs, err := a.logsToMoveIn(s.topic, to)
		if err != nil {
			return err
		}
		m := cursorMove{outcome: "Reset", send: func() error { return moveCursor(a, s, logs, to) }}
		if to.end != earliest {
			m.question = fmt.Sprintf("Reset it to %s, and drop what lies before that?", to)
		}
		return a.move(s, m)
	}))
	cmd.Flags().StringVar(&text, "to", "", "the `POSITION` of the next message that it is to get (required)")
	cobra.CheckErr(cmd.MarkFlagRequired("to"))
	return cmd
}

func newSkipCommand() *cobra.Command {
	var entries uint
	cmd := newAskingAction(&cobra.Command{
		Use: "skip TOPIC SUBSCRIPTION", Short: "Acknowledge the first entries of a backlog, after asking",
		Long:    "Acknowledge the first entries of a backlog, after asking. A batch is one entry. Of a partitioned topic, name one partition.",
		Example: examples("geminga subscriptions skip orders billing", "geminga subscriptions skip clicks-partition-3 billing --count 100"),
	}, onSubscription(func(a *action, s subscriptionName) error {
		if n, err := a.partitionCount(s.topic); err != nil {
			return err
		} else if n > 0 {
			return usageErrorf("entries are skipped in one partition; name that, such as %s", termtext.Printable(s.topic.Partition(0).String()))
		}
		question := fmt.Sprintf("Drop its first %d entries, each of which may be a batch?", entries)
		if entries == 1 {
			question = "Drop its first entry, which may be a batch?"
		}
		return a.move(s, cursorMove{question, "Skipped ahead in", a.post(fmt.Sprintf("%s/skip/%d", s.path(), entries))})
	}))
	cmd.Flags().UintVarP(&entries, "count", "n", 1, "skip `N` entries")
	return cmd
}

func newClearCommand() *cobra.Command {
	return newAskingAction(&cobra.Command{
		Use: "clear TOPIC SUBSCRIPTION", Aliases: []string{"clear-backlog"}, Short: "Acknowledge a whole backlog, after asking",
		Example: examples("geminga subscriptions clear orders billing"),
	}, onSubscription(func(a *action, s subscriptionName) error {
		return a.move(s, cursorMove{"Drop all of it?", "Cleared", a.post(s.path() + "/skip_all")})
	}))
}

func newExpireCommand() *cobra.Command {
	var age string
	var all bool
	cmd := newAskingAction(&cobra.Command{
		Use: "expire TOPIC [SUBSCRIPTION]", Aliases: []string{"expire-messages"}, Short: "Acknowledge the messages that are older than an age, after asking",
		Example: examples("geminga subscriptions expire orders billing --older-than 7d", "geminga subscriptions expire orders --all --older-than 30d"),
	}, func(a *action, args []string) error {
		seconds, err := amount.Seconds.Parse(age)
		switch {
		case err != nil:
			return usageErrorf("--older-than: %w", err)
		case all == (len(args) > 1):
			return usageErrorf("either name a subscription, or give --all")
		}
		route := fmt.Sprint("/expireMessages/", min(seconds, math.MaxInt32)) // No message is that old.
		if !all {
			return onSubscription(func(a *action, s subscriptionName) error {
				return a.move(s, cursorMove{"Drop those older than " + age + "?", "Expired the old messages of", a.post(s.path() + route)})
			})(a, args)
		}
		return onTopic(func(a *action, t name.Topic) error {
			if err := a.ask("Drop the messages older than %s from every subscription of %s?", age, t); err != nil {
				return err
			}
			if err := a.send(http.MethodPost, topicPath(t)+"/all_subscription"+route, nil); err != nil {
				return err
			}
			return a.report(fields{"topic": t.String()}, "Expired the old messages of every subscription of %s.", t)
		})(a, args)
	})
	cmd.Flags().StringVarP(&age, "older-than", "t", "", "the `AGE`, such as 90m or 7d (required)")
	cmd.Flags().BoolVar(&all, "all", false, "on every subscription of the topic")
	cobra.CheckErr(cmd.MarkFlagRequired("older-than"))
	return cmd
}
