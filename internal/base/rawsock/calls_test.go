package rawsock

import (
	"bytes"
	"errors"
	"io"
	"net"
	"syscall"
	"testing"
)

// The race detector's build has other calls than Linux's usual one, so CI runs this with both.
func TestCallsMoveBytesAndNeverWait(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(err)
	defer func() { _ = listener.Close() }()
	far, err := net.Dial("tcp", listener.Addr().String())
	must(err)
	near, err := listener.Accept()
	must(err)
	defer func() { _ = near.Close() }()
	raw, buffer := Descriptor(near), make([]byte, 16)
	var n int
	read := func(fd uintptr) bool {
		n, err = Read(fd, buffer)
		return !errors.Is(err, syscall.EAGAIN)
	}

	if must(raw.Control(func(fd uintptr) { read(fd) })); n != 0 || !errors.Is(err, syscall.EAGAIN) {
		t.Fatalf("a silent socket gave %d, %v", n, err)
	}
	_, err = far.Write([]byte("x"))
	must(err)
	if must(raw.Read(read)); err != nil || string(buffer[:n]) != "x" {
		t.Fatalf("got %q, %v", buffer[:n], err)
	}

	var sent []byte
	for i := 0; err == nil && len(sent) < 1<<28; i++ {
		chunk := bytes.Repeat([]byte{byte(i)}, MaxOffer)
		must(raw.Control(func(fd uintptr) { n, err = Write(fd, chunk) }))
		sent = append(sent, chunk[:n]...)
	}
	if !errors.Is(err, syscall.EAGAIN) {
		t.Fatalf("a socket that nobody reads took %d bytes, and gave %v", len(sent), err)
	}
	got := make([]byte, len(sent))
	_, err = io.ReadFull(far, got)
	if must(err); !bytes.Equal(got, sent) {
		t.Fatal("other bytes arrived than were counted as written")
	}

	must(far.Close())
	if must(raw.Read(read)); n != 0 || err != nil {
		t.Fatalf("the end gave %d, %v", n, err)
	}
}
