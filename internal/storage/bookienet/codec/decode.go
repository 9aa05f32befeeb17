package codec

import (
	"encoding/binary"
	"fmt"

	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/bookie/entrycodec"
)

// Frame is a verified body, which yields its messages in order. Their payloads
// and bits are slices of the body, which is never used for anything else.
type Frame struct {
	rest []byte
	// spare is room for the entries not yet decoded: one allocation for them all.
	spare []bookiewire.Entry
	err   error
}

// Next decodes the next message into m. It reports false at the end of the
// frame, or when Err has something to say.
func (f *Frame) Next(m *Message) bool {
	if f.err != nil || len(f.rest) == 0 {
		return false
	}
	*m = Message{Kind: Kind(f.uint8()), ID: f.uint64()}
	switch m.Kind {
	case Hello:
		m.Lane, m.Cluster, m.Bookie = f.uint8(), string(f.bytes()), string(f.bytes())
	case Welcome:
		m.Limit = f.int64()
	case Add:
		m.Flags, m.Ledger = f.flags(FlagRecovery|FlagReserve), f.int64()
		m.Entries = f.entries(m.Ledger)
	case Read:
		m.Flags, m.Ledger, m.First, m.Last, m.Limit = f.flags(FlagFence), f.int64(), f.int64(), f.int64(), f.int64()
	case List:
		m.Ledger, m.First, m.Last = f.int64(), f.int64(), f.int64()
	case Fence, Delete:
		m.Ledger = f.int64()
	case Done:
		m.Count = f.uint32()
	case Failed:
		m.Code, m.Text = Code(f.uint8()), string(f.bytes())
	case Entries:
		m.Ledger = f.int64()
		m.Entries = f.entries(m.Ledger)
	case Holding:
		m.Flags, m.First, m.Last, m.LAC, m.Bits = f.flags(FlagFence), f.int64(), f.int64(), f.int64(), f.bytes()
		if m.First < 0 || len(m.Bits) > bookiewire.MaxListSpan/8 {
			f.fail("a list of entries is out of range")
		}
	case Fenced:
		m.LAC = f.int64()
	default:
		f.fail(fmt.Sprintf("a message is of the unknown kind %d", m.Kind))
	}
	return f.err == nil
}

// Err returns what stopped Next before the end of the frame.
func (f *Frame) Err() error { return f.err }

func (f *Frame) fail(why string) {
	if f.err == nil {
		f.err = fmt.Errorf("%w: %s", ErrGarbled, why)
	}
	f.rest = nil
}

// take returns the next n bytes, or after failing the frame, eight zeros.
func (f *Frame) take(n uint32) []byte {
	if uint64(n) > uint64(len(f.rest)) {
		f.fail("a message runs past the end of its frame")
		return make([]byte, 8)
	}
	b := f.rest[:n:n]
	f.rest = f.rest[n:]
	return b
}

func (f *Frame) uint8() uint8   { return f.take(1)[0] }
func (f *Frame) uint32() uint32 { return binary.BigEndian.Uint32(f.take(4)) }
func (f *Frame) uint64() uint64 { return binary.BigEndian.Uint64(f.take(8)) }
func (f *Frame) int64() int64   { return int64(f.uint64()) }
func (f *Frame) bytes() []byte  { return f.take(f.uint32()) }

// flags refuses what it does not know, since a flag changes what a reply means.
func (f *Frame) flags(known Flags) Flags {
	flags := Flags(f.uint8())
	if flags&^known != 0 {
		f.fail(fmt.Sprintf("a request has the unknown flags %#x", uint8(flags&^known)))
	}
	return flags
}

func (f *Frame) entries(ledger int64) []bookiewire.Entry {
	n := f.uint32()
	if uint64(n) > uint64(len(f.spare)) {
		f.fail("a frame has more entries than its header says")
		return nil
	}
	entries := f.spare[:n:n]
	f.spare = f.spare[n:]
	for i := range entries {
		var ok bool
		if entries[i], f.rest, ok = entrycodec.Next(f.rest, ledger); !ok {
			f.fail("an entry runs past the end of its frame")
			return nil
		}
	}
	return entries
}
