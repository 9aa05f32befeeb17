package memfs

import (
	"maps"
	"math/rand/v2"
	"slices"

	"geminga/internal/base/vfs"
)

// sectorSize is the unit that a disk writes atomically.
const sectorSize = 512

// inode is a file's contents. It keeps what each unsynced block held before,
// so a sync costs no copying.
type inode struct {
	data       []byte
	syncedSize int
	// before maps a block to what the disk holds for it. Missing bytes are zero.
	before map[int][]byte
	// dirty names the blocks that the next sync writes. After a failed sync it
	// is smaller than before.
	dirty map[int]bool
}

func (n *inode) write(p []byte, off int) {
	if len(p) == 0 {
		return
	}
	if n.before == nil {
		n.before, n.dirty = map[int][]byte{}, map[int]bool{}
	}
	end := off + len(p)
	for b := off / vfs.BlockSize; b*vfs.BlockSize < end; b++ {
		if _, saved := n.before[b]; !saved {
			n.before[b] = slices.Clone(span(n.data, b*vfs.BlockSize, vfs.BlockSize))
		}
		n.dirty[b] = true
	}
	if end > len(n.data) {
		n.data = append(n.data, make([]byte, end-len(n.data))...)
	}
	copy(n.data[off:], p)
}

func (n *inode) sync() {
	for b := range n.dirty {
		delete(n.before, b)
	}
	n.dirty = map[int]bool{}
	n.syncedSize = len(n.data)
}

// survivor returns what a power loss leaves of the file.
func (n *inode) survivor(rng *rand.Rand) *inode {
	if len(n.before) == 0 && n.syncedSize == len(n.data) {
		return n
	}
	size := n.syncedSize
	if rng != nil {
		size = []int{size, len(n.data), size + rng.IntN(len(n.data)-size+1)}[rng.IntN(3)]
	}
	data := slices.Clone(n.data[:size])
	const lost, torn = 0, 1
	for _, b := range slices.Sorted(maps.Keys(n.before)) {
		fate := lost
		if rng != nil && n.dirty[b] {
			fate = rng.IntN(4)
		}
		for s := 0; s < vfs.BlockSize; s += sectorSize {
			if fate == lost || fate == torn && rng.IntN(2) == 0 {
				sector := span(data, b*vfs.BlockSize+s, sectorSize)
				clear(sector)
				copy(sector, span(n.before[b], s, sectorSize))
			}
		}
	}
	return &inode{data: data, syncedSize: size}
}

// span returns as much of data[off:off+n] as exists.
func span(data []byte, off, n int) []byte {
	return data[min(off, len(data)):min(off+n, len(data))]
}
