package entrylog

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"geminga/internal/base/vfs"
)

const (
	suffix = ".log"
	// newName is a log's name until its header is durable.
	newName = "log.new"
)

// Store is the set of logs in a bookie's ledger directories. It is safe for
// concurrent use.
type Store struct {
	fs   vfs.FS
	salt uint64

	recent recentReads

	mu   sync.Mutex
	dirs map[uint64]string
}

// Open finds the logs in dirs. The salt is a secret that stays the same for
// their life.
func Open(fs vfs.FS, dirs []string, salt uint64) (*Store, error) {
	s := &Store{fs: fs, salt: salt, dirs: map[uint64]string{}}
	for _, dir := range dirs {
		// After a kill, a name may exist only in the page cache.
		if err := fs.SyncDir(dir); err != nil {
			return nil, err
		}
		names, err := fs.List(dir)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			if hex, ok := strings.CutSuffix(name, suffix); ok {
				if id, err := strconv.ParseUint(hex, 16, 64); err == nil {
					s.dirs[id] = dir
				}
			}
		}
	}
	return s, nil
}

// Logs returns the ids of the logs on disk, rising.
func (s *Store) Logs() []uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.dirs))
}

// Has reports whether a log is on disk.
func (s *Store) Has(log uint64) bool {
	_, err := s.path(log)
	return err == nil
}

func fileName(dir string, log uint64) string {
	return filepath.Join(dir, fmt.Sprintf("%016x%s", log, suffix))
}

func (s *Store) path(log uint64) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	dir, ok := s.dirs[log]
	if !ok {
		return "", fmt.Errorf("entry log %s: %w", fileName("", log), fs.ErrNotExist)
	}
	return fileName(dir, log), nil
}

// with runs do on a log's open file.
func (s *Store) with(log uint64, mode vfs.Mode, do func(f vfs.File, path string) error) error {
	path, err := s.path(log)
	if err != nil {
		return err
	}
	f, err := s.fs.Open(path, mode)
	if err != nil {
		return err
	}
	return errors.Join(do(f, path), f.Close())
}

// Remove durably unlinks a log, so that no rebuild meets damage that is gone.
func (s *Store) Remove(log uint64) error {
	path, err := s.path(log)
	if err != nil {
		return err
	}
	s.mu.Lock()
	delete(s.dirs, log)
	s.mu.Unlock()
	if err := s.fs.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return s.fs.SyncDir(filepath.Dir(path))
}

// Abandon closes a writer that found no room, and gives back the space of what
// it had not committed. A log with no commit goes for good, which frees its id.
func (s *Store) Abandon(w *Writer) error {
	if err := errors.Join(w.file.Truncate(w.committed), w.Close()); err != nil || w.committed > Start {
		return err
	}
	return s.Remove(w.log)
}

// MayOwn reports whether a file could be part of the store that has a salt.
func MayOwn(fsys vfs.FS, path string, salt uint64) (bool, error) {
	if name := filepath.Base(path); name != newName && !strings.HasSuffix(name, suffix) {
		return false, nil
	}
	head, err := vfs.ReadStart(fsys, path, fileHeaderSize)
	return err == nil && (!isFileHeader(head) || binary.BigEndian.Uint64(head[4:]) == salt), err
}

// Create starts a log in dir. After ErrNoRoom, the id is still free.
func (s *Store) Create(dir string, log uint64) (*Writer, error) {
	temp := filepath.Join(dir, newName)
	f, err := s.fs.Open(temp, vfs.Write|vfs.Create|vfs.Direct)
	if err != nil {
		return nil, noRoom(err)
	}
	w := &Writer{file: f, salt: s.salt, log: log, written: Start, committed: Start}
	if err := errors.Join(w.writeHeader(), f.Close()); err != nil {
		if cleanup := s.fs.Remove(temp); cleanup != nil {
			return nil, errors.Join(err, cleanup)
		}
		return nil, noRoom(err)
	}
	if err := s.fs.Rename(temp, fileName(dir, log)); err != nil {
		return nil, err
	}
	s.mu.Lock()
	s.dirs[log] = dir
	s.mu.Unlock()
	if err := s.fs.SyncDir(dir); err != nil {
		return nil, err
	}
	if w.file, err = s.fs.Open(fileName(dir, log), vfs.Write|vfs.Direct); err != nil {
		return nil, err
	}
	return w, nil
}
