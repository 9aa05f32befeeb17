package web

import (
	"encoding/json"
	"math"
	"time"

	"geminga/internal/front/agent"
)

const defaultNackDelay = time.Minute

// command is what a consumer or reader sends. Other fields are passed over, since
// clients acknowledge a message by sending it back.
type command struct {
	Type           string `json:"type"`
	MessageID      string `json:"messageId"`
	PermitMessages *int   `json:"permitMessages"`
}

// subscriber is a socket that consumes or reads.
type subscriber struct {
	*socket
	source *source
	window *window
	reads  bool
	// listed says that its topics were listed, so that each message must name its own.
	listed bool
}

func (c *session) consumeOnSocket() (err error) {
	q := c.query
	opts := c.subscriptionOptions("Exclusive", "Shared", "Failover", "Key_Shared")
	s := &subscriber{window: newWindow(q.count("receiverQueueSize", maxUnanswered)), listed: c.topic.Local == ""}
	if s.window.pull = q.choice("pullMode", "false", "true") == "true"; s.window.pull {
		s.window.size = maxUnanswered
	}
	s.window.ackTimeout, s.window.nackDelay = q.millis("ackTimeoutMillis", 0), q.millis("negativeAckRedeliveryDelay", defaultNackDelay)
	if s.listed {
		if opts.Topics, err = c.listedTopics(); err != nil {
			return err
		}
	}
	return s.serve(c, opts)
}

// readOnSocket treats each acknowledgement as a permit, whatever it names.
func (c *session) readOnSocket() error {
	s := &subscriber{window: newWindow(c.query.count("receiverQueueSize", maxUnanswered)), reads: true}
	s.window.pull, s.window.permits = true, s.window.size
	return s.serve(c, c.readerOptions())
}

func (s *subscriber) serve(c *session, opts agent.ConsumerOptions) (err error) {
	if s.source, err = c.open(opts); err != nil {
		return err
	}
	if s.socket = c.accept(); s.socket == nil {
		return nil
	}
	quiesce := s.listen(s.obey)
	redelivered, delivered := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(redelivered)
		s.window.redeliver(c.ctx, s.source.Redeliver)
	}()
	go func() {
		defer close(delivered)
		c.end(s.deliver())
	}()

	<-c.ctx.Done()
	stop := s.cutOffAfter(farewellTime) // A write may be under way.
	quiesce()
	<-redelivered
	<-delivered
	stop()
	c.detach()
	s.close(failedToSubscribe)
	return nil
}

func (s *subscriber) deliver() error {
	for room := s.window.awaitRoom(s.ctx); room > 0; room = s.window.awaitRoom(s.ctx) {
		m, err := s.source.next(s.ctx, room)
		if err != nil {
			return err
		}
		d := deliveryOf(&m)
		if s.listed {
			d.Topic = m.Topic().String()
		}
		if s.reads {
			s.window.spend()
		} else {
			s.window.track(d.MessageID, m.Ref)
		}
		s.write(d)
		s.source.Passed()
	}
	return nil
}

// obey returns an error to end the session.
func (s *subscriber) obey(frame []byte) error {
	var cmd command
	if json.Unmarshal(frame, &cmd) != nil {
		return invalid(`a command must be JSON, such as {"messageId": "CAAQAw=="}`)
	}
	switch acknowledges := cmd.Type == "" || cmd.Type == "acknowledge"; {
	case cmd.Type == "isEndOfTopic":
		s.write(map[string]bool{"endOfTopic": s.source.Ended()})
	case s.reads && acknowledges:
		s.window.permit(1, s.window.size)
	case s.reads:
		return invalid("a reader has no command %.30q", cmd.Type)
	case acknowledges:
		return s.acknowledge(cmd.MessageID)
	case cmd.Type == "negativeAcknowledge":
		if !s.window.refuse(cmd.MessageID) { // It is on its way back already, if it is one at all.
			_, err := agent.ParseID(cmd.MessageID)
			return err
		}
	case cmd.Type == "permit":
		if cmd.PermitMessages == nil || *cmd.PermitMessages < 0 {
			return invalid("a permit needs permitMessages, of 0 or more")
		}
		s.window.permit(*cmd.PermitMessages, math.MaxInt32)
	case cmd.Type == "unsubscribe":
		if err := s.source.Unsubscribe(s.ctx); err != nil {
			return err
		}
		return errFinished
	default:
		return invalid("a consumer has no command %.30q", cmd.Type)
	}
	return nil
}

// acknowledge also takes a message that came on an earlier socket, or has timed out.
func (s *subscriber) acknowledge(text string) error {
	ref, known := s.window.settle(text)
	if !known {
		id, err := agent.ParseID(text)
		if err != nil {
			return err
		}
		if ref, err = s.source.RefOf(id); err != nil && s.listed {
			return nil // An id does not name its topic, so the message comes again.
		} else if err != nil {
			return err
		}
	}
	s.source.Ack(s.ctx, ref)
	return nil
}
