package rawsock

import "syscall"

// MaxOffer is the most that a Writer tries to write, since it keeps its processor meanwhile.
const MaxOffer = 64 << 10

// Writer gives a socket what it takes with no wait. It has one user at a time.
// The zero value takes nothing, as befits a socket with no descriptor.
type Writer struct {
	raw     syscall.RawConn
	attempt func(fd uintptr) // Made once, to spare each write its allocation.
	rest    []byte
}

// Init gives the writer its socket. The writer must not be copied afterwards.
func (w *Writer) Init(raw syscall.RawConn) {
	w.raw = raw
	w.attempt = func(fd uintptr) {
		n, _ := Write(fd, w.rest)
		w.rest = w.rest[n:]
	}
}

// Offer returns what is left for a write that may wait, in which any failure comes again.
func (w *Writer) Offer(out []byte) (rest []byte) {
	if w.raw == nil || len(out) == 0 || len(out) > MaxOffer {
		return out
	}
	w.rest = out
	_ = w.raw.Control(w.attempt)
	rest, w.rest = w.rest, nil
	return rest
}
