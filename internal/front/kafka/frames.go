package kafka

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/base/entry"
	"geminga/internal/base/rawsock"
	"geminga/internal/front/admission"
)

const (
	sizeBytes = 4
	// A connection's buffer starts small, and grows when reads fill it.
	minReadBuffer = 4 << 10
	maxReadBuffer = 64 << 10

	// maxRequestBytes limits a request other than these two.
	maxRequestBytes = 1 << 20
	maxSyncBytes    = 8 << 20
	// maxProduceBytes is Kafka's socket.request.max.bytes, which clients fill by default.
	maxProduceBytes = 100 << 20
)

// frameReader cuts a connection's input into frames.
type frameReader struct {
	conn     *conn
	source   io.Reader // Its socket.
	buffer   []byte
	unread   []byte // Within buffer.
	full     bool   // The last read used all the room.
	deadline time.Time
	// held has heldBytes taken for the large Produce that is being handled. It is nil at other times.
	held      *admission.Credit
	heldBytes int64
}

func (r *frameReader) init(c *conn) {
	r.conn, r.source, r.buffer = c, rawsock.NewReader(c.socket), make([]byte, minReadBuffer)
}

func (r *frameReader) nextKey() kmsg.Key {
	return kmsg.Key(binary.BigEndian.Uint16(r.unread[sizeBytes:]))
}

// limit is the largest frame that starts as unread does. A stranger gets no more than the buffer.
func (r *frameReader) limit() int {
	if !r.conn.session.admitted {
		return maxReadBuffer - sizeBytes
	}
	switch r.nextKey() {
	case kmsg.Produce:
		return max(maxProduceBytes, r.conn.server.ordinaryFrameBytes())
	case kmsg.SyncGroup:
		return maxSyncBytes
	}
	return maxRequestBytes
}

// next returns a frame if a whole one is buffered. It is valid until readMore.
func (r *frameReader) next() (frame []byte, ok bool, err error) {
	if len(r.unread) < sizeBytes {
		return nil, false, nil
	}
	size := int64(binary.BigEndian.Uint32(r.unread))
	if int64(len(r.unread)) >= sizeBytes+size {
		frame, r.unread = r.unread[sizeBytes:sizeBytes+size], r.unread[sizeBytes+size:]
		return frame, true, nil
	}
	if size <= maxReadBuffer-sizeBytes || len(r.unread) < sizeBytes+2 {
		return nil, false, nil
	}
	// A client that needs no login may open with a large request.
	if !r.conn.session.admitted && size <= maxProduceBytes {
		_ = r.conn.admit(r.nextKey().Int16()) // If it fails, so does the limit.
	}
	if size > int64(r.limit()) {
		return nil, false, fmt.Errorf("%w: a request of %d bytes is over the limit of %d; is this a Kafka client, with the port's security protocol?",
			errViolation, size, r.limit())
	}
	return nil, false, nil
}

// readMore reads once. A frame gets memory of its own only once it has filled the
// buffer, so a size that is merely claimed costs nothing.
func (r *frameReader) readMore() error {
	if len(r.unread) == maxReadBuffer {
		return r.readLarge(int(binary.BigEndian.Uint32(r.unread)))
	}
	if r.full && len(r.buffer) < maxReadBuffer {
		r.buffer = make([]byte, min(4*len(r.buffer), maxReadBuffer))
	}
	kept := copy(r.buffer, r.unread)
	if err := r.setDeadline(); err != nil {
		return err
	}
	n, err := r.source.Read(r.buffer[kept:])
	r.unread, r.full = r.buffer[:kept+n], kept+n == len(r.buffer)
	switch {
	case n > 0:
		return nil
	case errors.Is(err, os.ErrDeadlineExceeded) && !r.conn.session.admitted && r.conn.server.opts.Auth != nil:
		return fmt.Errorf("%w: it did not log in within %s", admission.ErrUnresponsive, r.conn.server.opts.Patience)
	}
	return err
}

// setDeadline moves the timer at most once a second.
func (r *frameReader) setDeadline() error {
	c, deadline := r.conn, time.Now().Add(idleTimeout)
	if !c.session.admitted && c.server.opts.Auth != nil {
		deadline = c.session.opened.Add(c.server.opts.Patience)
	}
	if deadline.Sub(r.deadline).Abs() < time.Second {
		return nil
	}
	r.deadline = deadline
	// In this order, the deadline that Close sets is either seen or not overwritten.
	return errors.Join(c.socket.SetReadDeadline(deadline), context.Cause(c.ctx))
}

// ordinaryFrameBytes holds a Produce with the largest batch.
func (s *Server) ordinaryFrameBytes() int { return s.opts.MaxMessageSize + maxRequestBytes }

func (s *Server) frameCredit(size int) *admission.Credit {
	if size > s.ordinaryFrameBytes() {
		return s.opts.Limits.Outsized
	}
	return s.opts.Limits.Arriving
}

// readLarge reads a frame into memory of its own, and handles it.
func (r *frameReader) readLarge(size int) error {
	c, credit := r.conn, r.conn.server.frameCredit(size)
	// This may be a wait for the client, so it comes before the frame holds anything.
	if err := c.replies.awaitBelow(c.ctx, maxPipelined); err != nil {
		return err
	}
	if err := credit.Take(c.ctx, int64(size)); err != nil {
		return err
	}
	var own []byte
	produce := r.nextKey() == kmsg.Produce
	if produce {
		own = c.producing.frameMemory(entry.HeaderSize + size)
		defer c.producing.returnFrame()
	} else {
		own = make([]byte, entry.HeaderSize+size)
	}
	frame := own[entry.HeaderSize:]
	got, lastHeard := copy(frame, r.unread[sizeBytes:]), time.Now()
	r.unread, r.deadline = nil, time.Time{}
	err := credit.ReadFull(c.socket, frame[got:], func(heard bool) error {
		if heard {
			lastHeard = time.Now()
		} else if patience := c.server.opts.Patience; time.Since(lastHeard) > patience {
			return fmt.Errorf("%w: it sent nothing for %s in the middle of a request", admission.ErrUnresponsive, patience)
		}
		return context.Cause(c.ctx)
	})
	if err != nil || !produce {
		// Other requests may wait for minutes, and a connection has one at a time.
		if credit.Release(int64(size)); err != nil {
			return err
		}
		return c.handle(frame, own)
	}
	r.held, r.heldBytes = credit, int64(size)
	defer func() {
		r.held.Release(r.heldBytes)
		r.held = nil
	}()
	defer c.flushProduced()
	return c.handle(frame, own)
}

// stepAside comes before a wait that may be long, and is not for memory. A large Produce
// then counts as outsized, if there is room. Among ordinary frames it would hold up every
// large send, and in a flood, where their credit is always wanted, be ended for that.
func (r *frameReader) stepAside() {
	if r.held == nil {
		return
	}
	if aside := r.conn.server.opts.Limits.Outsized; r.held != aside && aside.TryTake(r.heldBytes) {
		r.held.Release(r.heldBytes)
		r.held = aside
	}
}
