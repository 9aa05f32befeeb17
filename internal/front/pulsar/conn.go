package pulsar

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"geminga/internal/base/auth"
	"geminga/internal/base/rawsock"
	"geminga/internal/base/wire/pulsarwire"
	"geminga/internal/front/admission"
)

const (
	// requestTimeout ends a request that waits for storage or metadata, with a
	// retryable error, well before a client's 30 s.
	requestTimeout = 10 * time.Second
	// lingerTime is how long a closing connection tries to get its last words out.
	lingerTime = time.Second
	// farewellTime is the same for a closing server, whose last words are receipts.
	farewellTime = 2 * time.Second

	// maxRequestBytes limits a command other than SEND, ACK and REDELIVER.
	maxRequestBytes = 1 << 20
	// requestCredit bounds a connection's requests and acknowledgements under
	// way. Each costs what it may occupy, decoded and running.
	requestCredit = 16 << 20
	requestCost   = 8 << 10
	// maxAttached limits a connection's producers, and its consumers.
	maxAttached = 100_000
)

// errViolation marks what a correct client never sends.
var errViolation = errors.New("protocol violation")

// conn is one client's connection.
type conn struct {
	server *Server
	socket net.Conn
	log    *slog.Logger
	ctx    context.Context // Ends, with the reason, when the connection does.
	cancel context.CancelCauseFunc

	// arrivedOn is the advertised listener whose port the client came to, if any,
	// and lookupListener the one that answered its last lookup, if it made any.
	arrivedOn      string
	lookupListener atomic.Pointer[string]

	out      outbox
	liveness liveness
	session  session
	sending  *admission.Credit // This connection's share of the server's storing credit.
	asking   *admission.Credit
	large    chan struct{} // One slot, for the request whose reply may be large.
	requests sync.WaitGroup
	holding  holding
	seat     admission.Seat
	// watchedBytes is the size of its watchers' lists.
	watchedBytes atomic.Int64

	// These belong to the reader.
	in            frameReader
	connected     bool
	clientVersion string
	// entryMetadata says that messages carry their index and time of arrival.
	entryMetadata bool
	run           sendRun
	ack           pulsarwire.Ack

	mu        sync.Mutex
	producers map[uint64]*producer
	consumers map[uint64]*consumer
	watchers  map[uint64]*watcher
	// sentOn holds the consumer ids that were lately sent on without attaching.
	sentOn map[uint64]bool
}

func newConn(s *Server, socket net.Conn, alreadyRead []byte, listenerName string) *conn {
	c := &conn{
		server: s, socket: socket, seat: s.limits.Census.Seat(socket), arrivedOn: listenerName, log: s.opts.Logger.With("client", socket.RemoteAddr().String()),
		sending: admission.NewCredit(s.opts.PublishBufferBytes / 4), asking: admission.NewCredit(requestCredit), large: make(chan struct{}, 1),
		producers: map[uint64]*producer{}, consumers: map[uint64]*consumer{}, watchers: map[uint64]*watcher{}, sentOn: map[uint64]bool{},
	}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.in.init(c, alreadyRead)
	c.out.share.of = s.outgoing
	c.out.conn, c.holding.changed = c, newSignal()
	if raw := rawsock.Descriptor(socket); raw != nil {
		c.in.useDescriptor(raw)
		c.out.useCourier(s.couriers.Assign(), raw)
	}
	return c
}

// serve reads until the connection ends, and then lets go of all that it held.
func (c *conn) serve() {
	if err := c.countArrival(); err != nil {
		c.close(err)
		return
	}
	c.startKeepAlive()
	err := c.readCommands()
	if blamesClient(err) {
		c.linger()
	}
	c.close(err)
	if cause := context.Cause(c.ctx); blamesClient(cause) {
		c.log.Warn("closed a Pulsar connection", "cause", cause)
	}
	c.seat.Leave()
	c.stopKeepAlive()
	c.requests.Wait()
	c.detachAll()
}

func blamesClient(err error) bool {
	return errors.Is(err, errViolation) || errors.Is(err, errUnresponsive) ||
		errors.Is(err, auth.ErrRefused) || errors.Is(err, auth.ErrUnavailable) ||
		errors.Is(err, pulsarwire.ErrMalformed) || errors.Is(err, pulsarwire.ErrChecksum)
}

// close may be called from anywhere, and more than once.
func (c *conn) close(cause error) {
	c.cancel(cause)
	_ = c.socket.Close()
}

// linger lets the client read why it is cut off. Closing a socket with unread
// input resets it, which would discard that.
func (c *conn) linger() {
	ctx, cancel := context.WithTimeout(c.ctx, lingerTime)
	defer cancel()
	if c.endOutput(ctx) {
		deadline, _ := ctx.Deadline()
		_ = c.socket.SetReadDeadline(deadline)
		_, _ = io.CopyN(io.Discard, c.socket, int64(c.in.limit()))
	}
}

// farewell is linger for a connection whose reader still runs. The client hangs
// up once it has read everything, which ends the reader.
func (c *conn) farewell(ctx context.Context) {
	if c.endOutput(ctx) {
		select {
		case <-c.ctx.Done():
		case <-ctx.Done():
		}
	}
	c.close(net.ErrClosed)
}

// endOutput sends what is queued, and reports whether it could then close the
// socket for writing alone.
func (c *conn) endOutput(ctx context.Context) bool {
	c.out.seal(ctx)
	half, ok := c.socket.(interface{ CloseWrite() error })
	return ok && half.CloseWrite() == nil
}

func (c *conn) detachAll() {
	c.mu.Lock()
	producers, consumers := c.producers, c.consumers
	c.producers, c.consumers = nil, nil
	c.mu.Unlock()
	for _, p := range producers {
		if handle := p.handle.Load(); handle != nil {
			handle.Detach()
		}
	}
	for _, s := range consumers {
		if handle := s.handle.Load(); handle != nil {
			handle.Detach()
		}
	}
}

func (c *conn) readCommands() error {
	for {
		frame, ok, err := c.in.next()
		if ok {
			err = c.handle(frame)
		}
		// Sends that arrived together go to their topic together. Those before a
		// bad frame were good.
		if !ok || err != nil {
			err = errors.Join(err, c.publishRun())
		}
		if !ok && err == nil {
			err = c.readMore()
		}
		if err != nil {
			return err
		}
	}
}

func (c *conn) readMore() error {
	if c.out.congested() {
		resume := c.pause()
		err := c.out.awaitRoom(c.ctx)
		resume()
		if err != nil {
			return err
		}
	}
	if size := c.in.largeFrame(); size > 0 {
		return c.readLarge(size)
	}
	return c.in.fill()
}
