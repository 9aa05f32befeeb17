package web

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/coder/websocket"

	"geminga/internal/base/sleep"
	"geminga/internal/front/admission"
	"geminga/internal/front/agent"
)

// smallFrame is read before any memory is taken for it.
const smallFrame = 16 << 10

var errHungUp = errors.New("the client has gone")

// socket is a session's WebSocket. The library drops a connection when the context
// of a read or write ends, so the session's own is never one: it ends with a close frame.
type socket struct {
	*session
	conn    *websocket.Conn
	raw     net.Conn
	active  atomic.Int64 // When it last carried anything, in Unix nanoseconds.
	workers sync.WaitGroup
}

// hijacker keeps the connection, so that a closing handshake can be cut short.
type hijacker struct {
	http.ResponseWriter
	raw net.Conn
}

func (h *hijacker) Hijack() (_ net.Conn, buffers *bufio.ReadWriter, err error) {
	h.raw, buffers, err = http.NewResponseController(h.ResponseWriter).Hijack()
	return h.raw, buffers, err
}

// accept returns nil if the handshake has failed, and has been answered.
func (c *session) accept() *socket {
	s, w := &socket{session: c}, &hijacker{ResponseWriter: c.w}
	conn, err := websocket.Accept(w, c.r, &websocket.AcceptOptions{
		InsecureSkipVerify: true, // The node's guard has judged the origin.
		OnPongReceived:     func(context.Context, []byte) { s.touch() },
		OnPingReceived:     func(context.Context, []byte) bool { s.touch(); return true },
	})
	if err != nil {
		return nil
	}
	s.conn, s.raw = conn, w.raw
	conn.SetReadLimit(c.server.opts.Settings.MaxFrameSize)
	s.touch()
	s.workers.Go(s.ping)
	s.workers.Go(s.watchIdleness)
	return s
}

func (s *socket) touch() { s.active.Store(time.Now().UnixNano()) }

func (s *socket) ping() {
	for interval := s.server.opts.Settings.PingInterval; interval > 0 && sleep.For(s.ctx, interval); {
		ctx, cancel := context.WithTimeout(context.Background(), s.patience())
		_ = s.conn.Ping(ctx) // A client that does not answer becomes idle.
		cancel()
	}
}

func (s *socket) watchIdleness() {
	limit := s.server.opts.Settings.IdleTimeout
	for left := limit; limit > 0 && sleep.For(s.ctx, left); {
		if left = limit - time.Since(time.Unix(0, s.active.Load())); left <= 0 {
			s.end(errIdle)
		}
	}
}

// listen gives handle each of the client's messages, until the session ends. The
// returned function waits for a call that is under way, and allows no more.
func (s *socket) listen(handle func(frame []byte) error) (quiesce func()) {
	turn := make(chan struct{}, 1)
	s.workers.Go(func() {
		// It reads on after the end, to find the client's close frame.
		for {
			frame, held, err := s.read()
			if err != nil {
				held.Release()
				s.end(err)
				return
			}
			select {
			case turn <- struct{}{}:
				if s.ctx.Err() == nil {
					if err := handle(frame); err != nil {
						s.end(err)
					}
				}
				<-turn
			case <-s.ctx.Done():
			}
			held.Release()
		}
	})
	return func() { turn <- struct{}{} }
}

func (s *socket) read() (frame []byte, held agent.Hold, err error) {
	var buffer bytes.Buffer
	_, r, err := s.conn.Reader(context.Background())
	if err == nil {
		_, err = buffer.ReadFrom(io.LimitReader(r, smallFrame))
	}
	if err == nil && buffer.Len() == smallFrame { // Its size is not known ahead.
		if held, err = s.arriving.Take(s.ctx, decodeFactor*s.server.opts.Settings.MaxFrameSize); err != nil {
			return nil, held, err
		}
		_, err = buffer.ReadFrom(r)
	}
	if err != nil && !errors.Is(err, websocket.ErrMessageTooBig) {
		err = errHungUp
	}
	s.touch()
	return buffer.Bytes(), held, err
}

// write ends the session if it fails.
func (s *socket) write(value any) {
	limit := time.AfterFunc(s.patience(), func() {
		s.end(fmt.Errorf("%w: it took over %s to read a message", admission.ErrUnresponsive, s.patience()))
		_ = s.raw.Close()
	})
	defer limit.Stop()
	frame, err := json.Marshal(value)
	if err != nil {
		s.end(err)
	} else if s.conn.Write(context.Background(), websocket.MessageText, frame) != nil {
		s.end(errHungUp)
	}
	s.touch()
}

// cutOffAfter drops the connection, unless stop is called in time.
func (s *socket) cutOffAfter(d time.Duration) (stop func() bool) {
	return time.AfterFunc(d, func() { _ = s.raw.Close() }).Stop
}

// close tells the client why the session has ended. detached is the number for losing its topic.
func (s *socket) close(detached websocket.StatusCode) {
	defer s.cutOffAfter(farewellTime)()
	cause := context.Cause(s.ctx)
	_ = s.conn.Close(closeCode(cause, detached), cause.Error()) // The client may have gone, and a long reason is cut.
	_ = s.raw.Close()
	s.workers.Wait()
}
