package bookienet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"

	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/bookienet/codec"
)

const (
	// addCost is roughly the memory that an add takes besides its entries.
	addCost = 256
	// maxCalls bounds the unanswered requests of a lane that carries no adds.
	maxCalls = 1 << 16
)

// DialFunc opens a connection to an address, unless ctx ends first.
type DialFunc = func(ctx context.Context, address string) (net.Conn, error)

// ClientOptions configures a client. ClusterID, ID and Address are required.
type ClientOptions struct {
	ClusterID string
	ID        bookiewire.BookieID
	// Address returns the bookie's HOST:PORT, or "" if none is known. It is asked
	// at each dial, on a goroutine of the client's that Close waits for.
	Address func() string
	// Dial defaults to TCP.
	Dial DialFunc
	// MaxQueuedBytes bounds the adds that are queued or unanswered, and apart from
	// those the urgent ones. One larger add may go alone. Past the bound, adds
	// fail with ErrUnavailable. It defaults to 128 MiB.
	MaxQueuedBytes int64
	Logger         *slog.Logger
}

// ClientStats is a snapshot of a client.
type ClientStats struct {
	// Gauges. Outstanding counts requests, and QueuedBytes measures adds, that are
	// queued or unanswered.
	Connections, Outstanding, QueuedBytes int64
	// Down means that calls which need a new connection fail at once.
	Down bool
	// Counters. Refused counts calls that failed at once for lack of room.
	Dials, Refused           int64
	BytesReceived, BytesSent int64
}

// Client is one remote bookie. It dials on first use, and is safe for concurrent
// use. Besides a context's own error, it returns only kinds of bookiewire's.
type Client struct {
	opts ClientOptions
	// ctx ends at Close.
	ctx     context.Context
	cancel  context.CancelCauseFunc
	running sync.WaitGroup

	errBusy                        error
	dials, refused, received, sent atomic.Int64

	// mu guards the rest and the links' own state, and orders Close with
	// additions to running.
	mu     sync.Mutex
	links  [laneCount]*link
	health health
}

var _ bookiewire.Bookie = (*Client)(nil)

// NewClient returns a client that has no connection yet.
func NewClient(opts ClientOptions) *Client {
	opts.MaxQueuedBytes = cmp.Or(opts.MaxQueuedBytes, 128<<20)
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	if opts.Dial == nil {
		opts.Dial = func(ctx context.Context, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		}
	}
	c := &Client{opts: opts}
	c.errBusy = c.unavailable(errors.New("too much is waiting for it; it is slow, or the network is"))
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	return c
}

// remoteError has a kind of bookiewire's, and only the text of its cause, so
// that a failure on the way cannot pass for anything else.
type remoteError struct {
	kind error
	text string
}

func (e *remoteError) Error() string { return e.text }
func (e *remoteError) Unwrap() error { return e.kind }

func (c *Client) errorf(kind error, format string, args ...any) error {
	return &remoteError{kind, fmt.Sprintf("bookie %s: ", c.opts.ID) + fmt.Sprintf(format, args...)}
}

func (c *Client) unavailable(cause error) error {
	return &remoteError{bookiewire.ErrUnavailable, fmt.Sprintf("bookie %s is unavailable: %v", c.opts.ID, cause)}
}

// Add implements bookiewire.Bookie. It keeps req.Entries until it calls done.
// A large add reaches the bookie as several, of which only some may succeed.
func (c *Client) Add(req bookiewire.Add, done func(error)) {
	if err := c.queueAdd(req, done); err != nil {
		done(err)
	}
}

func (c *Client) queueAdd(req bookiewire.Add, done func(error)) error {
	size, err := c.measure(req.Entries)
	if err != nil {
		return err
	}
	flags := codec.FlagRecovery.If(req.Recovery) | codec.FlagReserve.If(req.Reserve)
	c.mu.Lock()
	defer c.mu.Unlock()
	l, err := c.link(laneOf(codec.Add, flags))
	if err != nil {
		return err
	}
	if l.bytes > 0 && l.bytes+size+addCost > c.opts.MaxQueuedBytes {
		c.refused.Add(1)
		return c.errBusy
	}
	const partSize = codec.FrameTarget - codec.AddOverhead
	var whole *splitAdd
	if size > partSize {
		whole = &splitAdd{done: done}
		done = whole.partDone
	}
	for rest := req.Entries; len(rest) > 0; {
		n, size := codec.Fit(rest, partSize)
		l.enqueue(request{entries: rest[:n], flags: flags}, awaited{done: done, cost: int64(size + addCost)})
		rest = rest[n:]
		if whole != nil {
			whole.parts++
		}
	}
	return nil
}

// measure also makes the checks that a bookie cannot make on parts of an add.
func (c *Client) measure(entries []bookiewire.Entry) (size int64, err error) {
	if len(entries) == 0 {
		return 0, c.errorf(bookiewire.ErrUnavailable, "an add needs at least one entry")
	}
	for i := range entries {
		e := &entries[i]
		if i > 0 && (e.Ledger != entries[i-1].Ledger || e.ID <= entries[i-1].ID) {
			return 0, c.errorf(bookiewire.ErrUnavailable, "an add needs rising entry ids of one ledger, but has %d:%d after %d:%d",
				e.Ledger, e.ID, entries[i-1].Ledger, entries[i-1].ID)
		}
		size += int64(codec.EntryOverhead + len(e.Payload))
	}
	return size, nil
}

// splitAdd answers an add once all its parts are answered.
type splitAdd struct {
	done func(error)

	// mu guards the rest. No part is answered before all have been counted,
	// since that takes the client's lock.
	mu    sync.Mutex
	parts int
	err   error
}

func (s *splitAdd) partDone(err error) {
	s.mu.Lock()
	// A fence is final, so no other error may hide it.
	if s.err == nil || errors.Is(err, bookiewire.ErrFenced) {
		s.err = err
	}
	s.parts--
	last, err := s.parts == 0, s.err
	s.mu.Unlock()
	if last {
		s.done(err)
	}
}

// Read implements bookiewire.Bookie. It returns at most 1 MiB, or one entry.
func (c *Client) Read(ctx context.Context, req bookiewire.Read) ([]bookiewire.Entry, error) {
	reply, err := c.call(ctx, codec.Entries, codec.Message{
		Kind: codec.Read, Flags: codec.FlagFence.If(req.Fence),
		Ledger: req.Ledger, First: req.First, Last: req.Last, Limit: int64(req.MaxBytes),
	})
	if err != nil {
		return nil, err
	}
	entries := reply.Entries
	for i := range entries {
		e := &entries[i]
		placed := i == 0 && e.ID == req.First || i > 0 && e.ID > entries[i-1].ID && e.ID <= req.Last
		if !placed || e.Ledger != req.Ledger || !e.Intact() {
			entries = entries[:i]
			break
		}
	}
	if len(entries) == 0 {
		return nil, c.errorf(bookiewire.ErrDamaged, "it sent no intact copy of entry %d:%d", req.Ledger, req.First)
	}
	return entries, nil
}

// List implements bookiewire.Bookie.
func (c *Client) List(ctx context.Context, req bookiewire.List) (bookiewire.Holding, error) {
	reply, err := c.call(ctx, codec.Holding, codec.Message{Kind: codec.List, Ledger: req.Ledger, First: req.First, Last: req.Last})
	if err != nil {
		return bookiewire.Holding{}, err
	}
	return reply.Holding(), nil
}

// Fence implements bookiewire.Bookie.
func (c *Client) Fence(ctx context.Context, ledger int64) (int64, error) {
	reply, err := c.call(ctx, codec.Fenced, codec.Message{Kind: codec.Fence, Ledger: ledger})
	if err != nil {
		return bookiewire.NoEntry, err
	}
	return reply.LAC, nil
}

// Delete implements bookiewire.Bookie.
func (c *Client) Delete(ctx context.Context, ledger int64) error {
	_, err := c.call(ctx, codec.Done, codec.Message{Kind: codec.Delete, Ledger: ledger})
	return err
}

// call is any request but an add.
type call struct {
	ctx     context.Context
	request codec.Message
	// success is the kind of reply that is expected.
	success codec.Kind
	reply   codec.Message
}

func (c *Client) call(ctx context.Context, success codec.Kind, m codec.Message) (*codec.Message, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	k, result := &call{ctx: ctx, request: m, success: success}, make(chan error, 1)
	if err := c.queueCall(k, func(err error) { result <- err }); err != nil {
		return nil, err
	}
	select {
	case err := <-result:
		return &k.reply, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (c *Client) queueCall(k *call, done func(error)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	l, err := c.link(laneOf(k.request.Kind, k.request.Flags))
	if err != nil {
		return err
	}
	if len(l.awaited) >= maxCalls {
		c.refused.Add(1)
		return c.errBusy
	}
	l.enqueue(request{call: k}, awaited{done: done, call: k})
	return nil
}

// link returns a lane's link, which may still be dialling. It needs mu.
func (c *Client) link(on lane) (*link, error) {
	switch {
	case c.ctx.Err() != nil:
		return nil, c.unavailable(context.Cause(c.ctx))
	case c.links[on] != nil:
	case c.health.down != nil:
		c.health.wanted = true
		return nil, c.health.down
	default:
		c.links[on] = newLink(c, on)
		c.running.Go(c.links[on].run)
	}
	return c.links[on], nil
}

// Stats returns a snapshot.
func (c *Client) Stats() ClientStats {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := ClientStats{
		Down: c.health.down != nil, Dials: c.dials.Load(), Refused: c.refused.Load(),
		BytesReceived: c.received.Load(), BytesSent: c.sent.Load(),
	}
	for _, l := range c.links {
		if l == nil {
			continue
		}
		s.Outstanding += int64(len(l.awaited))
		s.QueuedBytes += l.bytes
		if l.connected {
			s.Connections++
		}
	}
	return s
}

// Close fails what is outstanding, and every later call, with ErrUnavailable.
// It waits for the done of each add, so that must not call it.
func (c *Client) Close() {
	c.mu.Lock()
	c.cancel(errors.New("its client is closed"))
	c.mu.Unlock()
	c.running.Wait()
}
