package kafkabatch

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
	"sync"

	"github.com/pierrec/lz4/v4"

	"geminga/internal/base/lanes"
)

// upgrading bounds the memory of the batches that are being built from compressed message sets.
var upgrading lanes.Lanes

// IsLegacy reports whether data opens with a message of magic 0 or 1.
func IsLegacy(data []byte) bool { return len(data) > atMagic && data[atMagic] < magic }

// FromLegacy turns a producer's message set of magic 0 or 1 into a batch for Check,
// compressed as the set was. Records of magic 0 have no timestamp.
func FromLegacy(set []byte) (Batch, error) {
	var u upgrade
	defer func() {
		if u.lane != nil {
			u.lane.Unlock()
		}
	}()
	if err := u.addSet(set, nil); err != nil {
		return nil, err
	}
	if u.Count() == 0 {
		return nil, fmt.Errorf("%w: the message set is empty", ErrInvalid)
	}
	return u.Finish(Header{LeaderEpoch: None, Codec: u.codec}), nil
}

// upgrade gathers the messages of a set.
type upgrade struct {
	Builder
	codec        Codec
	lane         *sync.Mutex // Held from the first wrapper on.
	decompressed int         // In all, so that many wrappers cost no more than one.
}

// legacyMessage is a record or, if it has a codec, the wrapper of a set in its value.
type legacyMessage struct {
	Record
	magic byte
	codec Codec
}

func (u *upgrade) addSet(set []byte, wrapper *legacyMessage) error {
	for len(set) > 0 {
		m, rest, err := cutLegacy(set)
		switch {
		case err != nil:
		case wrapper != nil && (m.codec != Uncompressed || m.magic != wrapper.magic):
			err = fmt.Errorf("%w: a wrapped message is compressed again, or has another magic", ErrInvalid)
		case m.codec != Uncompressed:
			err = u.unwrap(m)
		case u.Count() == MaxRecords:
			err = errTooMany
		case u.Size()+len(m.Key)+len(m.Value) > MaxPlainBytes:
			err = errOverLimit
		default:
			m.OffsetDelta = u.Count()
			u.Add(m.Record)
		}
		if err != nil {
			return err
		}
		set = rest
	}
	return nil
}

func (u *upgrade) unwrap(m legacyMessage) error {
	if m.codec >= Zstd {
		return fmt.Errorf("%w: magic %d has no codec %d", ErrCodec, m.magic, m.codec)
	}
	if m.codec == LZ4 && m.magic == 0 {
		m.Value = mendLZ4Header(m.Value)
	}
	if u.lane == nil {
		u.lane = upgrading.Enter()
	}
	d := openDecoder()
	defer d.close()
	set, err := d.decompress(m.codec, m.Value)
	if err != nil {
		return err
	}
	if u.decompressed += len(set); u.decompressed > MaxPlainBytes {
		return errOverLimit
	}
	if len(set) == 0 {
		return fmt.Errorf("%w: a compressed message holds no other", ErrInvalid)
	}
	u.codec = m.codec
	return u.addSet(set, &m)
}

// mendLZ4Header replaces the header of a frame of magic 0, whose checksum Kafka used
// to miscalculate. The library does not export its hash, so it writes the new one.
func mendLZ4Header(frame []byte) []byte {
	size := lz4HeaderSize(frame)
	if size == 0 {
		return frame
	}
	flags := frame[lz4AtFlags]
	var header appender
	w := lz4.NewWriter(&header)
	// The default block size is the largest, and so fits any frame.
	_ = w.Apply(lz4.BlockChecksumOption(flags&lz4BlockChecksum != 0), lz4.ChecksumOption(flags&lz4Checksum != 0))
	_ = w.Close() // It writes to memory.
	return slices.Concat(header[:lz4HeaderSize(header)], frame[size:])
}

type appender []byte

func (a *appender) Write(b []byte) (int, error) {
	*a = append(*a, b...)
	return len(b), nil
}

func cutLegacy(set []byte) (m legacyMessage, rest []byte, _ error) {
	const atSize, atCRC, atLegacyAttributes, atFields = 8, 12, 17, 18
	if len(set) < atFields {
		return m, nil, fmt.Errorf("%w: %d bytes are too few for a message", ErrCorrupt, len(set))
	}
	end := atCRC + int64(binary.BigEndian.Uint32(set[atSize:]))
	switch {
	case !IsLegacy(set):
		return m, nil, fmt.Errorf("%w: a message set holds the magic %d", ErrMagic, set[atMagic])
	case end < atFields || end > int64(len(set)):
		return m, nil, fmt.Errorf("%w: a message claims %d bytes, and %d came", ErrCorrupt, end, len(set))
	case crc32.ChecksumIEEE(set[atMagic:end]) != binary.BigEndian.Uint32(set[atCRC:]):
		return m, nil, fmt.Errorf("%w: a message does not match its checksum", ErrCorrupt)
	}
	m.magic, m.codec, m.Timestamp = set[atMagic], Codec(set[atLegacyAttributes]&codecBits), None
	r := reader{data: set[atFields:end]}
	if m.magic == 1 {
		if set[atLegacyAttributes]&logAppendTimeBit != 0 {
			return m, nil, errLogAppendTime
		}
		m.Timestamp = int64(r.fixed(8))
	}
	m.Key = r.take(int(int32(r.fixed(4))))
	m.Value = r.take(int(int32(r.fixed(4))))
	if r.failed || len(r.rest()) > 0 {
		return m, nil, fmt.Errorf("%w: the lengths in a message do not add up", ErrInvalid)
	}
	return m, set[end:], nil
}

// fixed reads a big-endian number.
func (r *reader) fixed(size int) (n uint64) {
	for _, b := range r.take(size) {
		n = n<<8 | uint64(b)
	}
	return n
}
