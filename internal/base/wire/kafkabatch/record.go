package kafkabatch

import (
	"encoding/binary"
	"fmt"
	"iter"
)

// Record is one record of a batch. A nil key or value is null, which differs from empty.
type Record struct {
	// OffsetDelta counts from the batch's base offset.
	OffsetDelta int
	// Timestamp is in Unix milliseconds, or None.
	Timestamp  int64
	Key, Value []byte
	Headers    Headers
}

// Headers are a record's headers, in order. A name may repeat, and a nil value is null.
type Headers struct {
	count   int
	encoded []byte
}

// Len is the number of headers.
func (h Headers) Len() int { return h.count }

// All yields each name with its value.
func (h Headers) All() iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		r := reader{data: h.encoded}
		for range h.count {
			if !yield(r.bytes(), r.bytes()) {
				return
			}
		}
	}
}

// Add appends a header.
func (h *Headers) Add(name string, value []byte) {
	h.encoded = appendBytes(append(binary.AppendVarint(h.encoded, int64(len(name))), name...), value)
	h.count++
}

// Reset empties headers that Add has built, and keeps their memory.
func (h *Headers) Reset() { h.count, h.encoded = 0, h.encoded[:0] }

// Records visits the records in order, until visit fails. Their bytes last only for
// the visit, which must neither wait for anything nor open another batch.
func (b Batch) Records(visit func(Record) error) error {
	_, err := b.walk(visit)
	return err
}

// walk also returns how many bytes it had to look at or decompress.
func (b Batch) walk(visit func(Record) error) (plainBytes int, err error) {
	plain := []byte(b[HeaderSize:])
	if b.Codec() != Uncompressed {
		d := openDecoder()
		defer d.close()
		if plain, err = d.decompress(b.Codec(), plain); err != nil {
			return len(plain), err
		}
	}
	records, baseTimestamp, before := reader{data: plain}, b.int64(atBaseTimestamp), -1
	for i := range b.Count() {
		var record Record
		if !record.decode(records.bytes(), baseTimestamp) {
			return len(plain), fmt.Errorf("%w: record %d of %d is missing, or its lengths do not add up", ErrInvalid, i, b.Count())
		}
		if record.OffsetDelta <= before || record.OffsetDelta >= b.Span() {
			return len(plain), fmt.Errorf("%w: record %d has the offset delta %d; they must rise by one from 0", ErrInvalid, i, record.OffsetDelta)
		}
		before = record.OffsetDelta
		if err := visit(record); err != nil {
			return len(plain), err
		}
	}
	if len(records.rest()) > 0 {
		return len(plain), fmt.Errorf("%w: %d bytes follow the %d records that it claims", ErrInvalid, len(records.rest()), b.Count())
	}
	return len(plain), nil
}

// decode reads what follows a record's length, and reports whether that is well formed.
func (rec *Record) decode(body []byte, baseTimestamp int64) bool {
	if len(body) == 0 {
		return false
	}
	r := reader{data: body[1:]} // Its attributes are unused.
	rec.Timestamp = baseTimestamp + r.varlong()
	rec.OffsetDelta = r.varint()
	rec.Key = r.bytes()
	rec.Value = r.bytes()
	rec.Headers.count = r.varint()
	rec.Headers.encoded = r.rest()
	for i := 0; i < rec.Headers.count && !r.failed; i++ {
		if r.bytes() == nil {
			return false
		}
		r.bytes()
	}
	return !r.failed && rec.Headers.count >= 0 && len(r.rest()) == 0
}

func (rec *Record) append(dst []byte, baseTimestamp int64) []byte {
	var room [1 + 2*binary.MaxVarintLen64]byte
	front := binary.AppendVarint(binary.AppendVarint(room[:1], rec.Timestamp-baseTimestamp), int64(rec.OffsetDelta))
	size := len(front) + bytesSize(rec.Key) + bytesSize(rec.Value) + varintSize(rec.Headers.count) + len(rec.Headers.encoded)
	dst = append(binary.AppendVarint(dst, int64(size)), front...)
	dst = appendBytes(appendBytes(dst, rec.Key), rec.Value)
	return append(binary.AppendVarint(dst, int64(rec.Headers.count)), rec.Headers.encoded...)
}

func varintSize(n int) int {
	var room [binary.MaxVarintLen64]byte
	return binary.PutVarint(room[:], int64(n))
}

func bytesSize(b []byte) int { return varintSize(len(b)) + len(b) }

func appendBytes(dst, b []byte) []byte {
	if b == nil {
		return binary.AppendVarint(dst, -1)
	}
	return append(binary.AppendVarint(dst, int64(len(b))), b...)
}

// reader yields zeros once it has failed. It moves an index, since storing a slice
// through a pointer costs a write barrier.
type reader struct {
	data   []byte
	at     int
	failed bool
}

func (r *reader) rest() []byte { return r.data[r.at:] }

func (r *reader) fail() { r.at, r.failed = len(r.data), true }

// number reads a varint of at most so many bytes.
func (r *reader) number(most int) int64 {
	if at := r.at; at+1 < len(r.data) { // Nearly all have one byte or two.
		n := int64(r.data[at])
		if n < 0x80 {
			r.at++
			return n>>1 ^ -(n & 1)
		}
		if high := int64(r.data[at+1]); high < 0x80 {
			r.at, n = at+2, n&0x7f|high<<7
			return n>>1 ^ -(n & 1)
		}
	}
	n, size := binary.Varint(r.rest())
	if size <= 0 || size > most || most == binary.MaxVarintLen32 && n != int64(int32(n)) {
		r.fail()
		return 0
	}
	r.at += size
	return n
}

func (r *reader) varlong() int64 { return r.number(binary.MaxVarintLen64) }

// varint refuses a longer form than clients would read.
func (r *reader) varint() int { return int(r.number(binary.MaxVarintLen32)) }

func (r *reader) bytes() []byte { return r.take(r.varint()) }

// take returns nil for a size of -1.
func (r *reader) take(size int) []byte {
	if size < -1 || size > len(r.data)-r.at {
		r.fail()
	}
	if r.failed || size == -1 {
		return nil
	}
	r.at += size
	return r.data[r.at-size : r.at : r.at]
}
