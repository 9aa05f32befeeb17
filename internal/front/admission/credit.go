package admission

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

// Grace is how long a client may keep credit while others wait for it.
const Grace = 5 * time.Second

// ErrUnresponsive means that a client has stopped sending or reading.
var ErrUnresponsive = errors.New("client is unresponsive")

// Credit is a budget of bytes, given out in order of asking. A request for more
// than all of it takes all of it, so that every frame can pass in the end.
type Credit struct {
	size    int64
	free    *semaphore.Weighted
	waiting atomic.Int32
	taken   atomic.Int64
}

// NewCredit returns a budget of which nothing is taken.
func NewCredit(size int64) *Credit { return &Credit{size: size, free: semaphore.NewWeighted(size)} }

// Size returns the whole budget.
func (b *Credit) Size() int64 { return b.size }

// Taken returns the part that is in use.
func (b *Credit) Taken() int64 { return b.taken.Load() }

// Wanted reports whether anyone is waiting in Take.
func (b *Credit) Wanted() bool { return b.waiting.Load() > 0 }

// TryTake is Take with no wait.
func (b *Credit) TryTake(n int64) bool {
	n = min(n, b.size)
	ok := b.free.TryAcquire(n)
	if ok {
		b.taken.Add(n)
	}
	return ok
}

// Take waits for n bytes.
func (b *Credit) Take(ctx context.Context, n int64) error {
	// Only a real shortage may show in Wanted, since clients are cut off for it.
	if err := ctx.Err(); err != nil || b.TryTake(n) {
		return err
	}
	n = min(n, b.size)
	b.waiting.Add(1)
	defer b.waiting.Add(-1)
	err := b.free.Acquire(ctx, n)
	if err == nil {
		b.taken.Add(n)
	}
	return err
}

// Release gives back what one call took. It never blocks.
func (b *Credit) Release(n int64) {
	n = min(n, b.size)
	b.taken.Add(-n)
	b.free.Release(n)
}

// ReadFull reads the rest of a frame that holds some of the credit. The frame has
// all the time it needs, unless others are waiting. progress is told of each
// Grace in which bytes came or did not, and may end the wait with an error.
func (b *Credit) ReadFull(socket net.Conn, rest []byte, progress func(heard bool) error) error {
	for {
		if err := socket.SetReadDeadline(time.Now().Add(Grace)); err != nil {
			return err
		}
		n, err := io.ReadFull(socket, rest)
		rest = rest[n:]
		switch stalled := progress(n > 0); {
		case err == nil:
			return socket.SetReadDeadline(time.Time{})
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return err
		case stalled != nil:
			return stalled
		case b.Wanted():
			return fmt.Errorf("%w: it took over %s to send one frame while others waited for the memory", ErrUnresponsive, Grace)
		}
	}
}
