package entrylog

import "sync/atomic"

// A backlog is mostly read once. To pass it through the page cache costs a copy and
// fresh pages, and the kernel's reading ahead fills the queue that a journal may share.
// So a large read bypasses that cache, unless it repeats a recent one: then several
// readers want those runs, and the cache spares the disk all that come later.

const (
	// minDirectRead leaves smaller reads to the kernel, whose reading ahead joins them.
	minDirectRead = 192 << 10
	// recentBits makes room for 256 MiB of full runs.
	recentBits = 12
)

// recentReads remembers runs until others take their slots. A wrong answer costs only time.
type recentReads struct {
	slots [1 << recentBits]atomic.Uint32
}

// note remembers runs, and reports whether any was remembered already.
func (r *recentReads) note(runs []Run) (again bool) {
	const golden = 0x9e3779b97f4a7c15 // Fibonacci hashing spreads evenly spaced offsets.
	for _, run := range runs {
		hash := (run.Log<<40 + uint64(run.Offset)) * golden
		mark := uint32(hash>>16) | 1
		if r.slots[hash>>(64-recentBits)].Swap(mark) == mark {
			again = true
		}
	}
	return again
}
