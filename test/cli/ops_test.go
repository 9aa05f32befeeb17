package cli

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"unicode"
)

func TestOwnRoutesRefuseInJSON(t *testing.T) {
	t.Parallel()
	base := shared.Get(t).HTTPURL + "/admin/v2/geminga/"
	asJSON := []string{"Content-Type", "application/json"}
	for _, c := range []struct {
		route, body string
		headers     []string
		status      int
		reason      string
	}{
		{"GET nothing", "", nil, 501, "not supported"},
		{"GET repair/accept-loss", "", nil, 501, "not supported"},
		{"POST bookies/standalone/decommission", "", nil, 501, "not supported"},
		{"PUT bookies/standalone/decommission", "", nil, 409, "cannot do without it"},
		{"GET bookies/nobody/decommission", "", nil, 404, "nobody"},
		{"DELETE bookies/a%1Bb/decommission", "", nil, 400, "control characters"},
		{"PUT brokers/standalone/drain", "", nil, 409, "cannot do without it"},
		{"PUT brokers/standalone/cordon", "", nil, 409, "cannot do without it"},
		{"DELETE brokers/nobody/cordon", "", nil, 404, "nobody"},
		{"GET brokers/nobody/drain", "", nil, 404, "nobody"},
		{"GET bundles/public/nothing", "", nil, 404, "public/nothing"},
		{"GET bundles/public/a%1Bb", "", nil, 400, "invalid name"},
		{"PUT policies/lock", "", []string{"Sec-Fetch-Site", "cross-site"}, 403, "another site"},
		{"DELETE meta/members/standalone", "", nil, 409, "only voting member"},
		{"DELETE meta/members/standalone", "", []string{"Sec-Fetch-Site", "cross-site"}, 403, "another site"},
		{"POST repair/accept-loss", `{"ledgers":[1]}`, append(asJSON, "Origin", "http://127.0.0.1:1"), 403, "another site"},
		{"POST repair/accept-loss", `{"ledgers":[1]}`, []string{"Content-Type", "text/plain"}, 415, "application/json"},
		{"POST repair/accept-loss", `{"ledger":[1]}`, asJSON, 400, "Name the ledgers"},
		{"POST repair/accept-loss", `{"ledgers":["x"]}`, asJSON, 400, "JSON"},
		{"POST repair/accept-loss", `{"ledgers":[999999999]}`, asJSON, 404, "no such ledger"},
		{"POST repair/accept-loss", strings.Repeat(" ", 1<<20+1), append(asJSON, "Expect", "100-continue"), 413, "limit"},
	} {
		method, path, _ := strings.Cut(c.route, " ")
		status, body := request(t, method, base+path, c.body, c.headers...)
		var failure struct{ Reason string }
		if json.Unmarshal([]byte(body), &failure) != nil || status != c.status || !strings.Contains(failure.Reason, c.reason) {
			t.Errorf("%s %v: got %d %s, want %d and %q", c.route, c.headers, status, body, c.status, c.reason)
		}
	}
}

func TestStandaloneIsAClusterOfOne(t *testing.T) {
	t.Parallel()
	n := &node{command: &command{t: t}, says: map[string]string{"HTTP": shared.Get(t).HTTPURL}}
	n.repaired()
	n.lists("standalone writable")
	n.admin("meta", "members").succeeds().shows(`\nstandalone .* leader `)
	n.admin("meta", "snapshot", filepath.Join(t.TempDir(), "meta.db")).succeeds()
	launch(t, "", "bookies", "lsit").fails("unknown command")
	launch(t, "", "bookies", "list", "--admin-url", shared.Get(t).PulsarURL).fails("http://HOST:PORT")
}

// mockNode stands for a node that answers as a test says.
func mockNode(t *testing.T, answer func(w http.ResponseWriter, method, route string)) *node {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer(w, r.Method, strings.TrimPrefix(r.URL.Path, "/admin/v2/geminga/"))
	}))
	t.Cleanup(server.Close)
	return &node{command: &command{t: t}, says: map[string]string{"HTTP": server.URL}}
}

func TestControlCharactersDoNotReachTheTerminal(t *testing.T) {
	t.Parallel()
	const text = `"a\u001b[2J\u009b\t\r\u202eb"`
	n := mockNode(t, func(w http.ResponseWriter, method, route string) {
		if method != http.MethodGet {
			w.WriteHeader(http.StatusConflict)
			route = "refusal"
		}
		_, _ = io.WriteString(w, map[string]string{
			"bookies":                `[{"name":` + text + `,"rack":` + text + `}]`,
			"repair":                 `{"unreachableBookies":[` + text + `],"lostLedgers":[{"id":1,"owner":` + text + `}]}`,
			"meta/members":           `[{"name":` + text + `}]`,
			"brokers":                `[{"name":` + text + `,"state":` + text + `}]`,
			"bundles/public/default": `[{"owner":` + text + `}]`,
			"balance/plan":           `{"waiting":` + text + `,"moves":[{"reason":` + text + `}],"brokers":[{"name":` + text + `}]}`,
			"refusal":                `{"reason":` + text + `}`,
		}[route])
	})
	for _, c := range []*command{
		n.admin("bookies", "list").succeeds(), n.admin("bookies", "list", "--json").succeeds(), n.admin("meta", "members").succeeds(),
		n.admin("brokers", "list").succeeds(), n.admin("bundles", "list").succeeds(), n.admin("balance", "plan").succeeds(),
		n.admin("bookies", "accept-loss").fails("--yes"), n.admin("meta", "remove", "a").fails("a"),
	} {
		got := c.stdout.String() + c.stderr.String()
		raw := strings.ContainsFunc(got, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) })
		if raw || !strings.Contains(got, `a\u001b[2J`) {
			t.Errorf("%v wrote %q", c.cmd.Args[1:], got)
		}
	}
}

func TestDecommissionOutlastsAnOutage(t *testing.T) {
	t.Parallel()
	var polls atomic.Int32
	n := mockNode(t, func(w http.ResponseWriter, method, _ string) {
		switch {
		case method == http.MethodPut:
			w.WriteHeader(http.StatusNoContent)
		case polls.Add(1) == 1:
			http.Error(w, `{"reason":"etcd is away"}`, http.StatusServiceUnavailable)
		default:
			_, _ = io.WriteString(w, `{"started":true,"done":true}`)
		}
	})
	n.admin("bookies", "decommission", "b").succeeds().notes("still trying: etcd is away").shows("may be stopped")
}

func TestBadSnapshotLeavesTheOldFile(t *testing.T) {
	t.Parallel()
	n := mockNode(t, func(w http.ResponseWriter, _, _ string) { _, _ = io.WriteString(w, strings.Repeat("x", 4096)) })
	dir := t.TempDir()
	file := writeFile(t, filepath.Join(dir, "meta.db"), "yesterday's")
	untouched(t, dir, func() {
		n.admin("meta", "snapshot", file).fails("not a whole metadata snapshot")
		n.admin("meta", "snapshot", dir).fails("not a plain file")
	})
}
