package s3test

import "syscall"

// dieWithParent keeps a test that panics or times out from leaving a server.
func dieWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
