package cli

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"geminga/internal/front/ops"
	"geminga/test/harness"
)

// exits expects a status, and an error that ends standard error and contains want.
func (c *command) exits(status int, want string) *command {
	c.t.Helper()
	err := c.cmd.Wait()
	_, message, _ := strings.Cut(c.stderr.String(), "geminga: ")
	if c.cmd.ProcessState.ExitCode() != status || strings.Count(message, "\n") != 1 || !strings.Contains(message, want) {
		c.t.Fatalf("%v: got %v and %q; want status %d and a line with %q", c.cmd.Args[1:], err, &c.stderr, status, want)
	}
	return c
}

// launchWith is launch for a process that adjust prepares first.
func launchWith(t *testing.T, adjust func(*exec.Cmd), args ...string) *command {
	t.Helper()
	binary := harness.Binary(t)
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	t.Cleanup(cancel)
	c := &command{t: t, cmd: exec.CommandContext(ctx, binary, args...)}
	c.cmd.Stdout, c.cmd.Stderr, c.cmd.Env = &c.stdout, &c.stderr, []string{"GORACE=atexit_sleep_ms=0"}
	adjust(c.cmd)
	must(t, c.cmd.Start())
	return c
}

func TestStatusShowsARealServer(t *testing.T) {
	t.Parallel()
	server := shared.Get(t)
	launch(t, "", "status", "--admin-url", server.HTTPURL).succeeds().
		shows(`(?m)^Health +ok$`).shows(`(?m)^BROKER +STATE`).shows(`(?m)^\S+ +writable `)
}

func TestExitStatusTellsHealthAndCause(t *testing.T) {
	t.Parallel()
	var answer atomic.Pointer[http.HandlerFunc]
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { (*answer.Load())(w, r) }))
	defer server.Close()
	run := func(code int, body any, args ...string) *command {
		answer.Store(new(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(code)
			_ = json.NewEncoder(w).Encode(body)
		})))
		return launch(t, "", append(args, "--admin-url", server.URL)...)
	}
	large := ops.Status{Health: ops.Degraded, Problems: []ops.Problem{{Severity: ops.Degraded, Detail: "down\x1b[2J"}}}
	large.Bookies = append(slices.Repeat([]ops.Bookie{{Name: "well", State: "writable", Live: true}}, 99), ops.Bookie{Name: "ill", State: "down"})
	run(200, large, "status").exits(8, "degraded").shows(`down\\u001b`).shows(`FREE\nill +down`).shows("and 92 more")
	if got := decode[ops.Status](t, run(200, ops.Status{Health: ops.Failing}, "status", "--json").exits(7, "failing")); got.Health != ops.Failing {
		t.Errorf("printed %+v", got)
	}
	for code, status := range map[int]int{404: 3, 409: 4, 401: 5, 503: 6, 500: 1} {
		run(code, ops.Failure{Reason: "a reason"}, "status").exits(status, "a reason")
	}
	run(404, ops.Failure{Reason: "a reason"}, "brokers", "list").exits(1, "a reason")
	run(404, "another program", "status").exits(6, "check that --admin-url")
	run(200, struct{}{}, "status").exits(6, "did not answer as a broker")
	run(200, nil, "status", "--jsno").exits(2, "unknown flag")
	run(200, nil, "replay").exits(2, "name one")
	launch(t, "", "context", "lst").exits(2, "did you mean")
	launch(t, "", "brokers", "lst").exits(1, "did you mean list?")
}

func TestOwnerOutOfReachIsAskedThroughTheFirstBroker(t *testing.T) {
	t.Parallel()
	owner := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the owner was called") }))
	defer owner.Close()
	first := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("authoritative") {
			_, _ = w.Write([]byte(`["billing"]`))
			return
		}
		http.Redirect(w, r, owner.URL+r.URL.Path+"?authoritative=true", http.StatusTemporaryRedirect)
	}))
	defer first.Close()
	launch(t, "", "__complete", "replay", "--admin-url", first.URL, "orders", "-s", "").succeeds().prints("billing\n:4\n")
}

// A proxy's 301 to HTTPS would turn a change into a GET, which succeeds.
func TestRedirectThatDropsAChangeIsAFailure(t *testing.T) {
	t.Parallel()
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasPrefix(r.URL.Path, "/moved") {
			http.Redirect(w, r, "/moved"+r.URL.Path, http.StatusMovedPermanently)
		}
	}))
	defer proxy.Close()
	launch(t, "", "tenants", "delete", "acme", "--yes", "--admin-url", proxy.URL).exits(1, "redirects with status 301").prints("")
}

// In a loop over names, the rest of one that was read in part would name another topic.
func TestQuestionReadsOneLine(t *testing.T) {
	o := newOperator(t)
	name, u := o.topic("orders")
	must(t, o.admin.Topics().Create(name, 0))
	input, err := os.Open(writeFile(t, filepath.Join(t.TempDir(), "input"), strings.Repeat("y", 100)+"\nnext\n"))
	must(t, err)
	defer func() { _ = input.Close() }()
	launchWith(t, func(cmd *exec.Cmd) { cmd.Stdin = input }, "topics", "truncate", u.topic, "--admin-url", o.server.HTTPURL).exits(1, "nothing was changed")
	if rest, err := io.ReadAll(input); err != nil || string(rest) != "next\n" {
		t.Errorf("it left %q, %v", rest, err)
	}
}

func TestFailureCannotControlTheTerminal(t *testing.T) {
	t.Parallel()
	launch(t, "", "status", "--\x1b[2J").exits(2, `--\u001b[2J`)
}

func TestCompletionOffersNamesFromTheServer(t *testing.T) {
	t.Parallel()
	server, stem := shared.Get(t), "c"+rand.Text()
	path := "/admin/v2/persistent/public/default/" + stem
	for _, made := range []string{"-a", "-a/subscription/billing", "-a/subscription/%24(id)", "-b"} {
		server.MustDo(t, http.MethodPut, path+made, "")
	}
	offers := func(want string, args ...string) {
		t.Helper()
		last := len(args) - 1
		launch(t, "", slices.Concat([]string{"__complete"}, args[:last], []string{"--admin-url", server.HTTPURL}, args[last:])...).succeeds().shows(want)
	}
	offers("^"+stem+"-a\n"+stem+"-b\n:4\n$", "replay", stem)
	offers("^persistent://public/default/"+stem+"-b\n:4\n$", "replay", "persistent://public/default/"+stem+"-b")
	offers("^public/default/\n:6\n$", "replay", "public/defa")
	offers("^billing\n:4\n$", "replay", stem+"-a", "--subscription=")
	offers("^public/default\n:4\n$", "bundles", "list", "public/defa")
	offers(`^\S+\n:4\n$`, "brokers", "drain", "")
	offers("^:4\n$", "replay", stem+"-a", "")
	launch(t, "", "__complete", "consume", "--url", server.HTTPURL, stem+"-b").succeeds().prints(stem + "-b\n:4\n")
	for _, shell := range []string{"bash", "zsh", "fish"} {
		launch(t, "", "completion", shell).succeeds().shows("__complete")
	}
}

func TestCompletionGivesUpOnASilentServer(t *testing.T) {
	t.Parallel()
	silent := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	defer silent.Close()
	launch(t, "", "__complete", "replay", "--admin-url", silent.URL, "").succeeds().prints(":4\n")
}
