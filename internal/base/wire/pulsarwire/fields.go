package pulsarwire

import (
	"encoding/binary"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
)

// fields walks the fields of one protobuf message. The first error ends the
// walk, so a decoder checks once, by calling finish.
//
// It is stricter than protobuf requires, in order to accept only what every
// client's parser does: no groups, no padded tags or lengths, and no known
// field of an unexpected wire type.
type fields struct {
	rest []byte
	seen uint64 // Bit n is set once field n has been met.
	err  error

	// The current field.
	num   protowire.Number
	typ   protowire.Type
	value uint64
	data  []byte
}

// next moves to the next field and reports whether there is one.
func (f *fields) next() bool {
	if len(f.rest) == 0 || f.err != nil {
		return false
	}
	tag := f.takeVarint(binary.MaxVarintLen32)
	f.num, f.typ = protowire.DecodeTag(tag)
	if !f.num.IsValid() {
		f.fail("has an invalid tag")
		return false
	}
	switch f.typ {
	case protowire.VarintType:
		f.value = f.takeVarint(binary.MaxVarintLen64)
	case protowire.BytesType:
		f.data = f.take(f.takeVarint(binary.MaxVarintLen32))
	case protowire.Fixed32Type:
		f.take(4)
	case protowire.Fixed64Type:
		f.take(8)
	default:
		f.fail("has an unsupported wire type")
	}
	f.seen |= 1 << uint(f.num)
	return f.err == nil
}

func (f *fields) takeVarint(maxLen int) uint64 {
	if len(f.rest) > 0 && f.rest[0] < 0x80 {
		v := f.rest[0]
		f.rest = f.rest[1:]
		return uint64(v)
	}
	v, n := protowire.ConsumeVarint(f.rest)
	if n < 0 || n > maxLen {
		f.fail("is at a truncated or overlong number")
		return 0
	}
	f.rest = f.rest[n:]
	return v
}

func (f *fields) take(n uint64) []byte {
	if n > uint64(len(f.rest)) {
		f.fail("runs past the end")
		return nil
	}
	data := f.rest[:n:n]
	f.rest = f.rest[n:]
	return data
}

// varint returns the current field, which must be a number.
func (f *fields) varint() uint64 {
	if f.typ != protowire.VarintType {
		f.fail("should be a number")
	}
	return f.value
}

// bytes returns the current field, which must be length-delimited.
func (f *fields) bytes() []byte {
	if f.typ != protowire.BytesType {
		f.fail("should be length-delimited")
		return nil
	}
	return f.data
}

// eachVarint visits the numbers in the current field, packed or not.
func (f *fields) eachVarint(visit func(uint64)) {
	if f.typ != protowire.BytesType {
		visit(f.varint())
		return
	}
	for packed := f.data; len(packed) > 0; {
		v, n := protowire.ConsumeVarint(packed)
		if n < 0 {
			f.fail("holds a truncated or overlong number")
			return
		}
		visit(v)
		packed = packed[n:]
	}
}

// has reports whether a field, numbered below 64, has been met.
func (f *fields) has(num protowire.Number) bool {
	return f.seen&(1<<uint(num)) != 0
}

func (f *fields) fail(problem string) {
	if f.err == nil {
		f.err = fmt.Errorf("field %d %s", f.num, problem)
	}
}

// finish returns the error that ended the walk, or one for a missing field.
func (f *fields) finish(message string, required ...protowire.Number) error {
	if f.err != nil {
		return fmt.Errorf("%w: %s: %w", ErrMalformed, message, f.err)
	}
	for _, num := range required {
		if !f.has(num) {
			return fmt.Errorf("%w: %s lacks required field %d", ErrMalformed, message, num)
		}
	}
	return nil
}
