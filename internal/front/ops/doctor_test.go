package ops

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/cluster/doctor"
	"geminga/internal/storage/ledger"
)

// heldStore lists nothing until it is released.
type heldStore struct {
	meta.Backend
	released chan struct{}
}

func (s heldStore) ListPage(ctx context.Context, r meta.Range) (meta.Page, error) {
	select {
	case <-s.released:
		return s.Backend.ListPage(ctx, r)
	case <-ctx.Done():
		return meta.Page{}, ctx.Err()
	}
}

func TestDoctorRunsAloneAndOutlastsThePortsTimeouts(t *testing.T) {
	store := heldStore{memstore.New(), make(chan struct{})}
	ledgers := ledger.NewClient(memstore.New(), absentBookies{}, ledger.Options{})
	t.Cleanup(ledgers.Close)
	handler := New(Options{Store: store, Logger: slog.New(slog.DiscardHandler), Local: func() (Local, error) {
		return Local{Doctor: doctor.Doctor{Store: store, Ledgers: ledgers}}, nil
	}})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now()) // As if the server's own had passed.
		handler.ServeHTTP(w, r)
	}))
	defer server.Close()
	response, err := server.Client().Get(server.URL + Prefix + "doctor")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	lines, line := json.NewDecoder(response.Body), DoctorLine{}
	if err := lines.Decode(&line); err != nil || line.Progress == nil {
		t.Fatalf("got %+v, %v; want progress", line, err)
	}
	for request, want := range map[string]int{
		"GET doctor": 503, "GET doctor/inventory": 503,
		"GET doctor?stuckAfter=soon": 400, "GET doctor/inventory?since=then": 400, "POST doctor/repair": 400,
	} {
		method, path, _ := strings.Cut(request, " ")
		w, r := httptest.NewRecorder(), httptest.NewRequest(method, Prefix+path, strings.NewReader(`{"finding": ["1"]}`))
		r.Header.Set("Content-Type", "application/json")
		if handler.ServeHTTP(w, r); w.Code != want {
			t.Errorf("%s: %d %s, want %d", request, w.Code, w.Body, want)
		}
	}
	close(store.released)
	for err == nil && !line.Done {
		err = lines.Decode(&line)
	}
	if err != nil || !line.Report.Healthy {
		t.Errorf("got %+v, %v", line, err)
	}
}

// absentBookies is enough for a cluster that has no ledgers.
type absentBookies struct{ ledger.Bookies }

func (absentBookies) Changed() <-chan struct{} { return nil }
