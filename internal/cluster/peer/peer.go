// Package peer carries calls between brokers, as JSON on their HTTP ports.
//
// Invariants:
//   - A call names its cluster and the broker that it is meant for, so a reused
//     address never answers for another.
//   - Every call can be repeated.
//   - An error keeps its kind across the call, if it is one of those listed here.
//   - A broker's call to itself is a function call.
package peer

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"geminga/internal/base/audit"
	"geminga/internal/base/name"
	"geminga/internal/base/sleep"
	"geminga/internal/cluster/directory"
)

const (
	// Prefix starts the path of every call. The version follows it.
	Prefix      = "/peer/"
	versionPath = Prefix + "v1/"
	// calleeHeader also keeps browsers out, as no page of another site may set it.
	calleeHeader = "Geminga-Callee"

	// maxMessageSize has room for a report on 100,000 bundles.
	maxMessageSize = 32 << 20
	// maxCalls bounds the calls of one method that are being served, so that a
	// flood of one kind holds up no hand-over. A caller past it tries again.
	maxCalls    = 256
	busyPause   = 20 * time.Millisecond
	dialTimeout = 2 * time.Second
)

// ErrUnreachable means that a call was not answered by its broker. It may have
// taken effect.
var ErrUnreachable = errors.New("broker unreachable")

var errBusy = errors.New("too many calls are under way")

// DialFunc connects to HOST:PORT.
type DialFunc func(ctx context.Context, address string) (net.Conn, error)

// DialTCP is the DialFunc of a real network.
func DialTCP(ctx context.Context, address string) (net.Conn, error) {
	return (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", address)
}

// Peers is one broker's end of all calls. It is safe for concurrent use, once
// every method has its handler.
type Peers struct {
	cluster, self string
	client        *http.Client
	handlers      map[string]handler
}

type handler struct {
	direct  any // The function as it was registered.
	fromNet func(context.Context, io.Reader) (any, error)
	slots   chan struct{}
}

// New returns the peers of a broker. dial may be nil.
func New(cluster, self string, dial DialFunc) *Peers {
	if dial == nil {
		dial = DialTCP
	}
	return &Peers{
		cluster: cluster, self: self, handlers: map[string]handler{},
		client: &http.Client{
			Transport: &http.Transport{
				DialContext:         func(ctx context.Context, _, address string) (net.Conn, error) { return dial(ctx, address) },
				MaxIdleConnsPerHost: 16,
				IdleConnTimeout:     time.Minute,
				DisableCompression:  true,
			},
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}
}

// Close ends the idle connections.
func (p *Peers) Close() { p.client.CloseIdleConnections() }

func (p *Peers) callee(broker string) string { return p.cluster + "/" + name.Escape(broker) }

// Method is a kind of call.
type Method[Request, Reply any] struct{ name string }

// Handle makes a broker answer the method.
func (m Method[Request, Reply]) Handle(p *Peers, answer func(context.Context, Request) (Reply, error)) {
	p.handlers[m.name] = handler{direct: answer, slots: make(chan struct{}, maxCalls), fromNet: func(ctx context.Context, body io.Reader) (any, error) {
		var req Request
		if err := json.NewDecoder(body).Decode(&req); err != nil {
			return nil, fmt.Errorf("cannot read the call %q: %w", m.name, err)
		}
		return answer(ctx, req)
	}}
}

// Call lasts as long as ctx allows.
func (m Method[Request, Reply]) Call(ctx context.Context, p *Peers, to directory.Address, req Request) (reply Reply, err error) {
	if to.Name == p.self { // Others may be called while handlers are still being added.
		if answer, ok := p.handlers[m.name].direct.(func(context.Context, Request) (Reply, error)); ok {
			return answer(ctx, req)
		}
	}
	for pause := busyPause; ; pause = min(2*pause, 16*busyPause) {
		if err = p.post(ctx, to, m.name, req, &reply); !errors.Is(err, errBusy) {
			return reply, err
		}
		if !sleep.For(ctx, pause) {
			return reply, err
		}
	}
}

// PingAt is Ping, but goes to the address even if the name is this broker's.
func (p *Peers) PingAt(ctx context.Context, to directory.Address) (incarnation uint64, err error) {
	err = p.post(ctx, to, Ping.name, None{}, &incarnation)
	return incarnation, err
}

func (p *Peers) post(ctx context.Context, to directory.Address, method string, req, reply any) error {
	unreachable := func(cause error) error {
		return fmt.Errorf("%w: %q at %s: %w", ErrUnreachable, to.Name, to.WebURL, cause)
	}
	body, err := json.Marshal(req)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, to.CallURL()+versionPath+method, bytes.NewReader(body))
	if err != nil {
		return unreachable(err)
	}
	request.Header.Set(calleeHeader, p.callee(to.Name))
	audit.SendActor(ctx, request.Header)
	request.Header["Idempotency-Key"] = nil // Not sent. It lets a stale connection be retried.
	response, err := p.client.Do(request)
	if err != nil {
		return unreachable(err)
	}
	defer func() { _ = response.Body.Close() }() // Nothing was written to it.
	if body, err = io.ReadAll(io.LimitReader(response.Body, maxMessageSize)); err != nil {
		return unreachable(err)
	}
	switch response.StatusCode {
	case http.StatusOK:
		err = json.Unmarshal(body, reply)
	case http.StatusConflict:
		refusal := &remoteError{}
		if err = json.Unmarshal(body, refusal); err == nil {
			return refusal
		}
	case http.StatusTooManyRequests:
		err = errBusy
	default:
		err = fmt.Errorf("%s: %.200q", response.Status, bytes.TrimSpace(body))
	}
	if err != nil {
		return unreachable(err)
	}
	return nil
}

// ServeHTTP answers the paths under Prefix.
func (p *Peers) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	method, known := strings.CutPrefix(r.URL.Path, versionPath)
	h := p.handlers[method]
	switch {
	case r.Method != http.MethodPost || r.Header.Get(calleeHeader) != p.callee(p.self):
		http.Error(w, "this is for calls to broker "+p.callee(p.self), http.StatusMisdirectedRequest)
		return
	case !known || h.fromNet == nil:
		http.Error(w, "this broker does not know that call; it may run an older geminga", http.StatusNotImplemented)
		return
	case r.ContentLength > maxMessageSize:
		http.Error(w, "the call is too large", http.StatusRequestEntityTooLarge)
		return
	case method != Ping.name:
		select {
		case h.slots <- struct{}{}:
			defer func() { <-h.slots }()
		default:
			http.Error(w, errBusy.Error(), http.StatusTooManyRequests)
			return
		}
	}
	actor, _ := audit.ReceiveActor(r.Header)
	reply, err := h.fromNet(audit.WithActor(r.Context(), actor), http.MaxBytesReader(w, r.Body, maxMessageSize))
	w.Header().Set("Content-Type", "application/json")
	if err != nil {
		w.WriteHeader(http.StatusConflict)
		reply = newRemoteError(err)
	}
	_ = json.NewEncoder(w).Encode(reply) // A caller that left needs no answer.
}
