package codec

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"geminga/internal/base/wire/bookiewire"
)

const (
	// Version is the version of the protocol.
	Version = 1
	// FrameTarget is the most that a frame holds, unless it has only one message.
	// It is modest because one retained payload keeps its whole frame in memory.
	FrameTarget = 128 << 10
	// MaxPayload is the largest entry that the protocol carries.
	MaxPayload = 256 << 20
	// MaxFrame is the largest body of a frame.
	MaxFrame = AddOverhead + EntryOverhead + MaxPayload

	magic        = "GMB"
	headerSize   = 16
	maxHandshake = 4 << 10
	// readBuffer serves small frames. Large ones are read straight into place.
	readBuffer = 16 << 10
)

var (
	// ErrGarbled means that nothing more can be read from a connection.
	ErrGarbled = errors.New("garbled data")
	// ErrForeign means that the peer speaks another protocol, or another version.
	ErrForeign = errors.New("protocol mismatch")
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Reader reads one direction of a connection.
type Reader struct {
	from *bufio.Reader
	head [headerSize]byte
}

// NewReader returns a reader that is at the start of a connection.
func NewReader(from io.Reader) *Reader { return &Reader{from: bufio.NewReaderSize(from, readBuffer)} }

// Handshake reads the preamble and the message that follows it.
func (r *Reader) Handshake() (m Message, err error) {
	preamble := r.head[:len(magic)+1]
	if _, err := io.ReadFull(r.from, preamble); err != nil {
		return m, err
	}
	if string(preamble[:len(magic)]) != magic {
		return m, fmt.Errorf("%w: the peer opened with %q, which is not geminga's bookie protocol; check its address and port",
			ErrForeign, preamble)
	}
	if version := preamble[len(magic)]; version != Version {
		return m, fmt.Errorf("%w: the peer speaks version %d of the bookie protocol, and this node version %d; "+
			"run the same release on both", ErrForeign, version, Version)
	}
	header, err := r.Header(maxHandshake)
	if err != nil {
		return m, err
	}
	frame, err := r.Body(header)
	if err != nil {
		return m, err
	}
	if !frame.Next(&m) || len(frame.rest) > 0 {
		frame.fail("a handshake must be one message")
	}
	return m, frame.Err()
}

// Header announces a frame, so that memory can be found before it is read.
type Header struct {
	// Size is that of the body. It is 0 for a heartbeat.
	Size     int
	entries  uint32
	checksum uint32
}

// Header reads the header of the next frame, whose body may have limit bytes.
func (r *Reader) Header(limit int) (Header, error) {
	b := r.head[:]
	if _, err := io.ReadFull(r.from, b); err != nil {
		return Header{}, err
	}
	size, entries := binary.BigEndian.Uint32(b), binary.BigEndian.Uint32(b[4:])
	switch {
	case binary.BigEndian.Uint32(b[12:]) != crc32.Checksum(b[:12], castagnoli):
		return Header{}, fmt.Errorf("%w: a frame's header fails its checksum", ErrGarbled)
	case int64(size) > int64(limit):
		return Header{}, fmt.Errorf("%w: a frame of %d bytes is over the limit of %d", ErrGarbled, size, limit)
	case entries > size/EntryOverhead:
		return Header{}, fmt.Errorf("%w: a frame of %d bytes cannot hold %d entries", ErrGarbled, size, entries)
	}
	return Header{Size: int(size), entries: entries, checksum: binary.BigEndian.Uint32(b[8:])}, nil
}

// Body reads the rest of the frame whose header was just read.
func (r *Reader) Body(h Header) (Frame, error) {
	body := make([]byte, h.Size)
	if _, err := io.ReadFull(r.from, body); err != nil {
		return Frame{}, fmt.Errorf("a frame was cut short: %w", err)
	}
	if h.checksum != crc32.Checksum(body, castagnoli) {
		return Frame{}, fmt.Errorf("%w: a frame fails its checksum", ErrGarbled)
	}
	return Frame{rest: body, spare: make([]bookiewire.Entry, h.entries)}, nil
}
