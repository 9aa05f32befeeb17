// Package vfs is the file system as storage code sees it, so that tests can
// put in its place one that loses power.
//
// Invariants:
//   - A file's bytes and size are durable only after its Sync.
//   - A created, renamed or removed name is durable only after SyncDir.
package vfs

import (
	"errors"
	"io"
	"syscall"
	"unsafe"
)

// BlockSize is the alignment that Direct files need.
const BlockSize = 4096

var (
	// ErrLocked means that someone else holds a directory's lock.
	ErrLocked = errors.New("locked by another process")
	// ErrNoSpace matches the error of a full disk.
	ErrNoSpace error = syscall.ENOSPC
)

// Mode says how to open a file. Modes combine with |.
type Mode uint8

// ReadOnly opens an existing file for reading.
const ReadOnly Mode = 0

const (
	// Write allows writing as well as reading.
	Write Mode = 1 << iota
	// Create makes the file if it does not exist. It never truncates.
	Create
	// Direct bypasses the page cache where the system can. Offsets and lengths
	// must be multiples of BlockSize, and buffers come from AlignedBuffer.
	Direct
)

// FS is a file system. A missing name gives an error that matches
// fs.ErrNotExist.
type FS interface {
	Open(name string, mode Mode) (File, error)
	// Rename atomically moves a file within its directory, replacing any other.
	Rename(from, to string) error
	Remove(name string) error
	// MkdirAll durably creates a directory and its parents.
	MkdirAll(dir string) error
	// List returns the names in a directory, sorted.
	List(dir string) ([]string, error)
	SyncDir(dir string) error
	// Lock takes an existing directory for this process, writing nothing, or
	// fails at once with ErrLocked.
	Lock(dir string) (io.Closer, error)
	// Space describes the disk that holds dir.
	Space(dir string) (Space, error)
	// Usage adds up the sizes of the files in and beneath dir.
	Usage(dir string) (int64, error)
}

// File is an open file.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	// Sync makes earlier writes durable. If it fails they may be lost, even
	// though they can still be read and a later Sync succeeds.
	Sync() error
	Size() (int64, error)
	// Truncate cuts the file short, which may or may not be durable.
	Truncate(size int64) error
}

// Space is a disk's bytes in use, and those this process could still write.
type Space struct {
	Used, Free int64
	// Device is the same for directories that share the disk.
	Device uint64
}

// Total is the size of the disk, as far as this process can use it.
func (s Space) Total() int64 { return s.Used + s.Free }

// AlignUp rounds n up to a multiple of BlockSize.
func AlignUp[T int | int64](n T) T { return (n + BlockSize - 1) &^ (BlockSize - 1) }

// AlignedBuffer returns n zero bytes that start on a block boundary in memory.
func AlignedBuffer(n int) []byte {
	buf := make([]byte, n+BlockSize)
	skip := int(-uintptr(unsafe.Pointer(&buf[0])) & (BlockSize - 1))
	return buf[skip : skip+n : skip+n]
}

// ReadFile returns all of a file.
func ReadFile(fs FS, name string) (data []byte, err error) {
	f, err := fs.Open(name, ReadOnly)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	size, err := f.Size()
	if err != nil || size == 0 {
		return nil, err
	}
	data = make([]byte, size)
	_, err = f.ReadAt(data, 0)
	return data, err
}

// ReadStart returns the first n bytes of a file, with zeros for those it lacks.
func ReadStart(fs FS, name string, n int) ([]byte, error) {
	f, err := fs.Open(name, ReadOnly)
	if err != nil {
		return nil, err
	}
	data := make([]byte, n)
	if _, err = f.ReadAt(data, 0); errors.Is(err, io.EOF) {
		err = nil
	}
	return data, errors.Join(err, f.Close())
}
