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
)

var errNotServing = errors.New("geminga is starting or stopping")

// serveHTTP serves the HTTP port until the returned function is called.
func (n *Node) serveHTTP(listener net.Listener) (stop func() error) {
	server := &http.Server{
		Handler:           n.routeHTTP(),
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

func (n *Node) servePulsar(conn net.Conn, alreadyRead []byte) {
	if f := n.serving.Load(); f != nil {
		f.pulsar.ServeConn(conn, alreadyRead)
	} else {
		_ = conn.Close() // The client connects again.
	}
}

func (n *Node) routeHTTP() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", n.serveIndex)
	mux.HandleFunc("GET /healthz", check(n.alive))
	mux.HandleFunc("GET /readyz", check(n.ready))
	metrics := n.metrics.handler()
	mux.Handle("GET /metrics", metrics)
	mux.Handle("GET /metrics/{$}", metrics) // Pulsar's own path.
	if n.opts.Settings.Profiling {
		mux.HandleFunc("/debug/pprof/", pprof.Index)
		mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
		mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	}
	// The mux cleans paths, which would change the names in an admin request.
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		first, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
		switch f := n.serving.Load(); {
		case first != "admin" && first != "lookup":
			mux.ServeHTTP(w, r)
		case f == nil:
			http.Error(w, errNotServing.Error(), http.StatusServiceUnavailable)
		default:
			f.admin.ServeHTTP(w, r)
		}
	})
}

// ready does not ask the metadata store, since topics work without it (P6).
func (n *Node) ready() error {
	if err := n.alive(); err != nil {
		return err
	}
	if n.serving.Load() == nil {
		return errNotServing
	}
	return nil
}

func check(condition func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := condition(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ok\n") // A client that left needs no answer.
	}
}

// serveIndex greets someone who follows the URL in the start-up message.
func (n *Node) serveIndex(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	_, _ = fmt.Fprintf(w, "geminga %s\n\n/admin/v2/  Pulsar's admin API\n/metrics    Prometheus metrics\n/readyz     readiness\n/healthz    liveness\n",
		n.opts.Version)
}
