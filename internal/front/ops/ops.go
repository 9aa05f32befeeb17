// Package ops serves geminga's own routes, with which an operator watches and
// changes a cluster. Any node answers those of storage and metadata members, and
// any broker those of brokers, bundles and policies.
//
// Invariants:
//   - A request changes only what is recorded in the metadata store, so nothing
//     depends on its client staying, or on the node that took it.
//   - What it says of bookies is no older than the request, save in the status, which
//     gives what it can while the store is away.
//   - A page of another site cannot make a browser change anything.
//   - Every failure is a JSON object with a reason, as in the admin API.
package ops

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"mime"
	"net/http"
	"time"

	"geminga/internal/base/audit"
	"geminga/internal/base/formats"
	"geminga/internal/base/meta"
	"geminga/internal/base/meta/etcdstore"
	"geminga/internal/base/name"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/cluster/backup"
	"geminga/internal/cluster/directory"
	"geminga/internal/cluster/doctor"
	"geminga/internal/cluster/peer"
	"geminga/internal/cluster/trash"
	"geminga/internal/storage/ledger"
	"geminga/internal/storage/roster"
	"geminga/internal/topics/access"
	"geminga/internal/topics/catalog"
)

// Prefix starts the path of every route.
const Prefix = "/admin/v2/geminga/"

const (
	// maxRequests bounds the requests under way. Further ones get 503.
	maxRequests    = 64
	requestTimeout = 30 * time.Second
	// maxBodySize has room for 50,000 ledger ids.
	maxBodySize = 1 << 20
)

// ErrNotBroker means that a request needs a role that this node lacks.
var ErrNotBroker = errors.New("this node is not a broker; ask one that has that role")

// Local is the broker of this node, through which the others are reached.
type Local struct {
	Broker  Brokers
	Catalog Catalog
	Doctor  doctor.Doctor
	Trash   *trash.Trash
	Backup  backup.Reader
	Restore backup.Target
}

// Options configures a Server. Those up to Quorums are required.
type Options struct {
	Store   meta.Backend
	Roster  Roster
	Repair  Repair
	Members Members
	Logger  *slog.Logger
	// Local returns the node's broker, ErrNotBroker, or why it is not running.
	Local func() (Local, error)
	// Quorums are the default ones.
	Quorums ledger.Quorums
	// Trail records the requests that change something.
	Trail *audit.Trail
	// Standalone says that there is no bookie or broker but this node's.
	Standalone bool
	// GuardedMetadata says that etcd asks for credentials. The routes that would
	// lend this node's to anyone then answer only on loopback, unless Access is enforced.
	GuardedMetadata bool
	Access          access.Rules
	// Authenticated says that callers are asked who they are.
	Authenticated bool
	Cluster       string
	Version       string
	Formats       *formats.Gate
}

// Server handles the paths under Prefix.
type Server struct {
	opts    Options
	mux     *http.ServeMux
	origins *http.CrossOriginProtection
	slots   chan struct{}
	// snapshotting holds a token during a snapshot, which keeps etcd from reusing space.
	snapshotting chan struct{}
	statuses     statusCache
}

// New returns a server. It holds nothing that needs closing.
func New(opts Options) *Server {
	s := &Server{
		opts: opts, mux: http.NewServeMux(), origins: http.NewCrossOriginProtection(),
		slots: make(chan struct{}, maxRequests), snapshotting: make(chan struct{}, 1),
		statuses: statusCache{turn: make(chan struct{}, 1)},
	}
	for _, r := range s.routes() {
		s.mux.HandleFunc(r.Method+" "+r.Path, s.guarded(r))
	}
	s.mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		s.refuse(w, r, fail(http.StatusNotImplemented, "%.20s %.200s is not supported by geminga", r.Method, r.URL.EscapedPath()))
	})
	return s
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if s.origins.Check(r) != nil {
		s.refuse(w, r, fail(http.StatusForbidden, "A page of another site may not change the cluster"))
		return
	}
	select {
	case s.slots <- struct{}{}:
		defer func() { <-s.slots }()
		s.mux.ServeHTTP(w, r)
	default:
		s.refuse(w, r, fail(http.StatusServiceUnavailable, "%d requests are under way already; try again", maxRequests))
	}
}

func respond(w http.ResponseWriter, status int, result any) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(result) // A client that left needs no answer.
}

// decode fills v from the body. No HTML form can send the content type that it
// requires, even from a browser too old to name its origin.
func decode(r *http.Request, v any) error {
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); kind != "application/json" {
		return fail(http.StatusUnsupportedMediaType, "The content type must be application/json")
	}
	tooLarge := fail(http.StatusRequestEntityTooLarge, "The body is larger than the limit of %d KiB", maxBodySize>>10)
	if r.ContentLength > maxBodySize {
		return tooLarge
	}
	body, err := io.ReadAll(io.LimitReader(r.Body, maxBodySize+1))
	switch {
	case err != nil:
		return fail(http.StatusBadRequest, "Cannot read the body: %v", err)
	case len(body) > maxBodySize:
		return tooLarge
	}
	if err := json.Unmarshal(body, v); err != nil {
		return fail(http.StatusBadRequest, "The body is not the JSON that this route takes: %.200v", err)
	}
	return nil
}

// Failure is the body of an error.
type Failure struct {
	status int
	Reason string `json:"reason"`
}

func (f *Failure) Error() string { return f.Reason }

func fail(status int, format string, args ...any) *Failure {
	return &Failure{status, fmt.Sprintf(format, args...)}
}

// Refuse answers a request that never reaches a Server, in the same form.
func Refuse(w http.ResponseWriter, status int, why error) {
	respond(w, status, Failure{Reason: why.Error()})
}

// statuses gives the status of the errors of lower layers; the first match wins.
var statuses = []struct {
	cause  error
	status int
}{
	{formats.ErrNotYet, http.StatusPreconditionFailed},
	{name.ErrInvalid, http.StatusBadRequest},
	{catalog.ErrNamespaceNotFound, http.StatusNotFound},
	{directory.ErrUnknownBroker, http.StatusNotFound},
	{peer.ErrNotLeader, http.StatusServiceUnavailable},
	{peer.ErrUnreachable, http.StatusServiceUnavailable},
	{roster.ErrInvalid, http.StatusBadRequest},
	{roster.ErrUnknown, http.StatusNotFound},
	{roster.ErrRefused, http.StatusConflict},
	{ledger.ErrNotFound, http.StatusNotFound},
	{bookiewire.ErrUnavailable, http.StatusServiceUnavailable},
	{etcdstore.ErrNoSuchMember, http.StatusNotFound},
	{etcdstore.ErrQuorumAtRisk, http.StatusConflict},
	{etcdstore.ErrRefused, http.StatusConflict},
	{meta.ErrConflict, http.StatusConflict},
	{meta.ErrUnavailable, http.StatusServiceUnavailable},
	{context.DeadlineExceeded, http.StatusServiceUnavailable},
	{context.Canceled, http.StatusServiceUnavailable},
}

func (s *Server) refuse(w http.ResponseWriter, r *http.Request, err error) {
	f := explain(err)
	if f.status == http.StatusInternalServerError {
		s.opts.Logger.Error("admin request failed", "method", r.Method, "path", r.URL.Path, "error", err)
	}
	respond(w, f.status, f)
}

func explain(err error) *Failure {
	if f, ok := errors.AsType[*Failure](err); ok {
		return f
	}
	for _, known := range statuses {
		if errors.Is(err, known.cause) {
			return &Failure{known.status, err.Error()}
		}
	}
	return &Failure{http.StatusInternalServerError, err.Error()}
}
