package perf

import (
	"context"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"geminga/internal/base/sleep"
)

// timerSlack covers the lateness of a Go timer: an idle runtime sleeps in
// whole milliseconds, which is more than the latencies being measured.
const timerSlack = 2 * time.Millisecond

// An alarm wakes one goroutine punctually, without spinning. The last stretch
// of a wait is a timerfd, whose expiry interrupts the runtime's sleep.
type alarm struct {
	fd   int
	file *os.File
}

// wait returns after d, or soon after ctx ends.
func (a *alarm) wait(ctx context.Context, d time.Duration) error {
	deadline := time.Now().Add(d)
	if d > timerSlack {
		if !sleep.For(ctx, d-timerSlack) {
			return nil
		}
		d = time.Until(deadline)
	}
	if d <= 0 {
		return nil
	}
	if a.file == nil {
		fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
		if err != nil {
			return err
		}
		a.fd, a.file = fd, os.NewFile(uintptr(fd), "timerfd")
	}
	if err := unix.TimerfdSettime(a.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil); err != nil {
		return err
	}
	var expirations [8]byte
	_, err := a.file.Read(expirations[:])
	// Nothing remains unless Go's clock is simulated, and so is not the kernel's.
	time.Sleep(time.Until(deadline))
	return err
}

func (a *alarm) close() {
	if a.file != nil {
		_ = a.file.Close() // A timer has nothing to flush.
	}
}
