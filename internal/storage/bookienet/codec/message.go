// Package codec is the bytes of the bookie protocol, which docs/formats.md
// describes: a preamble, and then frames that each hold many messages.
//
// Invariants:
//   - No field is believed before a checksum that covers it has matched, the
//     size of a frame included (P8).
//   - Decoding takes memory in proportion to the frame, whatever it claims.
package codec

import (
	"encoding/binary"

	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/bookie/entrycodec"
)

// Kind says what a message is.
type Kind uint8

// The kinds of message, with the fields of Message that each uses besides ID.
const (
	// Hello opens a connection: Lane, Cluster, Bookie.
	Hello Kind = iota + 1
	// Welcome accepts a Hello. Limit is the largest payload that may be added.
	Welcome
	// Add is a request: Flags, Ledger, Entries.
	Add
	// Read is a request: Flags, Ledger, First, Last, Limit.
	Read
	// List is a request: Ledger, First, Last.
	List
	// Fence is a request: Ledger.
	Fence
	// Delete is a request: Ledger.
	Delete
	// Done answers Count adds or deletes, with consecutive ids from ID.
	Done
	// Failed answers any request, or refuses a Hello: Code, Text.
	Failed
	// Entries answers a Read: Ledger, Entries.
	Entries
	// Holding answers a List: Flags, First, Last, LAC, Bits.
	Holding
	// Fenced answers a Fence: LAC.
	Fenced
)

// Flags are the options of a request.
type Flags uint8

// The flags, named for the fields of bookiewire.Add and bookiewire.Read.
const (
	FlagRecovery Flags = 1 << iota
	FlagReserve
	FlagFence
)

// If returns f if on is true, and otherwise no flag.
func (f Flags) If(on bool) Flags {
	if on {
		return f
	}
	return 0
}

// Message is any message. Its Kind says which fields count.
type Message struct {
	Kind  Kind
	Flags Flags
	Lane  uint8
	Code  Code
	Count uint32
	// ID is a request's number on its connection, from 1. A reply repeats it.
	ID                              uint64
	Ledger, First, Last, LAC, Limit int64
	Entries                         []bookiewire.Entry
	// Bits has bit i%8 of byte i/8 set if entry First+i is held.
	Bits                  []byte
	Cluster, Bookie, Text string
}

const (
	// messageHead is the kind and the id.
	messageHead = 9
	// AddOverhead is what an add takes besides its entries.
	AddOverhead = messageHead + 1 + 8 + 4
	// EntryOverhead is what an entry takes besides its payload.
	EntryOverhead = entrycodec.Overhead
)

// Fit returns how many of the first entries take at most limit bytes, and the
// bytes that they take. The first entry always fits.
func Fit(entries []bookiewire.Entry, limit int) (n, size int) {
	for ; n < len(entries); n++ {
		next := size + EntryOverhead + len(entries[n].Payload)
		if n > 0 && next > limit {
			break
		}
		size = next
	}
	return n, size
}

// appendFields appends all of a message but its entries, which come last.
func (m *Message) appendFields(b []byte) []byte {
	b = binary.BigEndian.AppendUint64(append(b, byte(m.Kind)), m.ID)
	switch m.Kind {
	case Hello:
		b = appendBytes(appendBytes(append(b, m.Lane), m.Cluster), m.Bookie)
	case Welcome:
		b = appendInts(b, m.Limit)
	case Add:
		b = appendInts(append(b, byte(m.Flags)), m.Ledger)
		b = binary.BigEndian.AppendUint32(b, uint32(len(m.Entries)))
	case Read:
		b = appendInts(append(b, byte(m.Flags)), m.Ledger, m.First, m.Last, m.Limit)
	case List:
		b = appendInts(b, m.Ledger, m.First, m.Last)
	case Fence, Delete:
		b = appendInts(b, m.Ledger)
	case Done:
		b = binary.BigEndian.AppendUint32(b, m.Count)
	case Failed:
		b = appendBytes(append(b, byte(m.Code)), m.Text)
	case Entries:
		b = binary.BigEndian.AppendUint32(appendInts(b, m.Ledger), uint32(len(m.Entries)))
	case Holding:
		b = appendBytes(appendInts(append(b, byte(m.Flags)), m.First, m.Last, m.LAC), m.Bits)
	case Fenced:
		b = appendInts(b, m.LAC)
	}
	return b
}

func appendInts(b []byte, values ...int64) []byte {
	for _, v := range values {
		b = binary.BigEndian.AppendUint64(b, uint64(v))
	}
	return b
}

func appendBytes[T string | []byte](b []byte, v T) []byte {
	return append(binary.BigEndian.AppendUint32(b, uint32(len(v))), v...)
}
