package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"syscall"
)

// listen binds a port, and explains a failure in terms of the flag to change.
func listen(ctx context.Context, host string, port int, protocol, portFlag string) (net.Listener, error) {
	address := net.JoinHostPort(host, strconv.Itoa(port))
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err == nil {
		return listener, nil
	}
	remedy := "choose an address of this machine with --bind"
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		remedy = "stop what is using it, or choose another port with " + portFlag
	case errors.Is(err, os.ErrPermission):
		remedy = "choose a port above 1023 with " + portFlag
	}
	if syscallErr, ok := errors.AsType[*os.SyscallError](err); ok {
		err = syscallErr.Err
	}
	return nil, fmt.Errorf("cannot listen for %s on %s: %w; %s", protocol, address, err, remedy)
}

// closeListener tolerates a listener that its server has closed already.
func closeListener(listener net.Listener) error {
	if err := listener.Close(); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}

// urlOf returns the URL of a listener under the advertised host. Without one,
// it is a URL that works on this machine.
func urlOf(scheme, advertised string, listener net.Listener) string {
	addr := listener.Addr().(*net.TCPAddr)
	host := advertised
	switch {
	case host != "":
	case addr.IP.IsUnspecified():
		host = "127.0.0.1"
	default:
		host = addr.IP.String()
	}
	return scheme + "://" + net.JoinHostPort(host, strconv.Itoa(addr.Port))
}

func isLoopback(listener net.Listener) bool { return listener.Addr().(*net.TCPAddr).IP.IsLoopback() }
