package porttest

import (
	"net"
	"testing"
)

func TestAPortWithAListenerIsNotFree(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = listener.Close() }()
	if IsFree(listener.Addr().(*net.TCPAddr).Port) || !IsFree(0) {
		t.Error("want a listener's port taken, and port 0 free")
	}
}
