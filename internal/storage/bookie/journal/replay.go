package journal

import (
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"geminga/internal/base/vfs"
)

// scanWindow is how much of a file replay reads at once.
const scanWindow = 256 << 10

// Replayed is what Replay found.
type Replayed struct {
	// Damage, if not nil, says why synced records may be missing.
	Damage error

	end   Position
	files []uint64
}

// Replay passes apply every intact batch from a mark on, in order, including
// those beyond any damage. The zero mark is the start of a new journal.
// It changes nothing on disk.
//
// A batch is written only once the one before is synced. So a bad batch with
// any header after it was damaged, and one with none is a torn tail.
func Replay(opts Options, mark Position, apply func([]Record) error) (Replayed, error) {
	// After a kill, names and bytes may exist only in the page cache.
	if err := opts.FS.SyncDir(opts.Dir); err != nil {
		return Replayed{}, err
	}
	ids, err := listFiles(opts.FS, opts.Dir)
	if err != nil {
		return Replayed{}, err
	}
	r := replayer{opts: opts, apply: apply, window: make([]byte, scanWindow)}
	r.Replayed = Replayed{end: mark, files: ids}
	if mark.File == 0 {
		if r.end = (Position{File: 1}); len(ids) == 0 {
			return r.Replayed, nil
		}
	}
	for _, id := range ids {
		if id < r.end.File {
			continue
		}
		if err := r.replayFile(id); err != nil {
			return Replayed{}, fmt.Errorf("replay %s: %w", fileName(opts.Dir, id), err)
		}
	}
	if !slices.Contains(ids, r.end.File) {
		r.damaged("is missing")
	}
	return r.Replayed, nil
}

type replayer struct {
	Replayed
	opts  Options
	apply func([]Record) error

	// window holds the bytes of the current file from windowStart to windowEnd.
	window                 []byte
	windowStart, windowEnd int64
}

func (r *replayer) damaged(how string) {
	if r.Damage == nil {
		r.Damage = fmt.Errorf("journal file %s %s", fileName(r.opts.Dir, r.end.File), how)
	}
}

func (r *replayer) replayFile(id uint64) (err error) {
	f, err := r.opts.FS.Open(fileName(r.opts.Dir, id), vfs.Write)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	if err := f.Sync(); err != nil {
		return err
	}
	size, err := f.Size()
	if err != nil {
		return err
	}
	var off int64
	if id == r.end.File {
		off = r.end.Offset
	}
	r.windowStart, r.windowEnd = 0, 0
	for ; off+headerSize <= size && r.end.File <= id; off += vfs.BlockSize {
		ok, err := r.replayBatch(f, id, off, size)
		if err != nil {
			return err
		}
		if ok {
			off = r.end.Offset - vfs.BlockSize
		}
	}
	if r.end.File == id && size < max(r.end.Offset, r.end.FileSize) {
		r.damaged("was cut short")
	}
	return nil
}

// replayBatch applies the batch at off, if there is an intact one.
func (r *replayer) replayBatch(f vfs.File, id uint64, off, size int64) (bool, error) {
	if off+headerSize > r.windowEnd {
		r.windowStart, r.windowEnd = off, min(off+scanWindow, size)
		if _, err := f.ReadAt(r.window[:r.windowEnd-off], off); err != nil {
			return false, err
		}
	}
	block := r.window[off-r.windowStart : r.windowEnd-r.windowStart]
	h, ok, err := parseHeader(block, r.opts.Salt)
	if !ok || h.file != id || h.offset != off {
		return false, err
	}
	if id != r.end.File || off != r.end.Offset || h.seq != r.end.Seq {
		r.damaged(fmt.Sprintf("has lost a synced batch at offset %d", r.end.Offset))
	}
	if off+int64(vfs.AlignUp(headerSize+h.bodySize)) > size {
		return false, nil
	}
	body := make([]byte, h.bodySize) // Entries keep it, so it cannot be the window.
	if n := copy(body, block[headerSize:]); n < len(body) {
		if _, err := f.ReadAt(body[n:], off+int64(headerSize+n)); err != nil {
			return false, err
		}
	}
	if crc32.Checksum(body, castagnoli) != h.bodySum {
		return false, nil
	}
	records, err := parseRecords(body)
	if err != nil {
		return false, err
	}
	r.end = h.next()
	return true, r.apply(records)
}
