package kafka

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"reflect"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// kmsg believes any count up to the bytes that are left, and an element may take a
// hundred times its bytes in memory. So the two requests that may be large have their
// counts checked first, and others of some size are decoded one at a time, and counted then.

const (
	maxClientIDBytes = 256
	// maxElements limits the topics, partitions, members and such of one request.
	maxElements = 200_000
	// maxProduceElements is lower, since each keeps some 400 bytes until the client has read its reply.
	maxProduceElements = 1 << 15
	// smallRequestBytes can do no harm, whatever they claim.
	smallRequestBytes = 8 << 10
	preambleBytes     = 8
)

var (
	errTooManyElements = fmt.Errorf("%w: a request may name at most %d topics, partitions or other things", errViolation, maxElements)
	errTooManyBatches  = fmt.Errorf("%w: a Produce may name at most %d topics and partitions; send smaller requests", errViolation, maxProduceElements)
)

func readPreamble(frame []byte) (key, version int16, correlation int32, ok bool) {
	if len(frame) < preambleBytes {
		return 0, 0, 0, false
	}
	return int16(binary.BigEndian.Uint16(frame)), int16(binary.BigEndian.Uint16(frame[2:])), int32(binary.BigEndian.Uint32(frame[4:])), true
}

// decode reads the rest of a request's header into r, and returns its body.
func (c *conn) decode(r *request, frame []byte) (kmsg.Request, error) {
	req := kmsg.RequestForKey(r.key)
	req.SetVersion(r.version)
	r.flexible = req.IsFlexible()
	w := walker{Reader: kbin.Reader{Src: frame[preambleBytes:]}}
	id := w.Span(max(int(w.Int16()), 0))
	if id = id[:min(len(id), maxClientIDBytes)]; string(id) != c.clientID {
		c.clientID = string(id)
	}
	r.clientID, w.flexible = c.clientID, r.flexible
	w.tags()
	body, small := w.Src, len(frame) <= smallRequestBytes
	malformed := func() error {
		return fmt.Errorf("%w: version %d of %s does not hold what its lengths and counts say", errViolation, r.version, kmsg.NameForKey(r.key))
	}
	walked := !small && w.walk(kmsg.Key(r.key), r.version)
	switch {
	case r.key == int16(kmsg.Produce) && w.elements > maxProduceElements:
		return nil, errTooManyBatches
	case w.elements > maxElements:
		return nil, errTooManyElements
	case !w.Ok():
		return nil, malformed()
	case r.key != int16(kmsg.Produce) && r.own == nil:
		body = bytes.Clone(body) // So that its handler may keep what it decodes to.
	}
	if !small && !walked {
		select {
		case c.server.decoding <- struct{}{}:
			defer func() { <-c.server.decoding }()
		case <-c.ctx.Done():
			return nil, c.ctx.Err()
		}
	}
	if req.ReadFrom(body) != nil {
		return nil, malformed()
	}
	if !small && !walked && countElements(reflect.ValueOf(req).Elem()) > maxElements {
		return nil, errTooManyElements
	}
	return req, nil
}

// countElements adds up the lengths of a decoded value's arrays, other than those of bytes.
func countElements(v reflect.Value) (n int) {
	switch {
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			n += countElements(v.Field(i))
		}
	case v.Kind() == reflect.Map: // Unknown tags.
		n = v.Len()
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() != reflect.Uint8:
		for i := 0; i < v.Len() && n <= maxElements; i++ {
			n += 1 + countElements(v.Index(i))
		}
	}
	return n
}

// walker steps over a request, and keeps nothing of it.
type walker struct {
	kbin.Reader
	flexible bool
	elements int
}

// walk reports whether it knows the request.
func (w *walker) walk(key kmsg.Key, version int16) bool {
	switch key {
	case kmsg.Produce:
		if version >= 3 {
			w.text() // The transactional id.
		}
		w.Span(2 + 4) // Acks and the timeout.
		w.array(func() {
			if version >= 13 {
				w.Uuid()
			} else {
				w.text()
			}
			w.array(func() { w.Int32(); w.bytes() })
		})
	case kmsg.SyncGroup:
		w.text()  // The group.
		w.Int32() // Its generation.
		w.text()  // The member.
		if version >= 3 {
			w.text() // Its instance.
		}
		if version >= 5 {
			w.text() // The protocol's type,
			w.text() // and its name.
		}
		w.array(func() { w.text(); w.bytes() })
	default:
		return false
	}
	w.tags()
	return true
}

// length reads one that is plain in versions that are not flexible. Null is 0.
func (w *walker) length(plain func() int) int {
	if w.flexible {
		return max(int(w.Uvarint())-1, 0)
	}
	return max(plain(), 0)
}

func (w *walker) text()  { w.Span(w.length(func() int { return int(w.Int16()) })) }
func (w *walker) bytes() { w.Span(w.length(func() int { return int(w.Int32()) })) }

func (w *walker) array(element func()) {
	w.repeat(w.length(func() int { return int(w.Int32()) }), func() { element(); w.tags() })
}

func (w *walker) tags() {
	if w.flexible {
		w.repeat(int(w.Uvarint()), func() { w.Uvarint(); w.Span(int(w.Uvarint())) })
	}
}

func (w *walker) repeat(n int, step func()) {
	for w.elements += n; n > 0 && w.Ok() && w.elements <= maxElements; n-- {
		step()
	}
}
