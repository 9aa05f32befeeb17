package bookienet

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"geminga/internal/storage/bookienet/codec"
)

var errStalled = fmt.Errorf("the client stopped reading, or sending a frame, for %v", patience)

// input is what a connection's reader is doing.
type input uint8

const (
	inputIdle input = iota
	// inputHeld has a frame, and waits for nothing but the server.
	inputHeld
	// inputArriving waits for the client to send the rest of a frame.
	inputArriving
)

// reply is a message, or if that is nil an error, or if that is nil too the
// success of count adds.
type reply struct {
	message *codec.Message
	err     error
	id      uint64
	count   uint32
}

// outbox sends a connection's replies and heartbeats, and closes the connection
// if its client stalls. The connection's own credit bounds it.
type outbox struct {
	conn   *conn
	writer *codec.Writer
	wake   chan struct{}
	// received and sent mean that bytes have moved since the last tick.
	received, sent atomic.Bool

	// mu guards the rest.
	mu      sync.Mutex
	replies []reply
	// own and shared are the credit that is free once replies are sent.
	own, shared int64
	// expected counts the calls of expect that settle has yet to match.
	expected           int
	input              input
	heartbeat, writing bool
	closed             bool
	timer              *time.Timer
	ticking            bool
	stalledTicks       int
}

func newOutbox(c *conn) *outbox {
	o := &outbox{conn: c, wake: make(chan struct{}, 1)}
	o.writer = codec.NewWriter(c.socket, func(n int) {
		o.sent.Store(true)
		c.server.sent.Add(int64(n))
	})
	return o
}

// setInput also starts the ticks, since all work begins with a frame.
func (o *outbox) setInput(in input) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.input = in
	if o.ticking || o.closed {
		return
	}
	o.ticking = true
	if o.timer == nil {
		o.timer = time.AfterFunc(tick, o.tick)
	} else {
		o.timer.Reset(tick)
	}
}

// expect notes work that has taken credit, and that will end in settle.
func (o *outbox) expect() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.expected++
}

// answer queues an error, or the success of an add.
func (o *outbox) answer(id uint64, err error) { o.queue(reply{id: id, err: err, count: 1}) }

func (o *outbox) answerWith(m *codec.Message) { o.queue(reply{message: m}) }

func (o *outbox) queue(r reply) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return
	}
	if n := len(o.replies); n > 0 && r.isRange() {
		if last := &o.replies[n-1]; last.isRange() && last.id+uint64(last.count) == r.id {
			last.count++
			return
		}
	}
	o.replies = append(o.replies, r)
	signal(o.wake)
}

func (r *reply) isRange() bool { return r.message == nil && r.err == nil }

// settle gives credit back once the replies queued so far have been sent.
func (o *outbox) settle(own, shared int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.expected--
	if o.closed {
		o.conn.credit.shared.Release(shared)
		return
	}
	o.own += own
	o.shared += shared
	signal(o.wake)
}

func (o *outbox) run() {
	defer o.close()
	var batch []reply
	for {
		select {
		case <-o.wake:
		case <-o.conn.ctx.Done():
			return
		}
		o.mu.Lock()
		batch, o.replies = o.replies, batch[:0]
		own, shared, heartbeat := o.own, o.shared, o.heartbeat
		o.own, o.shared, o.heartbeat, o.writing = 0, 0, false, true
		o.mu.Unlock()

		err := o.send(batch, heartbeat)
		clear(batch)
		o.conn.own.Release(own)
		o.conn.credit.shared.Release(shared)
		if err != nil {
			o.conn.close(err)
			return
		}
		o.mu.Lock()
		o.writing = false
		o.mu.Unlock()
	}
}

func (o *outbox) send(batch []reply, heartbeat bool) error {
	for _, r := range batch {
		m := codec.Message{Kind: codec.Done, ID: r.id, Count: r.count}
		if r.message != nil {
			m = *r.message
		} else if r.err != nil {
			m = codec.Failure(r.id, r.err)
		}
		if err := o.writer.Write(&m); err != nil {
			return err
		}
	}
	if heartbeat {
		return o.writer.Heartbeat()
	}
	return o.writer.Flush()
}

func (o *outbox) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.conn.credit.shared.Release(o.shared)
	o.closed, o.replies = true, nil
	if o.timer != nil {
		o.timer.Stop()
	}
}

func (o *outbox) tick() {
	o.mu.Lock()
	defer o.mu.Unlock()
	received, sent := o.received.Swap(false), o.sent.Swap(false)
	working := o.input != inputIdle || o.expected > 0
	switch {
	case o.closed || !working && !o.writing && o.own == 0:
		o.ticking, o.stalledTicks = false, 0
		return
	case o.input == inputArriving && !received || o.writing && !sent:
		// No heartbeat, so that a client whose bytes are being lost finds out.
		if o.stalledTicks++; o.stalledTicks >= patienceTicks {
			o.conn.close(errStalled)
		}
	default:
		o.stalledTicks, o.heartbeat = 0, true
		signal(o.wake)
	}
	o.timer.Reset(tick)
}
