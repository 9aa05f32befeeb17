package entry

import (
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"strconv"

	"geminga/internal/base/wire/pulsarwire"
)

// A Pulsar body opens with a magic number and a checksum of the rest.
const (
	checksumMagic = 0x0e01
	checksumSize  = 6
)

// PulsarSize is the size of the entry that holds a SEND's checked bytes.
func PulsarSize(checked []byte) int { return HeaderSize + checksumSize + len(checked) }

// FromPulsar builds an entry in dst, which has PulsarSize bytes. If checked is
// already the end of dst, nothing moves.
func FromPulsar(dst, checked []byte, crc uint32, m *pulsarwire.Metadata) Entry {
	e := Entry(dst)
	e.Init(Pulsar, pulsarFlags(m), int(m.Messages), m.PublishTime)
	body := e.Body()
	binary.BigEndian.PutUint16(body, checksumMagic)
	binary.BigEndian.PutUint32(body[2:], crc)
	if &body[checksumSize] != &checked[0] {
		copy(body[checksumSize:], checked)
	}
	return e
}

func pulsarFlags(m *pulsarwire.Metadata) (flags Flags) {
	set := func(flag Flags, on bool) {
		if on {
			flags |= flag
		}
	}
	set(Marker, m.Marker)
	set(Chunk, m.Chunks > 1)
	set(Transactional, m.Transactional)
	set(Encrypted, m.Encrypted)
	set(Batch, m.Batch)
	set(Delayed, m.DeliverAt > 0)
	return flags
}

// Checked returns what a Pulsar body's checksum covers: metadata and payload. It is
// nil for another format.
func (e Entry) Checked() []byte {
	if e.Format() != Pulsar {
		return nil
	}
	return e.Body()[checksumSize:]
}

// WithChecked returns a Pulsar entry with the same header and another body.
func (e Entry) WithChecked(checked []byte) Entry {
	other := append(make([]byte, 0, PulsarSize(checked)), e[:HeaderSize]...)
	other[atFormat] = byte(Pulsar)
	other = binary.BigEndian.AppendUint16(other, checksumMagic)
	other = binary.BigEndian.AppendUint32(other, crc32.Checksum(checked, crc32.MakeTable(crc32.Castagnoli)))
	return append(other, checked...)
}

// metadata parses the body. Only entries whose metadata parsed are admitted,
// and checksums guard them since, so it has no error to give.
// Another format has none.
func (e Entry) metadata() (m pulsarwire.Metadata) {
	if e.Format() == Pulsar {
		_ = m.Scan(e.Checked())
	}
	return m
}

// AppendKey appends the key that orders the entry on a Key_Shared
// subscription. An entry without one gets a key of its own. A Kafka batch
// mixes keys, so all have the same: the empty one.
func (e Entry) AppendKey(dst []byte) []byte {
	m := e.metadata()
	switch {
	case e.Format() == Kafka:
		return dst
	case m.OrderingKey != nil:
		return append(dst, m.OrderingKey...)
	case m.PartitionKey == nil:
		return strconv.AppendInt(append(append(dst, m.ProducerName...), '-'), int64(m.SequenceID), 10)
	case m.KeyIsBase64:
		if key, err := base64.StdEncoding.AppendDecode(dst, m.PartitionKey); err == nil {
			return key
		}
	}
	return append(dst, m.PartitionKey...)
}

// DeliverAt is the earliest time for delivery in Unix milliseconds, or 0.
func (e Entry) DeliverAt() int64 {
	if !e.Is(Delayed) {
		return 0
	}
	return e.metadata().DeliverAt
}

// ChunkOf names the message that a chunk belongs to, and says if it is the last.
func (e Entry) ChunkOf() (message []byte, last bool) {
	m := e.metadata()
	return m.ChunkUUID, m.ChunkID >= m.Chunks-1
}
