package etcdstore

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// DropSlack gives back the memory that holds the unused end of the member's database.
// etcd keeps the file 16 MiB longer than its data, and reads all of it in at a start.
// This is only advice to the kernel, which changes no contents and may be ignored.
func (e *Embedded) DropSlack() {
	server := e.etcd.Server
	path, err := filepath.EvalSymlinks(server.Cfg.BackendPath())
	if err != nil {
		return
	}
	maps, _ := os.ReadFile("/proc/self/maps") // Without it there is nothing to advise on.
	page := uintptr(os.Getpagesize())
	used := (uintptr(server.Backend().Size()) + page - 1) / page * page
	for line := range strings.Lines(string(maps)) {
		var start, end uintptr
		if !strings.HasSuffix(line, " "+path+"\n") {
			continue
		}
		if _, err := fmt.Sscanf(line, "%x-%x", &start, &end); err == nil && start+used < end {
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, start+used, end-start-used, unix.MADV_PAGEOUT)
		}
	}
}
