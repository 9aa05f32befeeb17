package bookie

import (
	"path/filepath"
	"slices"
	"sync/atomic"

	"geminga/internal/base/vfs"
)

// meteredFS counts the reads in journal directories, whoever makes them.
type meteredFS struct {
	vfs.FS
	journalDirs []string
	reads       *atomic.Int64
}

func (m meteredFS) Open(name string, mode vfs.Mode) (vfs.File, error) {
	f, err := m.FS.Open(name, mode)
	holdsIt := func(dir string) bool { return filepath.Clean(dir) == filepath.Dir(name) }
	if err != nil || !slices.ContainsFunc(m.journalDirs, holdsIt) {
		return f, err
	}
	return meteredFile{f, m.reads}, nil
}

type meteredFile struct {
	vfs.File
	reads *atomic.Int64
}

func (f meteredFile) ReadAt(p []byte, off int64) (int, error) {
	f.reads.Add(1)
	return f.File.ReadAt(p, off)
}
