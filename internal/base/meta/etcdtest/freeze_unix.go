//go:build unix

package etcdtest

import "syscall"

// Freeze stops the process where it is. Its connections stay open.
func (m *Member) Freeze() { check(m.t, m.cmd.Process.Signal(syscall.SIGSTOP)) }

// Thaw lets a frozen process go on.
func (m *Member) Thaw() { check(m.t, m.cmd.Process.Signal(syscall.SIGCONT)) }
