// Package kafkabatch checks, reads and builds Kafka's record batches of magic 2.
//
// Invariants:
//   - No length or count is believed before the bytes that it claims are there.
//   - A batch never takes more than MaxPlainBytes once decompressed, and the
//     process has at most lanes.Most of them open.
package kafkabatch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
)

const (
	// HeaderSize is the size of a batch with no record.
	HeaderSize = 61
	// MaxPlainBytes limits the records of a batch once they are decompressed.
	MaxPlainBytes = 32 << 20
	// MaxRecords limits their number. Brokers and Pulsar's clients size bit sets by it.
	MaxRecords = 1 << 20
	// MaxHeaders limits those of one record. Each costs a reader far more than its bytes.
	MaxHeaders = 1 << 16
	// None stands for an absent timestamp, producer id, epoch or sequence.
	None = -1
)

// Each error of this package wraps one of these, beside which is Kafka's code for it.
var (
	ErrCorrupt   = errors.New("corrupt record batch")        // CORRUPT_MESSAGE
	ErrInvalid   = errors.New("invalid record batch")        // INVALID_RECORD
	ErrMagic     = errors.New("wrong record format")         // INVALID_RECORD
	ErrCodec     = errors.New("unsupported compression")     // UNSUPPORTED_COMPRESSION_TYPE
	ErrTooLarge  = errors.New("record batch is too large")   // MESSAGE_TOO_LARGE
	ErrTimestamp = errors.New("invalid type of a timestamp") // INVALID_TIMESTAMP
)

// Offsets in the header. Numbers are big-endian.
const (
	atBaseOffset      = 0
	atLength          = 8
	atLeaderEpoch     = 12
	atMagic           = 16
	atChecksum        = 17
	atAttributes      = 21 // The checksum covers the batch from here on.
	atLastOffsetDelta = 23
	atBaseTimestamp   = 27
	atMaxTimestamp    = 35
	atProducerID      = 43
	atProducerEpoch   = 51
	atBaseSequence    = 53
	atCount           = 57
)

const magic = 2

// Bits of the attributes.
const (
	codecBits        = 7
	logAppendTimeBit = 1 << 3
	transactionalBit = 1 << 4
	controlBit       = 1 << 5
	producerBits     = codecBits | transactionalBit | controlBit
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Batch is one record batch, of at least HeaderSize bytes.
type Batch []byte

// Cut returns the batch that opens data, and what follows it. It looks only at
// the length and the magic.
func Cut(data []byte) (b Batch, rest []byte, _ error) {
	if len(data) > atMagic && data[atMagic] != magic {
		return nil, nil, fmt.Errorf("%w: its magic is %d, where this request takes only %d", ErrMagic, data[atMagic], magic)
	}
	if len(data) < HeaderSize {
		return nil, nil, fmt.Errorf("%w: %d bytes are too few for its header", ErrCorrupt, len(data))
	}
	size := atLeaderEpoch + int64(Batch(data).int32(atLength))
	if size < HeaderSize || size > int64(len(data)) {
		return nil, nil, fmt.Errorf("%w: it claims %d bytes, and %d came", ErrCorrupt, size, len(data))
	}
	return data[:size:size], data[size:], nil
}

func (b Batch) int32(at int) int32 { return int32(binary.BigEndian.Uint32(b[at:])) }
func (b Batch) int64(at int) int64 { return int64(binary.BigEndian.Uint64(b[at:])) }

func (b Batch) putInt32(at int, n int32) { binary.BigEndian.PutUint32(b[at:], uint32(n)) }
func (b Batch) putInt64(at int, n int64) { binary.BigEndian.PutUint64(b[at:], uint64(n)) }

func (b Batch) attributes() uint16 { return binary.BigEndian.Uint16(b[atAttributes:]) }

// BaseOffset is the first offset that the batch spans.
func (b Batch) BaseOffset() int64 { return b.int64(atBaseOffset) }

// SetBaseOffset leaves the checksum valid.
func (b Batch) SetBaseOffset(offset int64) { b.putInt64(atBaseOffset, offset) }

// LeaderEpoch is that of the broker that stored the batch.
func (b Batch) LeaderEpoch() int32 { return b.int32(atLeaderEpoch) }

// SetLeaderEpoch leaves the checksum valid.
func (b Batch) SetLeaderEpoch(epoch int32) { b.putInt32(atLeaderEpoch, epoch) }

// Span is the number of offsets that the batch takes.
func (b Batch) Span() int { return int(b.int32(atLastOffsetDelta)) + 1 }

// Count is the number of records, which is less than Span after compaction.
func (b Batch) Count() int { return int(b.int32(atCount)) }

// MaxTimestamp is the latest of the records' timestamps, or None.
func (b Batch) MaxTimestamp() int64 { return b.int64(atMaxTimestamp) }

// ProducerID is None unless the producer is idempotent.
func (b Batch) ProducerID() int64 { return b.int64(atProducerID) }

// ProducerEpoch goes with ProducerID.
func (b Batch) ProducerEpoch() int16 { return int16(binary.BigEndian.Uint16(b[atProducerEpoch:])) }

// BaseSequence is the producer's number for the first record.
func (b Batch) BaseSequence() int32 { return b.int32(atBaseSequence) }

// Codec says how the records are compressed.
func (b Batch) Codec() Codec { return Codec(b.attributes() & codecBits) }

// Transactional reports whether the batch belongs to a transaction.
func (b Batch) Transactional() bool { return b.attributes()&transactionalBit != 0 }

// Control reports whether the batch is a marker, which only a broker may write.
func (b Batch) Control() bool { return b.attributes()&controlBit != 0 }

// Checksum covers all but the base offset and the leader epoch.
func (b Batch) Checksum() uint32 { return binary.BigEndian.Uint32(b[atChecksum:]) }

func (b Batch) computeChecksum() uint32 { return crc32.Checksum(b[atAttributes:], castagnoli) }

// seal writes the length and the checksum.
func (b Batch) seal() {
	b.putInt32(atLength, int32(len(b)-atLeaderEpoch))
	binary.BigEndian.PutUint32(b[atChecksum:], b.computeChecksum())
}
