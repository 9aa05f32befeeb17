// Package memfs is a file system in memory that can lose power, fail and rot.
//
// Invariants:
//   - A power loss keeps everything that was synced, and nothing else for sure.
//   - After a power loss or a kill, every earlier FS and file fails, so a
//     process that should be dead cannot touch what its successor sees.
//   - Nothing blocks or reads the clock, so it works in a synctest bubble.
package memfs

import (
	"errors"
	"io/fs"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"

	"geminga/internal/base/vfs"
)

// ErrGone is what a file system or file answers after a power loss or a kill.
var ErrGone = errors.New("the process that opened this is gone")

// Op is a kind of operation, as a fault hook sees it.
type Op string

// The operations that can be made to fail.
const (
	OpOpen    Op = "open"
	OpRead    Op = "read"
	OpWrite   Op = "write"
	OpSync    Op = "sync"
	OpSyncDir Op = "syncdir"
	OpRename  Op = "rename"
	OpRemove  Op = "remove"
)

// Disk is the state that outlives a process.
type Disk struct {
	mu          sync.Mutex
	boot        int
	dirs        map[string]*directory
	capacity    int64
	used        int64
	ignoreSyncs bool
	fault       func(Op, string) error
}

type directory struct {
	files   map[string]*inode
	durable map[string]*inode
	pending []change
	locked  bool
}

// change is one atomic edit of a directory. Either name may be empty.
type change struct {
	unlink, link string
	node         *inode
}

func (c change) apply(files map[string]*inode) {
	if files[c.unlink] == c.node {
		delete(files, c.unlink)
	}
	if c.link != "" {
		files[c.link] = c.node
	}
}

// New returns an empty disk of 1 TiB.
func New() *Disk { return &Disk{dirs: map[string]*directory{}, capacity: 1 << 40} }

// FS returns a view of the disk that works until the next PowerLoss or Kill.
func (d *Disk) FS() vfs.FS {
	d.mu.Lock()
	defer d.mu.Unlock()
	return &mount{disk: d, boot: d.boot}
}

// SetFault installs a hook that runs before each operation and may fail it by
// returning an error. It runs without locks, so it may sleep or cut the power.
// A failed write stores half of its bytes. A failed sync leaves its writes
// readable but never makes them durable, as Linux does. Nil removes the hook.
func (d *Disk) SetFault(hook func(op Op, name string) error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.fault = hook
}

// SetCapacity makes writes fail with vfs.ErrNoSpace past a total of bytes.
func (d *Disk) SetCapacity(bytes int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.capacity = bytes
}

// IgnoreSyncs makes file syncs succeed without doing anything.
func (d *Disk) IgnoreSyncs(ignore bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.ignoreSyncs = ignore
}

// Kill ends the process but not the machine: locks and handles go, and
// unsynced writes stay, still unsynced.
func (d *Disk) Kill() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.reboot()
}

func (d *Disk) reboot() {
	d.boot++
	for _, dir := range d.dirs {
		dir.locked = false
	}
}

// PowerLoss is Kill, and forgets whatever was not synced. With a source of
// randomness it keeps some of that: any subset of directory changes and of
// blocks, and some blocks only in part.
func (d *Disk) PowerLoss(rng *rand.Rand) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.reboot()
	d.used = 0
	for _, path := range slices.Sorted(maps.Keys(d.dirs)) {
		dir := d.dirs[path]
		for _, c := range dir.pending {
			if rng != nil && rng.IntN(2) == 0 {
				c.apply(dir.durable)
			}
		}
		dir.pending = nil
		for _, name := range slices.Sorted(maps.Keys(dir.durable)) {
			node := dir.durable[name].survivor(rng)
			dir.durable[name] = node
			d.used += int64(len(node.data))
		}
		dir.files = maps.Clone(dir.durable)
	}
}

// FlipBit inverts one bit of a file, counted from its start.
func (d *Disk) FlipBit(name string, bit int64) error {
	return d.edit(name, bit/8+1, func(n *inode) { n.data[bit/8] ^= 1 << (bit % 8) })
}

// Truncate durably cuts a file short.
func (d *Disk) Truncate(name string, size int64) error {
	return d.edit(name, size, func(n *inode) {
		d.used -= int64(len(n.data)) - size
		*n = inode{data: slices.Clone(n.data[:size]), syncedSize: int(size)}
	})
}

func (d *Disk) edit(name string, minSize int64, edit func(*inode)) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	_, node := d.find(name)
	if node == nil {
		return &fs.PathError{Op: "edit", Path: name, Err: fs.ErrNotExist}
	}
	if int64(len(node.data)) < minSize {
		return &fs.PathError{Op: "edit", Path: name, Err: fs.ErrInvalid}
	}
	edit(node)
	return nil
}

// find returns a file's directory and contents. Either may be nil.
func (d *Disk) find(name string) (*directory, *inode) {
	dir := d.dirs[filepath.Dir(name)]
	if dir == nil {
		return nil, nil
	}
	return dir, dir.files[filepath.Base(name)]
}

// change edits a directory, not yet durably.
func (d *Disk) change(dir *directory, c change) {
	if c.link == "" {
		d.used -= int64(len(c.node.data))
	} else if replaced := dir.files[c.link]; replaced != nil && replaced != c.node {
		d.used -= int64(len(replaced.data))
	}
	c.apply(dir.files)
	dir.pending = append(dir.pending, c)
}
