package pulsar

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"

	"geminga/internal/base/entry"
	"geminga/internal/base/rawsock"
	"geminga/internal/base/wire/pulsarwire"
	"geminga/internal/topics/throttle"
)

const (
	sizeBytes = 4
	// A connection's buffer starts small, and grows when reads fill it.
	minReadBuffer = 4 << 10
	maxReadBuffer = 64 << 10
)

// readBuffers has a pool for each size. Each is four times the last.
var readBuffers = [...]sync.Pool{
	{New: func() any { return new(make([]byte, minReadBuffer)) }},
	{New: func() any { return new(make([]byte, 4*minReadBuffer)) }},
	{New: func() any { return new(make([]byte, maxReadBuffer)) }},
}

// frameReader cuts a connection's input into frames.
type frameReader struct {
	conn   *conn
	buffer *[]byte // Nil while a socket with a descriptor is silent between frames.
	pool   int     // Of readBuffers.
	unread []byte
	full   bool // The last read used all the room.

	raw     syscall.RawConn // Nil if the socket has no descriptor.
	attempt func(fd uintptr) (done bool)
	failure error // Of the last attempt.
}

func (r *frameReader) init(c *conn, alreadyRead []byte) {
	r.conn, r.unread = c, bytes.Clone(alreadyRead)
}

func (r *frameReader) useDescriptor(raw syscall.RawConn) { r.raw, r.attempt = raw, r.tryRead }

// limit is the largest frame. A stranger gets no more than the buffer.
func (r *frameReader) limit() int {
	if !r.conn.connected {
		return maxReadBuffer - sizeBytes
	}
	return r.conn.server.opts.MaxMessageSize + pulsarwire.FramePadding
}

// next returns a frame if a whole one is buffered. It is valid until fill.
func (r *frameReader) next() (frame []byte, ok bool, err error) {
	if len(r.unread) < sizeBytes {
		return nil, false, nil
	}
	size := int64(binary.BigEndian.Uint32(r.unread))
	if size > int64(r.limit()) {
		return nil, false, fmt.Errorf("%w: a frame of %d bytes is over the limit of %d; is this a Pulsar client without TLS, and within maxMessageSize?",
			errViolation, size, r.limit())
	}
	if int64(len(r.unread)) < sizeBytes+size {
		return nil, false, nil
	}
	frame, r.unread = r.unread[sizeBytes:sizeBytes+size], r.unread[sizeBytes+size:]
	return frame, true, nil
}

// fill reads once.
func (r *frameReader) fill() error {
	if r.raw != nil {
		if err := r.raw.Read(r.attempt); err != nil {
			return err
		}
		return r.failure
	}
	n, err := r.conn.socket.Read(r.room())
	if n > 0 {
		r.arrived(n)
		return nil
	}
	return err
}

// tryRead reports false if the socket must be waited for.
func (r *frameReader) tryRead(fd uintptr) (done bool) {
	for r.failure = nil; ; {
		switch n, err := rawsock.Read(fd, r.room()); {
		case n > 0:
			r.arrived(n)
		case err == nil:
			r.failure = io.EOF
		case errors.Is(err, syscall.EAGAIN):
			if len(r.unread) == 0 {
				readBuffers[r.pool].Put(r.buffer)
				r.buffer, r.unread = nil, nil
			}
			return false
		case errors.Is(err, syscall.EINTR):
			continue
		default:
			r.failure = os.NewSyscallError("read", err)
		}
		return true
	}
}

// room moves what is unread to the front of the buffer, and returns the rest of it.
// That is never empty, since a frame that fills the largest buffer is read apart.
func (r *frameReader) room() []byte {
	for r.pool < len(readBuffers)-1 && (r.full || len(r.unread) >= minReadBuffer<<(2*r.pool)) {
		r.buffer, r.full = nil, false
		r.pool++
	}
	if r.buffer == nil {
		r.buffer = readBuffers[r.pool].Get().(*[]byte)
	}
	buffer := *r.buffer
	r.unread = buffer[:copy(buffer, r.unread)]
	return buffer[len(r.unread):]
}

// arrived follows a read into room.
func (r *frameReader) arrived(n int) {
	r.unread = r.unread[:len(r.unread)+n]
	r.full = len(r.unread) == len(*r.buffer)
	r.conn.heard()
}

// largeFrame returns the size of a frame that has filled the buffer without
// ending, or 0. So a size that is merely claimed costs nothing.
func (r *frameReader) largeFrame() int {
	if len(r.unread) < maxReadBuffer {
		return 0
	}
	return int(binary.BigEndian.Uint32(r.unread))
}

// readLarge reads a frame into memory of its own, and handles it. If it is a
// SEND, that memory becomes the entry, so any wait for a limit comes first.
func (c *conn) readLarge(size int) error {
	if p, pc := c.pacedSender(c.in.unread[sizeBytes:]); p != nil {
		defer pc.rest()
		next := throttle.Cost{Messages: 1, Bytes: int64(size)}
		if err := p.awaitTurn(pc, next, next.Bytes); err != nil {
			return err
		}
		if !pc.ready(next) { // It may be held, so others must not count on its room while it arrives.
			c.countHeld(next.Bytes)
			defer c.countHeld(-next.Bytes)
		}
	}
	if err := c.take(c.server.limits.Arriving, int64(size)); err != nil {
		return err
	}
	defer c.server.limits.Arriving.Release(int64(size))
	room := entry.PulsarSize(nil)
	own := make([]byte, room+size)
	got := copy(own[room:], c.in.unread[sizeBytes:])
	c.in.unread = nil
	if err := c.readRest(own[room+got:]); err != nil {
		return err
	}
	c.run.own = own
	defer func() { c.run.own = nil }()
	return errors.Join(c.handle(own[room:]), c.publishRun())
}

func (c *conn) readRest(rest []byte) error {
	return c.server.limits.Arriving.ReadFull(c.socket, rest, func(heard bool) error {
		if heard {
			c.heard()
		}
		return nil
	})
}
