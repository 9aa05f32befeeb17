package entrylog

import (
	"bytes"
	"errors"
	"reflect"
	"syscall"
	"testing"

	"geminga/internal/base/vfs"
	"geminga/internal/base/wire/bookiewire"
)

// badSectorFS cannot read one offset of any file. As on Linux, a direct read that
// covers it gives nothing, and any other gives the blocks before it.
type badSectorFS struct {
	vfs.FS
	at int64
}

type badSectorFile struct {
	vfs.File
	at     int64
	direct bool
}

func (s badSectorFS) Open(name string, mode vfs.Mode) (vfs.File, error) {
	f, err := s.FS.Open(name, mode)
	if err != nil {
		return nil, err
	}
	return badSectorFile{f, s.at, mode&vfs.Direct != 0}, nil
}

func (f badSectorFile) ReadAt(p []byte, off int64) (int, error) {
	switch {
	case f.at < off || f.at >= off+int64(len(p)):
		return f.File.ReadAt(p, off)
	case f.direct:
		return 0, syscall.EIO
	}
	n, err := f.File.ReadAt(p[:max(0, f.at&^(vfs.BlockSize-1)-off)], off)
	return n, errors.Join(err, syscall.EIO)
}

func TestABadSectorSparesTheRunsBeforeIt(t *testing.T) {
	store := storeOf(t, nil)
	w, err := store.Create(testDir, testLog)
	if err != nil {
		t.Fatal(err)
	}
	entries, runs := make([]bookiewire.Entry, 8), make([]Run, 8)
	for i := range entries {
		entries[i] = bookiewire.Entry{Ledger: 1, ID: int64(i), Payload: bytes.Repeat([]byte{byte(i + 1)}, 60_001)}
		entries[i].Seal()
		runs[i], _ = w.AppendRun(entries[i : i+1])
	}
	if err := errors.Join(w.Commit(), w.Close()); err != nil {
		t.Fatal(err)
	}
	const bad = 6
	store.fs = badSectorFS{store.fs, runs[bad].Offset + runs[bad].Size/2}
	for _, read := range []string{"first", "second"} {
		got, err := store.Read(runs)
		if !reflect.DeepEqual(got, entries[:bad]) || !errors.Is(err, bookiewire.ErrDamaged) || !Lasting(err) {
			t.Errorf("the %s read gave %d entries and %v, want %d and damage", read, len(got), err, bad)
		}
	}
}
