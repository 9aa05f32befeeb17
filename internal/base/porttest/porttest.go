// Package porttest finds out whether a test's server could listen on a port.
package porttest

import "syscall"

// IsFree reports whether a port of 127.0.0.1 can be bound, and leaves it so.
//
// Listening and closing would not: a process that another goroutine starts
// meanwhile inherits the socket, and keeps the port until it executes.
func IsFree(port int) bool {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return false
	}
	defer func() { _ = syscall.Close(socket) }()
	return syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1) == nil &&
		syscall.Bind(socket, &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}) == nil
}
