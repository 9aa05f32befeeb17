package entrylog

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"syscall"

	"geminga/internal/base/vfs"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/bookie/entrycodec"
)

var errChecksum = errors.New("fails its checksum")

// Lasting reports whether an error of Read or Check says something of the log,
// and not only of this process at this moment.
func Lasting(err error) bool {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno != syscall.EMFILE && errno != syscall.ENFILE && errno != syscall.ENOMEM
	}
	return errors.Is(err, errChecksum) || errors.Is(err, fs.ErrNotExist)
}

// Read returns the intact entries of runs that lie end to end in one log. If
// any may be missing it also returns an error, which matches
// bookiewire.ErrDamaged.
func (s *Store) Read(runs []Run) ([]bookiewire.Entry, error) {
	if start, end := extent(runs); end-start >= minDirectRead && !s.recent.note(runs) {
		// A direct read fails as a whole. Only the other kind gives what lies before a bad sector.
		if entries, err := s.read(runs, vfs.Direct); err == nil || errors.Is(err, errChecksum) {
			return entries, err
		}
	}
	return s.read(runs, vfs.ReadOnly)
}

func extent(runs []Run) (start, end int64) {
	last := runs[len(runs)-1]
	return runs[0].Offset, last.Offset + last.Size
}

func (s *Store) read(runs []Run, mode vfs.Mode) (entries []bookiewire.Entry, err error) {
	start, end := extent(runs)
	newBuffer := func(n int) []byte { return make([]byte, n) }
	if mode == vfs.Direct {
		newBuffer = vfs.AlignedBuffer
		start, end = start&^(vfs.BlockSize-1), vfs.AlignUp(end)
	}
	err = s.with(runs[0].Log, mode, func(f vfs.File, path string) error {
		buf := newBuffer(int(end - start))
		// What a short read leaves zero fails its checksum.
		_, err := f.ReadAt(buf, start)
		if errors.Is(err, io.EOF) {
			err = nil
		}
		entries = make([]bookiewire.Entry, 0, mostEntries(runs))
		for _, run := range runs {
			var intact bool
			entries, intact = s.decode(entries, run, buf[run.Offset-start:][:run.Size])
			if !intact && err == nil {
				err = fmt.Errorf("%s %w in the record at offset %d", path, errChecksum, run.Offset)
			}
		}
		return err
	})
	if err != nil {
		err = fmt.Errorf("%w: %w", bookiewire.ErrDamaged, err)
	}
	return entries, err
}

func mostEntries(runs []Run) (n int64) {
	for _, run := range runs {
		n += min(run.Last-run.First+1, run.Size/entrycodec.Overhead)
	}
	return n
}

// decode appends the entries of a run that verify. Each does so by itself,
// ids included, so damage to one spares the others unless it hits a length.
func (s *Store) decode(entries []bookiewire.Entry, run Run, buf []byte) (_ []bookiewire.Entry, intact bool) {
	r, ok := parseRecord(buf, s.salt, run.Log, run.Offset)
	intact = ok && r.Ledger == run.Ledger && r.First == run.First && r.Last == run.Last && r.Size == run.Size
	if intact && r.kind == kindSparseRun {
		end := run.Size - r.gapsSize()
		buf, intact = buf[:end], checksum(buf[end:]) == r.bodySum
	}
	next := run.First
	for buf = buf[recordHeaderSize:]; len(buf) > 0; {
		var e bookiewire.Entry
		if e, buf, ok = entrycodec.Next(buf, run.Ledger); !ok {
			return entries, false
		}
		if e.ID < next || e.ID > run.Last || !e.Intact() {
			intact = false
			continue
		}
		if next = e.ID + 1; run.Holds(e.ID) {
			entries = append(entries, e)
		}
	}
	return entries, intact
}
