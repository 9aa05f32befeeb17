package pulsar

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"geminga/internal/base/entry"
	"geminga/internal/base/trust"
	"geminga/internal/base/wire/pulsarwire"
)

const (
	// maxQueuedMessages stops dispatch to a connection, whose entries then wait
	// in the log. One entry may pass it, and as much again may be in a write.
	maxQueuedMessages = 256 << 10
	// maxQueuedReplies stops reading from a connection. Replies are never
	// refused, so those of the requests already under way may pass it.
	maxQueuedReplies = 1 << 20
	// A body up to this size is copied, which is cheaper than another iovec.
	maxCopiedBody = 1 << 10
)

// outbox is the frames that wait for a connection's socket, in order.
type outbox struct {
	conn   *conn
	errand errand
	share  outgoingShare
	timed  bool // The socket has a write deadline. It belongs to whoever is writing.
	// What is queued, not counting the write under way. They change under mu.
	messageBytes, replyBytes atomic.Int64

	mu       sync.Mutex
	queued   *frames       // Nil if there are none.
	writing  bool          // A goroutine or the courier is writing, and will take what is queued.
	owed     int           // Answers to come that the connection should not end without.
	sealed   bool          // Whatever is queued from now on is discarded.
	stalled  []*consumer   // Found no room, and wait to be woken.
	progress chan struct{} // Closed when the writer takes or ends, or owed changes. Nil if nobody waits.
}

// frames is bytes of our own, with shared bodies to be spliced in.
type frames struct {
	bytes   []byte
	splices []splice
	foreign []foreignMessage
	vector  net.Buffers
	written int // By a courier.
	// charged is what its messages have taken of a share.
	share   *outgoingShare
	charged int64
}

type splice struct {
	at   int
	body []byte
}

// framesPool keeps idle connections from holding buffers.
var framesPool = sync.Pool{New: func() any { return new(frames) }}

func (o *outbox) queue() *frames {
	if o.queued == nil {
		o.queued = framesPool.Get().(*frames)
	}
	return o.queued
}

// reply queues the frames that encode appends, and starts sending.
func (o *outbox) reply(encode func(dst []byte) []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	q := o.queue()
	before := len(q.bytes)
	q.bytes = encode(q.bytes)
	o.replyBytes.Add(int64(len(q.bytes) - before))
	o.startWriter()
}

// message queues a MESSAGE, which waits for flush.
func (o *outbox) message(header *pulsarwire.Message, e entry.Entry) {
	o.mu.Lock()
	defer o.mu.Unlock()
	var size int
	if e.Format() == entry.Pulsar {
		size = o.queue().addMessage(header, e.Body())
	} else {
		size = o.queue().addForeign(header, e)
	}
	o.messageBytes.Add(int64(size))
	o.share.take(o.queued, int64(size))
}

func (q *frames) addMessage(header *pulsarwire.Message, body []byte) (size int) {
	before := len(q.bytes)
	q.bytes = pulsarwire.AppendMessageHeader(q.bytes, header, len(body))
	size = len(q.bytes) - before + len(body)
	if len(body) <= maxCopiedBody {
		q.bytes = append(q.bytes, body...)
	} else {
		q.splices = append(q.splices, splice{len(q.bytes), body})
	}
	return size
}

func (o *outbox) flush() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.startWriter()
}

// hasRoom reports whether a message fits. If not, s is woken when one does.
func (o *outbox) hasRoom(s *consumer) bool {
	allowed := o.share.of.allowance(s)
	if allowed == 0 {
		return false
	}
	if o.messageBytes.Load() < allowed {
		return true
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.messageBytes.Load() < allowed {
		return true
	}
	if !s.stalled {
		s.stalled, o.stalled = true, append(o.stalled, s)
	}
	return false
}

func (o *outbox) congested() bool { return o.replyBytes.Load() >= maxQueuedReplies }

// awaitRoom returns when the outbox is not congested.
func (o *outbox) awaitRoom(ctx context.Context) error {
	return o.await(ctx, func() bool { return !o.congested() })
}

func (o *outbox) owe(answers int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.owed += answers
	o.noteProgress()
}

// seal returns when all that is queued or owed is written, or will not be. A
// later write would fail and close the socket, before the client had read it all.
func (o *outbox) seal(ctx context.Context) {
	_ = o.await(ctx, func() bool {
		o.sealed = o.sealed || !o.writing && o.owed == 0
		return o.sealed
	})
}

func (o *outbox) noteProgress() {
	if o.progress != nil {
		close(o.progress)
		o.progress = nil
	}
}

func (o *outbox) await(ctx context.Context, reached func() bool) error {
	for {
		o.mu.Lock()
		if reached() {
			o.mu.Unlock()
			return nil
		}
		if o.progress == nil {
			o.progress = make(chan struct{})
		}
		progress := o.progress
		o.mu.Unlock()
		select {
		case <-progress:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (o *outbox) startWriter() {
	if o.sealed {
		o.queued.discharge()
		o.queued = nil
		o.replyBytes.Store(0)
	} else if !o.writing && o.queued != nil {
		o.writing = true
		if e := &o.errand; e.courier != nil && o.queued.light() {
			e.courier.Post(e.event)
		} else {
			go func() { o.writeAll(o.take()) }()
		}
	}
}

// writeAll writes what has been taken, and goes on until nothing is queued.
func (o *outbox) writeAll(q *frames) {
	for ; q != nil; q = o.take() {
		var err error
		if len(q.foreign) == 0 {
			err = o.write(q)
		} else {
			err = o.writeConverted(q)
		}
		if err != nil {
			o.conn.close(err)
		}
		q.recycle()
	}
}

// take returns what is queued. With nil, the writer's turn is over.
func (o *outbox) take() (q *frames) {
	o.mu.Lock()
	defer o.mu.Unlock()
	q, o.queued, o.writing = o.queued, nil, o.queued != nil
	o.noteProgress()
	if q == nil {
		return nil
	}
	o.messageBytes.Store(0)
	o.replyBytes.Store(0)
	if len(o.stalled) > 0 {
		for _, s := range o.stalled {
			s.stalled = false
		}
		go wakeAll(o.stalled) // They refill the queue during the write.
		o.stalled = nil
	}
	return q
}

// wakeAll starts at a random consumer, since the first may take all the room.
func wakeAll(stalled []*consumer) {
	first := rand.IntN(len(stalled))
	for i := range stalled {
		if handle := stalled[(first+i)%len(stalled)].handle.Load(); handle != nil {
			handle.Wake()
		}
	}
}

// write gives up on a client that takes no byte for a keep-alive interval. The
// deadline is renewed only once it has passed, which spares most writes a timer.
func (o *outbox) write(q *frames) error {
	socket, patience := o.conn.socket, o.conn.server.opts.KeepAlive
	rest := q.spliced()
	if secure, ok := socket.(*trust.Conn); ok { // It would not outlive a passed deadline.
		_, err := secure.WriteBuffers(rest, patience)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return fmt.Errorf("%w: it has read next to nothing for %s", errUnresponsive, patience)
		}
		return err
	}
	if !o.timed {
		o.timed = true
		if err := socket.SetWriteDeadline(time.Now().Add(patience)); err != nil {
			return err
		}
	}
	for renewed := false; ; renewed = true {
		n, err := writeBuffers(socket, &rest)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		if renewed && n == 0 {
			return fmt.Errorf("%w: it has read nothing for %s", errUnresponsive, patience)
		}
		if err := socket.SetWriteDeadline(time.Now().Add(patience)); err != nil {
			return err
		}
	}
}

func writeBuffers(socket net.Conn, rest *net.Buffers) (int64, error) {
	if len(*rest) > 1 {
		return rest.WriteTo(socket)
	}
	n, err := socket.Write((*rest)[0])
	(*rest)[0] = (*rest)[0][n:]
	return int64(n), err
}

func (q *frames) spliced() net.Buffers {
	from := q.written
	for _, s := range q.splices {
		q.vector = append(q.vector, q.bytes[from:s.at], s.body)
		from = s.at
	}
	if from < len(q.bytes) || len(q.vector) == 0 {
		q.vector = append(q.vector, q.bytes[from:])
	}
	return q.vector
}

func (q *frames) recycle() {
	q.discharge()
	if cap(q.bytes) <= 2*maxQueuedMessages {
		q.reset()
		framesPool.Put(q)
	}
}

func (q *frames) reset() {
	clear(q.splices)
	clear(q.foreign)
	clear(q.vector)
	q.written = 0
	q.bytes, q.splices, q.foreign, q.vector = q.bytes[:0], q.splices[:0], q.foreign[:0], q.vector[:0]
}
