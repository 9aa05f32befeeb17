package avro

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strconv"

	"geminga/internal/topics/schema/jsontext"
)

var errShort = errors.New("it ends too soon")

// WriteJSON writes a datum that is in Avro's binary encoding, until the writer is full.
// A union shows as its value, bytes in Base64, and a logical type as the one beneath it.
func (s *Schema) WriteJSON(w *jsontext.Writer, datum []byte) error {
	d := datumReader{w: w, rest: datum}
	d.value(s.root, 0)
	if d.going() && len(d.rest) > 0 {
		return fmt.Errorf("%d bytes are left over", len(d.rest))
	}
	return d.err
}

// datumReader gives zeros after its first error.
type datumReader struct {
	w    *jsontext.Writer
	rest []byte
	err  error
}

func (d *datumReader) going() bool { return d.err == nil && !d.w.Full() }

func (d *datumReader) fail(err error) {
	if d.err == nil {
		d.err, d.rest = err, nil
	}
}

func (d *datumReader) long() int64 {
	n, size := binary.Varint(d.rest)
	if size <= 0 {
		d.fail(errShort)
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

func (d *datumReader) take(size int64) (taken []byte) {
	if size < 0 || size > int64(len(d.rest)) {
		d.fail(errShort)
		return make([]byte, 8) // Enough for any number.
	}
	taken, d.rest = d.rest[:size], d.rest[size:]
	return taken
}

// choice reads an index among the symbols or the branches of a type.
func (d *datumReader) choice(n *node, choices int) (index int64, ok bool) {
	if index = d.long(); index < 0 || index >= int64(choices) {
		d.fail(fmt.Errorf("%s has no choice %d", n, index))
	}
	return index, d.err == nil
}

func (d *datumReader) value(n *node, depth int) {
	if depth > jsontext.MaxDepth {
		d.fail(jsontext.ErrTooDeep)
		return
	}
	switch w := d.w; n.kind {
	case null:
		w.Raw("null")
	case boolean:
		w.Raw(strconv.FormatBool(d.take(1)[0] != 0))
	case integer, long:
		w.Int(d.long())
	case float:
		w.Float(float64(math.Float32frombits(binary.LittleEndian.Uint32(d.take(4)))), 32)
	case double:
		w.Float(math.Float64frombits(binary.LittleEndian.Uint64(d.take(8))), 64)
	case bytes:
		w.Base64(d.take(d.long()))
	case fixed:
		w.Base64(d.take(n.size))
	case text:
		w.StringBytes(d.take(d.long()))
	case enum:
		if i, ok := d.choice(n, len(n.symbols)); ok {
			w.String(n.symbols[i])
		}
	case union: // No union holds another, so it need not count towards the depth.
		if i, ok := d.choice(n, len(n.branches)); ok {
			d.value(n.branches[i], depth)
		}
	case record:
		w.Raw("{")
		for i := 0; i < len(n.fields) && d.going(); i++ {
			w.Key(n.fields[i].name, i == 0)
			d.value(n.fields[i].typ, depth+1)
		}
		w.Raw("}")
	case array:
		w.Raw("[")
		d.blocks(n, depth)
		w.Raw("]")
	case mapping:
		w.Raw("{")
		d.blocks(n, depth)
		w.Raw("}")
	}
}

// blocks reads an array's or a map's elements. One may take no bytes, so only the writer bounds their count.
func (d *datumReader) blocks(n *node, depth int) {
	for first := true; d.going(); {
		count := d.long()
		if count == 0 {
			return
		}
		if count < 0 { // The block's size follows.
			count = -count
			d.long()
		}
		for ; count > 0 && d.going(); count-- {
			if d.w.Element(first); n.kind == mapping {
				d.w.StringBytes(d.take(d.long()))
				d.w.Raw(":")
			}
			d.value(n.element, depth+1)
			first = false
		}
	}
}
