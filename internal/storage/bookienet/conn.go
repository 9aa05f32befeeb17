package bookienet

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"geminga/internal/base/rawsock"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/bookienet/codec"
)

// maxReadReply bounds the entries of a reply, unless it has only one.
const maxReadReply = 1 << 20

// conn is the server's end of a connection. One goroutine reads it, and
// another sends what is in its outbox.
type conn struct {
	server *Server
	socket net.Conn
	reader *codec.Reader
	out    *outbox
	ctx    context.Context
	close  context.CancelCauseFunc
	// workers are the outbox's goroutine, and one for each call but an add.
	workers sync.WaitGroup

	// Set by the handshake.
	lane   lane
	credit credit
	// own is the connection's share of the credit. It comes back only once the
	// reply is sent, so a client that does not read is not read either.
	own *semaphore.Weighted
}

func newConn(s *Server, socket net.Conn) *conn {
	c := &conn{server: s, socket: socket}
	c.ctx, c.close = context.WithCancelCause(s.ctx)
	c.out = newOutbox(c)
	c.reader = codec.NewReader(meteredReader{rawsock.NewReader(socket), func(n int) {
		c.out.received.Store(true)
		s.received.Add(int64(n))
	}})
	return c
}

func (c *conn) serve(full bool) {
	closeSocket := sync.OnceFunc(func() { _ = c.socket.Close() })
	defer closeSocket()
	context.AfterFunc(c.ctx, closeSocket)

	if err := c.greet(full); err != nil {
		c.close(err)
		c.server.refused.Add(1)
		if errors.As(err, new(refusal)) {
			c.server.warn("refused a connection to the bookie", c.socket.RemoteAddr(), err)
		}
		return
	}
	c.workers.Go(c.out.run)
	c.close(c.readFrames())
	c.workers.Wait()
	if cause := context.Cause(c.ctx); errors.Is(cause, codec.ErrGarbled) || errors.Is(cause, errStalled) {
		c.server.dropped.Add(1)
		c.server.warn("dropped a connection to the bookie", c.socket.RemoteAddr(), cause)
	}
}

// refusal is a reason that a client was told.
type refusal struct{ error }

func (c *conn) greet(full bool) error {
	if err := c.socket.SetDeadline(time.Now().Add(patience)); err != nil {
		return err
	}
	hello, err := c.reader.Handshake()
	if err == nil {
		err = c.server.check(&hello, full)
	} else if !errors.Is(err, codec.ErrForeign) && !errors.Is(err, codec.ErrGarbled) {
		return err
	}
	if err != nil {
		reply := codec.Failure(0, err)
		_ = c.out.writer.Handshake(&reply) // The connection ends either way.
		return refusal{err}
	}
	c.lane = lane(hello.Lane)
	c.credit = c.server.credit[c.lane]
	c.own = semaphore.NewWeighted(c.credit.each)
	if err := c.out.writer.Handshake(&codec.Message{Kind: codec.Welcome, Limit: int64(c.server.maxPayload)}); err != nil {
		return err
	}
	return c.socket.SetDeadline(time.Time{})
}

// check says why a hello is refused, or returns nil.
func (s *Server) check(hello *codec.Message, full bool) error {
	switch {
	case hello.Kind != codec.Hello || lane(hello.Lane) >= laneCount:
		return fmt.Errorf("%w: a connection must open with a hello that names a known lane", codec.ErrGarbled)
	case hello.Cluster != s.opts.ClusterID:
		return fmt.Errorf("a bookie of cluster %q is wanted, but the one at this address belongs to cluster %q; "+
			"check the metadata URL and the advertised address of both nodes", hello.Cluster, s.opts.ClusterID)
	case hello.Bookie != string(s.opts.ID):
		return fmt.Errorf("bookie %q is wanted, but this address now belongs to bookie %q; "+
			"start the wanted bookie on its own directories, or let repair replace its copies", hello.Bookie, s.opts.ID)
	case full:
		return fmt.Errorf("the bookie has reached its limit of %d connections; close some, or add bookies", s.opts.MaxConnections)
	}
	return nil
}

func (c *conn) readFrames() error {
	limit, serveFrame := codec.FrameTarget, c.serveCalls
	if c.lane.carriesAdds() {
		limit, serveFrame = codec.AddOverhead+codec.EntryOverhead+c.server.maxPayload, c.serveAdds
	}
	for {
		header, err := c.reader.Header(limit)
		if err != nil {
			return err
		}
		c.out.setInput(inputHeld)
		if err := serveFrame(header); err != nil {
			return err
		}
		c.out.setInput(inputIdle)
	}
}

func (c *conn) readBody(header codec.Header) (codec.Frame, error) {
	c.out.setInput(inputArriving)
	defer c.out.setInput(inputHeld)
	return c.reader.Body(header)
}

// acquire waits for credit. The connection's own comes first, so that it waits
// for its own backlog without holding anybody else's.
func (c *conn) acquire(own, shared int64) error {
	if err := c.own.Acquire(c.ctx, own); err != nil {
		return err
	}
	return c.credit.shared.Acquire(c.ctx, shared)
}

func (c *conn) checkLane(m *codec.Message) error {
	if laneOf(m.Kind, m.Flags) != c.lane {
		return fmt.Errorf("%w: a message of kind %d does not belong on lane %d", codec.ErrGarbled, m.Kind, c.lane)
	}
	return nil
}

// addFrame holds a frame's credit until the last of its adds is answered.
type addFrame struct {
	conn        *conn
	own, shared int64
	// holders counts the unanswered adds, and the reader while it starts them.
	holders atomic.Int32
}

func (c *conn) serveAdds(header codec.Header) error {
	// The least cost keeps a flood of tiny frames within the bound too.
	cost := int64(max(header.Size, addCost))
	f := &addFrame{conn: c, own: min(cost, c.credit.each), shared: min(cost, c.credit.all)}
	if err := c.acquire(f.own, f.shared); err != nil {
		return err
	}
	c.server.addBytes.Add(f.shared)
	c.out.expect()
	f.holders.Store(1)
	defer f.release()

	frame, err := c.readBody(header)
	if err != nil {
		return err
	}
	for m := (codec.Message{}); frame.Next(&m); {
		if err := c.checkLane(&m); err != nil {
			return err
		}
		c.server.requests.Add(1)
		f.holders.Add(1)
		id := m.ID
		c.server.opts.Bookie.Add(bookiewire.Add{
			Entries:  m.Entries,
			Recovery: m.Flags&codec.FlagRecovery != 0,
			Reserve:  m.Flags&codec.FlagReserve != 0,
		}, func(err error) {
			c.out.answer(id, err)
			f.release()
		})
	}
	return frame.Err()
}

func (f *addFrame) release() {
	if f.holders.Add(-1) == 0 {
		f.conn.server.addBytes.Add(-f.shared)
		f.conn.credit.shared.Release(f.shared)
		f.conn.out.settle(f.own, 0)
	}
}

func (c *conn) serveCalls(header codec.Header) error {
	frame, err := c.readBody(header)
	if err != nil {
		return err
	}
	for m := (codec.Message{}); frame.Next(&m); {
		if err := c.checkLane(&m); err != nil {
			return err
		}
		if err := c.acquire(1, 1); err != nil {
			return err
		}
		c.server.requests.Add(1)
		c.out.expect()
		request := m
		c.workers.Go(func() {
			if reply, err := c.call(&request); err != nil {
				c.out.answer(request.ID, err)
			} else {
				reply.ID = request.ID
				c.out.answerWith(&reply)
			}
			// Here the reply takes the memory, so the shared credit waits for it too.
			c.out.settle(1, 1)
		})
	}
	return frame.Err()
}

// call serves any request but an add.
func (c *conn) call(m *codec.Message) (codec.Message, error) {
	bookie := c.server.opts.Bookie
	switch m.Kind {
	case codec.Read:
		entries, err := bookie.Read(c.ctx, bookiewire.Read{
			Ledger: m.Ledger, First: m.First, Last: m.Last,
			MaxBytes: int(min(m.Limit, maxReadReply)), Fence: m.Flags&codec.FlagFence != 0,
		})
		n, _ := codec.Fit(entries, maxReadReply)
		return codec.Message{Kind: codec.Entries, Ledger: m.Ledger, Entries: entries[:n]}, err
	case codec.List:
		held, err := bookie.List(c.ctx, bookiewire.List{Ledger: m.Ledger, First: m.First, Last: m.Last})
		if err != nil {
			return codec.Message{}, err
		}
		return codec.HoldingMessage(held)
	case codec.Fence:
		lac, err := bookie.Fence(c.ctx, m.Ledger)
		return codec.Message{Kind: codec.Fenced, LAC: lac}, err
	default:
		return codec.Message{Kind: codec.Done, Count: 1}, bookie.Delete(c.ctx, m.Ledger)
	}
}
