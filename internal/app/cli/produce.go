package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/spf13/cobra"

	"geminga/internal/app/pulsarclient"
)

type produceOptions struct {
	service
	key, input string
	properties []string
	timeout    time.Duration
	asJSON     bool
}

func newProduceCommand() *cobra.Command {
	var o produceOptions
	cmd := &cobra.Command{
		Use:   "produce TOPIC [MESSAGE...]",
		Short: "Send messages to a topic",
		Long: `Send each argument as a message, or with no arguments each line of standard input.
It succeeds only when the server has confirmed them all. Any Pulsar server will do.

A line ends with LF or CRLF, which is not sent. With --input raw, all of standard input
is one message, byte for byte. With --input json, it is what consume --json prints, and
each message keeps its key, ordering key, properties and event time.`,
		Example: `  geminga produce greetings hello world
  geminga produce orders --key customer-7 --property source=web '{"total": 12}'
  geminga produce persistent://public/default/logs < app.log
  geminga produce photos --input raw < cat.jpg
  geminga consume orders --json --timeout 2s | geminga produce orders-copy --input json`,
		Args: needsTopic,
		RunE: func(cmd *cobra.Command, args []string) error { return o.run(cmd, args[0], args[1:]) },
	}
	o.addFlags(cmd)
	f := cmd.Flags()
	f.StringVarP(&o.key, "key", "k", "", "key of every message")
	f.StringArrayVarP(&o.properties, "property", "p", nil, "`NAME=VALUE` property of every message; may be repeated")
	f.StringVar(&o.input, "input", "lines", "what standard input holds: lines, json or raw")
	f.DurationVar(&o.timeout, "timeout", 30*time.Second, "longest wait for the server to confirm a message")
	f.BoolVar(&o.asJSON, "json", false, "print each message's id as a line of JSON once it is confirmed")
	return cmd
}

func (o *produceOptions) run(cmd *cobra.Command, topic string, messages []string) error {
	properties, err := parseMessageProperties(o.properties)
	if err != nil {
		return err
	}
	if o.timeout <= 0 {
		return errors.New("--timeout must be above zero")
	}
	format, ok := inputFormats[o.input]
	if !ok {
		return fmt.Errorf("--input is %q; choose lines, json or raw", o.input)
	}
	if len(messages) > 0 && cmd.Flags().Changed("input") {
		return errors.New("--input is for standard input; give it or messages as arguments, not both")
	}
	surviveClosedPipe()
	ctx := cmd.Context()
	client, err := o.connect(ctx, topic)
	if err != nil {
		return err
	}
	defer pulsarclient.Close(client)
	producer, err := pulsarclient.Await(ctx, func() (pulsar.Producer, error) {
		return client.CreateProducer(pulsar.ProducerOptions{
			Topic: topic, SendTimeout: o.timeout, MaxPendingMessages: maxUnconfirmed,
			// Batches of one. Go consumers discard an empty message outside a batch
			// as corrupt, and a larger batch would go whole to one Shared consumer.
			BatchingMaxMessages: 1,
		})
	})
	if err != nil {
		return fmt.Errorf("open a producer on %q: %w", topic, err)
	}

	source := argumentMessages(messages)
	if len(messages) == 0 {
		if streamIsTerminal(cmd.InOrStdin()) {
			notef(cmd, "%s", format.prompt)
		}
		source = format.read(cmd.InOrStdin())
	}
	s := sender{producer: producer, key: o.key, properties: properties, receipts: io.Discard}
	if o.asJSON {
		s.receipts = cmd.OutOrStdout()
	}
	confirmed, err := s.sendAll(ctx, source)
	if err != nil {
		return fmt.Errorf("%w (%s confirmed before that)", err, countMessages(confirmed))
	}
	notef(cmd, "Produced %s to %s.", countMessages(confirmed), topic)
	return nil
}

func parseMessageProperties(pairs []string) (map[string]string, error) {
	properties := make(map[string]string, len(pairs))
	for _, pair := range pairs {
		name, value, ok := strings.Cut(pair, "=")
		if !ok || name == "" {
			return nil, fmt.Errorf("--property %q is not of the form NAME=VALUE", pair)
		}
		properties[name] = value
	}
	return properties, nil
}
