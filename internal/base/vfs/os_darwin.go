package vfs

import "golang.org/x/sys/unix"

// osFile keeps os.File's Sync here: it uses F_FULLFSYNC, the only call on
// macOS that empties the drive's cache.

func setDirect(fd int, on bool) error {
	value := 0
	if on {
		value = 1
	}
	_, err := unix.FcntlInt(uintptr(fd), unix.F_NOCACHE, value)
	return err
}

func device(info *unix.Stat_t) uint64 { return uint64(info.Dev) }

// macOS gives no huge pages on request.
func mapHugePage() (mapping, page []byte) { return nil, nil }

func unmap([]byte) {}
