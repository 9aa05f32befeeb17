package entry

import (
	"encoding/binary"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// Sequence is an entry's place among those of its producer.
type Sequence struct {
	// Producer aliases the entry.
	Producer []byte
	// First and Last are sequence ids. They differ only for a batch that says so.
	First, Last int64
	// Chunk counts from 0 within a message, and More says that others follow.
	Chunk int32
	More  bool
	// Checksum covers the metadata and the payload.
	Checksum uint32
}

// Sequence parses the entry's metadata. A Kafka entry has no Producer, and no
// place: its batch has numbers of another kind.
func (e Entry) Sequence() Sequence {
	if e.Format() == Kafka {
		return Sequence{First: -1, Last: -1, Checksum: e.Kafka().Checksum()}
	}
	m := e.metadata()
	s := Sequence{Producer: m.ProducerName, First: int64(m.SequenceID), Last: int64(m.SequenceID), Checksum: binary.BigEndian.Uint32(e.Body()[2:])}
	if m.HighestSequenceID != 0 {
		s.Last = max(s.First, int64(m.HighestSequenceID))
	}
	if m.Chunks > 1 {
		s.Chunk, s.More = m.ChunkID, m.ChunkID < m.Chunks-1
	}
	return s
}

// WithProducer returns a copy of a Pulsar entry that bears another producer's name.
// The name goes at the end of the metadata, where it overrides the first.
func (e Entry) WithProducer(name string) Entry {
	const sizeBytes, producerNameField = 4, 1
	checked := e.Checked()
	size := binary.BigEndian.Uint32(checked)
	field := protowire.AppendString(protowire.AppendTag(nil, producerNameField, protowire.BytesType), name)
	renamed := slices.Concat(checked[:sizeBytes+size], field, checked[sizeBytes+size:])
	binary.BigEndian.PutUint32(renamed, size+uint32(len(field)))
	return e.WithChecked(renamed)
}
