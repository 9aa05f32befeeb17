package web

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"

	"geminga/internal/base/name"
	"geminga/internal/front/admission"
	"geminga/internal/front/agent"
	"geminga/internal/topics/access"
)

// decodeFactor covers JSON text, its decoded form, and the messages that are made of that.
const decodeFactor = 3

// session is one socket, or one REST request.
type session struct {
	server *Server
	w      http.ResponseWriter
	r      *http.Request
	caller access.Caller
	ctx    context.Context // Ends, with the reason, when the session is to.
	end    context.CancelCauseFunc

	path         map[string]string
	query        *query
	topic        name.Topic // Zero if the path has none.
	subscription string

	client *agent.Client
	// burier is nil unless there may be dead letters. Through client, their receipts would wait behind its messages.
	burier   *agent.Client
	arriving *agent.Share
}

func (c *session) parseNames() (err error) {
	if domain, named := c.path["domain"]; named {
		c.topic = name.Topic{Domain: name.Domain(domain), Namespace: name.Namespace{Tenant: c.path["tenant"], Name: c.path["namespace"]}, Local: c.path["topic"]}
		if err := c.topic.Validate(); err != nil {
			return err
		}
	}
	if text, named := c.path["partition"]; named {
		index, err := strconv.ParseUint(text, 10, 31)
		if _, already := c.topic.SplitPartition(); err != nil || already >= 0 {
			return invalid("%.40q is not the number of a partition of %s", text, c.topic)
		}
		c.topic = c.topic.Partition(int(index))
	}
	var named bool
	if c.subscription, named = c.path["subscription"]; named {
		return name.ValidateSubscription(c.subscription)
	}
	return nil
}

// authorize comes before a topic is looked up, which may create it. Its owner
// judges the caller again, and for as long as the session lasts.
func (c *session) authorize(need access.Need, t name.Topic, subscription string) error {
	var target access.Target
	if t != (name.Topic{}) {
		target = access.OnTopic(t, subscription)
	}
	return c.server.opts.Guard.Check(c.ctx, c.caller, need, target)
}

func (c *session) run(rt *route) error {
	c.client, c.arriving = c.newClient(), c.server.opts.Agent.Budget.Arriving(c.end)
	defer c.arriving.Close()
	defer c.detach()
	if !rt.isSocket() {
		defer c.interruptAtEnd()()
	}
	err := rt.handle(c)
	if cause := context.Cause(c.ctx); errors.Is(cause, admission.ErrUnresponsive) {
		c.server.opts.Logger.Warn("cut off a web client", "client", c.r.RemoteAddr, "cause", cause)
	}
	return err
}

func (c *session) newClient() *agent.Client {
	return agent.NewClient(&c.server.opts.Agent, c.caller, c.r.RemoteAddr, c.end)
}

// detach comes before a session's last words, so that its client may attach again at once.
func (c *session) detach() {
	_ = c.client.Close() // An owner that did not answer detaches all when the connection ends.
	if c.burier != nil {
		_ = c.burier.Close()
	}
}

// interruptAtEnd keeps a client that does not send or read from outlasting its session.
func (c *session) interruptAtEnd() (stop func()) {
	interrupted := make(chan struct{})
	stopWatching := context.AfterFunc(c.ctx, func() {
		defer close(interrupted)
		control := http.NewResponseController(c.w)
		_ = control.SetReadDeadline(time.Now()) // These fail only if the connection has ended.
		_ = control.SetWriteDeadline(time.Now().Add(farewellTime))
	})
	return func() {
		if !stopWatching() {
			<-interrupted
			c.w.Header().Set("Connection", "close") // Its deadlines would fail the next request.
		}
	}
}

// allowWrite gives the client time to read what is written next.
func (c *session) allowWrite() {
	control := http.NewResponseController(c.w)
	_ = control.SetWriteDeadline(time.Now().Add(c.patience())) // These fail only if the connection has ended.
	if c.ctx.Err() != nil {
		_ = control.SetWriteDeadline(time.Now().Add(farewellTime))
		c.w.Header().Set("Connection", "close")
	}
}

// patience is how long a client may take to read one message.
func (c *session) patience() time.Duration { return 2 * c.server.opts.Agent.KeepAlive }

// readBody decodes a request's JSON. Its memory is held until the session ends, or the hold is released.
func (c *session) readBody(into any) (agent.Hold, error) {
	limit := int64(c.server.opts.Agent.MaxMessageSize)*4/3 + 64<<10 // One message in Base64.
	tooLarge := &failure{http.StatusRequestEntityTooLarge, errors.New("a request may have " + strconv.FormatInt(limit, 10) + " bytes; send fewer messages in each, or raise maxMessageSize")}
	size := c.r.ContentLength
	if size > limit {
		return agent.Hold{}, tooLarge
	} else if size < 0 {
		size = limit
	}
	held, err := c.arriving.Take(c.ctx, decodeFactor*size)
	if err != nil {
		return held, err
	}
	body, err := io.ReadAll(io.LimitReader(c.r.Body, limit+1))
	switch {
	case c.ctx.Err() != nil:
		return held, context.Cause(c.ctx)
	case err != nil:
		return held, invalid("cannot read the request: %v", err)
	case int64(len(body)) > limit:
		return held, tooLarge
	}
	return held, decodeStrictly(body, into)
}

// flush waits for a producer's receipts, and reports whether all came.
func (c *session) flush(p *agent.Producer) bool {
	limit := defaultSendTimeout
	if errors.Is(context.Cause(c.ctx), admission.ErrUnresponsive) { // Others may be waiting for its memory.
		limit = farewellTime
	}
	ctx, cancel := context.WithTimeout(c.server.overdue, limit)
	defer cancel()
	return p.Flush(ctx)
}
