package pulsar

import (
	"encoding/binary"
	"errors"
	"fmt"

	"geminga/internal/base/entry"
	"geminga/internal/base/wire/pulsarwire"
	"geminga/internal/topics/throttle"
)

const (
	sizeBytes = 4
	// A connection's buffer starts small, and grows when reads fill it.
	minReadBuffer = 4 << 10
	maxReadBuffer = 64 << 10
)

// frameReader cuts a connection's input into frames.
type frameReader struct {
	conn   *conn
	buffer []byte
	unread []byte // Within buffer.
	full   bool   // The last read used all the room.
}

func (r *frameReader) init(c *conn, alreadyRead []byte) {
	r.conn, r.buffer = c, make([]byte, max(minReadBuffer, len(alreadyRead)))
	r.unread = r.buffer[:copy(r.buffer, alreadyRead)]
}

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
	if r.full && len(r.buffer) < maxReadBuffer {
		r.buffer = make([]byte, min(4*len(r.buffer), maxReadBuffer))
	}
	kept := copy(r.buffer, r.unread)
	n, err := r.conn.socket.Read(r.buffer[kept:])
	r.unread, r.full = r.buffer[:kept+n], kept+n == len(r.buffer)
	if n > 0 {
		r.conn.heard()
		return nil
	}
	return err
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
