package kafka

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/base/auth"
	"geminga/internal/base/name"
	"geminga/internal/front/admission"
)

const (
	// requestTimeout ends a request that waits for storage or metadata, with a
	// retryable error, well before a client's 30 s.
	requestTimeout = 10 * time.Second
	// idleTimeout is Kafka's connections.max.idle.ms, which clients know to stay below.
	idleTimeout = 10 * time.Minute
	// lingerTime is how long a closing connection waits for its client to hang up.
	lingerTime = time.Second
)

// errViolation marks what a correct client never sends.
var errViolation = errors.New("protocol violation")

// conn is one client's connection.
type conn struct {
	server   *Server
	socket   net.Conn
	listener Listener
	log      *slog.Logger
	// ctx ends, with the reason, when the connection does or the server starts to close.
	ctx     context.Context
	cancel  context.CancelCauseFunc
	replies replies
	recent  atomic.Pointer[recentTopic]

	// The rest belongs to the connection's goroutine.
	in      frameReader
	seat    admission.Seat
	session session
	// namespace holds the client's topics and groups. It is fixed once the client is admitted.
	namespace name.Namespace
	// software is what the client says that it is, such as "apache-kafka-java 4.1.0".
	software  string
	clientID  string // Of the last request, to spare a copy.
	producing producing
	fetching  fetching
	grouping  grouping
}

func newConn(s *Server, socket net.Conn, listener Listener) *conn {
	c := &conn{
		server: s, socket: socket, listener: listener, namespace: listener.Namespace,
		log: s.opts.Logger.With("client", socket.RemoteAddr().String()), seat: s.opts.Limits.Census.Seat(socket),
	}
	c.ctx, c.cancel = context.WithCancelCause(s.ctx)
	c.session.init(c)
	c.in.init(c)
	c.replies.init(c)
	return c
}

// serve reads until the connection ends, and then lets go of all that it held.
func (c *conn) serve() {
	if err := c.seat.Arrive(c.server.opts.Broker.Policies(nil).Broker); err != nil {
		c.close(err)
		return
	}
	err := c.readRequests()
	c.flushProduced()
	if !errors.Is(err, io.EOF) || c.replies.busy() {
		c.linger()
	}
	c.close(err)
	if cause := context.Cause(c.ctx); blamesClient(cause) {
		c.server.badClients.Add(1)
		if c.server.complaints.Allow() {
			c.log.Warn("closed a Kafka connection", "cause", cause)
		}
	}
	c.seat.Leave()
	c.closeProducing()
	c.closeFetching()
	c.replies.abandon()
}

func blamesClient(err error) bool {
	return errors.Is(err, errViolation) || errors.Is(err, admission.ErrUnresponsive) ||
		errors.Is(err, auth.ErrRefused) || errors.Is(err, auth.ErrUnavailable) || errors.Is(err, errNotAdmitted)
}

// close may be called from anywhere, and more than once. It does not block.
func (c *conn) close(cause error) {
	c.cancel(cause)
	// A TLS connection would try to write a last word.
	_ = c.socket.SetDeadline(time.Now())
	_ = c.socket.Close()
}

// linger lets the client read the replies that it is owed. Closing a socket with
// unread input resets it, which would discard them.
func (c *conn) linger() {
	ctx, cancel := context.WithTimeout(context.Background(), lingerTime)
	defer cancel()
	half, canHalfClose := c.socket.(interface{ CloseWrite() error })
	if c.replies.awaitBelow(ctx, 1) == nil && canHalfClose && half.CloseWrite() == nil {
		deadline, _ := ctx.Deadline()
		_ = c.socket.SetReadDeadline(deadline)
		_, _ = io.CopyN(io.Discard, c.socket, maxRequestBytes)
	}
}

func (c *conn) readRequests() error {
	for {
		frame, ok, err := c.in.next()
		switch {
		case ok:
			err = c.handle(frame, nil)
		case err == nil:
			c.flushProduced() // Requests that arrived together go to their topics together.
			err = c.in.readMore()
		}
		if err == nil {
			err = context.Cause(c.ctx)
		}
		if err != nil {
			return err
		}
	}
}

// handle answers one frame. An error ends the connection.
func (c *conn) handle(frame, own []byte) error {
	if c.session.awaitsBareToken() {
		return c.authenticateBare(frame)
	}
	key, version, correlation, ok := readPreamble(frame)
	a, known := c.server.apis[key]
	r := request{key: key, version: version, correlation: correlation, own: own}
	switch {
	case !ok:
		return fmt.Errorf("%w: %d bytes are too few for a request", errViolation, len(frame))
	case key == int16(kmsg.ApiVersions) && version > a.newest:
		return c.answer(r, func() kmsg.Response { return unsupportedAPIVersions(a) })
	case !known || version < a.oldest || version > a.newest:
		return fmt.Errorf("%w: version %d of request %d (%s) is not supported; ApiVersions lists those that are",
			errViolation, version, key, kmsg.NameForKey(key))
	}
	if err := c.admit(key); err != nil {
		return err
	}
	req, err := c.decode(&r, frame)
	if err != nil {
		return err
	}
	r.ctx = c.session.ctx
	if key != int16(kmsg.Produce) {
		return c.answer(r, func() kmsg.Response { return a.handle(c, r, req) })
	}
	if c.replies.full() {
		c.flushProduced()
		if err := c.replies.awaitBelow(c.ctx, maxPipelined); err != nil {
			return err
		}
	}
	a.handle(c, r, req) // It reserves its own place among the replies.
	return nil
}

// answer runs a handler once every earlier reply has gone, and sends its own.
func (c *conn) answer(r request, handle func() kmsg.Response) error {
	c.flushProduced()
	if err := c.replies.awaitBelow(c.ctx, 1); err != nil {
		return err
	}
	if resp := handle(); resp != nil {
		if err := c.replies.send(r, resp); err != nil {
			return err
		}
	}
	return c.session.refusal
}
