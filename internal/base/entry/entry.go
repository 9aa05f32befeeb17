// Package entry is the stored form of a message, or of a batch of them: the
// producer's bytes as they came, behind a small header.
//
// Invariant: once an entry is stamped nobody changes it, so caches, bookies
// and sockets share it without copying.
package entry

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// HeaderSize is the room that precedes the producer's bytes.
const HeaderSize = 32

const version = 1

// Offsets in the header. Numbers are big-endian.
const (
	atVersion      = 0
	atFormat       = 1
	atFlags        = 2
	atMessages     = 4
	atIndex        = 8
	atBrokerTime   = 16
	atProducerTime = 24
)

// Format says whose bytes follow the header.
type Format uint8

// The formats.
const (
	// Pulsar is the body of a MESSAGE frame: magic, checksum, metadata, payload.
	Pulsar Format = 1
	// Kafka is a record batch of magic 2, whose base offset is the entry's index.
	Kafka Format = 2
)

// Flags say what dispatch must know without parsing the body.
type Flags uint16

// The flags.
const (
	Marker Flags = 1 << iota
	Chunk
	Transactional
	Encrypted
	Batch
	Delayed
)

// ErrUnreadable means that stored bytes are not an entry of a known format.
var ErrUnreadable = errors.New("unreadable entry")

// Entry is a header and a body.
type Entry []byte

// Init writes what the producer's side knows into the header.
func (e Entry) Init(format Format, flags Flags, messages int, producerTime int64) {
	e[atVersion] = version
	e[atFormat] = byte(format)
	binary.BigEndian.PutUint16(e[atFlags:], uint16(flags))
	binary.BigEndian.PutUint32(e[atMessages:], uint32(messages))
	binary.BigEndian.PutUint64(e[atProducerTime:], uint64(producerTime))
}

// Stamp writes what only the partition knows. It is the last change.
func (e Entry) Stamp(index, brokerTime, maxProducerTime int64) {
	binary.BigEndian.PutUint64(e[atIndex:], uint64(index))
	binary.BigEndian.PutUint64(e[atBrokerTime:], uint64(brokerTime))
	binary.BigEndian.PutUint64(e[atProducerTime:], uint64(maxProducerTime))
	if e.Format() == Kafka {
		e.Kafka().SetBaseOffset(index)
	}
}

// Clear removes flags from an entry that is not yet stamped.
func (e Entry) Clear(flags Flags) {
	binary.BigEndian.PutUint16(e[atFlags:], binary.BigEndian.Uint16(e[atFlags:])&^uint16(flags))
}

// Parse checks that stored bytes are an entry that this version can serve.
func Parse(stored []byte) (Entry, error) {
	switch {
	case len(stored) < HeaderSize:
		return nil, fmt.Errorf("%w: %d bytes are too few for a header", ErrUnreadable, len(stored))
	case stored[atVersion] != version:
		return nil, fmt.Errorf("%w: header version %d is unknown; run a newer geminga", ErrUnreadable, stored[atVersion])
	case Entry(stored).Format() != Pulsar && Entry(stored).Format() != Kafka:
		return nil, fmt.Errorf("%w: body format %d is unknown; run a newer geminga", ErrUnreadable, stored[atFormat])
	case len(stored) < PulsarSize(nil) || Entry(stored).Messages() < 1:
		return nil, fmt.Errorf("%w: it holds no message", ErrUnreadable)
	case Entry(stored).Format() == Kafka && !Entry(stored).holdsItsBatch():
		return nil, fmt.Errorf("%w: its record batch does not fit its header", ErrUnreadable)
	}
	return stored, nil
}

// Format says which protocol wrote the entry.
func (e Entry) Format() Format { return Format(e[atFormat]) }

// Is reports whether any of the flags is set.
func (e Entry) Is(flags Flags) bool { return Flags(binary.BigEndian.Uint16(e[atFlags:]))&flags != 0 }

// Messages is the number of messages in the entry, at least 1.
func (e Entry) Messages() int { return int(binary.BigEndian.Uint32(e[atMessages:])) }

// Index is the number of messages in the partition before this entry's first.
func (e Entry) Index() int64 { return int64(binary.BigEndian.Uint64(e[atIndex:])) }

// BrokerTime is when the entry arrived, in Unix milliseconds. It never falls
// within a partition.
func (e Entry) BrokerTime() int64 { return int64(binary.BigEndian.Uint64(e[atBrokerTime:])) }

// ProducerTime is the publish time in Unix milliseconds and, once stamped, the
// highest in the partition so far, which makes it fit for a binary search.
func (e Entry) ProducerTime() int64 { return int64(binary.BigEndian.Uint64(e[atProducerTime:])) }

// Body is the producer's bytes.
func (e Entry) Body() []byte { return e[HeaderSize:] }
