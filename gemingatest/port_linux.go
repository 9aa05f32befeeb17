package gemingatest

import (
	"errors"
	"net/netip"
	"os"
	"syscall"
)

// reservePort binds a socket that never listens. Linux then gives the port to nobody who asks
// for a free one, lets the node listen beside it, and refuses clients while the node is dead.
func reservePort() (port, error) {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return port{}, os.NewSyscallError("socket", err)
	}
	hold := os.NewFile(uintptr(fd), "reserved port")
	err = errors.Join(
		syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1),
		syscall.Bind(fd, &syscall.SockaddrInet4{Addr: netip.MustParseAddr(loopback).As4()}),
	)
	bound, nameErr := syscall.Getsockname(fd)
	if err != nil || nameErr != nil {
		return port{}, errors.Join(err, nameErr, hold.Close())
	}
	return port{bound.(*syscall.SockaddrInet4).Port, hold}, nil
}
