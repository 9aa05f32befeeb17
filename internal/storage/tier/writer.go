package tier

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

var errFinished = errors.New("the object is finished")

// Writer writes an object as a stream, a block at a time. After an error, every call fails.
type Writer struct {
	out     io.Writer
	summary Summary // Its Size is what has been written.
	seed    uint32
	target  int
	err     error

	// block is room for a head, and then the entries that are not yet written.
	block       []byte
	first, next int64 // Its first id, and the id after its last.
	index       []byte
}

// NewWriter starts an object. It writes nothing until a block is full, or Finish.
func NewWriter(out io.Writer, h Header) *Writer {
	w := &Writer{
		out: out, summary: Summary{Header: h, Last: h.First - 1}, seed: h.seed(),
		target: blockTarget, block: make([]byte, headSize),
	}
	if !h.valid() {
		w.err = fmt.Errorf("no object can hold %v", h)
	}
	return w
}

// Add copies in the next entry, whose id must follow the last entry or gap.
func (w *Writer) Add(id int64, payload []byte) error {
	switch {
	case w.err != nil:
		return w.err
	case id != w.summary.Last+1 || id > maxID:
		return w.fail(fmt.Errorf("entry %d of ledger %d came where %d was due", id, w.summary.Ledger, w.summary.Last+1))
	case len(payload) > MaxPayload:
		return w.fail(fmt.Errorf("entry %d of ledger %d has %d bytes, and the limit is %d", id, w.summary.Ledger, len(payload), MaxPayload))
	}
	if len(w.block) == headSize {
		w.first, w.next = id, id
	}
	w.block = binary.AppendUvarint(w.block, uint64(id-w.next))
	w.block = binary.AppendUvarint(w.block, uint64(len(payload)))
	w.block = append(w.block, payload...)
	w.next, w.summary.Last = id+1, id
	w.summary.Entries++
	w.summary.Bytes += int64(len(payload))
	if len(w.block)-headSize >= w.target {
		w.flush()
	}
	return w.err
}

// Skip records that the next entries, up to and with through, are lost, and that their loss was accepted.
func (w *Writer) Skip(through int64) error {
	if w.err != nil {
		return w.err
	}
	if through <= w.summary.Last || through > maxID {
		return w.fail(fmt.Errorf("a gap up to entry %d of ledger %d came where %d was due", through, w.summary.Ledger, w.summary.Last+1))
	}
	w.summary.Last = through
	return nil
}

// Finish writes the rest of the object.
func (w *Writer) Finish() (Summary, error) {
	w.flush()
	w.write(make([]byte, headSize))
	w.write(appendFooter(w.index, &w.summary, len(w.index)/headSize, sum64(0, w.index)))
	if w.err != nil {
		return Summary{}, w.err
	}
	w.err = errFinished
	return w.summary, nil
}

func (w *Writer) fail(err error) error {
	if w.err == nil {
		w.err = err
	}
	return w.err
}

func (w *Writer) flush() {
	if w.summary.Size == 0 {
		w.write(w.summary.append(nil))
	}
	body := w.block[headSize:]
	if len(body) == 0 {
		return
	}
	if len(w.index) == maxBlocks*headSize {
		_ = w.fail(fmt.Errorf("ledger %d does not fit the %d blocks of an object", w.summary.Ledger, maxBlocks))
		return
	}
	h := head{length: uint32(len(body)), first: w.first}
	h.sum = h.checksum(w.seed, w.summary.Size, body)
	w.index = h.append(w.index)
	h.append(w.block[:0])
	w.write(w.block)
	w.block = w.block[:headSize]
}

func (w *Writer) write(b []byte) {
	if w.err == nil {
		_, w.err = w.out.Write(b)
		w.summary.Size += int64(len(b))
	}
}
