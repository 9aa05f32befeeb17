package codec

import (
	"errors"
	"fmt"
	"math/bits"
	"strings"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"geminga/internal/base/wire/bookiewire"
)

// Code is the kind of an error.
type Code uint8

// kinds is indexed by Code. An error of several kinds takes the first, so
// "absent" comes last.
var kinds = [...]error{
	1: bookiewire.ErrFull,
	2: bookiewire.ErrUnavailable,
	3: bookiewire.ErrDamaged,
	4: bookiewire.ErrFenced,
	5: bookiewire.ErrAbsent,
}

const maxErrorText = 1 << 10

// Kind returns the error of bookiewire that c stands for. For a code that it
// does not know, that is ErrUnavailable.
func (c Code) Kind() error {
	if c == 0 || int(c) >= len(kinds) {
		return bookiewire.ErrUnavailable
	}
	return kinds[c]
}

// Failure returns the message that reports err, which is not nil.
func Failure(id uint64, err error) Message {
	m := Message{Kind: Failed, ID: id, Text: err.Error()}
	if len(m.Text) > maxErrorText {
		m.Text = strings.ToValidUTF8(m.Text[:maxErrorText], "")
	}
	for code := 1; code < len(kinds) && m.Code == 0; code++ {
		if errors.Is(err, kinds[code]) {
			m.Code = Code(code)
		}
	}
	return m
}

// HoldingMessage returns the message that reports held.
func HoldingMessage(held bookiewire.Holding) (Message, error) {
	m := Message{Kind: Holding, Flags: FlagFence.If(held.Fenced), Last: held.Last, LAC: held.LAC}
	if held.Entries.IsEmpty() {
		return m, nil
	}
	first, last := held.Entries.Minimum(), held.Entries.Maximum()
	if last-first >= bookiewire.MaxListSpan {
		return m, fmt.Errorf("entries %d to %d are too many for one list; ask for at most %d at a time",
			first, last, bookiewire.MaxListSpan)
	}
	m.First, m.Bits = int64(first), make([]byte, (last-first)/8+1)
	for ids := held.Entries.Iterator(); ids.HasNext(); {
		i := ids.Next() - first
		m.Bits[i/8] |= 1 << (i % 8)
	}
	return m, nil
}

// Holding returns what a message of kind Holding reports.
func (m *Message) Holding() bookiewire.Holding {
	ids := roaring64.New()
	for i, b := range m.Bits {
		for ; b != 0; b &= b - 1 {
			ids.Add(uint64(m.First) + uint64(8*i+bits.TrailingZeros8(b)))
		}
	}
	return bookiewire.Holding{Entries: ids, Last: m.Last, LAC: m.LAC, Fenced: m.Flags&FlagFence != 0}
}
