package web

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"

	"geminga/internal/base/name"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/front/agent"
	"geminga/internal/topics/access"
)

// source is a consumer or reader, less the messages that its client is not to get.
type source struct {
	*agent.Consumer
	// whenEncrypted is FAIL, DISCARD or CONSUME.
	whenEncrypted string
	deadLetters   *deadLetters // Nil if there is no limit on redeliveries.
}

// subscriptionOptions takes the subscription types with the default first.
func (c *session) subscriptionOptions(types ...string) agent.ConsumerOptions {
	q := c.query
	return agent.ConsumerOptions{
		Topics: []name.Topic{c.topic}, Subscription: c.subscription,
		Type:     pb.CommandSubscribe_SubType(pb.CommandSubscribe_SubType_value[q.choice("subscriptionType", types...)]),
		Durable:  q.choice("subscriptionMode", "Durable", "NonDurable") == "Durable",
		Earliest: q.choice("subscriptionInitialPosition", "Latest", "Earliest") == "Earliest",
		Name:     c.consumerName("consumerName"), Priority: int32(q.count("priorityLevel", 0)),
	}
}

// consumerName makes one up if need be, since Failover and Key_Shared tell consumers apart by it.
func (c *session) consumerName(parameter string) string {
	if given := c.query.name(parameter); given != "" {
		return given
	}
	return "web-" + randomName()
}

func randomName() string { return strings.ToLower(rand.Text()[:16]) }

// listedTopics returns the topics of a consumer whose path names none.
func (c *session) listedTopics() (topics []name.Topic, _ error) {
	if c.query.values.Get("topics") == "" {
		return nil, invalid("the parameter topics must list the topics, separated by commas")
	}
	for text := range strings.SplitSeq(c.query.values.Get("topics"), ",") {
		t, err := name.ParseTopic(strings.TrimSpace(text))
		if err == nil {
			err = c.authorize(access.Consume, t, c.subscription)
		}
		if err != nil {
			return nil, err
		}
		topics = append(topics, t)
	}
	return topics, nil
}

func (c *session) readerOptions() agent.ConsumerOptions {
	opts := agent.ConsumerOptions{
		Topics: []name.Topic{c.topic}, Reader: true, Subscription: "reader-" + randomName(),
		Type: pb.CommandSubscribe_Exclusive, Name: c.consumerName("readerName"),
	}
	// A namespace may demand that a subscription's name start with its user's role.
	if own := c.caller.Role + "-" + opts.Subscription; c.caller.Role != "" && name.ValidateSubscription(own) == nil {
		opts.Subscription = own
	}
	switch start := c.query.values.Get("messageId"); start {
	case "", "latest":
	case "earliest":
		opts.Earliest = true
	default:
		id, err := agent.ParseID(start)
		if opts.After = &id; err != nil {
			c.query.fail("messageId must be earliest, latest or an id: %v", err)
		}
	}
	return opts
}

// open attaches, unless a parameter that was read is wrong.
func (c *session) open(opts agent.ConsumerOptions) (_ *source, err error) {
	src := &source{whenEncrypted: c.query.choice("cryptoFailureAction", "FAIL", "DISCARD", "CONSUME")}
	if c.query.err != nil {
		return nil, c.query.err
	}
	if src.deadLetters, err = c.planDeadLetters(opts); err != nil {
		return nil, err
	}
	src.Consumer, err = c.client.Consume(c.ctx, opts)
	return src, err
}

// next is the consumer's Next.
func (src *source) next(ctx context.Context, wanted int) (agent.Received, error) {
	for {
		m, err := src.Next(ctx, wanted)
		switch encrypted := m.Encrypted != nil; {
		case err != nil:
			return m, err
		case encrypted && src.whenEncrypted == "FAIL":
			return m, fmt.Errorf("the message %s is encrypted; set cryptoFailureAction to CONSUME or DISCARD", m.ID.Plain())
		case encrypted && src.whenEncrypted == "DISCARD":
		case src.deadLetters == nil || m.Redeliveries <= src.deadLetters.after:
			return m, nil
		default:
			if err := src.deadLetters.bury(ctx, &m); err != nil {
				return m, err
			}
		}
		src.Ack(ctx, m.Ref)
		src.Passed()
	}
}
