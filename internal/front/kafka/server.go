// Package kafka serves Kafka's protocol, on the topics that Pulsar's serves.
//
// Each connection has one goroutine, which reads requests and answers them one at
// a time, as Kafka does. Produce alone is pipelined: its replies wait in a queue,
// which a shared courier writes, or a goroutine of its own if that may have to wait.
//
// Invariants:
//   - No request has an effect before its caller is authenticated and authorized.
//   - Replies keep the order of their requests, and a request sees the effects of
//     all before it on its connection.
//   - Only requests and versions that work are advertised.
//   - Nothing that a topic calls here blocks, so no client can stall a topic.
//   - What a client makes the server hold is bounded. A client without credit is not
//     read from, and one that does not read is cut off (P7).
package kafka

import (
	"context"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"geminga/internal/base/audit"
	"geminga/internal/base/auth"
	"geminga/internal/base/name"
	"geminga/internal/cluster/broker"
	"geminga/internal/front/admission"
	"geminga/internal/front/nowait"
	"geminga/internal/topics/access"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/schema"
)

// farewellTime is how long a closing server tries to get its last replies out.
const farewellTime = 2 * time.Second

// Options configures a Server. Every field but Auth and Trail is required.
type Options struct {
	Broker  *broker.Broker
	Catalog *catalog.Catalog
	Schemas *schema.Registry
	Auth    *auth.Authenticator // Nil if authentication is off.
	Guard   access.Guard
	Trail   *audit.Trail
	Limits  *admission.Limits
	Logger  *slog.Logger

	// Name is the broker's, and ClusterID that of the cluster's metadata.
	Name, ClusterID string
	// Patience is how long a client may take to log in, or to take any of a reply.
	Patience       time.Duration
	MaxMessageSize int
	// ListingBytes bounds the large answers about topics that are under way. 0 means 64 MiB.
	ListingBytes int64
}

// Listener describes a port. A client is sent to each broker's port of the same name.
type Listener struct {
	Name string
	// Namespace holds the topics and groups of clients whose login selects none.
	Namespace name.Namespace
	// Reflect tells clients to reach this broker at the address that they connected to.
	Reflect bool
}

// Server accepts Kafka connections. It is safe for concurrent use.
type Server struct {
	opts Options
	apis apiTable
	// decoding has one slot, for a request that may be far larger once it is decoded.
	decoding chan struct{}
	// badClients counts the connections that were closed for what their clients did.
	badClients atomic.Int64
	complaints *rate.Limiter

	fetches  fetchShared
	listings listingCredit
	couriers *nowait.Couriers

	// ctx ends when the server starts to close, and with it every wait of a request.
	ctx  context.Context
	stop context.CancelCauseFunc

	mu      sync.Mutex
	conns   map[*conn]struct{}
	running sync.WaitGroup
}

// NewServer returns a server with no listener.
func NewServer(opts Options) *Server {
	s := &Server{
		opts: opts, apis: newAPITable(), decoding: make(chan struct{}, 1),
		complaints: rate.NewLimiter(1, 20), conns: map[*conn]struct{}{}, couriers: nowait.NewCouriers(),
	}
	s.ctx, s.stop = context.WithCancelCause(context.Background())
	s.fetches.init(s)
	s.listings.init(opts.ListingBytes)
	return s
}

// Serve accepts connections until the port or the server is closed.
func (s *Server) Serve(port net.Listener, as Listener) {
	defer context.AfterFunc(s.ctx, func() { _ = port.Close() })()
	admission.Accept(port, s.opts.Logger, func(socket net.Conn) { s.ServeConn(socket, as) })
}

// ServeConn takes over a connection, and returns at once.
func (s *Server) ServeConn(socket net.Conn, as Listener) {
	s.mu.Lock()
	closed := s.ctx.Err() != nil
	if !closed {
		c := newConn(s, socket, as)
		s.conns[c] = struct{}{}
		s.running.Go(func() {
			c.serve()
			s.mu.Lock()
			defer s.mu.Unlock()
			delete(s.conns, c)
		})
	}
	s.mu.Unlock()
	if closed {
		_ = socket.Close()
	}
}

// Connections returns the number of open connections.
func (s *Server) Connections() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.conns)
}

// BadClients counts the connections that were closed for what their clients did.
func (s *Server) BadClients() int64 { return s.badClients.Load() }

// Close stops listening, gives each client a moment to read its replies, and hangs
// up. Close the broker first, so that these include the last receipts.
func (s *Server) Close() {
	s.mu.Lock()
	s.stop(broker.ErrClosed)
	conns := slices.Collect(maps.Keys(s.conns))
	s.mu.Unlock()
	for _, c := range conns {
		_ = c.socket.SetReadDeadline(time.Now()) // Wakes its reader.
	}
	late := time.AfterFunc(farewellTime, func() {
		for _, c := range conns {
			c.close(broker.ErrClosed)
		}
	})
	s.running.Wait()
	late.Stop()
}
