package devcluster

import "syscall"

// childAttributes keeps a terminal's Ctrl-C from the children, which must stop
// in order, and has the kernel kill them if this process dies.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
