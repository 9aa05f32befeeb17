// Package pulsar serves Pulsar's binary protocol.
//
// Each connection has one goroutine that reads. Its writes are made by a courier
// that it shares, or by a goroutine of its own if they may have to wait. Sends,
// acknowledgements and permits go straight from the reader to their topic's loop;
// any other request gets a goroutine.
//
// Invariants:
//   - No command has an effect before its caller is authenticated and authorized.
//   - A receipt follows the sync, and a producer's receipts keep its order.
//   - A producer is closed only after its last receipt, so that what it sends
//     again, here or to the topic's next owner, is not stored twice.
//   - Sends that a producer made before it was closed are not stored ahead of
//     its repeats, even if they arrive after it has attached again.
//   - A rate limit delays sends, and neither fails them nor ends their connection.
//   - Nothing that a topic calls here blocks, so no client can stall a topic.
//   - Whatever a client makes the server hold takes credit first. A client
//     without credit is not read from, and one that does not read is cut off (P7).
package pulsar

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"geminga/internal/base/auth"
	"geminga/internal/base/name"
	"geminga/internal/cluster/broker"
	"geminga/internal/cluster/peer"
	"geminga/internal/front/admission"
	"geminga/internal/front/nowait"
	"geminga/internal/topics/access"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/schema"
	"geminga/internal/topics/topic"
)

// Broker is what connections need from the broker.
type Broker interface {
	Lookup(ctx context.Context, t name.Topic) (broker.Owner, error)
	PartitionCount(ctx context.Context, t name.Topic, mayCreate bool) (int, error)
	Resolve(ctx context.Context, t name.Topic, mayCreate bool) (catalog.Resolved, error)
	Topic(ctx context.Context, t name.Topic, mayCreate bool) (*topic.Topic, error)
	Successor(t name.Topic) (broker.Owner, bool)
	Policies(layers catalog.Layers) policy.Policies
	ExtendSubscription(ctx context.Context, subscribed name.Topic, spec topic.SubscriptionSpec, isNew bool) error
	RetractSubscription(ctx context.Context, unsubscribed name.Topic, spec topic.SubscriptionSpec) error
}

// Catalog is what connections need from the catalog.
type Catalog interface {
	Topics(ctx context.Context, n name.Namespace) ([]catalog.Topic, error)
	CachedTopics(n name.Namespace) ([]catalog.Topic, error)
	FollowTopics(n name.Namespace) (changed func() <-chan struct{}, stop func())
	CatchUp(ctx context.Context)
}

// Options configures a Server. Every field but Dial is required.
type Options struct {
	Broker  Broker
	Catalog Catalog
	Schemas *schema.Registry
	Auth    *auth.Authenticator // Nil if authentication is off.
	Guard   access.Guard
	Logger  *slog.Logger

	// Cluster starts the names that the server makes up for producers.
	Cluster string
	// Version is the version of geminga, as told to clients.
	Version string
	// ProxyThroughServiceURL tells clients to keep using the address that they
	// were given, which makes a single node work behind a mapped port.
	ProxyThroughServiceURL bool
	KeepAlive              time.Duration
	MaxMessageSize         int
	// PublishBufferBytes bounds the messages that are read and not yet durable.
	// Half as much again may be held by large frames that are still arriving.
	PublishBufferBytes int64
	// OutgoingBytes, unless it is 0, bounds the messages that wait for all sockets together.
	OutgoingBytes int64
	// ExposeEntryMetadata gives consumers that ask each entry's index and time of arrival.
	ExposeEntryMetadata bool
	// Dial reaches the Pulsar ports of other brokers.
	Dial peer.DialFunc
}

// Server accepts Pulsar connections. It is safe for concurrent use.
type Server struct {
	opts         Options
	limits       *admission.Limits
	outgoing     *outgoing
	couriers     *nowait.Couriers
	heldBytes    atomic.Int64 // Of sends that wait for a limit.
	watchedBytes atomic.Int64
	rehearsals   chan struct{} // A slot for each one under way.

	stopFollowing context.CancelFunc

	namePrefix string
	names      atomic.Uint64

	mu        sync.Mutex
	closed    bool
	listeners []net.Listener
	conns     map[*conn]struct{}
	running   sync.WaitGroup
}

// NewServer returns a server with no listener.
func NewServer(opts Options) *Server {
	if opts.Dial == nil {
		opts.Dial = peer.DialTCP
	}
	s := &Server{
		opts: opts, limits: admission.New(opts.PublishBufferBytes), couriers: nowait.NewCouriers(),
		// Random, so that names are unique across brokers and restarts.
		namePrefix: fmt.Sprintf("%s-%016x", opts.Cluster, rand.Uint64()),
		conns:      map[*conn]struct{}{},
		rehearsals: make(chan struct{}, maxRehearsals),
	}
	var following context.Context
	if following, s.stopFollowing = context.WithCancel(context.Background()); opts.Guard.Enforced {
		s.running.Go(func() { opts.Guard.Catalog.FollowRights(following, s.dropRevoked) })
	}
	s.outgoing = newOutgoing(following, s)
	return s
}

// Serve accepts connections until the listener or the server is closed.
func (s *Server) Serve(listener net.Listener) { s.ServeOn(listener, "") }

// ServeOn is Serve for the port of an advertised listener.
func (s *Server) ServeOn(listener net.Listener, listenerName string) {
	s.mu.Lock()
	s.listeners = append(s.listeners, listener)
	closed := s.closed
	s.mu.Unlock()
	if closed {
		_ = listener.Close()
	}
	admission.Accept(listener, s.opts.Logger, func(socket net.Conn) { s.ServeConnOn(socket, nil, listenerName) })
}

// ServeConn takes over a connection from which some bytes have been read. It
// returns at once.
func (s *Server) ServeConn(socket net.Conn, alreadyRead []byte) {
	s.ServeConnOn(socket, alreadyRead, "")
}

// ServeConnOn is ServeConn for the port of an advertised listener. The client is
// given that listener's addresses, unless it names another.
func (s *Server) ServeConnOn(socket net.Conn, alreadyRead []byte, listenerName string) {
	c := newConn(s, socket, alreadyRead, listenerName)
	s.mu.Lock()
	closed := s.closed
	if !closed {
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

// Limits returns the bounds that the broker's other protocols must share.
func (s *Server) Limits() *admission.Limits { return s.limits }

// Connections returns the number of open connections.
func (s *Server) Connections() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.conns)
}

func (s *Server) connections() []*conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.conns))
}

// Close stops listening, gives each client a moment to read what is queued, and
// hangs up. Close the broker first, so that this includes the last receipts.
func (s *Server) Close() {
	s.mu.Lock()
	s.closed = true
	listeners := s.listeners
	s.mu.Unlock()
	for _, listener := range listeners {
		_ = listener.Close()
	}
	deadline, cancel := context.WithTimeout(context.Background(), farewellTime)
	defer cancel()
	var farewells sync.WaitGroup
	for _, c := range s.connections() {
		farewells.Go(func() { c.farewell(deadline) })
	}
	farewells.Wait()
	s.stopFollowing()
	s.running.Wait()
}

func (s *Server) newProducerName() string { return fmt.Sprintf("%s-%d", s.namePrefix, s.names.Add(1)) }
