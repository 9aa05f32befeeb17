// Package admin serves Pulsar's REST API and its HTTP lookup, and those of our own
// routes that go by the same grants.
//
// Invariants:
//   - A caller is judged before anything is looked up, so a refusal shows nothing
//     of what a tenant has.
//   - A request is checked whole before it changes anything.
//   - A route, policy or property that is not built is refused, never ignored.
//   - Every failure is a JSON object with a reason.
//   - Any broker can be asked. A client is redirected at most once.
package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"geminga/internal/base/audit"
	"geminga/internal/base/auth"
	"geminga/internal/base/bundle"
	"geminga/internal/base/formats"
	"geminga/internal/base/meta"
	"geminga/internal/base/name"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/cluster/broker"
	"geminga/internal/cluster/directory"
	"geminga/internal/cluster/offload"
	"geminga/internal/cluster/peer"
	"geminga/internal/front/pulsar"
	"geminga/internal/storage/roster"
	"geminga/internal/topics/access"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/compact"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/schema"
	"geminga/internal/topics/topic"
)

// requestTimeout is under the minute that Pulsar's admin clients wait.
const requestTimeout = 50 * time.Second

// Broker is what the API needs of the broker that serves the topics.
type Broker interface {
	topicBroker
	namespaceBroker
	policyBroker
	bundleBroker
	clusterBroker
	offloadBroker
	describeBroker
	groupBroker
}

// Options configures a Server. Every field but Dial and Trail is required.
type Options struct {
	Cluster string
	// ServiceURL and WebURL are this node's own, as the broker gives them.
	ServiceURL, WebURL string
	// ServiceURLTLS and WebURLTLS may be empty.
	ServiceURLTLS, WebURLTLS string
	// Advertised says that the operator chose the host in those URLs, and Clustered
	// that the node is not standalone. With neither, a client is told the host that
	// it used itself.
	Advertised, Clustered bool
	DefaultBundles        int

	Broker  Broker
	Catalog *catalog.Catalog
	Schemas *schema.Registry
	// Bookies is nil where the bookies keep no records. Their routes are then refused.
	Bookies *roster.Roster
	Guard   access.Guard
	// Health returns why the node cannot do its work, or nil.
	Health func(context.Context) error
	// Node is nil for a broker that is no process of its own. Its routes are then refused.
	Node   *Node
	Logger *slog.Logger
	// Trail records the requests that change something.
	Trail *audit.Trail
	// Dial reaches the HTTP ports of other brokers.
	Dial peer.DialFunc
}

// Server handles the paths under /admin and /lookup. It must see them as they
// were sent, so it cannot sit behind a mux that cleans paths.
type Server struct {
	opts   Options
	routes *routeTree

	turnstile    turnstile
	messageSlots messageSlots
}

// New returns a server. It holds nothing that needs closing.
func New(opts Options) *Server {
	return &Server{opts: opts, routes: newRouteTree(allRoutes()), messageSlots: newMessageSlots()}
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	req := &request{Request: r, relay: newRelay(s.opts.Dial)}
	req.caller, _ = auth.IdentityFrom(r.Context())
	req.actor, req.onBehalf = audit.ActorOf(r, req.caller.Role)
	defer req.relay.CloseIdleConnections()
	result, err := s.handle(req)
	status := http.StatusOK
	if err != nil {
		f := explain(err)
		status, result = f.status, map[string]string{"reason": f.reason}
		if to, ok := errors.AsType[redirect](err); ok {
			w.Header().Set("Location", to.location(req))
		}
		if status == http.StatusInternalServerError {
			s.opts.Logger.Error("admin request failed", "method", r.Method, "path", r.URL.Path, "error", err)
		}
	} else if r.Method != http.MethodGet {
		s.opts.Logger.Info("admin request done", "method", r.Method, "path", r.URL.Path, "client", r.RemoteAddr, "role", req.caller.Role)
		for _, warning := range req.warnings {
			s.opts.Logger.Warn(warning, "path", r.URL.Path)
			w.Header().Add("Warning", fmt.Sprintf("299 - %q", warning))
		}
	}
	s.record(req, status)
	if err := respond(w, r, status, result); err != nil {
		s.opts.Logger.Debug("cannot send an admin response", "client", r.RemoteAddr, "error", err)
	}
}

func (s *Server) handle(r *request) (any, error) {
	path := r.rawPath()
	route, params, found := s.routes.find(r.Method, path)
	if !found {
		return nil, fail(http.StatusNotImplemented, "%.20s %.200s is not supported by geminga", r.Method, path)
	}
	if err := r.bind(params); err != nil {
		return nil, err
	}
	leave, err := s.turnstile.enter(r.caller.Role)
	if err != nil {
		return nil, err
	}
	defer leave()
	ctx, cancel := context.WithTimeout(audit.WithActor(r.Context(), r.actor), requestTimeout)
	defer cancel()
	if err := s.authorize(ctx, r, route.need); err != nil {
		return nil, err
	}
	r.allowed = &route
	return route.handle(s, ctx, r)
}

// plainText is a result that is sent bare.
type plainText string

// emptyBody is how Pulsar says that a policy is not set.
type emptyBody struct{}

// accepted is a result that Pulsar sends with the status 202.
type accepted struct{ body any }

func respond(w http.ResponseWriter, r *http.Request, status int, result any) error {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	switch result := result.(type) {
	case nil:
		w.WriteHeader(http.StatusNoContent)
		return nil
	case emptyBody:
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		return nil
	case accepted:
		return respond(w, r, http.StatusAccepted, result.body)
	case http.Handler:
		result.ServeHTTP(w, r)
		return nil
	case plainText:
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		_, err := w.Write([]byte(result))
		return err
	default:
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		body, err := json.Marshal(result)
		if err != nil {
			return err
		}
		if body[0] == '{' || body[0] == '[' { // The Go client takes some bare values as text, so those get none.
			body = append(body, '\n')
		}
		_, err = w.Write(body)
		return err
	}
}

// failure is an error as a client sees it.
type failure struct {
	status int
	reason string
}

func (f *failure) Error() string { return f.reason }

func fail(status int, format string, args ...any) *failure {
	return &failure{status, fmt.Sprintf(format, args...)}
}

var (
	errNoCluster = fail(http.StatusNotFound, "Cluster does not exist")
	errNoTenant  = fail(http.StatusNotFound, "Tenant does not exist")
)

// failures gives the status of the errors of lower layers; the first match
// wins. A reason is given where clients compare it with Pulsar's.
var failures = []struct {
	cause error
	failure
}{
	{access.ErrDenied, failure{status: http.StatusForbidden}},
	{formats.ErrNotYet, failure{status: http.StatusPreconditionFailed}},
	{access.ErrInvalid, failure{status: http.StatusBadRequest}},
	{catalog.ErrNamespaceNotFound, failure{http.StatusNotFound, "Namespace does not exist"}},
	{catalog.ErrTenantNotFound, *errNoTenant},
	{catalog.ErrTopicNotFound, failure{status: http.StatusNotFound}},
	{schema.ErrNotFound, failure{http.StatusNotFound, "Schema not found"}},
	{topic.ErrSubscriptionNotFound, failure{http.StatusNotFound, "Subscription not found"}},
	{topic.ErrSubscriptionExists, failure{http.StatusConflict, "Subscription already exists for topic"}},
	{offload.ErrRunning, failure{status: http.StatusConflict}},
	{policy.ErrNoStore, failure{status: http.StatusPreconditionFailed}},
	{policy.ErrForeignStore, failure{status: http.StatusPreconditionFailed}},
	{compact.ErrRunning, failure{status: http.StatusConflict}},
	{catalog.ErrTooManyPartitions, failure{status: http.StatusNotAcceptable}},
	{catalog.ErrLimit, failure{status: http.StatusPreconditionFailed}},
	{catalog.ErrNotPartitioned, failure{status: http.StatusConflict}},
	{catalog.ErrFewerPartitions, failure{status: http.StatusUnprocessableEntity}},
	{catalog.ErrReadOnly, failure{status: http.StatusForbidden}},
	{peer.ErrInactiveBroker, failure{status: http.StatusConflict}},
	{peer.ErrIsolated, failure{status: http.StatusPreconditionFailed}},
	{peer.ErrStaleBundle, failure{status: http.StatusPreconditionFailed}},
	{broker.ErrAlgorithm, failure{status: http.StatusPreconditionFailed}},
	{pulsar.ErrNoListener, failure{status: http.StatusPreconditionFailed}},
	{topic.ErrInUse, failure{status: http.StatusPreconditionFailed}},
	{topic.ErrNotAllowed, failure{status: http.StatusPreconditionFailed}},
	{name.ErrInvalid, failure{status: http.StatusPreconditionFailed}},
	{catalog.ErrPartitionName, failure{status: http.StatusPreconditionFailed}},
	{catalog.ErrInvalid, failure{status: http.StatusPreconditionFailed}},
	{bundle.ErrInvalid, failure{status: http.StatusBadRequest}},
	{policy.ErrInvalid, failure{status: http.StatusBadRequest}},
	{broker.ErrPartitioned, failure{status: http.StatusMethodNotAllowed}},
	{catalog.ErrUnsupported, failure{status: http.StatusNotImplemented}},
	{meta.ErrConflict, failure{status: http.StatusConflict}},
	{meta.ErrUnavailable, failure{status: http.StatusServiceUnavailable}},
	{bookiewire.ErrUnavailable, failure{status: http.StatusServiceUnavailable}},
	{peer.ErrUnreachable, failure{status: http.StatusServiceUnavailable}},
	{peer.ErrNotLeader, failure{status: http.StatusServiceUnavailable}},
	{peer.ErrNoBroker, failure{status: http.StatusServiceUnavailable}},
	{directory.ErrUnknownBroker, failure{status: http.StatusServiceUnavailable}},
	{broker.ErrNotOwner, failure{status: http.StatusServiceUnavailable}},
	{partition.ErrLost, failure{status: http.StatusServiceUnavailable}},
	{broker.ErrClosed, failure{status: http.StatusServiceUnavailable}},
	{topic.ErrClosed, failure{status: http.StatusServiceUnavailable}},
	{context.DeadlineExceeded, failure{status: http.StatusServiceUnavailable}},
	{context.Canceled, failure{status: http.StatusServiceUnavailable}},
}

func explain(err error) *failure {
	if f, ok := errors.AsType[*failure](err); ok {
		return f
	}
	if to, ok := errors.AsType[redirect](err); ok {
		return &failure{http.StatusTemporaryRedirect, to.Error()}
	}
	for _, known := range failures {
		if errors.Is(err, known.cause) {
			return &failure{known.status, cmp.Or(known.reason, err.Error())}
		}
	}
	return &failure{http.StatusInternalServerError, err.Error()}
}
