package usage

import (
	"io/fs"
	"os"
	"strings"
)

// noMemoryLimit is far below the number that version 1 shows for none, and far above any machine.
const noMemoryLimit = 1 << 50

// MemoryLimit returns the bytes that this process's control groups let it use
// without being throttled or killed, or 0 for no limit.
func MemoryLimit() int64 { return memoryLimit(os.DirFS("/")) }

func memoryLimit(root fs.FS) int64 {
	_, limit := cgroupLimits(root)
	groups, mounts := text(root, "proc/self/cgroup"), text(root, "proc/self/mountinfo")
	for _, dir := range cgroupDirs(groups, mounts, "") {
		limit = tighter(limit, positive(text(root, dir, "memory.high")))
	}
	// Version 1 also tells of ancestors that a container cannot see.
	for _, dir := range cgroupDirs(groups, mounts, "memory") {
		for line := range strings.SplitSeq(text(root, dir, "memory.stat"), "\n") {
			if bytes, ok := strings.CutPrefix(line, "hierarchical_memory_limit "); ok {
				limit = tighter(limit, positive(bytes))
			}
		}
	}
	if limit >= noMemoryLimit {
		return 0
	}
	return int64(limit)
}
