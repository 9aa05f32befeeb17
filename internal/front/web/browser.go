package web

import (
	"net/http"
	"slices"
	"strings"
)

// These come before authentication, so it is the node's guard that calls them.

// tokenParameter stands in for the Authorization header, which a browser's WebSocket cannot set.
const tokenParameter = "token"

// WithTokenHeader returns the request with a socket's token parameter as its
// Authorization header. That outranks credentials which a browser adds by itself.
func WithTokenHeader(r *http.Request) *http.Request {
	if !strings.HasPrefix(r.URL.Path, socketPrefix) {
		return r
	}
	token := r.URL.Query().Get(tokenParameter)
	if token == "" {
		return r
	}
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+strings.TrimPrefix(token, "Bearer "))
	return r
}

// Invite reports whether a request is for a messaging route, from a page of an allowed
// origin. If so it lets the page read the answer, and answers a preflight.
func Invite(w http.ResponseWriter, r *http.Request, allowedOrigins []string) (invited, answered bool) {
	origin := r.Header.Get("Origin")
	if !Serves(r.URL.Path) || origin == "" || !slices.Contains(allowedOrigins, origin) && !slices.Contains(allowedOrigins, "*") {
		return false, false
	}
	h := w.Header()
	h.Set("Access-Control-Allow-Origin", origin)
	h.Add("Vary", "Origin")
	if r.Method != http.MethodOptions {
		return true, false
	}
	h.Set("Access-Control-Allow-Methods", "GET, POST")
	h.Set("Access-Control-Allow-Headers", "Authorization, Content-Type")
	h.Set("Access-Control-Max-Age", "600")
	w.WriteHeader(http.StatusNoContent)
	return true, true
}
