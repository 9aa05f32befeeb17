package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"strings"
	"time"

	"geminga/internal/cluster/peer"
	"geminga/internal/front/admin"
	"geminga/internal/front/console"
	"geminga/internal/front/ops"
	"geminga/internal/front/web"
)

const (
	maxHeaderSize = 32 << 10
	headerTimeout = 10 * time.Second
	bodyTimeout   = 30 * time.Second
	// responseTimeout is longer than an admin request may take. A profile
	// extends it by itself.
	responseTimeout = 90 * time.Second
	idleTimeout     = 2 * time.Minute
	// drainTimeout lets responses leave at a stop. The broker is closed by then,
	// so no handler has anything left to wait for.
	drainTimeout = 250 * time.Millisecond
	// quorumTimeout is under the second that Kubernetes gives a probe.
	quorumTimeout = 900 * time.Millisecond
)

// serveHTTP serves the HTTP port until the returned function is called.
func (n *Node) serveHTTP(listener net.Listener) (stop func() error) {
	server := &http.Server{
		Handler:           n.guard(n.routeHTTP()),
		MaxHeaderBytes:    maxHeaderSize,
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       bodyTimeout,
		WriteTimeout:      responseTimeout,
		IdleTimeout:       idleTimeout,
		ErrorLog:          slog.NewLogLogger(n.log.Handler(), slog.LevelWarn),
	}
	served := make(chan struct{})
	go func() {
		defer close(served)
		if err := server.Serve(sharedPort{listener, n.servePulsar}); !errors.Is(err, http.ErrServerClosed) {
			n.fail(fmt.Errorf("the HTTP port failed: %w", err))
		}
	}()
	return func() error {
		ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
		defer cancel()
		_ = server.Shutdown(ctx) // Close deals with the connections that remain.
		err := server.Close()
		<-served
		return err
	}
}

func (n *Node) routeHTTP() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", n.serveIndex)
	mux.HandleFunc("GET /healthz", check(func(context.Context) error { return n.alive() }))
	mux.HandleFunc("GET /readyz", check(n.ready))
	metrics := n.metrics.handler()
	mux.Handle("GET /metrics", metrics)
	mux.Handle("GET /metrics/{$}", metrics) // Pulsar's own path.
	if n.opts.Settings.Profiling {
		mux.HandleFunc("/debug/pprof/", n.forSuperusers(pprof.Index))
		mux.HandleFunc("/debug/pprof/profile", n.forSuperusers(pprof.Profile))
		mux.HandleFunc("/debug/pprof/symbol", n.forSuperusers(pprof.Symbol))
		mux.HandleFunc("/debug/pprof/trace", n.forSuperusers(pprof.Trace))
	}
	// The mux cleans paths, which would change the names in an admin request.
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		first, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
		switch f, running := n.serving.Load(), n.running.Load(); {
		case f != nil && strings.HasPrefix(r.URL.Path, peer.Prefix):
			n.servePeer(f, w, r)
		case web.Serves(r.URL.Path):
			n.serveWeb(w, r)
		case !admin.Serves(first):
			mux.ServeHTTP(w, r)
		case running == nil:
			ops.Refuse(w, http.StatusServiceUnavailable, n.whyUnready())
		case strings.HasPrefix(r.URL.Path, ops.Prefix) && !admin.ServesView(r.URL.Path):
			running.ops.ServeHTTP(w, r)
		case !n.roles.Has(Broker):
			ops.Refuse(w, http.StatusNotImplemented, ops.ErrNotBroker)
		case f == nil:
			ops.Refuse(w, http.StatusServiceUnavailable, n.whyUnready())
		default:
			f.admin.ServeHTTP(w, r)
		}
	})
}

// ready asks the metadata store only on a node that has no other job, since
// topics and bookies work without it (P6).
func (n *Node) ready(ctx context.Context) error {
	if err := n.alive(); err != nil {
		return err
	}
	running := n.running.Load()
	if running == nil || !n.admitting.Load() {
		return n.whyUnready()
	}
	if n.roles == Meta {
		ctx, cancel := context.WithTimeout(ctx, quorumTimeout)
		defer cancel()
		if _, err := running.store.Revision(ctx); err != nil {
			return fmt.Errorf("this member has no quorum: %w", err)
		}
	}
	return nil
}

func check(condition func(context.Context) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := condition(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ok\n") // A client that left needs no answer.
	}
}

// serveIndex greets someone who follows the URL in the start-up message.
func (n *Node) serveIndex(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Vary", "Accept, User-Agent")
	if n.opts.Settings.Console && console.IsVisit(r) {
		http.Redirect(w, r, console.Path, http.StatusFound)
		return
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = fmt.Fprintf(w, "geminga %s\n\n/admin/v2/  Pulsar's admin API\n/metrics    Prometheus metrics\n/readyz     readiness\n/healthz    liveness\n",
		n.opts.Version)
}

func (n *Node) serveConsole(w http.ResponseWriter, r *http.Request) {
	if !n.opts.Settings.Console {
		http.Error(w, "the console is off on this node; set consoleEnabled=true", http.StatusNotFound)
		return
	}
	console.Serve(w, r)
}
