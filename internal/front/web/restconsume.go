package web

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"net/http"
	"slices"
	"time"

	"geminga/internal/base/name"
	"geminga/internal/front/agent"
)

// Shared is the default here, so that requests can overlap.
var restSubscriptionTypes = []string{"Shared", "Key_Shared", "Failover", "Exclusive"}

var errWaited = errors.New("no message came in time")

type ackRequest struct {
	MessageIDs list[string] `json:"messageIds"`
}

func (c *session) read() error {
	if c.query.values.Get("messageId") == "" {
		return invalid("say where to start: messageId=earliest, messageId=latest, or the id of the last message that you have")
	}
	opts := c.readerOptions()
	opts.JoinOnly = true // A GET changes nothing.
	return c.stream(opts, false)
}

func (c *session) consume() error {
	if c.query.values.Get("acknowledge") == "" {
		return invalid("choose acknowledge=manual, to acknowledge in a later request, or acknowledge=auto, which may lose a message if you are cut off")
	}
	return c.stream(c.subscriptionOptions(restSubscriptionTypes...), c.query.choice("acknowledge", "manual", "auto") == "auto")
}

// stream answers with a line for each message. A failure after the header is the last line.
func (c *session) stream(opts agent.ConsumerOptions, acknowledge bool) error {
	left, wait := c.query.number("maxMessages", math.MaxInt64, 1, math.MaxInt64), c.query.number("waitMillis", 0, 1, math.MaxInt32)
	if c.r.ContentLength != 0 { // The server notices that a client has gone only once it has read the body.
		return invalid("this request takes no body")
	}
	src, err := c.open(opts)
	if err != nil {
		return err
	}
	control, lines := http.NewResponseController(c.w), json.NewEncoder(c.w)
	c.w.Header().Set("Content-Type", "application/x-ndjson")
	c.w.Header().Set("Connection", "close") // The session may set the connection's deadlines.
	c.allowWrite()
	for err = control.Flush(); err == nil && left > 0; left-- {
		var m agent.Received
		if m, err = nextWithin(c.ctx, src, time.Duration(wait)*time.Millisecond, int(min(left, maxUnanswered))); err != nil {
			break
		}
		c.allowWrite()
		if err = errors.Join(lines.Encode(deliveryOf(&m)), control.Flush()); err == nil && acknowledge {
			src.Ack(c.ctx, m.Ref)
		}
		src.Passed()
	}
	c.detach()
	if c.allowWrite(); err != nil && !errors.Is(err, errWaited) {
		_ = lines.Encode(reason{err.Error()}) // A client that left needs no answer.
	}
	return nil
}

// nextWithin waits for ever if wait is 0.
func nextWithin(ctx context.Context, src *source, wait time.Duration, wanted int) (agent.Received, error) {
	if wait > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, wait, errWaited)
		defer cancel()
	}
	return src.next(ctx, wanted)
}

// acknowledge attaches as a consumer that takes no message, and whose priority is too
// low to make it the active one of a Failover subscription.
func (c *session) acknowledge() error {
	var request ackRequest
	if _, err := c.readBody(&request); err != nil {
		return err
	}
	if len(request.MessageIDs) == 0 {
		return invalid(`list the messages, as in {"messageIds": ["CAAQAw=="]}`)
	}
	opts := c.subscriptionOptions(restSubscriptionTypes...)
	opts.Topics, opts.JoinOnly, opts.Priority = nil, true, math.MaxInt32
	ids := make([]agent.ID, len(request.MessageIDs))
	for i, text := range request.MessageIDs {
		var err error
		if ids[i], err = agent.ParseID(text); err != nil {
			return err
		}
		if t := partitionFor(c.topic, ids[i]); !slices.Contains(opts.Topics, t) {
			opts.Topics = append(opts.Topics, t)
		}
	}
	src, err := c.open(opts)
	if err != nil {
		return err
	}
	refs := make([]agent.Ref, len(ids))
	for i, id := range ids {
		if refs[i], err = src.RefOf(id); err != nil {
			return err
		}
	}
	if err := src.AckDurably(c.ctx, refs); err != nil {
		return err
	}
	c.detach()
	c.w.WriteHeader(http.StatusNoContent)
	return nil
}

func partitionFor(t name.Topic, id agent.ID) name.Topic {
	if _, index := t.SplitPartition(); index >= 0 {
		return t
	}
	return t.Partition(int(id.Partition))
}
