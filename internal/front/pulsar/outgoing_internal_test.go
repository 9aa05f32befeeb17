package pulsar

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/entry"
	"geminga/internal/base/wire/pulsarwire"
	"geminga/internal/front/admission"
)

// outgoingClient is a consumer whose client reads only when told to.
type outgoingClient struct {
	*consumer
	far net.Conn
}

func newOutgoingClient(s *Server) outgoingClient {
	near, far := net.Pipe()
	c := newConn(s, near, nil, "")
	s.mu.Lock()
	defer s.mu.Unlock()
	s.conns[c] = struct{}{}
	return outgoingClient{&consumer{conn: c}, far}
}

// fill does as dispatch does, and returns how many messages found room.
func (c outgoingClient) fill(size int) (messages int) {
	e := make(entry.Entry, size)
	e.Init(entry.Pulsar, 0, 1, 0)
	for ; c.Ready(); messages++ {
		c.out.message(&pulsarwire.Message{}, e)
		c.Flush()
		synctest.Wait()
	}
	return messages
}

func (c outgoingClient) readAll() {
	go func() { _, _ = io.Copy(io.Discard, c.far) }()
	synctest.Wait()
}

func TestStalledConsumersStayWithinTheBoundAndGiveWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit, size = 2 << 20, 100 << 10
		s := NewServer(Options{Logger: slog.New(slog.DiscardHandler), KeepAlive: time.Hour, PublishBufferBytes: 1 << 20, OutgoingBytes: limit})
		defer s.stopFollowing()
		waiting := func() int {
			s.outgoing.mu.Lock()
			defer s.outgoing.mu.Unlock()
			return len(s.outgoing.waiting)
		}
		var clients []outgoingClient
		var sent []int
		for i := range 12 {
			clients = append(clients, newOutgoingClient(s))
			sent = append(sent, clients[i].fill(size))
		}
		if held := s.outgoing.held.Load(); held < limit || held > limit+2*size || sent[0] != 4 || sent[5] != 2 || sent[11] != 0 || waiting() == 0 {
			t.Fatalf("%d bytes are held, in %v messages, and %d wait", held, sent, waiting())
		}

		// One that catches up makes room, and is spared.
		time.Sleep(time.Second)
		clients[0].readAll()
		time.Sleep(2 * outgoingPoll)
		if waiting() != 0 || clients[11].fill(size) == 0 {
			t.Fatalf("with room again, %d still wait, or nothing was sent", waiting())
		}
		if err := clients[1].ctx.Err(); err != nil {
			t.Fatalf("a consumer was cut off before its time: %v", context.Cause(clients[1].ctx))
		}
		time.Sleep(admission.Grace)
		for i, wantCut := range map[int]bool{0: false, 1: true, 5: true, 10: false, 11: false} {
			if cause := context.Cause(clients[i].ctx); errors.Is(cause, errUnresponsive) != wantCut {
				t.Errorf("consumer %d: its connection's end is %v", i, cause)
			}
		}

		// Nothing stays counted, whether it is written, fails or is discarded.
		clients[0].out.seal(t.Context())
		e := make(entry.Entry, size)
		e.Init(entry.Pulsar, 0, 1, 0)
		clients[0].out.message(&pulsarwire.Message{}, e)
		clients[0].Flush()
		for _, c := range clients {
			c.close(net.ErrClosed)
		}
		if synctest.Wait(); s.outgoing.held.Load() != 0 {
			t.Errorf("%d bytes are still counted", s.outgoing.held.Load())
		}
	})
}
