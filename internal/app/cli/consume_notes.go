package cli

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/backoff"
	"github.com/spf13/cobra"

	"geminga/internal/app/pulsarclient"
)

// explainTimeout bounds the question to the server behind a note.
const explainTimeout = 2 * time.Second

// noteSilence says why nothing has arrived, as far as the protocol can tell.
func noteSilence(cmd *cobra.Command, consumer pulsar.Consumer, options pulsar.ConsumerOptions) {
	ctx, cancel := context.WithTimeout(cmd.Context(), explainTimeout)
	defer cancel()
	lastIDs, err := pulsarclient.Await(ctx, consumer.GetLastMessageIDs)
	if cmd.Context().Err() != nil || len(consumer.Chan()) > 0 {
		return
	}
	if err != nil {
		notef(cmd, "No messages yet, and the server did not say whether %s holds any: %v.", options.Topic, err)
		return
	}
	empty := true
	for _, id := range lastIDs {
		empty = empty && id.EntryID() < 0
	}
	notef(cmd, "No messages yet: %s", silenceReason(empty, options))
}

func silenceReason(empty bool, options pulsar.ConsumerOptions) string {
	const retention = "By default a topic keeps a message only until its subscriptions have acknowledged it, " +
		"so with no subscription it soon drops it. Create one first, with --subscription NAME."
	durable := options.SubscriptionMode == pulsar.Durable
	latest := options.SubscriptionInitialPosition == pulsar.SubscriptionPositionLatest
	switch {
	case empty && durable:
		return fmt.Sprintf("%s is empty. If you produced to it before, those messages were acknowledged, "+
			"or dropped because it had no subscription then. Subscription %q keeps new ones.",
			options.Topic, options.SubscriptionName)
	case empty:
		return fmt.Sprintf("%s is empty. %s", options.Topic, retention)
	case durable:
		reason := fmt.Sprintf("subscription %q has acknowledged everything in %s", options.SubscriptionName, options.Topic)
		if latest {
			reason += ", or started after it"
		}
		if options.Type != pulsar.Exclusive {
			reason += ", or its other consumers have the rest"
		}
		return reason + ". To see what the topic still holds, consume it with no other flag than --url."
	case latest:
		return fmt.Sprintf("--from latest skips the messages already in %s.", options.Topic)
	}
	return fmt.Sprintf("%s has had messages, but offers none now. %s", options.Topic, retention)
}

// watchForOutages tells the user when the server has gone. The client
// reconnects silently; the only sign is that it asks for a back-off policy,
// which it also does for lesser reasons, so the server is then probed.
func (o *consumeOptions) watchForOutages(ctx context.Context, cmd *cobra.Command) func() backoff.Policy {
	var probing atomic.Bool
	return func() backoff.Policy {
		if probing.CompareAndSwap(false, true) {
			time.AfterFunc(explainAfter, func() {
				defer probing.Store(false)
				if ctx.Err() == nil && pulsarclient.Probe(ctx, o.url) != nil && ctx.Err() == nil {
					notef(cmd, "Lost the connection to %s; trying again.", o.url)
				}
			})
		}
		return backoff.NewDefaultBackoff()
	}
}
