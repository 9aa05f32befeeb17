//go:build unix

package harness

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"
)

// Freeze stops a running child process, and waits until it has stopped: on a busy
// machine, some of its threads run on for a while after the signal is sent.
func Freeze(child *os.Process) error {
	if err := child.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	for deadline := time.Now().Add(Patience); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(child.Pid, &status, syscall.WUNTRACED|syscall.WNOHANG, nil)
		switch {
		case err != nil && !errors.Is(err, syscall.EINTR):
			return err
		case pid == child.Pid && status.Stopped():
			return nil
		}
	}
	return fmt.Errorf("process %d did not stop", child.Pid)
}

func (p *process) freeze() error { return Freeze(p.cmd.Process) }
func (p *process) thaw() error   { return p.cmd.Process.Signal(syscall.SIGCONT) }
