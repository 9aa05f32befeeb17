// Package admission holds the bounds that the connections of every protocol
// share: how many there may be, and the memory that their messages may take (P7).
package admission

import (
	"errors"
	"log/slog"
	"net"
	"time"
)

// Limits are one broker's. They are safe for concurrent use.
type Limits struct {
	// Frames that are still arriving have credit of their own, so that a client
	// that stops halfway cannot keep anyone's whole frames from the disk.
	Storing, Arriving *Credit
	// Outsized stands in for Arriving for a frame that is far larger than any message.
	// One of those can take all the credit, and each that stalls keeps it for a Grace.
	Outsized *Credit
	Census   Census

	// reserve and Storing make up the publish buffer.
	reserve *Credit
}

// New allows bufferBytes for the messages that are read and not yet durable, and
// half as much again each for large and for outsized frames that are still arriving.
func New(bufferBytes int64) *Limits {
	reserved := bufferBytes / reserveShare
	return &Limits{
		Storing: NewCredit(bufferBytes - reserved), reserve: NewCredit(reserved),
		Arriving: NewCredit(bufferBytes / 2), Outsized: NewCredit(bufferBytes / 2),
	}
}

// BufferSize returns the size of the whole publish buffer.
func (l *Limits) BufferSize() int64 { return l.Storing.Size() + l.reserve.Size() }

// BufferedBytes returns the memory that messages hold on their way to the disk.
func (l *Limits) BufferedBytes() int64 {
	return l.Storing.Taken() + l.reserve.Taken() + l.Arriving.Taken() + l.Outsized.Taken()
}

// Accept gives serve each connection, until the listener is closed.
func Accept(listener net.Listener, log *slog.Logger, serve func(net.Conn)) {
	for pause := time.Duration(0); ; {
		socket, err := listener.Accept()
		switch {
		case err == nil:
			pause = 0
			serve(socket)
		case errors.Is(err, net.ErrClosed):
			return
		default: // Out of file descriptors, most likely, which passes.
			pause = min(2*pause+5*time.Millisecond, time.Second)
			log.Warn("cannot accept a connection", "port", listener.Addr().String(), "cause", err)
			time.Sleep(pause)
		}
	}
}
