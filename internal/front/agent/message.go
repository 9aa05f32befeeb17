package agent

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"time"

	"geminga/internal/base/lanes"
	"geminga/internal/base/wire/pulsarbatch"
	"geminga/internal/base/wire/pulsarwire"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
)

// ErrTooLarge means that no topic would take a message.
var ErrTooLarge = errors.New("the message is too large")

// packing bounds the compressors and decompressors that run at once.
var packing lanes.Lanes

// Message is what a producer says of a message, and a consumer hears.
type Message struct {
	Payload     []byte
	Null        bool
	Key         *string
	KeyIsBase64 bool
	OrderingKey []byte
	Properties  []*pb.KeyValue
	// EventTime is in Unix milliseconds, or 0.
	EventTime int64
}

// Outgoing is a message to be sent.
type Outgoing struct {
	Message
	// Sequence is nil to follow the partition's last.
	Sequence *uint64
	// DeliverAt is in Unix milliseconds, or 0.
	DeliverAt   int64
	ReplicateTo []string
}

func (m *Outgoing) size() int64 {
	size := len(m.Payload) + len(m.OrderingKey) + entryCost
	if m.Key != nil {
		size += len(*m.Key)
	}
	for _, property := range m.Properties {
		size += len(property.GetKey()) + len(property.GetValue()) + 8
	}
	for _, cluster := range m.ReplicateTo {
		size += len(cluster) + 4
	}
	return int64(size)
}

// pack completes the metadata, and returns the body of a SEND. It refuses what would
// make an owner end the connection, and so be repeated for ever.
func (m *Outgoing) pack(metadata *pb.MessageMetadata, maxSize int) ([]byte, error) {
	metadata.PublishTime, metadata.Properties, metadata.ReplicateTo = new(uint64(time.Now().UnixMilli())), m.Properties, m.ReplicateTo
	metadata.PartitionKey, metadata.OrderingKey = m.Key, m.OrderingKey
	if m.Key != nil {
		metadata.PartitionKeyB64Encoded = &m.KeyIsBase64
	}
	if m.Null {
		metadata.NullValue = &m.Null
	}
	if m.EventTime > 0 {
		metadata.EventTime = new(uint64(m.EventTime))
	}
	if m.DeliverAt > 0 {
		metadata.DeliverAtTime = &m.DeliverAt
	}
	if len(m.Payload) == 0 || metadata.GetCompression() == pb.CompressionType_NONE {
		metadata.Compression = nil
	} else {
		defer packing.Enter().Unlock()
	}
	checked, err := pulsarbatch.Join(metadata, m.Payload)
	if err != nil {
		return nil, err
	}
	if len(checked) > maxSize+pulsarwire.FramePadding/2 {
		return nil, fmt.Errorf("%w: its %d bytes are over maxMessageSize (%d)", ErrTooLarge, len(checked), maxSize)
	}
	if err := new(pulsarwire.Metadata).Scan(checked); err != nil {
		return nil, err
	}
	body := binary.BigEndian.AppendUint16(make([]byte, 0, 6+len(checked)), pulsarwire.ChecksumMagic)
	body = binary.BigEndian.AppendUint32(body, crc32.Checksum(checked, crc32.MakeTable(crc32.Castagnoli)))
	return append(body, checked...), nil
}

// Received is a message that a consumer got.
type Received struct {
	Message
	Ref
	PublishTime   int64
	Redeliveries  uint32
	SchemaVersion []byte
	// Encrypted is the metadata of an entry that cannot be opened. The payload is then the entry's.
	Encrypted *pb.MessageMetadata
}
