// Package web serves Pulsar's WebSocket API and its REST producer, and routes of our
// own for consuming and reading over plain HTTP. It only translates: package agent
// reaches the topics, as a client of Pulsar's protocol with the caller's role.
//
// Invariants:
//   - A request has no effect, and shows nothing of what exists, before it is authorized.
//   - A session ends with its caller's credentials.
//   - A parameter or field that is not built is refused by name.
//   - No error or log holds a request's query, which may have a token.
//   - With no session there is no goroutine and no timer.
package web

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"geminga/internal/base/auth"
	"geminga/internal/base/config"
	"geminga/internal/base/name"
	"geminga/internal/front/admission"
	"geminga/internal/front/agent"
	"geminga/internal/topics/access"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/schema"
)

// farewellTime is how long an ending session waits for its last receipts when the
// server stops, and then for its client to read them.
const farewellTime = time.Second

// Broker is what the routes need from the broker.
type Broker interface {
	agent.Broker
	Resolve(ctx context.Context, t name.Topic, mayCreate bool) (catalog.Resolved, error)
	Policies(layers catalog.Layers) policy.Policies
}

// Options configures a Server. Every field is required.
type Options struct {
	Settings config.Web
	Broker   Broker
	// Agent needs no Broker or Budget.
	Agent agent.Options
	// CatchUp waits a short while for the broker's catalog to become current.
	CatchUp func(context.Context)
	Schemas *schema.Registry
	Guard   access.Guard
	Census  *admission.Census
	Logger  *slog.Logger
}

// Server answers the paths that Serves names. It is safe for concurrent use.
type Server struct {
	opts Options
	// stopping ends when Close begins, and overdue a farewellTime later.
	stopping, overdue context.Context
	stop, giveUp      context.CancelFunc
	// spareNames are producer names that no request is using.
	spareNames chan string

	mu       sync.Mutex
	sessions int
	running  sync.WaitGroup
}

// NewServer starts nothing.
func NewServer(opts Options) *Server {
	opts.Agent.Broker, opts.Agent.Budget = opts.Broker, agent.NewBudget(opts.Settings.MemorySize)
	s := &Server{opts: opts, spareNames: make(chan string, maxSpareNames)}
	s.stopping, s.stop = context.WithCancel(context.Background())
	s.overdue, s.giveUp = context.WithCancel(context.Background())
	return s
}

// Close ends every session. Call it before the broker's, so that sends get their receipts.
func (s *Server) Close() {
	s.mu.Lock()
	s.stop()
	s.mu.Unlock()
	timer := time.AfterFunc(farewellTime, s.giveUp)
	defer timer.Stop()
	s.running.Wait()
}

// Clients counts the open sockets, and the requests under way.
func (s *Server) Clients() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sessions
}

// ServeHTTP needs the caller's identity in the request's context.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	found, path, err := findRoute(w, r)
	if err == nil {
		err = s.serve(&session{server: s, w: w, r: r, path: path}, found)
	}
	if err != nil {
		refuse(w, err, found != nil && found.isSocket())
	}
}

// serve returns an error only if nothing has been written.
func (s *Server) serve(c *session, rt *route) (err error) {
	who, known := auth.IdentityFrom(c.r.Context())
	if !known {
		return access.ErrDenied
	}
	if rt.isSocket() && !s.opts.Settings.Sockets {
		return &failure{http.StatusNotImplemented, errors.New("this broker does not serve WebSocket clients; set webSocketServiceEnabled=true")}
	}
	c.caller = access.Caller{Role: who.Role, Node: who.Node}
	c.ctx, c.end = context.WithCancelCause(c.r.Context())
	defer c.end(nil)
	if err := c.parseNames(); err != nil {
		return err
	}
	if err := c.authorize(rt.need, c.topic, c.subscription); err != nil {
		return err
	}
	if c.query, err = parseQuery(c.r.URL.RawQuery, rt.query); err != nil {
		return err
	}
	if rt.isSocket() && c.r.Header.Get("Sec-WebSocket-Key") == "" {
		return &failure{http.StatusUpgradeRequired, errors.New("this route needs a WebSocket client; plain HTTP has the routes under /topics")}
	}
	leave, err := s.admit(c.r.RemoteAddr)
	if err != nil {
		return err
	}
	defer leave()
	defer context.AfterFunc(s.stopping, func() { c.end(errStopping) })()
	if !who.Expires.IsZero() {
		expiry := time.AfterFunc(time.Until(who.Expires), func() { c.end(errExpired) })
		defer expiry.Stop()
	}
	s.opts.CatchUp(c.ctx) // A partition count is kept, even that of a topic since made anew.
	return c.run(rt)
}

// admit counts a session, if there is room.
func (s *Server) admit(address string) (leave func(), _ error) {
	seat, limits := s.opts.Census.SeatAt(address), s.opts.Broker.Policies(nil).Broker
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.stopping.Err() != nil:
		return nil, errStopping
	case s.sessions >= s.opts.Settings.MaxClients:
		return nil, &failure{http.StatusTooManyRequests, errors.New("the broker has its limit of web clients; try again, or raise webMessagingMaxClients")}
	}
	if err := seat.Admit(limits); err != nil {
		return nil, &failure{http.StatusTooManyRequests, err}
	}
	s.sessions++
	s.running.Add(1)
	return func() {
		seat.Leave()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.sessions--
		s.running.Done()
	}, nil
}
