package codec

import (
	"encoding/binary"
	"hash/crc32"
	"io"
	"net"
	"slices"
	"time"

	"geminga/internal/base/rawsock"
	"geminga/internal/storage/bookie/entrycodec"
)

const (
	// Payloads below copyBelow are copied. Others are written from where they are.
	copyBelow = 4 << 10
	// writeStep bounds one write, so that a slow link is seen to make progress.
	writeStep = 2 * FrameTarget
)

// Writer gathers messages into frames, and sends each frame in one write unless
// it is large. After an error it must not be used.
type Writer struct {
	to    io.Writer
	wrote func(n int)
	// direct takes what it can of a small frame, for less than a write to to.
	direct rawsock.Writer

	// buf is the open frame, with room for its header, less the borrowed payloads.
	buf      []byte
	borrowed []borrowed
	// size and entries are those of the open frame's body.
	size, entries int

	fields       []byte
	pieces, step net.Buffers
	unsent       net.Buffers
}

// borrowed is a payload that belongs before buf[at].
type borrowed struct {
	at      int
	payload []byte
}

// NewWriter returns a writer that calls wrote after each write.
func NewWriter(to io.Writer, wrote func(n int)) *Writer {
	w := &Writer{to: to, wrote: wrote, buf: make([]byte, headerSize)}
	if socket, ok := to.(net.Conn); ok {
		w.direct.Init(rawsock.Descriptor(socket))
	}
	return w
}

// Handshake sends the preamble and m. It comes before any other call.
func (w *Writer) Handshake(m *Message) error {
	w.buf = m.appendFields(w.buf)
	w.size = len(w.buf) - headerSize
	w.seal(crc32.Checksum(w.buf[headerSize:], castagnoli))
	n, err := w.to.Write(slices.Concat([]byte(magic), []byte{Version}, w.buf))
	w.wrote(n)
	w.buf, w.size = w.buf[:headerSize], 0
	return err
}

// Write adds m to the open frame, which it first sends if m would overfill it.
// It keeps m's payloads until their frame is sent.
func (w *Writer) Write(m *Message) error {
	w.fields = m.appendFields(w.fields[:0])
	size := len(w.fields) + entrycodec.Size(m.Entries)
	if w.size+size > FrameTarget {
		if err := w.Flush(); err != nil {
			return err
		}
	}
	w.size += size
	w.entries += len(m.Entries)
	w.buf = append(w.buf, w.fields...)
	for i := range m.Entries {
		e := &m.Entries[i]
		w.buf = entrycodec.AppendHead(w.buf, e)
		if len(e.Payload) < copyBelow {
			w.buf = append(w.buf, e.Payload...)
		} else {
			w.borrowed = append(w.borrowed, borrowed{len(w.buf), e.Payload})
		}
	}
	return nil
}

// Flush sends the open frame, if it holds anything.
func (w *Writer) Flush() error {
	if w.size == 0 {
		return nil
	}
	return w.Heartbeat()
}

// Heartbeat sends the open frame, even if it is empty.
func (w *Writer) Heartbeat() error {
	at := 0
	for _, b := range w.borrowed {
		w.pieces = append(w.pieces, w.buf[at:b.at], b.payload)
		at = b.at
	}
	if at < len(w.buf) {
		w.pieces = append(w.pieces, w.buf[at:])
	}
	sum := crc32.Checksum(w.pieces[0][headerSize:], castagnoli)
	for _, piece := range w.pieces[1:] {
		sum = crc32.Update(sum, castagnoli, piece)
	}
	w.seal(sum)
	err := w.send(w.pieces)

	clear(w.borrowed)
	clear(w.pieces)
	w.buf, w.borrowed, w.pieces, w.size, w.entries = w.buf[:headerSize], w.borrowed[:0], w.pieces[:0], 0, 0
	return err
}

func (w *Writer) seal(bodySum uint32) {
	binary.BigEndian.PutUint32(w.buf, uint32(w.size))
	binary.BigEndian.PutUint32(w.buf[4:], uint32(w.entries))
	binary.BigEndian.PutUint32(w.buf[8:], bodySum)
	binary.BigEndian.PutUint32(w.buf[12:], crc32.Checksum(w.buf[:12], castagnoli))
}

// packer is a connection that has no vectored write, but its own way to join buffers.
type packer interface {
	WriteBuffers(buffers net.Buffers, patience time.Duration) (int64, error)
}

func (w *Writer) sendStep() (int64, error) {
	if to, ok := w.to.(packer); ok {
		return to.WriteBuffers(w.step, 0)
	}
	// WriteTo consumes its receiver, and would move a local one to the heap.
	w.unsent = w.step
	return w.unsent.WriteTo(w.to)
}

func (w *Writer) send(pieces [][]byte) error {
	if len(pieces) == 1 {
		rest := w.direct.Offer(pieces[0])
		if n := len(pieces[0]) - len(rest); n > 0 {
			w.wrote(n)
		}
		if pieces[0] = rest; len(rest) == 0 {
			return nil
		}
	}
	for len(pieces) > 0 {
		w.step = w.step[:0]
		for room := writeStep; room > 0 && len(pieces) > 0; {
			n := min(room, len(pieces[0]))
			w.step = append(w.step, pieces[0][:n])
			room -= n
			if pieces[0] = pieces[0][n:]; len(pieces[0]) == 0 {
				pieces = pieces[1:]
			}
		}
		n, err := w.sendStep()
		clear(w.step)
		w.wrote(int(n))
		if err != nil {
			return err
		}
	}
	return nil
}
