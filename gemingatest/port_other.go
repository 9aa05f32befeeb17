//go:build !linux

package gemingatest

import "net"

// reservePort only finds a free port. Another program may take it, and the node's start then says so.
func reservePort() (port, error) {
	listener, err := net.Listen("tcp", loopback+":0")
	if err != nil {
		return port{}, err
	}
	return port{number: listener.Addr().(*net.TCPAddr).Port}, listener.Close()
}
