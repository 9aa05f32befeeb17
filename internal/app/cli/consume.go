package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/spf13/cobra"

	"geminga/internal/app/pulsarclient"
)

const (
	// explainAfter is how long consume waits for a first message before it says why none came.
	explainAfter = time.Second
	maxPrefetch  = 1000
)

type consumeOptions struct {
	service
	subscription, subscriptionType, from string

	count       int64
	timeout     time.Duration
	asJSON, raw bool
}

func newConsumeCommand() *cobra.Command {
	var o consumeOptions
	cmd := &cobra.Command{
		Use:   "consume TOPIC",
		Short: "Print a topic's messages",
		Long: `Print a topic's messages, one a line, from the earliest that it still holds, and
wait for more until Ctrl-C. Any Pulsar server will do.

Without --subscription it only looks: nothing is left behind, and the next run
starts over. With one, each message is acknowledged once printed, the next run
goes on from there, and the server keeps messages for it in between.

Payloads go to standard output unchanged, except that control characters are
escaped on a terminal. Notes go to standard error. Like any user of Pulsar's Go
client, it skips a message sent unbatched with neither payload nor properties.`,
		Example: `  geminga consume greetings
  geminga consume orders --subscription billing --type shared
  geminga consume orders --count 10 --timeout 5s --json
  geminga consume logs --from latest | grep -m 1 ERROR
  geminga consume photos --count 1 --raw > cat.jpg`,
		Args: cobra.MatchAll(needsTopic, cobra.ExactArgs(1)),
		RunE: func(cmd *cobra.Command, args []string) error { return o.run(cmd, args[0]) },
	}
	o.addFlags(cmd)
	f := cmd.Flags()
	f.StringVarP(&o.subscription, "subscription", "s", "", "durable `SUBSCRIPTION` to use or create (default: a temporary one)")
	f.StringVarP(&o.subscriptionType, "type", "t", "exclusive", subscriptionTypeUsage)
	f.StringVar(&o.from, "from", "earliest", "where a new subscription starts: earliest or latest")
	f.Int64VarP(&o.count, "count", "n", 0, "stop after this many messages (default: no limit)")
	f.DurationVar(&o.timeout, "timeout", 0, "stop after this long with no message; an error if --count was not reached")
	f.BoolVar(&o.asJSON, "json", false, "print each message as a line of JSON, with its id, key and properties")
	f.BoolVar(&o.raw, "raw", false, "print payloads with no line break after them")
	cmd.MarkFlagsMutuallyExclusive("json", "raw")
	return cmd
}

func (o *consumeOptions) run(cmd *cobra.Command, topic string) error {
	options, err := o.consumerOptions(topic)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(cmd.Context())
	defer cancel(nil)
	cmd.SetContext(ctx)
	options.BackOffPolicyFunc = o.watchForOutages(ctx, cmd)
	client, err := o.connect(ctx, topic)
	if err != nil {
		return err
	}
	defer pulsarclient.Close(client)
	consumer, err := pulsarclient.Await(ctx, func() (pulsar.Consumer, error) { return client.Subscribe(options) })
	if err != nil {
		// The client passes the server's error code on only as text.
		if strings.Contains(err.Error(), "ConsumerBusy") {
			err = fmt.Errorf("%w; stop its other consumer, or give them all --type shared", err)
		}
		return fmt.Errorf("subscribe to %q: %w", topic, err)
	}
	surviveClosedPipe()
	onClosedPipe(cmd.OutOrStdout(), func() { cancel(syscall.EPIPE) })
	return o.receive(cmd, consumer, options)
}

func (o *consumeOptions) consumerOptions(topic string) (options pulsar.ConsumerOptions, err error) {
	if o.count < 0 || o.timeout < 0 {
		return options, errors.New("--count and --timeout cannot be negative")
	}
	options = pulsar.ConsumerOptions{
		Topic: topic, SubscriptionName: o.subscription, ReceiverQueueSize: maxPrefetch,
		// --count may stop inside a batch, whose first part must not come again.
		EnableBatchIndexAcknowledgment: true,
	}
	if o.count > 0 {
		options.ReceiverQueueSize = int(min(o.count, maxPrefetch))
	}
	if o.subscription == "" {
		options.SubscriptionName = "consume-" + rand.Text()
		options.SubscriptionMode = pulsar.NonDurable
	}
	switch strings.ToLower(o.from) {
	case "earliest":
		options.SubscriptionInitialPosition = pulsar.SubscriptionPositionEarliest
	case "latest":
		options.SubscriptionInitialPosition = pulsar.SubscriptionPositionLatest
	default:
		return options, fmt.Errorf("--from is %q; choose earliest or latest", o.from)
	}
	options.Type, err = pulsarclient.ParseSubscriptionType(o.subscriptionType)
	return options, err
}

func (o *consumeOptions) receive(cmd *cobra.Command, consumer pulsar.Consumer, options pulsar.ConsumerOptions) error {
	ctx := cmd.Context()
	out := messagePrinter{w: cmd.OutOrStdout(), asJSON: o.asJSON, raw: o.raw, terminal: streamIsTerminal(cmd.OutOrStdout())}
	for received := int64(0); o.count == 0 || received < o.count; received++ {
		var m pulsar.Message
		var err error
		if received == 0 {
			m, err = o.receiveFirst(cmd, consumer, options)
		} else {
			m, err = receiveWithin(ctx, consumer, o.timeout)
		}
		switch {
		case errors.Is(context.Cause(ctx), syscall.EPIPE):
			return o.readerLeft(received)
		case ctx.Err() != nil:
			return nil
		case errors.Is(err, context.DeadlineExceeded):
			return o.timedOut(received)
		case err != nil:
			return fmt.Errorf("receive from %q: %w", options.Topic, err)
		}
		// Printing comes first: a message that was not shown must come again.
		if err := out.print(m); errors.Is(err, syscall.EPIPE) {
			return o.readerLeft(received)
		} else if err != nil {
			return fmt.Errorf("print a message: %w", err)
		}
		if err := consumer.Ack(m); err != nil {
			return fmt.Errorf("acknowledge message %v: %w", m.ID(), err)
		}
	}
	return nil
}

// receiveFirst breaks its wait to explain a silence.
func (o *consumeOptions) receiveFirst(cmd *cobra.Command, consumer pulsar.Consumer, options pulsar.ConsumerOptions) (pulsar.Message, error) {
	wait := explainAfter
	if o.timeout > 0 {
		wait = min(wait, o.timeout)
	}
	m, err := receiveWithin(cmd.Context(), consumer, wait)
	if !errors.Is(err, context.DeadlineExceeded) {
		return m, err
	}
	noteSilence(cmd, consumer, options)
	if o.timeout == wait && len(consumer.Chan()) == 0 {
		return nil, err
	}
	return receiveWithin(cmd.Context(), consumer, o.timeout-wait)
}

// receiveWithin waits without limit unless timeout is above zero.
func receiveWithin(ctx context.Context, consumer pulsar.Consumer, timeout time.Duration) (pulsar.Message, error) {
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	return consumer.Receive(ctx)
}

// readerLeft is a failure only if messages may be gone unseen: a pipe does not
// tell how much of it was read.
func (o *consumeOptions) readerLeft(printed int64) error {
	if o.subscription == "" {
		return nil
	}
	return fmt.Errorf("the pipe was closed after %s, printed and acknowledged but perhaps not read; to take only some, use --count", countMessages(printed))
}

func (o *consumeOptions) timedOut(received int64) error {
	if o.count == 0 {
		return nil
	}
	return fmt.Errorf("received %d of %s, then none for %v", received, countMessages(o.count), o.timeout)
}
