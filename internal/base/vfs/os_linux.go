package vfs

import (
	"errors"
	"io/fs"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Sync skips the file's times, which saves a file system commit when only
// existing blocks were written.
func (f *osFile) Sync() error {
	for {
		err := unix.Fdatasync(f.fd)
		if err == nil {
			return nil
		}
		if !errors.Is(err, unix.EINTR) {
			return &fs.PathError{Op: "fdatasync", Path: f.Name(), Err: err}
		}
	}
}

func setDirect(fd int, on bool) error {
	flags := 0
	if on {
		flags = unix.O_DIRECT
	}
	_, err := unix.FcntlInt(uintptr(fd), unix.F_SETFL, flags)
	return err
}

func device(info *unix.Stat_t) uint64 { return info.Dev }

// mapHugePage returns nil if there is no memory to map. Of the mapping, only the
// page is ever touched.
func mapHugePage() (mapping, page []byte) {
	mapping, err := unix.Mmap(-1, 0, 2*BulkSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, nil
	}
	skip := int(-uintptr(unsafe.Pointer(&mapping[0])) & (BulkSize - 1))
	page = mapping[skip : skip+BulkSize : skip+BulkSize]
	_ = unix.Madvise(page, unix.MADV_HUGEPAGE) // Small pages are only slower.
	return mapping, page
}

func unmap(mapping []byte) {
	_ = unix.Munmap(mapping) // It fails only for what is no mapping.
}
