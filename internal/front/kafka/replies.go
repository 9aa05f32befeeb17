package kafka

import (
	"context"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/base/loop"
	"geminga/internal/base/rawsock"
	"geminga/internal/front/admission"
)

const (
	// maxPipelined limits a connection's Produce requests that await their replies.
	maxPipelined = 1024
	// keptBufferBytes is the largest buffer that a connection keeps between replies.
	keptBufferBytes = 64 << 10
	// copiedReplyBytes is the largest encodedReply that is joined, for a cheaper write.
	copiedReplyBytes = 4 << 10
	// maxCourierElements limits the replies, topics and partitions that a courier encodes while others wait.
	maxCourierElements = 256
)

// encodedReply is a reply whose handler has encoded it, so that stored bytes go to
// the socket with no copy. Its Response gives only its kind.
type encodedReply struct {
	kmsg.Response
	// body follows the header. It is used up.
	body net.Buffers
	// credit, if set, is what the body holds some of. A client that takes longer than
	// admission.Grace while others wait for that is cut off.
	credit *admission.Credit
	// sent, if set, is called once, whether or not the body could be sent.
	sent func()
}

// replies writes a connection's replies in the order of their requests.
type replies struct {
	conn *conn
	// These three belong to whoever writes: the flusher while the queue is not
	// empty, and otherwise the connection's goroutine.
	buffer   []byte
	deadline time.Time
	direct   rawsock.Writer
	// The flusher is the courier, if there is one, until a write may have to wait. Then it is a goroutine.
	flusher sync.WaitGroup
	courier *loop.Loop
	errand  func() // It is flushOnce.
	// shrunk has a token when the queue may have become shorter.
	shrunk chan struct{}

	mu       sync.Mutex
	queue    []*replySlot // A slot leaves it once it is written.
	flushing bool
	failed   error
}

// replySlot is the place of a reply that is not ready yet.
type replySlot struct {
	replies     *replies
	version     int16
	correlation int32
	flexible    bool

	// These are under the mutex of replies until done.
	done bool
	resp kmsg.Response
}

func (q *replies) init(c *conn) {
	q.conn, q.shrunk = c, make(chan struct{}, 1)
	if raw := rawsock.Descriptor(c.socket); raw != nil {
		q.direct.Init(raw)
		q.courier, q.errand = c.server.couriers.Assign(), q.flushOnce
	}
}

// reserve keeps a Produce request's place. The slot must be finished.
func (q *replies) reserve(r request) *replySlot {
	slot := &replySlot{replies: q, version: r.version, correlation: r.correlation, flexible: r.flexible}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.queue = append(q.queue, slot)
	return slot
}

// finish gives the slot its reply, or with nil, none. It may be called from anywhere,
// also after the connection has ended, and does not block.
func (s *replySlot) finish(resp kmsg.Response) {
	q := s.replies
	q.mu.Lock()
	defer q.mu.Unlock()
	s.done, s.resp = true, resp
	if q.failed != nil || q.flushing || !q.queue[0].done {
		return
	}
	q.flushing = true
	if q.flusher.Add(1); q.courier != nil {
		q.courier.Post(q.errand)
	} else {
		go q.flush(nil, 0)
	}
}

// flushOnce is a courier's event.
func (q *replies) flushOnce() {
	ready := q.advance(0, nil)
	if len(ready) == 0 {
		q.flusher.Done()
	} else if !lightReplies(ready) {
		go q.flush(nil, 0)
	} else if rest := q.direct.Offer(q.encode(ready)); len(rest) > 0 {
		go q.flush(rest, len(ready))
	} else if len(q.advance(len(ready), nil)) > 0 {
		q.courier.Post(q.errand) // Behind the other connections.
	} else {
		q.flusher.Done()
	}
}

// lightReplies reports whether a courier may encode them. A failure has it look for the leader.
func lightReplies(ready []*replySlot) bool {
	elements := len(ready)
	for _, slot := range ready {
		reply, ok := slot.resp.(*produceReply)
		if !ok || reply.failures > 0 {
			return false
		}
		elements += len(reply.Topics) + len(reply.parts)
	}
	return elements <= maxCourierElements
}

// flush writes what is left of the first slots, and goes on until no more are ready.
func (q *replies) flush(rest []byte, slots int) {
	defer q.flusher.Done()
	for {
		err := q.writeOwn(rest)
		if err != nil {
			q.conn.close(err)
		}
		ready := q.advance(slots, err)
		if len(ready) == 0 {
			return
		}
		rest, slots = q.encode(ready), len(ready)
	}
}

func (q *replies) encode(ready []*replySlot) []byte {
	out := q.buffer[:0]
	for _, slot := range ready {
		if slot.resp != nil {
			out = appendReply(out, request{version: slot.version, correlation: slot.correlation, flexible: slot.flexible}, slot.resp)
		}
	}
	return q.keep(out)
}

// advance removes the slots that were written, and returns those that can be now.
// If there are none, the flusher ends.
func (q *replies) advance(written int, err error) (ready []*replySlot) {
	q.mu.Lock()
	defer q.mu.Unlock()
	clear(q.queue[:written])
	if written == len(q.queue) {
		q.queue = q.queue[:0] // The next slot needs no new array.
	} else {
		q.queue = q.queue[written:]
	}
	if err != nil {
		q.failed = err
	}
	select {
	case q.shrunk <- struct{}{}:
	default:
	}
	n := 0
	for q.failed == nil && n < len(q.queue) && q.queue[n].done {
		n++
	}
	q.flushing = n > 0
	return q.queue[:n:n]
}

func (q *replies) length() (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.queue), q.failed
}

func (q *replies) busy() bool { n, _ := q.length(); return n > 0 }
func (q *replies) full() bool { n, _ := q.length(); return n >= maxPipelined }

// awaitBelow returns once fewer than limit replies are owed.
func (q *replies) awaitBelow(ctx context.Context, limit int) error {
	for {
		if n, err := q.length(); err != nil || n < limit {
			return err
		}
		select {
		case <-q.shrunk:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// awaitAllHolding waits until no reply is owed, for a request that holds some of the credit.
// A client that leaves replies unread for admission.Grace while others want that is cut off
// (P7). Time in which no reply is ready is the disk's, and does not count.
func (q *replies) awaitAllHolding(credit *admission.Credit) error {
	const step = time.Second
	for unread := time.Duration(0); unread < admission.Grace; {
		ctx, cancel := context.WithTimeout(q.conn.ctx, step)
		err := q.awaitBelow(ctx, 1)
		expired := ctx.Err() != nil && q.conn.ctx.Err() == nil
		if cancel(); err == nil || !expired {
			return err
		}
		q.mu.Lock()
		if q.flushing && credit.Wanted() {
			unread += step
		}
		q.mu.Unlock()
	}
	q.conn.close(errNotReading)
	return errNotReading
}

// abandon drops what is still owed, once the socket is closed.
func (q *replies) abandon() {
	q.mu.Lock()
	q.failed = net.ErrClosed
	q.mu.Unlock()
	q.flusher.Wait()
}

var errNotReading = fmt.Errorf("%w: it does not read its replies", admission.ErrUnresponsive)
