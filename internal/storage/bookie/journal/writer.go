package journal

import (
	"errors"
	"hash/crc32"
	"time"

	"geminga/internal/base/vfs"
)

// maxBatchSize bounds a batch, and the buffer that is kept between batches.
// A larger record goes alone.
const maxBatchSize = vfs.BulkSize

// smallBatchSize is the most that is written without the bulk buffer, which a
// lightly used journal thus never pays for.
const smallBatchSize = 64 << 10

// growthMargin is left for the file system's own needs, and for other writers.
const growthMargin = 64 << 10

// writer is the state that the journal's goroutine owns.
type writer struct {
	opts Options
	pool *pool
	file *file
	pos  Position
	buf  []byte
	bulk vfs.Bulk
	// unsealed means that the last batch has records.
	unsealed bool
	err      error

	// next delivers the following file, or nil if it could not be made. It is
	// nil itself until that file is asked for.
	next chan *file
	// retryAt is the offset from which a failed file is asked for again.
	retryAt int64
}

// commit writes records in as few batches as it can, and reports each.
func (w *writer) commit(records []Record) {
	for len(records) > 0 {
		n, size := 1, headerSize+records[0].size()
		for ; n < len(records); n++ {
			grown := size + records[n].size()
			if grown > maxBatchSize {
				break
			}
			size = grown
		}
		err := w.err
		switch {
		case err != nil:
		case !w.hasRoom(size):
			err = ErrNoRoom
		default:
			w.err = w.write(records[:n], size)
			err = w.err
		}
		w.opts.Commit(records[:n], w.pos, err)
		records = records[n:]
	}
}

// hasRoom asks the disk before the file grows, since a failed write is final.
func (w *writer) hasRoom(size int) bool {
	if w.pos.Offset+int64(size) <= w.file.size {
		return true
	}
	space, err := w.opts.FS.Space(w.opts.Dir)
	return err != nil || space.Free >= int64(size)+growthMargin
}

// seal writes an empty batch, as proof that the one before it was synced.
func (w *writer) seal() {
	if !w.unsealed || w.err != nil || !w.hasRoom(headerSize) {
		return
	}
	if w.err = w.write(nil, headerSize); w.err != nil {
		w.opts.Commit(nil, w.pos, w.err)
	}
}

func (w *writer) write(records []Record, size int) error {
	buf := w.buffer(vfs.AlignUp(size))
	body := buf[headerSize:headerSize]
	for i := range records {
		body = appendRecord(body, &records[i])
	}
	clear(buf[size:])
	h := header{
		salt: w.opts.Salt, file: w.pos.File, seq: w.pos.Seq, offset: w.pos.Offset,
		nextFileSize: w.file.size, bodySize: len(body), bodySum: crc32.Checksum(body, castagnoli),
	}
	old := w.file
	if next := w.nextFile(int64(len(buf))); next != nil {
		h.last, h.nextFileSize, w.file = true, next.size, next
	}
	h.put(buf)

	start := time.Now()
	_, err := old.WriteAt(buf, h.offset)
	if err == nil {
		err = old.Sync()
	}
	if h.last {
		err = errors.Join(err, old.Close())
	}
	if err != nil {
		return err
	}
	if w.opts.Synced != nil {
		w.opts.Synced(len(buf), time.Since(start))
	}
	w.pos, w.unsealed = h.next(), len(records) > 0
	return nil
}

func (w *writer) buffer(size int) []byte {
	if size > maxBatchSize {
		return vfs.AlignedBuffer(size)
	}
	if size > smallBatchSize {
		w.buf = w.bulk.Bytes()
	} else if size > len(w.buf) {
		w.buf = vfs.AlignedBuffer(min(2*size, smallBatchSize))
	}
	return w.buf[:size]
}

// nextFile returns the file to move to after a batch, if it is time to. It
// never waits: while the next file is not ready, the current one grows.
func (w *writer) nextFile(batchSize int64) *file {
	end := w.pos.Offset + batchSize
	if w.next == nil && end >= max(w.file.size/4, w.retryAt) {
		w.next = make(chan *file, 1)
		go w.prepare(w.pos.File+1, w.next)
	}
	if end+batchSize <= w.file.size {
		return nil
	}
	select {
	case next := <-w.next:
		w.next, w.retryAt = nil, 0
		if next == nil {
			w.retryAt = end + w.opts.FileSize/4
		}
		return next
	default:
		return nil
	}
}

func (w *writer) prepare(id uint64, result chan<- *file) {
	f, err := w.pool.prepare(id, w.opts.FileSize)
	if err != nil {
		w.opts.Logger.Warn("cannot prepare the next journal file; the current one grows meanwhile",
			"error", errors.Join(err, w.pool.discard(id)))
	}
	if errors.Is(err, vfs.ErrNoSpace) && w.opts.DiskFull != nil {
		w.opts.DiskFull()
	}
	result <- f
}

func (w *writer) close() error {
	w.buf = nil
	w.bulk.Release()
	err := w.file.Close()
	if w.next != nil {
		if next := <-w.next; next != nil {
			err = errors.Join(err, next.Close())
		}
	}
	return err
}
