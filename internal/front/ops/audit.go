package ops

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"geminga/internal/base/audit"
	"geminga/internal/base/auth"
)

// MaxAuditPage is the most events in one answer.
const MaxAuditPage = 10_000

const defaultAuditPage = 100

var eventID = regexp.MustCompile(`^([0-9a-f]{22})?$`)

func (s *Server) auditRoutes() []route {
	searching := make(chan struct{}, 1) // Each search holds the whole trail.
	search := on("GET", "audit", s.answer(func(ctx context.Context, r *http.Request) (any, error) {
		q, err := auditQuery(r)
		if err != nil {
			return nil, err
		}
		select {
		case searching <- struct{}{}:
			defer func() { <-searching }()
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		s.opts.Trail.Flush(ctx)
		return audit.Search(ctx, s.opts.Store, q)
	}), "Search the audit trail, newest first", audit.Page{})
	search.Query = []string{"since", "until", "actor", "cause", "kind", "name", "before", "limit"}
	return []route{search}
}

func auditQuery(r *http.Request) (q audit.Query, err error) {
	v := r.URL.Query()
	q = audit.Query{Actor: v.Get("actor"), Causes: v["cause"], Kinds: v["kind"], Name: v.Get("name"), Before: v.Get("before")}
	for key, into := range map[string]*time.Time{"since": &q.Since, "until": &q.Until} {
		if !v.Has(key) {
			continue
		}
		if *into, err = time.Parse(time.RFC3339Nano, v.Get(key)); err != nil {
			return q, fail(http.StatusBadRequest, "%s must be a time such as 2030-01-31T12:00:00Z, not %.40q", key, v.Get(key))
		}
	}
	if !eventID.MatchString(q.Before) {
		return q, fail(http.StatusBadRequest, "before must be the id of an event, not %.40q", q.Before)
	}
	if q.Limit, err = strconv.Atoi(cmp.Or(v.Get("limit"), strconv.Itoa(defaultAuditPage))); err != nil || q.Limit < 1 || q.Limit > MaxAuditPage {
		return q, fail(http.StatusBadRequest, "limit must be from 1 to %d, not %.40q", MaxAuditPage, v.Get("limit"))
	}
	return q, nil
}

// audited serves a route on behalf of its caller, and records a request that may
// have changed something.
func (s *Server) audited(r route, w http.ResponseWriter, request *http.Request) {
	caller, _ := auth.IdentityFrom(request.Context())
	actor, relayed := audit.ActorOf(request, caller.Role)
	request = request.WithContext(audit.WithActor(request.Context(), actor))
	if r.Method == http.MethodGet || r.unaudited || relayed {
		r.serve(w, request)
		return
	}
	body, answer := &keptBody{ReadCloser: request.Body}, &keptStatus{ResponseWriter: w, status: http.StatusOK}
	request.Body = body
	r.serve(answer, request)

	kind, _, _ := strings.Cut(strings.TrimPrefix(r.Path, Prefix), "/")
	e := audit.Event{
		Actor: actor, Kind: kind, Name: request.PathValue("name"), OfCluster: true, Why: r.Summary,
		Details: map[string]string{"route": r.Method + " " + request.URL.EscapedPath()},
	}
	for _, key := range r.Query {
		if value := request.URL.Query().Get(key); value != "" {
			e.Details[key] = audit.Hide(key, value)
		}
	}
	s.opts.Trail.Request(request.Context(), e, body.start, answer.status)
}

// keptBody keeps enough of what is read to tell whether it is small.
type keptBody struct {
	io.ReadCloser
	start []byte
}

func (b *keptBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.start = append(b.start, p[:min(n, audit.MaxBody+1-len(b.start))]...)
	return n, err
}

type keptStatus struct {
	http.ResponseWriter
	status int
}

func (w *keptStatus) WriteHeader(status int) {
	w.status = status
	w.ResponseWriter.WriteHeader(status)
}

// Unwrap is for http.ResponseController.
func (w *keptStatus) Unwrap() http.ResponseWriter { return w.ResponseWriter }
