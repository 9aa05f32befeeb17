package cli

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

// surviveClosedPipe turns the signal into an error of the write, so that a
// command can close its client and say how far it got.
func surviveClosedPipe() { signal.Ignore(syscall.SIGPIPE) }

// onClosedPipe calls closed once w is a pipe that nobody reads. A command that
// waits for something to print would otherwise outlive "head" for ever.
func onClosedPipe(w io.Writer, closed func()) {
	file, ok := w.(*os.File)
	if !ok {
		return
	}
	if info, err := file.Stat(); err != nil || info.Mode()&fs.ModeNamedPipe == 0 {
		return
	}
	// Errors are reported unasked, but macOS watches only a file with some event. A pipe never has this one.
	watched := []unix.PollFd{{Fd: int32(file.Fd()), Events: unix.POLLPRI}}
	// The wait cannot be interrupted, and ends with the process.
	go func() {
		_, err := unix.Poll(watched, -1)
		for errors.Is(err, unix.EINTR) {
			_, err = unix.Poll(watched, -1)
		}
		if err == nil && watched[0].Revents&(unix.POLLERR|unix.POLLHUP) != 0 {
			closed()
		}
	}()
}
