package entrylog

import (
	"errors"
	"fmt"

	"geminga/internal/base/vfs"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/bookie/entrycodec"
)

const (
	// maxRunSize bounds what a read of one entry costs. A larger entry is a run
	// of its own.
	maxRunSize = 64 << 10
	// chunkSize is the size of a write. They bypass the page cache and go one
	// at a time, so a journal on the same disk queues behind one at most.
	chunkSize = 512 << 10
)

// Writer appends to one log. Its first error sticks, and Commit returns it.
type Writer struct {
	file    vfs.File
	salt    uint64
	log     uint64
	written int64
	// committed is the size that the header gives.
	committed int64
	buf       []byte
	bulk      vfs.Bulk
	head      [recordHeaderSize]byte
	err       error
}

// Log returns the log's id.
func (w *Writer) Log() uint64 { return w.log }

// Size returns the log's size, committed or not.
func (w *Writer) Size() int64 { return w.written + int64(len(w.buf)) }

// AppendRun appends as many entries as make one run, and returns the others.
// They must be of one ledger, with rising ids.
func (w *Writer) AppendRun(entries []bookiewire.Entry) (run Run, rest []bookiewire.Entry) {
	run = Run{Ledger: entries[0].Ledger, First: entries[0].ID, LAC: bookiewire.NoEntry, Size: recordHeaderSize}
	n := 0
	for ; n < len(entries); n++ {
		e := &entries[n]
		size := run.Size + entrycodec.Overhead + int64(len(e.Payload))
		if n > 0 && (size > maxRunSize-MaxSpan/8 || e.ID-run.First >= MaxSpan) {
			break
		}
		run.Last, run.LAC, run.Size = e.ID, max(run.LAC, e.LAC), size
	}
	r := record{kind: kindRun, Run: run}
	var gaps []byte
	if run.Last-run.First >= int64(n) {
		r.kind, r.Gaps = kindSparseRun, run.Missing(entries[:n])
		gaps = make([]byte, r.gapsSize())
		copy(gaps, r.Gaps)
		r.Size, r.bodySum = r.Size+r.gapsSize(), checksum(gaps)
	}
	run = w.begin(r)
	for i := range entries[:n] {
		w.put(entrycodec.AppendHead(w.head[:0], &entries[i]))
		w.put(entries[i].Payload)
	}
	w.put(gaps)
	return run, entries[n:]
}

// AppendState appends bytes that Scan hands back as Scanned.State.
func (w *Writer) AppendState(state []byte) { w.appendOpaque(kindState, state) }

// AppendMarks appends bytes that Scan hands back as Scanned.Marks.
func (w *Writer) AppendMarks(marks []byte) { w.appendOpaque(kindMarks, marks) }

func (w *Writer) appendOpaque(kind byte, body []byte) {
	size := int64(recordHeaderSize + len(body))
	w.begin(record{kind: kind, Run: Run{Size: size}, bodySum: checksum(body)})
	w.put(body)
}

// Commit makes all that was appended durable. After ErrNoRoom, Store.Abandon
// takes the writer.
func (w *Writer) Commit() error {
	if at := w.Size(); at%vfs.BlockSize != 0 {
		size := vfs.AlignUp(at+recordHeaderSize) - at
		w.begin(record{kind: kindPadding, Run: Run{Size: size}})
		w.put(make([]byte, size-recordHeaderSize))
	}
	w.drain()
	w.dropBuffer()
	if w.err == nil {
		w.err = w.file.Sync()
	}
	if w.err != nil {
		return noRoom(w.err)
	}
	if err := w.writeHeader(); err != nil {
		w.err = err
		return err // Whatever the cause, nobody knows which size the header gives.
	}
	w.committed = w.written
	return nil
}

// ErrNoRoom means that the disk was full, and that each log is exactly as its
// last commit left it.
var ErrNoRoom = errors.New("no room for an entry log")

func noRoom(err error) error {
	if errors.Is(err, vfs.ErrNoSpace) {
		return fmt.Errorf("%w: %w", ErrNoRoom, err)
	}
	return err
}

// Close ends the log at its last commit.
func (w *Writer) Close() error {
	w.dropBuffer()
	return w.file.Close()
}

func (w *Writer) dropBuffer() {
	w.buf = nil
	w.bulk.Release()
}

func (w *Writer) begin(r record) Run {
	r.Log, r.Offset = w.log, w.Size()
	w.put(r.appendTo(w.head[:0], w.salt))
	return r.Run
}

func (w *Writer) put(p []byte) {
	for len(p) > 0 {
		if len(w.buf) == cap(w.buf) {
			w.makeRoom()
		}
		n := min(len(p), cap(w.buf)-len(w.buf))
		w.buf, p = append(w.buf, p[:n]...), p[n:]
	}
}

// makeRoom grows the buffer by steps, so that a small commit allocates little.
func (w *Writer) makeRoom() {
	switch size := max(8*cap(w.buf), 2*vfs.BlockSize); {
	case cap(w.buf) == chunkSize:
		w.drain()
	case size < chunkSize:
		w.buf = append(vfs.AlignedBuffer(size)[:0], w.buf...)
	default:
		w.buf = append(w.bulk.Bytes()[:0:chunkSize], w.buf...)
	}
}

func (w *Writer) drain() {
	if w.err == nil && len(w.buf) > 0 {
		_, w.err = w.file.WriteAt(w.buf, w.written)
	}
	w.written, w.buf = w.Size(), w.buf[:0]
}

// writeHeader changes bytes in one sector only, so it cannot be torn.
func (w *Writer) writeHeader() error {
	block := vfs.AlignedBuffer(vfs.BlockSize)
	putFileHeader(block, w.salt, w.log, w.written)
	if _, err := w.file.WriteAt(block, 0); err != nil {
		return err
	}
	return w.file.Sync()
}
