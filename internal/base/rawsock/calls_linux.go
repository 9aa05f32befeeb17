//go:build !race

package rawsock

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// These calls cannot block, so the scheduler is not told of them: it would wake its monitor,
// which might give the processor to another thread. They also skip the kernel's file layer.

// Read takes what a socket has. Nothing and no error is its end.
func Read(fd uintptr, p []byte) (int, error) {
	n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), unix.MSG_DONTWAIT, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

// Write gives a socket what it has room for.
func Write(fd uintptr, p []byte) (int, error) {
	n, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, fd, uintptr(unsafe.Pointer(unsafe.SliceData(p))), uintptr(len(p)), unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
