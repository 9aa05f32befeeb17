package web

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"strings"

	"geminga/internal/base/name"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/front/agent"
	"geminga/internal/topics/access"
)

// deadLetters takes the messages that have been redelivered too often.
type deadLetters struct {
	session  *session
	after    uint32
	topic    name.Topic
	producer *agent.Producer // Nil until the first, so that the topic is not made in vain.
}

// planDeadLetters returns nil if the query asks for none.
func (c *session) planDeadLetters(opts agent.ConsumerOptions) (_ *deadLetters, err error) {
	q := c.query
	switch {
	case !q.has("maxRedeliverCount") && !q.has("deadLetterTopic"):
		return nil, nil
	case !q.has("maxRedeliverCount"):
		return nil, invalid("deadLetterTopic needs maxRedeliverCount")
	case opts.Type != pb.CommandSubscribe_Shared && opts.Type != pb.CommandSubscribe_Key_Shared:
		return nil, invalid("maxRedeliverCount needs subscriptionType=Shared or Key_Shared, as no other counts redeliveries")
	}
	d := &deadLetters{session: c, after: uint32(q.number("maxRedeliverCount", 0, 1, math.MaxInt32))}
	if q.err != nil {
		return nil, q.err
	}
	text := strings.TrimSpace(q.values.Get("deadLetterTopic"))
	if text == "" {
		text = fmt.Sprintf("%s-%s-DLQ", opts.Topics[0], opts.Subscription)
	}
	if d.topic, err = name.ParseTopic(text); err != nil {
		return nil, fmt.Errorf("deadLetterTopic: %w", err)
	}
	c.burier = c.newClient()
	return d, c.authorize(access.Produce, d.topic, "")
}

// bury returns once the dead-letter topic has the message, which may then be acknowledged.
func (d *deadLetters) bury(ctx context.Context, m *agent.Received) error {
	if err := d.send(ctx, m); err != nil {
		return fmt.Errorf("cannot move %s to the dead-letter topic: %w", m.ID.Plain(), err)
	}
	return nil
}

func (d *deadLetters) send(ctx context.Context, m *agent.Received) (err error) {
	if m.Encrypted != nil {
		return errors.New("it is encrypted")
	}
	if d.producer == nil {
		if d.producer, err = d.session.burier.Produce(ctx, agent.ProducerOptions{Topic: d.topic, SendTimeout: defaultSendTimeout}); err != nil {
			return err
		}
	}
	origin := m.ID.Plain()
	if m.ID.BatchIndex >= 0 {
		origin += fmt.Sprint(":", m.ID.BatchIndex)
	}
	properties := map[string]string{"REAL_TOPIC": m.Topic().String(), "REAL_SUBSCRIPTION": d.session.subscription, "ORIGIN_MESSAGE_ID": origin}
	maps.Copy(properties, mapOf(m.Properties)) // One that comes round again keeps its first origin.
	letter := agent.Outgoing{Message: m.Message}
	letter.Properties = pairsOf(properties)
	stored := make(chan error, 1)
	if err := d.producer.Send(ctx, letter, func(_ agent.ID, err error) { stored <- err }); err != nil {
		return err
	}
	select {
	case err := <-stored:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
