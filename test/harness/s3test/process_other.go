//go:build !linux

package s3test

import "syscall"

// dieWithParent does nothing: only Linux can tie a child to its parent.
func dieWithParent() *syscall.SysProcAttr { return nil }
