package memfs

import (
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"geminga/internal/base/vfs"
)

// mount is one process's view of a disk.
type mount struct {
	disk *Disk
	boot int
}

// injected returns the fault hook's verdict on an operation.
func (m *mount) injected(op Op, name string) error {
	m.disk.mu.Lock()
	hook, alive := m.disk.fault, m.boot == m.disk.boot
	m.disk.mu.Unlock()
	if hook == nil || !alive {
		return nil
	}
	return hook(op, name)
}

// locked runs do under the disk's lock, unless the process is gone.
func (m *mount) locked(op Op, name string, do func() error) error {
	m.disk.mu.Lock()
	defer m.disk.mu.Unlock()
	err := ErrGone
	if m.boot == m.disk.boot {
		err = do()
	}
	if err != nil {
		return &fs.PathError{Op: string(op), Path: name, Err: err}
	}
	return nil
}

// fallible is locked for an operation that an injected fault skips entirely.
func (m *mount) fallible(op Op, name string, do func() error) error {
	if err := m.injected(op, name); err != nil {
		return &fs.PathError{Op: string(op), Path: name, Err: err}
	}
	return m.locked(op, name, do)
}

func (m *mount) inDir(path string, do func(*directory) error) func() error {
	return func() error {
		dir := m.disk.dirs[filepath.Clean(path)]
		if dir == nil {
			return fs.ErrNotExist
		}
		return do(dir)
	}
}

func (m *mount) Open(name string, mode vfs.Mode) (vfs.File, error) {
	f := &file{mount: m, name: name, mode: mode}
	err := m.fallible(OpOpen, name, m.inDir(filepath.Dir(name), func(dir *directory) error {
		if f.node = dir.files[filepath.Base(name)]; f.node != nil {
			return nil
		}
		if mode&vfs.Create == 0 {
			return fs.ErrNotExist
		}
		f.node = &inode{}
		m.disk.change(dir, change{link: filepath.Base(name), node: f.node})
		return nil
	}))
	if err != nil {
		return nil, err
	}
	return f, nil
}

func (m *mount) Rename(from, to string) error {
	if filepath.Dir(from) != filepath.Dir(to) {
		return &fs.PathError{Op: string(OpRename), Path: from, Err: fs.ErrInvalid}
	}
	return m.relink(OpRename, from, filepath.Base(to))
}

func (m *mount) Remove(name string) error { return m.relink(OpRemove, name, "") }

func (m *mount) relink(op Op, name, link string) error {
	return m.fallible(op, name, func() error {
		dir, node := m.disk.find(name)
		if node == nil {
			return fs.ErrNotExist
		}
		m.disk.change(dir, change{unlink: filepath.Base(name), link: link, node: node})
		return nil
	})
}

func (m *mount) MkdirAll(path string) error {
	return m.locked("mkdir", path, func() error {
		for p := filepath.Clean(path); m.disk.dirs[p] == nil; p = filepath.Dir(p) {
			m.disk.dirs[p] = &directory{files: map[string]*inode{}, durable: map[string]*inode{}}
		}
		return nil
	})
}

func (m *mount) List(path string) (names []string, err error) {
	err = m.locked("list", path, m.inDir(path, func(dir *directory) error {
		names = slices.Collect(maps.Keys(dir.files))
		for p, child := range m.disk.dirs {
			if child != dir && filepath.Dir(p) == filepath.Clean(path) {
				names = append(names, filepath.Base(p))
			}
		}
		return nil
	}))
	slices.Sort(names)
	return names, err
}

func (m *mount) SyncDir(path string) error {
	return m.fallible(OpSyncDir, path, m.inDir(path, func(dir *directory) error {
		for _, c := range dir.pending {
			c.apply(dir.durable)
		}
		dir.pending = nil
		return nil
	}))
}

func (m *mount) Lock(path string) (io.Closer, error) {
	err := m.locked("lock", path, m.inDir(path, func(dir *directory) error {
		if dir.locked {
			return vfs.ErrLocked
		}
		dir.locked = true
		return nil
	}))
	if err != nil {
		return nil, err
	}
	return lock{m, path}, nil
}

type lock struct {
	mount *mount
	path  string
}

func (l lock) Close() error {
	return l.mount.locked("unlock", l.path, l.mount.inDir(l.path, func(dir *directory) error {
		dir.locked = false
		return nil
	}))
}

func (m *mount) Space(path string) (space vfs.Space, err error) {
	err = m.locked("statfs", path, m.inDir(path, func(*directory) error {
		space = vfs.Space{Used: m.disk.used, Free: max(0, m.disk.capacity-m.disk.used)}
		return nil
	}))
	return space, err
}

func (m *mount) Usage(path string) (bytes int64, err error) {
	const separator = string(filepath.Separator)
	prefix := strings.TrimSuffix(filepath.Clean(path), separator) + separator
	err = m.locked("usage", path, m.inDir(path, func(*directory) error {
		for p, dir := range m.disk.dirs {
			if strings.HasPrefix(p+separator, prefix) {
				for _, node := range dir.files {
					bytes += int64(len(node.data))
				}
			}
		}
		return nil
	}))
	return bytes, err
}

type file struct {
	mount  *mount
	name   string
	mode   vfs.Mode
	node   *inode
	closed bool
}

// check refuses what a real system would, so that tests catch the misuse.
func (f *file) check(p []byte, off int64) error {
	if f.closed {
		return fs.ErrClosed
	}
	if off < 0 || f.mode&vfs.Direct != 0 && (off|int64(len(p)))%vfs.BlockSize != 0 {
		return fs.ErrInvalid
	}
	return nil
}

func (f *file) ReadAt(p []byte, off int64) (n int, err error) {
	err = f.mount.fallible(OpRead, f.name, func() error {
		if err := f.check(p, off); err != nil {
			return err
		}
		n = copy(p, span(f.node.data, int(off), len(p)))
		return nil
	})
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

func (f *file) WriteAt(p []byte, off int64) (n int, err error) {
	fault, disk := f.mount.injected(OpWrite, f.name), f.mount.disk
	err = f.mount.locked(OpWrite, f.name, func() error {
		if err := f.check(p, off); err != nil {
			return err
		}
		if f.mode&vfs.Write == 0 {
			return fs.ErrPermission
		}
		if fault != nil {
			p = p[:len(p)/2]
		}
		size := int64(len(f.node.data))
		if room := size + max(0, disk.capacity-disk.used) - off; room < int64(len(p)) {
			p, fault = p[:max(0, room)], vfs.ErrNoSpace
		}
		f.node.write(p, int(off))
		disk.used += int64(len(f.node.data)) - size
		n = len(p)
		return fault
	})
	return n, err
}

func (f *file) Sync() error {
	fault := f.mount.injected(OpSync, f.name)
	return f.mount.locked(OpSync, f.name, func() error {
		switch {
		case f.closed:
			return fs.ErrClosed
		case fault != nil:
			clear(f.node.dirty)
		case !f.mount.disk.ignoreSyncs:
			f.node.sync()
		}
		return fault
	})
}

func (f *file) Size() (size int64, err error) {
	err = f.mount.locked("stat", f.name, func() error {
		size = int64(len(f.node.data))
		return f.check(nil, 0)
	})
	return size, err
}

func (f *file) Truncate(size int64) error {
	return f.mount.locked("truncate", f.name, func() error {
		if err := f.check(nil, size); err != nil {
			return err
		}
		if f.mode&vfs.Write == 0 || size > int64(len(f.node.data)) {
			return fs.ErrInvalid
		}
		f.mount.disk.used -= int64(len(f.node.data)) - size
		f.node.data, f.node.syncedSize = f.node.data[:size], min(f.node.syncedSize, int(size))
		return nil
	})
}

func (f *file) Close() error {
	return f.mount.locked("close", f.name, func() error {
		err := f.check(nil, 0)
		f.closed = true
		return err
	})
}
