package node

import (
	"errors"
	"net/http"
	"slices"

	"geminga/internal/base/auth"
	"geminga/internal/front/console"
	"geminga/internal/front/ops"
	"geminga/internal/front/web"
)

var errNotSuperuser = errors.New("only a superuser may call this route")

// guard lets a request through once it is known not to come from a stranger's
// web page, and with its caller's identity. Only probes, metrics and the
// console's files need none.
func (n *Node) guard(next http.Handler) http.Handler {
	s := n.opts.Settings
	browsers := newBrowserGuard(s)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		// Any site may link to the console. It is what its pages ask for that is guarded.
		if console.Serves(r.URL.Path) {
			n.serveConsole(w, r)
			return
		}
		invited, answered := web.Invite(w, r, s.Web.AllowedOrigins)
		if answered {
			return
		}
		if err := browsers.check(r); err != nil && !invited {
			ops.Refuse(w, http.StatusForbidden, err)
			return
		}
		if isProbe(r.URL.Path) || isMetrics(r.URL.Path) && !s.Auth.GuardMetrics {
			next.ServeHTTP(w, r)
			return
		}
		id, err := n.auth.IdentifyRequest(web.WithTokenHeader(r))
		switch {
		case errors.Is(err, auth.ErrUnavailable):
			ops.Refuse(w, http.StatusServiceUnavailable, err)
		case err != nil:
			n.log.Debug("refused an HTTP request", "client", r.RemoteAddr, "cause", err)
			w.Header().Set("WWW-Authenticate", console.Challenge(r, n.auth.Challenge()))
			ops.Refuse(w, http.StatusUnauthorized, err)
		default:
			next.ServeHTTP(w, r.WithContext(auth.WithIdentity(r.Context(), id)))
		}
	})
}

func isProbe(path string) bool { return path == "/" || path == "/healthz" || path == "/readyz" }

func isMetrics(path string) bool { return path == "/metrics" || path == "/metrics/" }

// forSuperusers guards a route that is no part of the admin API.
func (n *Node) forSuperusers(next http.HandlerFunc) http.HandlerFunc {
	s := n.opts.Settings.Auth
	return func(w http.ResponseWriter, r *http.Request) {
		if id, known := auth.IdentityFrom(r.Context()); known && (!s.Authorization || id.Node || slices.Contains(s.SuperRoles, id.Role)) {
			next(w, r)
			return
		}
		ops.Refuse(w, http.StatusUnauthorized, errNotSuperuser)
	}
}
