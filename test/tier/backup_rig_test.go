package tier

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/test/harness"
)

// backupReport has what the backup commands print with --json, as a script would read it.
type backupReport struct {
	ID, State                      string
	Namespaces, Problems, Warnings []string
	Topics, Bytes                  int64
	CopiedBytes, ReusedBytes       int64
	Resumed                        bool
}

func backupJSON[T any](t *testing.T, text string) (v T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	return v
}

func runBackup(t *testing.T, s *harness.Server, args ...string) backupReport {
	t.Helper()
	return backupJSON[backupReport](t, s.Run(t, slices.Concat([]string{"backup"}, args, []string{"--json"})...).Succeeds())
}

func backupStates(t *testing.T, store testStore) (states string) {
	t.Helper()
	for _, b := range backupJSON[[]backupReport](t, harness.Run(t, "backup", "list", store.URL, "--json").Succeeds()) {
		states += " " + b.State
	}
	return strings.TrimSpace(states)
}

// backupSource is a server whose ledgers have five entries, and what it was sent.
type backupSource struct {
	*harness.Server
	client pulsar.Client
	sent   map[string][]string // For each topic, each message's id and payload.
}

func startBackupSource(t *testing.T, options ...harness.Option) *backupSource {
	s := harness.Start(t, append(options, harness.Set("journalMaxSizeMB", "1"),
		harness.Set("managedLedgerMaxEntriesPerLedger", "5"), harness.Set("managedLedgerMinLedgerRolloverTimeMinutes", "0"))...)
	return &backupSource{s, s.Client(t), map[string][]string{}}
}

func startBackupTarget(t *testing.T) *harness.Server {
	return harness.Start(t, harness.Set("journalMaxSizeMB", "1"))
}

func describeBackedUp(id pulsar.MessageID, payload []byte) string {
	return fmt.Sprintf("%d:%d %s", id.LedgerID(), id.EntryID(), payload)
}

// fill sends messages that a subscription holds.
func (s *backupSource) fill(t *testing.T, topic string, n int) (last pulsar.MessageID) {
	t.Helper()
	p, err := s.client.CreateProducer(pulsar.ProducerOptions{Topic: topic, DisableBatching: true})
	if err != nil {
		t.Fatal(err)
	}
	defer p.Close()
	if s.sent[topic] == nil {
		s.MustDo(t, http.MethodPut, "/admin/v2/persistent/"+topic+"/subscription/held", "")
	}
	for range n {
		payload := fmt.Append(nil, topic, len(s.sent[topic]))
		if last, err = p.Send(t.Context(), &pulsar.ProducerMessage{Payload: payload}); err != nil {
			t.Fatal(err)
		}
		s.sent[topic] = append(s.sent[topic], describeBackedUp(last, payload))
	}
	return last
}

// restoredAt checks that a server's subscription has what was sent, under the same ids.
func (s *backupSource) restoredAt(t *testing.T, target *harness.Server, topic string) {
	t.Helper()
	c, err := target.Client(t).Subscribe(pulsar.ConsumerOptions{Topic: topic, SubscriptionName: "held"})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	for _, want := range s.sent[topic] {
		m, err := c.Receive(ctx)
		if err != nil {
			t.Fatalf("waiting for %s: %v", want, err)
		}
		if got := describeBackedUp(m.ID(), m.Payload()); got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
	}
}

// backupProxy passes on requests to a server, except those for ledgers that a test takes.
// take is given their number, from 1, and reports whether it has dealt with one.
func backupProxy(t *testing.T, s *harness.Server, take func(n int64, w http.ResponseWriter, r *http.Request) bool) string {
	target, err := url.Parse(s.HTTPURL)
	if err != nil {
		t.Fatal(err)
	}
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.ErrorLog = log.New(io.Discard, "", 0)
	var ledgers atomic.Int64
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.Contains(r.URL.Path, "/ledger") || !take(ledgers.Add(1), w, r) {
			forward.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(proxy.Close)
	return proxy.URL
}

// stalledBackupCommand starts a backup command, and returns once it has moved one ledger
// and waits for the next.
func stalledBackupCommand(t *testing.T, s *harness.Server, args ...string) *harness.Command {
	t.Helper()
	var stalled atomic.Bool
	proxy := backupProxy(t, s, func(n int64, _ http.ResponseWriter, r *http.Request) bool {
		if n > 1 {
			stalled.Store(true)
			_, _ = io.Copy(io.Discard, r.Body) // Only then is the caller's leaving noticed.
			<-r.Context().Done()
		}
		return n > 1
	})
	c := harness.Run(t, slices.Concat([]string{"backup"}, args, []string{"--parallel", "1", "--admin-url", proxy})...)
	harness.Eventually(t, func() error {
		if !stalled.Load() {
			return fmt.Errorf("%v has not asked for a second ledger: %s", c, c.Output())
		}
		return nil
	})
	return c
}
