//go:build !linux

package devcluster

import "syscall"

// childAttributes keeps a terminal's Ctrl-C from the children, which must stop in order.
func childAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
