package peer

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/memnet"
	"geminga/internal/base/meta"
	"geminga/internal/cluster/directory"
)

var echo = Method[string, string]{"echo"}

func serve(t *testing.T) (*Peers, directory.Address) {
	p := New("cluster", "a/b", nil)
	echo.Handle(p, func(_ context.Context, text string) (string, error) {
		if text == "fail" {
			return "", fmt.Errorf("%w: %w", ErrStaleBundle, meta.ErrUnavailable)
		}
		return text, nil
	})
	server := httptest.NewServer(p)
	t.Cleanup(server.Close)
	return p, directory.Address{Name: "a/b", WebURL: server.URL}
}

func caller(t *testing.T, cluster string) *Peers {
	p := New(cluster, "caller", nil)
	t.Cleanup(p.Close)
	return p
}

func TestAnErrorKeepsItsKinds(t *testing.T) {
	_, address := serve(t)
	_, err := echo.Call(t.Context(), caller(t, "cluster"), address, "fail")
	if !errors.Is(err, ErrStaleBundle) || !errors.Is(err, meta.ErrUnavailable) || errors.Is(err, ErrUnreachable) {
		t.Errorf("got %v", err)
	}
}

func TestOnlyTheBrokerThatWasMeantAnswers(t *testing.T) {
	_, address := serve(t)
	if got, err := echo.Call(t.Context(), caller(t, "cluster"), address, "hello"); got != "hello" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := echo.Call(t.Context(), caller(t, "another"), address, "hello"); !errors.Is(err, ErrUnreachable) {
		t.Errorf("from another cluster: %v", err)
	}
	address.Name = "c"
	if _, err := echo.Call(t.Context(), caller(t, "cluster"), address, "hello"); !errors.Is(err, ErrUnreachable) {
		t.Errorf("for another broker: %v", err)
	}
}

func TestBadCallsAreRefused(t *testing.T) {
	p, address := serve(t)
	for _, tc := range []struct {
		path, body string
		length     int64
		status     int
	}{
		{"/peer/v2/echo", `""`, 2, http.StatusNotImplemented},
		{"/peer/v1/other", `""`, 2, http.StatusNotImplemented},
		{"/peer/v1/echo", `{`, 1, http.StatusConflict},
		{"/peer/v1/echo", `""`, maxMessageSize + 1, http.StatusRequestEntityTooLarge},
	} {
		request, response := httptest.NewRequest(http.MethodPost, tc.path, strings.NewReader(tc.body)), httptest.NewRecorder()
		request.Header.Set(calleeHeader, p.callee(address.Name))
		request.ContentLength = tc.length
		if p.ServeHTTP(response, request); response.Code != tc.status {
			t.Errorf("%s with %s: got %d, want %d", tc.path, tc.body, response.Code, tc.status)
		}
	}
}

func TestAFloodOfCallsFailsNoneAndDelaysNoOtherKind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var network memnet.Network
		slow, gate := Method[None, None]{"slow"}, make(chan struct{})
		callee, address := New("cluster", "a", nil), directory.Address{Name: "a", WebURL: "http://a:1"}
		echo.Handle(callee, func(_ context.Context, text string) (string, error) { return text, nil })
		slow.Handle(callee, func(context.Context, None) (None, error) { <-gate; return None{}, nil })
		server, listener := &http.Server{Handler: callee}, network.Listen("a:1")
		go func() { _ = server.Serve(listener) }()
		defer func() { _ = server.Close() }()
		p := New("cluster", "caller", network.Dial)
		defer p.Close()

		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		var calls sync.WaitGroup
		for range maxCalls + 2 {
			calls.Go(func() {
				if _, err := slow.Call(ctx, p, address, None{}); err != nil {
					t.Error(err)
				}
			})
		}
		time.Sleep(time.Second)
		if _, err := echo.Call(ctx, p, address, "hello"); err != nil {
			t.Error(err)
		}
		close(gate)
		calls.Wait()
	})
}
