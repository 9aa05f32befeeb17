package main

import (
	"os"

	"golang.org/x/sys/unix"
)

func syncData(file *os.File) error { return unix.Fdatasync(int(file.Fd())) }

// syncAll waits until the kernel has written what any process left unsynced.
func syncAll() { unix.Sync() }
