package admin

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"geminga/internal/base/audit"
	"geminga/internal/base/name"
	"geminga/internal/base/sleep"
	"geminga/internal/cluster/broker"
	"geminga/internal/cluster/directory"
	"geminga/internal/cluster/peer"
	"geminga/internal/front/pulsar"
	"geminga/internal/topics/topic"
)

// Only a partition's owner can do some things. A client that asks another broker
// is redirected, but only once, since caches that lag could send it in circles.
// After that, and for the partitions of a partitioned topic, the broker relays
// the request itself. A relayed request goes no further. It is made as this node,
// so the client must have been authorized here.

const (
	relayHeader = "Geminga-Relayed"
	// relayTimeout covers the load of a partition.
	relayTimeout = 20 * time.Second
	// maxRelayedBytes bounds what is read of one partition's answer.
	maxRelayedBytes = 32 << 20

	// movePatience is how long a request follows a partition that is moving.
	movePatience   = 3 * time.Second
	firstMovePause = 10 * time.Millisecond
)

// redirect is the error that sends a client to another broker, at its web URL.
type redirect string

func (to redirect) Error() string { return "The broker at " + string(to) + " answers this request" }

// redirectTo keeps a client on its kind of port, so that one that came by TLS
// never sends its credentials in the clear.
func (r *request) redirectTo(b directory.Address) error {
	if url := b.Web().For(r.TLS != nil); url != "" {
		return redirect(url)
	}
	return fail(http.StatusServiceUnavailable, "The broker at %s answers this request, and has no port of the kind that it came by; %v", b.WebURL, pulsar.ErrNoPort)
}

func (to redirect) location(r *request) string {
	query := r.URL.Query()
	query.Set("authoritative", "true")
	return string(to) + r.rawPath() + "?" + query.Encode()
}

func (r *request) relayed() bool { return r.Header.Get(relayHeader) != "" }

// errand is work on one partition, and the request that has its owner do that.
type errand[T any] struct {
	here func(context.Context, *topic.Topic) (T, error)
	// path follows the partition's own, and may have a query.
	method, path string
	body         any
	// view says that the path is under our own routes, which never redirect.
	view bool
}

// run does the errand wherever the partition is, and again if it was moving.
func (e errand[T]) run(ctx context.Context, s *Server, r *request, partition name.Topic) (T, error) {
	if r.relayed() {
		return e.runHere(ctx, s, partition)
	}
	return whileMoving(ctx, func() (T, error) { return e.attempt(ctx, s, r, partition) })
}

// whileMoving repeats an attempt for as long as a hand-over could explain its failure.
func whileMoving[T any](ctx context.Context, attempt func() (T, error)) (T, error) {
	start := time.Now()
	for pause := firstMovePause; ; pause *= 2 {
		result, err := attempt()
		if err == nil || explain(err).status != http.StatusServiceUnavailable || time.Since(start)+pause > movePatience {
			return result, err
		}
		if !sleep.For(ctx, pause) {
			return result, err
		}
	}
}

func (e errand[T]) attempt(ctx context.Context, s *Server, r *request, partition name.Topic) (result T, _ error) {
	owner, err := s.opts.Broker.Lookup(ctx, partition)
	switch {
	case err != nil:
		return result, err
	case owner.Self:
		return e.runHere(ctx, s, partition)
	case !e.view && partition == r.topic && !r.authoritative && owner.Web().For(r.TLS != nil) != "":
		return result, r.redirectTo(owner.Address)
	}
	err = r.relay.call(ctx, owner, e.method, e.pathOn(partition), e.body, &result)
	return result, err
}

func (e errand[T]) runHere(ctx context.Context, s *Server, partition name.Topic) (none T, _ error) {
	loaded, err := s.opts.Broker.Topic(ctx, partition, false)
	if err != nil {
		return none, err
	}
	return e.here(ctx, loaded)
}

// runAll gathers results in order, and stops at the first error.
func (e errand[T]) runAll(ctx context.Context, s *Server, r *request, partitions []name.Topic) ([]T, error) {
	return eachPartition(ctx, partitions, func(ctx context.Context, partition name.Topic) (T, error) {
		return e.run(ctx, s, r, partition)
	})
}

func (e errand[T]) pathOn(t name.Topic) string {
	root := "/admin/v2"
	if e.view {
		root = viewsPath + "/topics"
	}
	return fmt.Sprintf("%s/%s/%s/%s%s", root, t.Domain, t.Namespace, url.QueryEscape(t.Local), e.path)
}

// relay holds one request's connections to other brokers.
type relay struct{ *http.Transport }

func newRelay(dial peer.DialFunc) relay {
	transport := &http.Transport{MaxIdleConnsPerHost: partitionsAtOnce, DisableCompression: true}
	if transport.DialContext = (&net.Dialer{Timeout: 2 * time.Second}).DialContext; dial != nil {
		transport.DialContext = func(ctx context.Context, _, address string) (net.Conn, error) { return dial(ctx, address) }
	}
	return relay{transport}
}

// call fills result from the owner's answer, or returns the owner's failure.
func (r relay) call(ctx context.Context, owner broker.Owner, method, path string, body, result any) error {
	ctx, cancel := context.WithTimeout(ctx, relayTimeout)
	defer cancel()
	status, answer, err := r.send(ctx, method, owner.CallURL()+path, body)
	var refusal struct{ Reason string }
	switch {
	case err != nil, status == http.StatusNoContent:
	case status == http.StatusOK:
		err = json.Unmarshal(answer, result)
	default:
		if err = json.Unmarshal(answer, &refusal); err == nil {
			return &failure{status, cmp.Or(refusal.Reason, http.StatusText(status))}
		}
	}
	if err != nil {
		return fmt.Errorf("%w: %q at %s: %w", peer.ErrUnreachable, owner.Name, owner.WebURL, err)
	}
	return nil
}

func (r relay) send(ctx context.Context, method, target string, body any) (status int, answer []byte, err error) {
	var document []byte
	if body != nil {
		if document, err = json.Marshal(body); err != nil {
			return 0, nil, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, target, bytes.NewReader(document))
	if err != nil {
		return 0, nil, err
	}
	request.Header.Set(relayHeader, "true")
	audit.SendActor(ctx, request.Header)
	response, err := r.RoundTrip(request)
	if err != nil {
		return 0, nil, err
	}
	answer, err = io.ReadAll(io.LimitReader(response.Body, maxRelayedBytes))
	return response.StatusCode, answer, errors.Join(err, response.Body.Close())
}
