package monitoring

import (
	"bufio"
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"geminga/test/harness"
)

// messagesOf fails the test unless every line is a record in JSON.
func messagesOf(t *testing.T, log string) (messages string) {
	t.Helper()
	for line := range strings.Lines(log) {
		var r struct {
			Time       time.Time
			Level, Msg string
		}
		if err := json.Unmarshal([]byte(line), &r); err != nil || r.Time.IsZero() || r.Level == "" {
			t.Errorf("%q: %v", line, err)
		}
		messages += r.Level + " " + r.Msg + "\n"
	}
	return messages
}

func TestEveryLineOfTheLogIsJSONOnRequest(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	standalone := func(stderr *strings.Builder) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), harness.Binary(t), "standalone", "--data-dir", dir, "--pulsar-port=0", "--http-port=0", "--kafka-port=0",
			"--set=logLevel=debug", "--set=numIOThreads=1")
		cmd.Env, cmd.Stderr = append(harness.ServerEnv(), "GEMINGA_LOG_FORMAT=json"), stderr
		return cmd
	}
	var served, refused strings.Builder
	server := standalone(&served)
	stdout, err := server.StdoutPipe()
	must(t, err)
	must(t, server.Start())
	_, err = bufio.NewReader(stdout).ReadString('\n')
	must(t, err)

	if standalone(&refused).Run() == nil {
		t.Error("two servers shared a directory")
	}
	if got := messagesOf(t, refused.String()); !strings.Contains(got, "\nERROR ") || !strings.Contains(got, dir) {
		t.Errorf("the failure is not in the log:\n%s", got)
	}

	must(t, server.Process.Signal(os.Interrupt))
	must(t, server.Wait())
	got := messagesOf(t, served.String())
	for _, want := range []string{"numIOThreads", " etcd: ", "DEBUG index\n", "INFO stopped\n"} {
		if !strings.Contains(got, want) {
			t.Errorf("the log lacks %q:\n%s", want, got)
		}
	}
}

// startGuarded returns a server with the tokens of a superuser and of another role.
func startGuarded(t *testing.T) (server *harness.Server, admin, bob string) {
	t.Helper()
	key := filepath.Join(t.TempDir(), "key")
	harness.Run(t, "tokens", "create-secret-key", "--output", key).Succeeds()
	tokenOf := func(role string) string {
		return strings.TrimSpace(harness.Run(t, "tokens", "create", "--secret-key", "file://"+key, "-s", role).Succeeds())
	}
	return harness.Start(t, harness.Set("enableProfiling", "true"), harness.Set("authenticationEnabled", "true"),
		harness.Set("authenticationProviders", "token"), harness.Set("tokenSecretKey", "file://"+key),
		harness.Set("authorizationEnabled", "true"), harness.Set("superUserRoles", "admin")), tokenOf("admin"), tokenOf("bob")
}

func TestAGuardedServerNamesNoNamespaceToStrangersUnasked(t *testing.T) {
	t.Parallel()
	server, admin, _ := startGuarded(t)
	const path = "/admin/v2/persistent/public/default/t"
	server.Token = admin
	server.MustDo(t, "PUT", path, "")
	expect := func(token string, named float64) {
		t.Helper()
		server.Token = admin
		server.MustDo(t, "GET", path+"/stats", "") // It loads the topic.
		server.Token = token
		p := scrape(t, server)
		if all, got := p.sum("pulsar_topics_count"), p.sum("pulsar_topics_count", "namespace", "public/default"); all != 1 || got != named {
			t.Errorf("%v of %v topics are under their namespace, want %v of 1", got, all, named)
		}
	}
	expect("", 0)
	server.Restart(t, harness.Set("authenticateMetricsEndpoint", "true"))
	expect(admin, 1)
	server.Restart(t, harness.Set("authenticateMetricsEndpoint", "false"), byTopic)
	expect("", 1)
}

func TestOnlyASuperuserGetsAProfile(t *testing.T) {
	t.Parallel()
	server, admin, bob := startGuarded(t)
	for _, profile := range []string{"", "heap", "goroutine?debug=2", "profile?seconds=1", "symbol", "trace?seconds=0.01"} {
		for token, want := range map[string]int{"": http.StatusUnauthorized, bob: http.StatusUnauthorized, admin: http.StatusOK} {
			server.Token = token
			if status, body := server.Do(t, "GET", "/debug/pprof/"+profile, ""); status != want || body == "" {
				t.Errorf("%q: got %d and %d bytes, want %d", profile, status, len(body), want)
			}
		}
	}
	server.Token = admin
	if status, _ := server.Do(t, "GET", "/debug/pprof/cmdline", ""); status != http.StatusNotFound {
		t.Errorf("the command line, which may hold secrets, got %d", status)
	}
}
