package rawsock

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"
)

func TestReaderAndWriterBehaveAsTheSocketDoes(t *testing.T) {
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
	reader, one := NewReader(near), make([]byte, 1)

	must(near.SetReadDeadline(time.Now().Add(time.Millisecond)))
	if _, err := reader.Read(one); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("a silent socket gave %v", err)
	}
	must(near.SetReadDeadline(time.Time{}))

	var (
		writer     Writer
		sent, rest []byte
	)
	writer.Init(Descriptor(far))
	for i := 0; len(rest) == 0 && len(sent) < 1<<28; i++ {
		chunk := bytes.Repeat([]byte{byte(i)}, MaxOffer-1)
		rest = writer.Offer(chunk)
		sent = append(sent, chunk[:len(chunk)-len(rest)]...)
	}
	must(far.Close())
	got, err := io.ReadAll(reader)
	if must(err); len(rest) == 0 || !bytes.Equal(got, sent) {
		t.Fatalf("%d bytes were taken and %d left, and %d arrived", len(sent), len(rest), len(got))
	}
	if rest := writer.Offer(one); len(rest) != 1 {
		t.Fatal("a closed socket took a byte")
	}

	must(near.Close())
	if _, err := reader.Read(one); !errors.Is(err, net.ErrClosed) {
		t.Fatalf("a closed socket gave %v", err)
	}
}
