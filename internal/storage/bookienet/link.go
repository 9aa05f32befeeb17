package bookienet

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/bookienet/codec"
)

// request is a call, or if that is nil an add, that has yet to be sent.
type request struct {
	id      uint64
	call    *call
	entries []bookiewire.Entry
	flags   codec.Flags
}

// awaited is a request that has yet to be answered. Whoever takes it from its
// link calls done.
type awaited struct {
	done func(error)
	call *call
	cost int64
}

func (a awaited) accepts(kind codec.Kind) bool {
	if a.call != nil {
		return kind == codec.Failed || kind == a.call.success
	}
	return kind == codec.Failed || kind == codec.Done
}

// link is the client's end of one connection, from the dial on. Its requests
// live and die with it. One goroutine dials and then reads, and another writes.
type link struct {
	client *Client
	lane   lane
	ctx    context.Context
	cancel context.CancelCauseFunc
	wake   chan struct{}
	// heard means that bytes have arrived since the last tick.
	heard atomic.Bool

	// The client's mu guards the rest. epoch is that of the client's health when
	// the link was made, or last got a reply.
	epoch     uint64
	address   string
	connected bool
	queue     []request
	awaited   map[uint64]awaited
	// bytes is the cost of all that is awaited.
	bytes int64
	// lastID is the latest request, and takenID the latest that has left the queue.
	lastID, takenID uint64

	timer                 *time.Timer
	ticking               bool
	silentTicks, maxTicks int
}

// newLink needs the client's mu.
func newLink(c *Client, on lane) *link {
	l := &link{
		client: c, lane: on, epoch: c.health.epoch, maxTicks: c.health.dialTicks(),
		wake: make(chan struct{}, 1), awaited: map[uint64]awaited{}, ticking: true,
	}
	l.ctx, l.cancel = context.WithCancelCause(c.ctx)
	l.timer = time.AfterFunc(tick, l.tick)
	return l
}

// enqueue needs the client's mu.
func (l *link) enqueue(r request, a awaited) {
	l.lastID++
	r.id = l.lastID
	l.awaited[r.id] = a
	l.bytes += a.cost
	if l.queue = append(l.queue, r); len(l.queue) == 1 {
		signal(l.wake)
	}
	if !l.ticking {
		l.ticking = true
		l.heard.Store(false)
		l.timer.Reset(tick)
	}
}

// take needs the client's mu.
func (l *link) take(id uint64) (awaited, bool) {
	a, ok := l.awaited[id]
	delete(l.awaited, id)
	l.bytes -= a.cost
	return a, ok
}

// abort ends the link, and makes way for another. It needs the client's mu.
func (l *link) abort(cause error) {
	l.cancel(cause)
	l.timer.Stop()
	if l.client.links[l.lane] == l {
		l.client.links[l.lane] = nil
	}
}

func (l *link) tick() {
	c := l.client
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case l.ctx.Err() != nil || len(l.awaited) == 0:
		l.ticking, l.silentTicks = false, 0
		return
	case l.heard.Swap(false):
		l.silentTicks = 0
	default:
		l.silentTicks++
	}
	if l.silentTicks < l.maxTicks {
		l.timer.Reset(tick)
		return
	}
	c.silent(l, fmt.Errorf("nothing came from %q for %v; it is frozen, or cut off",
		l.address, time.Duration(l.silentTicks)*tick))
}

func (l *link) run() {
	c := l.client
	address := c.opts.Address()
	c.mu.Lock()
	l.address = address
	c.mu.Unlock()

	s, err := c.connect(l.ctx, address, l.lane, func() { l.heard.Store(true) })
	c.mu.Lock()
	switch {
	case l.ctx.Err() != nil:
	case err != nil:
		c.markDown(l.epoch, err)
		l.abort(err)
	default:
		l.connected, l.maxTicks = true, patienceTicks
		c.markUp(l.epoch)
	}
	c.mu.Unlock()
	if err == nil {
		var writer sync.WaitGroup
		writer.Go(func() { l.lost(l.writeRequests(s)) })
		l.lost(l.readReplies(s))
		s.close()
		// Callers may reuse their lists of entries once they are answered.
		writer.Wait()
	}
	l.failAll()
}

func (l *link) lost(cause error) {
	l.client.mu.Lock()
	defer l.client.mu.Unlock()
	l.abort(fmt.Errorf("the connection to %q was lost: %w", l.address, cause))
}

// failAll answers what is left of a link that has ended.
func (l *link) failAll() {
	c, cause := l.client, context.Cause(l.ctx)
	c.mu.Lock()
	l.abort(cause)
	left := l.awaited
	l.awaited, l.queue = nil, nil
	c.mu.Unlock()
	err := c.unavailable(cause)
	for _, id := range slices.Sorted(maps.Keys(left)) {
		left[id].done(err)
	}
}

func (l *link) writeRequests(s *session) error {
	var batch []request
	for {
		select {
		case <-l.wake:
		case <-l.ctx.Done():
			return l.ctx.Err()
		}
		l.client.mu.Lock()
		batch, l.queue, l.takenID = l.queue, batch[:0], l.lastID
		l.client.mu.Unlock()
		for i := range batch {
			if err := l.write(s, &batch[i]); err != nil {
				return err
			}
			batch[i] = request{}
		}
		if err := s.writer.Flush(); err != nil {
			return err
		}
	}
}

func (l *link) write(s *session, r *request) error {
	if r.call != nil {
		if err := r.call.ctx.Err(); err != nil {
			l.withdraw(r.id, err)
			return nil
		}
		r.call.request.ID = r.id
		return s.writer.Write(&r.call.request)
	}
	// An entry that is larger than a frame is alone in its part.
	e := &r.entries[0]
	if int64(len(e.Payload)) > s.maxPayload {
		l.withdraw(r.id, l.client.errorf(bookiewire.ErrUnavailable,
			"entry %d:%d has %d bytes, and it takes at most %d; raise maxMessageSize on its node",
			e.Ledger, e.ID, len(e.Payload), s.maxPayload))
		return nil
	}
	return s.writer.Write(&codec.Message{Kind: codec.Add, ID: r.id, Flags: r.flags, Ledger: e.Ledger, Entries: r.entries})
}

// withdraw answers a request in place of sending it.
func (l *link) withdraw(id uint64, err error) {
	l.client.mu.Lock()
	a, ok := l.take(id)
	l.client.mu.Unlock()
	if ok {
		a.done(err)
	}
}

func (l *link) readReplies(s *session) error {
	var answered []awaited
	for {
		// A bookie may hold entries from a time when its limit was higher.
		header, err := s.reader.Header(codec.MaxFrame)
		if err != nil {
			return err
		}
		frame, err := s.reader.Body(header)
		if err != nil {
			return err
		}
		for m := (codec.Message{}); frame.Next(&m); {
			answered, err = l.takeAnswered(&m, answered[:0])
			if err != nil {
				return err
			}
			l.deliver(&m, answered)
			clear(answered)
		}
		if err := frame.Err(); err != nil {
			return err
		}
	}
}

// takeAnswered appends the requests that m answers. If m is wrong about any of
// them, it answers none.
func (l *link) takeAnswered(m *codec.Message, answered []awaited) ([]awaited, error) {
	count := uint64(1)
	if m.Kind == codec.Done {
		count = uint64(m.Count)
	}
	l.client.mu.Lock()
	defer l.client.mu.Unlock()
	var cost int64
	for i := range count {
		a, ok := l.awaited[m.ID+i]
		if !ok || m.ID+i > l.takenID || !a.accepts(m.Kind) {
			return nil, fmt.Errorf("%w: a reply of kind %d does not answer request %d", codec.ErrGarbled, m.Kind, m.ID+i)
		}
		answered, cost = append(answered, a), cost+a.cost
	}
	for i := range count {
		delete(l.awaited, m.ID+i)
	}
	l.bytes -= cost
	l.epoch = l.client.health.epoch
	return answered, nil
}

func (l *link) deliver(m *codec.Message, answered []awaited) {
	var err error
	if m.Kind == codec.Failed {
		err = l.client.errorf(m.Code.Kind(), "%s", m.Text)
	}
	for _, a := range answered {
		if a.call != nil {
			a.call.reply = *m
		}
		a.done(err)
	}
}
