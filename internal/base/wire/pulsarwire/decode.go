package pulsarwire

import (
	"google.golang.org/protobuf/encoding/protowire"

	"geminga/internal/base/wire/pulsarwire/pulsarpb"
)

// Send is a SEND command.
type Send struct {
	ProducerID, SequenceID, HighestSequenceID uint64
	HasHighest, Transactional, Chunk, Marker  bool

	// Messages is the producer's claim. Consumers go by Metadata.Messages.
	Messages int32
}

// Decode replaces s with the sub-message from PeekCommand. It does not allocate.
func (s *Send) Decode(inner []byte) error {
	*s = Send{Messages: 1}
	f := fields{rest: inner}
	for f.next() {
		switch f.num {
		case 1:
			s.ProducerID = f.varint()
		case 2:
			s.SequenceID = f.varint()
		case 3:
			s.Messages = int32(f.varint())
		case 4, 5:
			f.varint()
			s.Transactional = true
		case 6:
			s.HighestSequenceID, s.HasHighest = f.varint(), true
		case 7:
			s.Chunk = f.varint() != 0
		case 8:
			s.Marker = f.varint() != 0
		}
	}
	return f.finish("SEND", 1, 2)
}

// Flow is a FLOW command.
type Flow struct {
	ConsumerID uint64
	Permits    uint32
}

// Decode replaces fl with the sub-message from PeekCommand. It does not allocate.
func (fl *Flow) Decode(inner []byte) error {
	*fl = Flow{}
	f := fields{rest: inner}
	for f.next() {
		switch f.num {
		case 1:
			fl.ConsumerID = f.varint()
		case 2:
			fl.Permits = uint32(f.varint())
		}
	}
	return f.finish("FLOW", 1, 2)
}

// Ack is an ACK command.
type Ack struct {
	ConsumerID, RequestID                   uint64
	HasRequestID, Cumulative, Transactional bool
	IDs                                     []MessageID
}

// Decode replaces a with the sub-message from PeekCommand, overwriting the
// array behind a.IDs. It allocates only for ack sets and when that array does
// not suit: in all, at most ten times the size of inner.
func (a *Ack) Decode(inner []byte) error {
	const idsField = 3
	*a = Ack{IDs: a.IDs[:0]}
	ids := 0
	f := fields{rest: inner}
	for f.next() {
		switch f.num {
		case 1:
			a.ConsumerID = f.varint()
		case 2:
			kind := f.varint()
			if kind > uint64(pulsarpb.CommandAck_Cumulative) {
				f.fail("is an unknown type of acknowledgement")
			}
			a.Cumulative = kind == uint64(pulsarpb.CommandAck_Cumulative)
		case idsField:
			ids += f.countID()
		case 6, 7:
			f.varint()
			a.Transactional = true
		case 8:
			a.RequestID, a.HasRequestID = f.varint(), true
		}
	}
	err := f.finish("ACK", 1, 2)
	if err == nil {
		a.IDs, err = decodeIDs(a.IDs, inner, idsField, ids)
	}
	return err
}

// Redeliver is a REDELIVER_UNACKNOWLEDGED_MESSAGES command.
type Redeliver struct {
	ConsumerID, Epoch uint64
	HasEpoch          bool
	IDs               []MessageID
}

// Decode replaces r with the sub-message from PeekCommand. It uses memory as
// Ack.Decode does.
func (r *Redeliver) Decode(inner []byte) error {
	const idsField = 2
	*r = Redeliver{IDs: r.IDs[:0]}
	ids := 0
	f := fields{rest: inner}
	for f.next() {
		switch f.num {
		case 1:
			r.ConsumerID = f.varint()
		case idsField:
			ids += f.countID()
		case 3:
			r.Epoch, r.HasEpoch = f.varint(), true
		}
	}
	err := f.finish("REDELIVER_UNACKNOWLEDGED_MESSAGES", 1)
	if err == nil {
		r.IDs, err = decodeIDs(r.IDs, inner, idsField, ids)
	}
	return err
}

// MessageID names an entry, or some messages of a batch.
type MessageID struct {
	Ledger, Entry int64

	// AckSet has a 1 for each message that is still unacknowledged, and is nil
	// when the whole entry is meant. It aliases nothing, and is never reused.
	AckSet []uint64
}

const (
	// minIDLen is the size of the shortest encoded id: two one-byte fields.
	minIDLen = 4

	// maxKeptIDs is the largest array that is reused, so that one huge command
	// does not hold its memory for the life of a connection.
	maxKeptIDs = 4096
)

// countID returns 1 for the current field. It fails on one too short to be an
// id, which would otherwise earn an array element for two bytes.
func (f *fields) countID() int {
	if len(f.bytes()) < minIDLen {
		f.fail("is too short for a message id")
	}
	return 1
}

// decodeIDs decodes the count ids in field num of a message already walked.
func decodeIDs(ids []MessageID, message []byte, num protowire.Number, count int) ([]MessageID, error) {
	if cap(ids) < count || cap(ids) > maxKeptIDs {
		ids = make([]MessageID, 0, count)
	}
	for f := (fields{rest: message}); f.next(); {
		if f.num != num {
			continue
		}
		id, err := decodeID(f.data)
		if err != nil {
			return ids[:0], err
		}
		ids = append(ids, id)
	}
	return ids, nil
}

// plainID reads an id that has a ledger, an entry and no more, as nearly all do.
func plainID(b []byte) (ledger, entry uint64, ok bool) {
	const ledgerTag, entryTag = 1 << 3, 2 << 3
	if len(b) < minIDLen || b[0] != ledgerTag {
		return 0, 0, false
	}
	ledger, n := protowire.ConsumeVarint(b[1:])
	if n < 0 || len(b) < n+2 || b[n+1] != entryTag {
		return 0, 0, false
	}
	b = b[n+2:]
	entry, n = protowire.ConsumeVarint(b)
	return ledger, entry, n == len(b)
}

func decodeID(b []byte) (MessageID, error) {
	const ackSetField = 5
	if ledger, entry, ok := plainID(b); ok {
		return MessageID{Ledger: int64(ledger), Entry: int64(entry)}, nil
	}
	var id MessageID
	words := 0
	f := fields{rest: b}
	for f.next() {
		switch f.num {
		case 1:
			id.Ledger = int64(f.varint())
		case 2:
			id.Entry = int64(f.varint())
		case ackSetField:
			f.eachVarint(func(uint64) { words++ })
		}
	}
	if err := f.finish("message id", 1, 2); err != nil || words == 0 {
		return id, err
	}
	id.AckSet = make([]uint64, 0, words)
	for f = (fields{rest: b}); f.next(); {
		if f.num == ackSetField {
			f.eachVarint(func(word uint64) { id.AckSet = append(id.AckSet, word) })
		}
	}
	return id, nil
}
