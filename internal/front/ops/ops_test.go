package ops

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"

	"geminga/internal/base/meta/etcdstore"
)

// members has a snapshot that ends with an error, unless that is nil.
type members struct{ snapshotErr error }

func (members) Members(context.Context) ([]etcdstore.Member, error) { return nil, nil }

func (members) RemoveMember(context.Context, string) error { return nil }

func (m members) Snapshot(_ context.Context, w io.Writer) error {
	_, err := w.Write(make([]byte, 64<<10))
	return errors.Join(err, m.snapshotErr)
}

func TestCredentialsAreLentOnlyOnLoopback(t *testing.T) {
	const elsewhere = "192.0.2.1:1" // Only a request's label; nothing is dialled.
	for _, c := range []struct {
		guarded bool
		client  string
		refused bool
	}{{true, elsewhere, true}, {true, "127.0.0.1:1", false}, {true, "[::1]:1", false}, {false, elsewhere, false}} {
		s := New(Options{Members: members{}, Logger: slog.New(slog.DiscardHandler), GuardedMetadata: c.guarded})
		for path, method := range map[string]string{"meta/snapshot": http.MethodGet, "meta/members/a": http.MethodDelete} {
			r, w := httptest.NewRequest(method, Prefix+path, nil), httptest.NewRecorder()
			r.RemoteAddr = c.client
			if s.ServeHTTP(w, r); (w.Code == http.StatusForbidden) != c.refused || (w.Code < 300) == c.refused {
				t.Errorf("%+v: %s answers %d", c, path, w.Code)
			}
		}
	}
}

func TestSnapshotThatFailsMidwayDoesNotLookWhole(t *testing.T) {
	server := httptest.NewServer(New(Options{Members: members{snapshotErr: errors.New("etcd died")}, Logger: slog.New(slog.DiscardHandler)}))
	defer server.Close()
	response, err := server.Client().Get(server.URL + Prefix + "meta/snapshot")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	if _, err := io.ReadAll(response.Body); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("the body ended with %v", err)
	}
}
