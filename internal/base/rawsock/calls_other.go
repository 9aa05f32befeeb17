//go:build !linux || race

package rawsock

import "syscall"

// Package net makes its sockets non-blocking. The race detector needs these calls, which
// tell it that a write comes before the read of its bytes.

// Read takes what a socket has. Nothing and no error is its end.
func Read(fd uintptr, p []byte) (int, error) {
	n, err := syscall.Read(int(fd), p)
	return max(n, 0), err
}

// Write gives a socket what it has room for.
func Write(fd uintptr, p []byte) (int, error) {
	n, err := syscall.Write(int(fd), p)
	return max(n, 0), err
}
