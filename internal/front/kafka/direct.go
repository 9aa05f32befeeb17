package kafka

import (
	"errors"
	"io"
	"net"
	"os"
	"syscall"

	"geminga/internal/front/nowait"
)

// directReader reads a plain TCP socket as its Read does, deadline included, for less.
type directReader struct {
	raw     syscall.RawConn
	attempt func(fd uintptr) (done bool) // Made once, to spare each read its allocation.
	into    []byte
	n       int
	err     error
}

func readerOf(socket net.Conn) io.Reader {
	raw := nowait.Descriptor(socket)
	if raw == nil {
		return socket
	}
	r := &directReader{raw: raw}
	r.attempt = func(fd uintptr) bool {
		for r.err = syscall.EINTR; errors.Is(r.err, syscall.EINTR); {
			r.n, r.err = nowait.Read(fd, r.into)
		}
		return !errors.Is(r.err, syscall.EAGAIN)
	}
	return r
}

func (r *directReader) Read(p []byte) (int, error) {
	r.into = p
	err := r.raw.Read(r.attempt)
	switch r.into = nil; {
	case err != nil:
		return 0, err
	case r.err != nil:
		return 0, os.NewSyscallError("read", r.err)
	case r.n == 0 && len(p) > 0:
		return 0, io.EOF
	}
	return r.n, nil
}
