package journal

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"geminga/internal/base/vfs"
)

const (
	suffix = ".journal"
	// firstFileSize is all that a start waits for, and all that a journal
	// writes until it is used.
	firstFileSize = 1 << 20
	// fillChunk is small so that a batch never queues behind much filling.
	fillChunk = 256 << 10
	// maxSpares bounds the released files that are kept for reuse.
	maxSpares = 8
)

func fileName(dir string, id uint64) string {
	return filepath.Join(dir, fmt.Sprintf("%016x%s", id, suffix))
}

// listFiles returns the ids of a directory's journal files, rising.
func listFiles(fs vfs.FS, dir string) ([]uint64, error) {
	names, err := fs.List(dir)
	var ids []uint64
	for _, name := range names {
		if hex, ok := strings.CutSuffix(name, suffix); ok {
			if id, err := strconv.ParseUint(hex, 16, 64); err == nil {
				ids = append(ids, id)
			}
		}
	}
	return ids, err
}

// MayOwn reports whether a file could be part of the journal that has a salt.
func MayOwn(fs vfs.FS, path string, salt uint64) (bool, error) {
	if !strings.HasSuffix(path, suffix) {
		return false, nil
	}
	head, err := vfs.ReadStart(fs, path, headerSize)
	return err == nil && (!isHeader(head) || saltOf(head) == salt), err
}

// file is a journal file whose name and size are durable.
type file struct {
	vfs.File
	size int64
}

// pool makes files whose blocks are already written, since syncing over those
// is several times faster than appending.
type pool struct {
	fs  vfs.FS
	dir string

	// turn is held to use the fields below. It is no mutex, since it spans I/O.
	turn chan struct{}
	// ids lists the files on disk, rising. Those below released are spares.
	ids      []uint64
	released uint64
}

// prepare returns file id with at least size bytes, recycling a spare if it can.
func (p *pool) prepare(id uint64, size int64) (*file, error) {
	if err := p.recycle(id); err != nil {
		return nil, err
	}
	f, err := p.fs.Open(fileName(p.dir, id), vfs.Write|vfs.Create|vfs.Direct)
	if err != nil {
		return nil, err
	}
	if size, err = fill(f, size); err == nil {
		err = p.fs.SyncDir(p.dir)
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return &file{File: f, size: size}, nil
}

// recycle lists id, and if it is new renames a spare to it.
func (p *pool) recycle(id uint64) error {
	p.turn <- struct{}{}
	defer func() { <-p.turn }()
	if slices.Contains(p.ids, id) {
		return nil
	}
	if !p.hasSpares(1) {
		p.ids = append(p.ids, id)
		return nil
	}
	if err := p.fs.Rename(fileName(p.dir, p.ids[0]), fileName(p.dir, id)); err != nil {
		return err
	}
	p.ids = append(p.ids[1:], id)
	return nil
}

// discard removes a file that could not be prepared, and that has no batch.
func (p *pool) discard(id uint64) error {
	p.turn <- struct{}{}
	defer func() { <-p.turn }()
	if err := p.fs.Remove(fileName(p.dir, id)); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	p.ids = slices.DeleteFunc(p.ids, func(other uint64) bool { return other == id })
	return nil
}

func (p *pool) hasSpares(n int) bool { return len(p.ids) >= n && p.ids[n-1] < p.released }

// release makes spares of the files below id, and removes the surplus.
func (p *pool) release(id uint64) error {
	p.turn <- struct{}{}
	defer func() { <-p.turn }()
	p.released = id
	for p.hasSpares(maxSpares + 1) {
		if err := p.fs.Remove(fileName(p.dir, p.ids[0])); err != nil {
			return err
		}
		p.ids = p.ids[1:]
	}
	return nil
}

// fill durably extends f with zeros to at least want bytes, and returns its size.
func fill(f vfs.File, want int64) (int64, error) {
	size, err := f.Size()
	if err != nil {
		return 0, err
	}
	var zeros []byte
	for size < want {
		if zeros == nil {
			zeros = vfs.AlignedBuffer(int(min(fillChunk, want)))
		}
		size &^= vfs.BlockSize - 1 // No batch ends inside a block.
		n := min(int64(len(zeros)), want-size)
		if _, err := f.WriteAt(zeros[:n], size); err != nil {
			return 0, err
		}
		size += n
	}
	return size, f.Sync()
}
