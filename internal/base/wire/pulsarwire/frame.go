// Package pulsarwire encodes and decodes the frames of Pulsar's binary protocol.
//
// A frame is, with big-endian integers:
//
//	u32 total, u32 commandSize, BaseCommand, body
//
// where total counts all that follows it. Only SEND and MESSAGE have a body:
//
//	0x0e01, u32 CRC-32C, u32 metaSize, MessageMetadata, payload
//
// The commands that accompany every message are coded by hand, and the rest by
// the generated code in pulsarpb.
//
// Invariants:
//   - No input makes a decoder panic, or take more than linear time.
//   - No size or count that a frame merely claims is allocated. A decoder that
//     allocates at all states its bound. The caller limits the frame's size.
//   - What a hand-written decoder accepts, the generated one reads the same way.
package pulsarwire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
)

const (
	// FramePadding is how far a frame may exceed the maximum message size.
	FramePadding = 10240

	// ChecksumMagic opens a body, ahead of its checksum.
	ChecksumMagic = 0x0e01

	brokerMetadataMagic = 0x0e02

	sizeLen  = 4
	magicLen = 2
	crcLen   = 4
)

var (
	// ErrMalformed marks bytes that break the protocol or one of its limits.
	ErrMalformed = errors.New("malformed Pulsar frame")

	// ErrChecksum marks a body that differs from what its sender checksummed.
	ErrChecksum = errors.New("message does not match its checksum")
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// SplitFrame divides what follows a frame's total size into the command and
// the body, which may be empty. Both alias frame.
func SplitFrame(frame []byte) (command, body []byte, err error) {
	return splitSized(frame, "command")
}

// OpenBody checks the body of a SEND. It returns the part that the checksum
// covers (metaSize, metadata and payload), aliasing body, and that checksum,
// which it computes if the producer sent none.
func OpenBody(body []byte) (checked []byte, crc uint32, err error) {
	// Neither magic number can start a real metaSize, which would then be
	// over 200 MiB.
	switch {
	case hasMagic(body, brokerMetadataMagic):
		return nil, 0, fmt.Errorf("%w: only a broker may add broker entry metadata", ErrMalformed)
	case !hasMagic(body, ChecksumMagic):
		checked, crc = body, crc32.Checksum(body, castagnoli)
	case len(body) < magicLen+crcLen:
		return nil, 0, fmt.Errorf("%w: the checksum is cut short", ErrMalformed)
	default:
		checked, crc = body[magicLen+crcLen:], binary.BigEndian.Uint32(body[magicLen:])
		if crc32.Checksum(checked, castagnoli) != crc {
			return nil, 0, ErrChecksum
		}
	}
	if _, _, err := splitSized(checked, "metadata"); err != nil {
		return nil, 0, err
	}
	return checked, crc, nil
}

func hasMagic(b []byte, magic uint16) bool {
	return len(b) >= magicLen && binary.BigEndian.Uint16(b) == magic
}

// splitSized cuts a part that is prefixed with its size off the front of b.
func splitSized(b []byte, what string) (part, rest []byte, err error) {
	if len(b) < sizeLen {
		return nil, nil, fmt.Errorf("%w: the size of the %s is cut short", ErrMalformed, what)
	}
	size, b := binary.BigEndian.Uint32(b), b[sizeLen:]
	if uint64(size) > uint64(len(b)) {
		return nil, nil, fmt.Errorf("%w: the %s claims %d bytes, but %d remain", ErrMalformed, what, size, len(b))
	}
	return b[:size:size], b[size:], nil
}
