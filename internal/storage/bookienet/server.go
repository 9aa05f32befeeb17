package bookienet

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"geminga/internal/base/sleep"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/bookienet/codec"
)

const (
	// entryHeadroom allows for the headers of a message, and for entries of state,
	// whose size does not follow maxMessageSize.
	entryHeadroom = 1 << 20
	// maxRefusing bounds the connections past the limit that are kept for long
	// enough to be told so. Others are closed without a word.
	maxRefusing = 64
)

// ServerOptions configures a server. ClusterID, ID and Bookie are required.
type ServerOptions struct {
	ClusterID string
	ID        bookiewire.BookieID
	Bookie    bookiewire.Bookie
	// MaxEntrySize is maxMessageSize, and defaults to 5 MiB. An add may have
	// payloads of 1 MiB more, up to codec.MaxPayload. Reads are not held to it.
	MaxEntrySize int
	// MaxAddBytes bounds the adds under way, and apart from those the urgent
	// ones. A connection may have a quarter of it, or one larger frame. At the
	// bound, connections are not read. It defaults to 128 MiB.
	MaxAddBytes int64
	// MaxConnections defaults to 4096. A client has at most five.
	MaxConnections int
	Logger         *slog.Logger
}

// ServerStats is a snapshot of a server.
type ServerStats struct {
	// Gauges. AddBytes is the credit that adds under way have taken.
	Connections, AddBytes int64
	// Counters. Refused counts connections that ended before they were welcomed,
	// and Dropped those that were closed later for being garbled or stalled.
	Requests, Refused, Dropped int64
	BytesReceived, BytesSent   int64
}

// credit bounds a lane: in bytes if it carries adds, and otherwise in requests.
type credit struct {
	// all is the size of shared, and each the part that one connection may take.
	all, each int64
	shared    *semaphore.Weighted
}

func newCredit(all, each int64) credit { return credit{all, each, semaphore.NewWeighted(all)} }

// Server exposes a bookie. It is safe for concurrent use.
type Server struct {
	opts       ServerOptions
	maxPayload int
	credit     [laneCount]credit
	// ctx ends at Close, and with it every listener and connection.
	ctx      context.Context
	cancel   context.CancelFunc
	running  sync.WaitGroup
	warnings rate.Sometimes

	addBytes, requests, refused, dropped, received, sent atomic.Int64

	// mu guards the rest, and orders Close with additions to running.
	mu                    sync.Mutex
	connections, refusing int
}

// NewServer returns a server that has no listener yet.
func NewServer(opts ServerOptions) *Server {
	opts.MaxAddBytes = cmp.Or(opts.MaxAddBytes, 128<<20)
	opts.MaxConnections = cmp.Or(opts.MaxConnections, 4096)
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	addShare := max(opts.MaxAddBytes/4, 1)
	s := &Server{
		opts:       opts,
		maxPayload: min(cmp.Or(opts.MaxEntrySize, 5<<20)+entryHeadroom, codec.MaxPayload),
		warnings:   rate.Sometimes{First: 5, Interval: 10 * time.Second},
		credit: [laneCount]credit{
			laneAdd:         newCredit(opts.MaxAddBytes, addShare),
			laneUrgentAdd:   newCredit(opts.MaxAddBytes, addShare),
			laneRead:        newCredit(64, 8),
			laneFencingRead: newCredit(64, 16),
			laneControl:     newCredit(4096, 512),
		},
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

// Serve accepts connections until the listener or the server is closed.
func (s *Server) Serve(listener net.Listener) {
	s.mu.Lock()
	open := s.ctx.Err() == nil
	if open {
		s.running.Add(1)
		defer s.running.Done()
	}
	s.mu.Unlock()
	closeListener := sync.OnceFunc(func() { _ = listener.Close() })
	defer closeListener()
	defer context.AfterFunc(s.ctx, closeListener)()

	for pause := time.Duration(0); s.ctx.Err() == nil; {
		socket, err := listener.Accept()
		switch {
		case err == nil:
			pause = 0
			s.admit(socket)
		case errors.Is(err, net.ErrClosed):
			return
		default: // Out of file descriptors, most likely, which passes.
			pause = min(2*pause+5*time.Millisecond, time.Second)
			s.warn("cannot accept a connection to the bookie", listener.Addr(), err)
			sleep.For(s.ctx, pause)
		}
	}
}

func (s *Server) admit(socket net.Conn) {
	s.mu.Lock()
	count, full := &s.connections, s.connections >= s.opts.MaxConnections
	if full {
		count = &s.refusing
	}
	keep := !full || s.refusing < maxRefusing
	if keep {
		*count++
	}
	s.mu.Unlock()
	if !keep {
		s.refused.Add(1)
		_ = socket.Close()
		return
	}
	s.running.Go(func() {
		newConn(s, socket).serve(full)
		s.mu.Lock()
		defer s.mu.Unlock()
		*count--
	})
}

// warn logs only now and then, since a refused client tries again and again.
func (s *Server) warn(what string, address net.Addr, cause error) {
	log := false
	s.warnings.Do(func() { log = true })
	if log {
		s.opts.Logger.Warn(what, "address", address, "cause", cause)
	}
}

// Stats returns a snapshot.
func (s *Server) Stats() ServerStats {
	s.mu.Lock()
	defer s.mu.Unlock()
	return ServerStats{
		Connections: int64(s.connections), AddBytes: s.addBytes.Load(),
		Requests: s.requests.Load(), Refused: s.refused.Load(), Dropped: s.dropped.Load(),
		BytesReceived: s.received.Load(), BytesSent: s.sent.Load(),
	}
}

// Close closes the listeners and the connections, and cancels the calls under
// way. When it returns, the bookie gets no further call. Adds that the bookie
// already has may still succeed, though their clients hear ErrUnavailable.
func (s *Server) Close() {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.running.Wait()
}
