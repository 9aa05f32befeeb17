package entrylog

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"geminga/internal/base/vfs"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/bookie/entrycodec"
)

// Read returns the intact entries of runs that lie end to end in one log. If
// any may be missing it also returns an error, which matches
// bookiewire.ErrDamaged.
func (s *Store) Read(runs []Run) (entries []bookiewire.Entry, err error) {
	first, last := runs[0], runs[len(runs)-1]
	buf := make([]byte, last.Offset+last.Size-first.Offset)
	err = s.with(first.Log, vfs.ReadOnly, func(f vfs.File, path string) error {
		// What a short read leaves zero fails its checksum.
		_, err := f.ReadAt(buf, first.Offset)
		if errors.Is(err, io.EOF) {
			err = nil
		}
		entries = make([]bookiewire.Entry, 0, mostEntries(runs))
		for _, run := range runs {
			var intact bool
			entries, intact = s.decode(entries, run, buf[run.Offset-first.Offset:][:run.Size])
			if !intact && err == nil {
				err = fmt.Errorf("%s fails its checksum in the record at offset %d", path, run.Offset)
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
	intact = ok && r.kind == kindRun && r.Run == run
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
		entries, next = append(entries, e), e.ID+1
	}
	return entries, intact
}

// Scanned is what Scan found.
type Scanned struct {
	// Size is the offset at which the scan ended.
	Size int64
	Runs []Run
	// State and Marks are the last that were appended, if any.
	State, Marks []byte
	// Damage, if not nil, says why records may be missing.
	Damage error
}

// Scan lists the committed records of a log from an offset on, stepping over
// damage. It leaves the entries in runs for Read to verify.
func (s *Store) Scan(log uint64, from int64) (Scanned, error) {
	sc := scanner{salt: s.salt, log: log}
	err := s.with(log, vfs.Write, func(f vfs.File, path string) error {
		sc.file, sc.path = f, path
		if err := sc.scan(from); err != nil {
			return fmt.Errorf("scan %s: %w", path, err)
		}
		return nil
	})
	return sc.Scanned, err
}

// scanWindow is how much a scan reads at once.
const scanWindow = 16 << 10

type scanner struct {
	Scanned
	file      vfs.File
	path      string
	salt, log uint64

	window      []byte
	windowStart int64
}

func (s *scanner) damaged(offset int64) {
	if s.Damage == nil {
		s.Damage = fmt.Errorf("entry log %s is damaged at offset %d", s.path, offset)
	}
}

// read returns n bytes, with zeros for those past the end of the file.
func (s *scanner) read(offset, n int64) ([]byte, error) {
	buf := make([]byte, n)
	if _, err := s.file.ReadAt(buf, offset); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return buf, nil
}

func (s *scanner) scan(from int64) error {
	head, err := s.read(0, fileHeaderSize)
	if err != nil {
		return err
	}
	size, ok, err := parseFileHeader(head, s.salt, s.log)
	if err != nil {
		return err
	}
	if !ok {
		s.damaged(0)
		if size, err = s.file.Size(); err != nil {
			return err
		}
	}
	if s.Size = max(size, from); size <= from {
		return nil
	}
	// After a kill, the header may exist only in the page cache.
	if err := s.file.Sync(); err != nil {
		return err
	}
	for offset := from; offset < size && err == nil; {
		offset, err = s.step(offset)
	}
	return err
}

// step takes in the record at an offset, and returns where the next may be.
func (s *scanner) step(offset int64) (next int64, err error) {
	if offset+recordHeaderSize > s.windowStart+int64(len(s.window)) {
		s.windowStart = offset
		if s.window, err = s.read(offset, scanWindow); err != nil {
			return 0, err
		}
	}
	buf := s.window[offset-s.windowStart:]
	r, ok := parseRecord(buf, s.salt, s.log, offset)
	if !ok {
		s.damaged(offset)
		if i := bytes.IndexByte(buf[1:], recordMagic[0]); i >= 0 {
			return offset + 1 + int64(i), nil
		}
		return offset + int64(len(buf)), nil
	}
	switch r.kind {
	case kindRun:
		s.Runs = append(s.Runs, r.Run)
	case kindState:
		err = s.readOpaque(r, &s.State)
	case kindMarks:
		err = s.readOpaque(r, &s.Marks)
	case kindPadding:
	default:
		return 0, fmt.Errorf("%w: it has a record of kind %d; run the newer geminga that wrote it", ErrNewerFormat, r.kind)
	}
	return offset + r.Size, err
}

// readOpaque stores a record's body in into, if it is intact.
func (s *scanner) readOpaque(r record, into *[]byte) error {
	body, err := s.read(r.Offset+recordHeaderSize, r.Size-recordHeaderSize)
	if err != nil {
		return err
	}
	if crc32.Checksum(body, castagnoli) == r.bodySum {
		*into = body
	} else {
		s.damaged(r.Offset)
	}
	return nil
}
