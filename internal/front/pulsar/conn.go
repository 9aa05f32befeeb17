package pulsar

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"geminga/internal/base/auth"
	"geminga/internal/base/rawsock"
	"geminga/internal/base/wire/pulsarwire"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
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

// handle decodes the frequent commands in place, and the rest in full.
func (c *conn) handle(frame []byte) error {
	command, body, err := pulsarwire.SplitFrame(frame)
	if err != nil {
		return err
	}
	kind, inner, err := pulsarwire.PeekCommand(command)
	if err != nil {
		return err
	}
	if c.connected == (kind == pb.BaseCommand_CONNECT) {
		return fmt.Errorf("%w: got %s, but CONNECT must come first, and only once", errViolation, kind)
	}
	if kind == pb.BaseCommand_SEND {
		return c.handleSend(inner, body)
	}
	if err := c.publishRun(); err != nil {
		return err
	}
	switch kind {
	case pb.BaseCommand_ACK:
		return c.handleAck(inner)
	case pb.BaseCommand_FLOW:
		return c.handleFlow(inner)
	case pb.BaseCommand_REDELIVER_UNACKNOWLEDGED_MESSAGES:
		return c.handleRedeliver(inner)
	}
	if len(command) > maxRequestBytes {
		return fmt.Errorf("%w: a %s of %d bytes is over the limit of %d", errViolation, kind, len(command), maxRequestBytes)
	}
	cost := requestCost + 64*int64(len(command))
	if err := c.take(c.asking, cost); err != nil {
		return err
	}
	var rest request
	cmd, err := pulsarwire.DecodeCommand(command)
	if err == nil {
		rest, err = c.route(cmd)
	}
	if rest == nil {
		c.asking.Release(cost)
		return err
	}
	c.requests.Go(func() {
		defer c.asking.Release(cost)
		ctx, cancel := context.WithTimeoutCause(c.ctx, requestTimeout, errTimeout)
		defer cancel()
		rest(ctx)
		c.review(cmd)
	})
	return nil
}

// request is the part of a command's handling that may wait. What must keep the
// order of the connection's commands is done before it, on the reader.
type request func(context.Context)

func (c *conn) route(cmd *pb.BaseCommand) (request, error) {
	if err := c.authorize(cmd); err != nil {
		return nil, c.refuse(cmd, err)
	}
	switch cmd.GetType() {
	case pb.BaseCommand_CONNECT:
		return nil, c.handleConnect(cmd.GetConnect())
	case pb.BaseCommand_AUTH_RESPONSE:
		return nil, c.handleAuthResponse(cmd.GetAuthResponse())
	case pb.BaseCommand_PING:
		c.pong()
	case pb.BaseCommand_PONG:
		c.handlePong()
	case pb.BaseCommand_LOOKUP:
		return with(c.lookup, cmd.GetLookupTopic()), nil
	case pb.BaseCommand_PARTITIONED_METADATA:
		return with(c.partitionedMetadata, cmd.GetPartitionMetadata()), nil
	case pb.BaseCommand_GET_TOPICS_OF_NAMESPACE:
		return with(c.topicsOfNamespace, cmd.GetGetTopicsOfNamespace()), nil
	case pb.BaseCommand_WATCH_TOPIC_LIST:
		return c.handleWatch(cmd.GetWatchTopicList()), nil
	case pb.BaseCommand_WATCH_TOPIC_LIST_CLOSE:
		c.handleCloseWatch(cmd.GetWatchTopicListClose())
	case pb.BaseCommand_PRODUCER:
		return c.handleProducer(cmd.GetProducer()), nil
	case pb.BaseCommand_CLOSE_PRODUCER:
		return c.handleCloseProducer(cmd.GetCloseProducer()), nil
	case pb.BaseCommand_SUBSCRIBE:
		return c.handleSubscribe(cmd.GetSubscribe()), nil
	case pb.BaseCommand_CLOSE_CONSUMER:
		c.handleCloseConsumer(cmd.GetCloseConsumer())
	case pb.BaseCommand_UNSUBSCRIBE:
		return with(c.unsubscribe, cmd.GetUnsubscribe()), nil
	case pb.BaseCommand_SEEK:
		return with(c.seek, cmd.GetSeek()), nil
	case pb.BaseCommand_GET_LAST_MESSAGE_ID:
		return with(c.lastMessageID, cmd.GetGetLastMessageId()), nil
	case pb.BaseCommand_CONSUMER_STATS:
		return with(c.consumerStats, cmd.GetConsumerStats()), nil
	case pb.BaseCommand_GET_SCHEMA:
		return with(c.getSchema, cmd.GetGetSchema()), nil
	case pb.BaseCommand_GET_OR_CREATE_SCHEMA:
		return with(c.getOrCreateSchema, cmd.GetGetOrCreateSchema()), nil
	default:
		return nil, c.refuseUnsupported(cmd)
	}
	return nil, nil
}

func with[Command any](handler func(context.Context, Command), cmd Command) request {
	return func(ctx context.Context) { handler(ctx, cmd) }
}

func (c *conn) reply(cmd *pb.BaseCommand) {
	c.out.reply(func(dst []byte) []byte { return pulsarwire.AppendCommand(dst, cmd) })
}

// answer replies with SUCCESS, or with ERROR if err is not nil.
func (c *conn) answer(requestID uint64, err error) {
	if err == nil {
		c.reply(&pb.BaseCommand{Type: pb.BaseCommand_SUCCESS.Enum(), Success: &pb.CommandSuccess{RequestId: &requestID}})
		return
	}
	code, message := describe(err)
	c.reply(&pb.BaseCommand{Type: pb.BaseCommand_ERROR.Enum(), Error: &pb.CommandError{RequestId: &requestID, Error: code, Message: message}})
}
