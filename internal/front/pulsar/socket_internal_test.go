package pulsar

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/loop"
	"geminga/internal/front/nowait"
)

const socketPatience = time.Minute

func bareServer() *Server {
	return NewServer(Options{Logger: slog.New(slog.DiscardHandler), KeepAlive: socketPatience, MaxMessageSize: 1 << 20, PublishBufferBytes: 16 << 20})
}

func succeeds(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// bareConn returns a connection over loopback that nobody serves, and its client's end.
func bareConn(t testing.TB, s *Server) (*conn, *net.TCPConn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	succeeds(t, err)
	defer func() { _ = listener.Close() }()
	client, err := net.Dial("tcp", listener.Addr().String())
	succeeds(t, err)
	socket, err := listener.Accept()
	succeeds(t, err)
	c := newConn(s, socket, nil, "")
	c.connected = true
	t.Cleanup(func() {
		c.close(net.ErrClosed)
		_ = client.Close()
	})
	succeeds(t, client.SetDeadline(time.Now().Add(socketPatience)))
	return c, client.(*net.TCPConn)
}

func (c *conn) queueBytes(b []byte) {
	c.out.reply(func(dst []byte) []byte { return append(dst, b...) })
}

func TestFullSocketKeepsItsOrderAndHoldsUpNoOther(t *testing.T) {
	s := bareServer()
	stalled, stalledClient := bareConn(t, s)
	other, otherClient := bareConn(t, s)
	shared := new(loop.Loop)
	stalled.out.errand.courier, other.out.errand.courier = shared, shared
	succeeds(t, stalled.socket.(*net.TCPConn).SetWriteBuffer(64<<10))

	// The courier takes each part before the next is queued, so one of its writes fills the socket.
	want := make([]byte, 16<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(want)
	for rest := want; len(rest) > 0; {
		n := min(len(rest), nowait.MaxCourierBytes-7)
		stalled.queueBytes(rest[:n])
		rest = rest[n:]
		other.queueBytes([]byte{1})
		_, err := io.ReadFull(otherClient, make([]byte, 1))
		succeeds(t, err)
	}
	if !stalled.out.congested() {
		t.Fatal("the socket never filled")
	}
	got := make([]byte, len(want))
	_, err := io.ReadFull(stalledClient, got)
	succeeds(t, err)
	if !bytes.Equal(got, want) {
		t.Fatal("the client read other bytes than were queued")
	}
}

func TestCourierWriteThatFailsEndsTheConnection(t *testing.T) {
	c, _ := bareConn(t, bareServer())
	succeeds(t, c.socket.(*net.TCPConn).CloseWrite())
	c.queueBytes([]byte{1})
	select {
	case <-c.ctx.Done():
	case <-time.After(socketPatience):
		t.Fatal("it is still open")
	}
}

func TestClientThatTakesNoByteIsCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, socket := net.Pipe()
		c := newConn(bareServer(), socket, nil, "")
		defer c.close(net.ErrClosed)
		c.queueBytes(make([]byte, 10))
		for range 5 {
			time.Sleep(socketPatience - time.Second)
			_, err := client.Read(make([]byte, 1))
			succeeds(t, err)
		}
		time.Sleep(2*socketPatience + time.Second)
		if cause := context.Cause(c.ctx); !errors.Is(cause, errUnresponsive) {
			t.Fatalf("its end: got %v, want %v", cause, errUnresponsive)
		}
	})
}

func TestFramesArriveWholeHoweverTheyAreCut(t *testing.T) {
	s := bareServer()
	for seed := range uint64(8) {
		t.Run("", func(t *testing.T) {
			t.Parallel() // So that buffers pass from one connection to another.
			random := rand.New(rand.NewPCG(seed, 0))
			var want [][]byte
			var stream []byte
			for i := range 200 {
				frame := bytes.Repeat([]byte{byte(seed), byte(i)}, random.IntN(1<<random.IntN(16)))
				frame = frame[:min(len(frame), maxReadBuffer-sizeBytes)]
				want, stream = append(want, frame), append(binary.BigEndian.AppendUint32(stream, uint32(len(frame))), frame...)
			}
			c, client := bareConn(t, s)
			early := random.IntN(2 * minReadBuffer)
			c.in.init(c, stream[:early])
			if seed%2 == 0 {
				c.in.raw = nil
			}
			go func() {
				for rest := stream[early:]; len(rest) > 0; {
					n := min(len(rest), 1+random.IntN(1<<random.IntN(17)))
					_, _ = client.Write(rest[:n])
					rest = rest[n:]
				}
				_ = client.Close()
			}()
			for i := 0; i < len(want); {
				frame, ok, err := c.in.next()
				succeeds(t, err)
				if !ok {
					succeeds(t, c.in.fill())
				} else if i++; !bytes.Equal(frame, want[i-1]) {
					t.Fatalf("frame %d differs", i-1)
				}
			}
			if err := c.in.fill(); !errors.Is(err, io.EOF) {
				t.Fatalf("after the last frame: got %v, want EOF", err)
			}
		})
	}
}

func TestSilentConnectionHoldsABufferOnlyWithinAFrame(t *testing.T) {
	c, client := bareConn(t, bareServer())
	for _, part := range [][]byte{{0}, {0, 0, 0}} {
		_, err := client.Write(part)
		succeeds(t, err)
		for want := len(c.in.unread) + len(part); len(c.in.unread) < want; {
			succeeds(t, c.in.fill())
		}
		_, whole, err := c.in.next()
		if err != nil {
			t.Fatal(err)
		}
		var done bool
		succeeds(t, c.in.raw.Control(func(fd uintptr) { done = c.in.tryRead(fd) }))
		if holds := c.in.buffer != nil; done || holds == whole {
			t.Fatalf("frame ended: %t, read something: %t, holds a buffer: %t", whole, done, holds)
		}
	}
}
