// Package rawsock reads and writes plain TCP sockets with calls that cannot block.
// They cost less than those of package net, each of which may wake the scheduler's monitor.
package rawsock

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"
)

// Descriptor returns nil unless the socket's bytes are those of a file descriptor.
func Descriptor(socket net.Conn) syscall.RawConn {
	if plain, ok := socket.(*net.TCPConn); ok {
		if raw, err := plain.SyscallConn(); err == nil {
			return raw
		}
	}
	return nil
}

type reader struct {
	raw     syscall.RawConn
	attempt func(fd uintptr) (done bool) // Made once, to spare each read its allocation.
	into    []byte
	n       int
	err     error
}

// NewReader reads as the socket's own Read does, deadline included. It has one user at a time.
func NewReader(socket net.Conn) io.Reader {
	raw := Descriptor(socket)
	if raw == nil {
		return socket
	}
	r := &reader{raw: raw}
	r.attempt = func(fd uintptr) bool {
		for r.err = syscall.EINTR; errors.Is(r.err, syscall.EINTR); {
			r.n, r.err = Read(fd, r.into)
		}
		return !errors.Is(r.err, syscall.EAGAIN)
	}
	return r
}

func (r *reader) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	r.into = p
	err := r.raw.Read(r.attempt)
	switch r.into = nil; {
	case err != nil:
		return 0, err
	case r.err != nil:
		return 0, os.NewSyscallError("read", r.err)
	case r.n == 0:
		return 0, io.EOF
	}
	return r.n, nil
}
