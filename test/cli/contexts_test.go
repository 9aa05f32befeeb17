package cli

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"geminga/internal/base/trust/trusttest"
	"geminga/test/harness"
)

// A home is a user's directory, with its contexts.
type home struct {
	t   *testing.T
	dir string
}

func newHome(t *testing.T) home {
	t.Parallel()
	return home{t, t.TempDir()}
}

// run takes a command line whose first words may set variables.
func (h home) run(line string, more ...string) *command {
	h.t.Helper()
	args, env := append(strings.Fields(line), more...), []string{"HOME=" + h.dir}
	for strings.Contains(args[0], "=") {
		args, env = args[1:], append(env, args[0])
	}
	return launchWith(h.t, func(cmd *exec.Cmd) {
		cmd.Env, cmd.Dir, cmd.Stdin = append(cmd.Env, env...), h.dir, strings.NewReader("piped-secret\r\n")
	}, args...)
}

func (h home) file(context string) string {
	return regexp.MustCompile(`saved in +(.*)`).FindStringSubmatch(h.run("context show " + context).succeeds().stdout.String())[1]
}

// proofRecorder is a server with no brokers, which remembers the last caller's proof.
func proofRecorder(t *testing.T) (url string, last func() any) {
	var proof atomic.Value
	proof.Store("no call")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		proof.Store(r.Header.Get("Authorization"))
		_, _ = w.Write([]byte("[]"))
	}))
	t.Cleanup(server.Close)
	return server.URL, func() any { return proof.Swap("no call") }
}

func TestWhoseCredentialsGoWhere(t *testing.T) {
	h := newHome(t)
	a, atA := proofRecorder(t)
	b, atB := proofRecorder(t)
	h.run("context set a --token - --admin-url " + a).succeeds()
	h.run("context set b --token of-b --admin-url " + b).succeeds()
	h.run("context use a").succeeds()
	for line, want := range map[string][2]string{
		"brokers list":                                     {"Bearer piped-secret", "no call"},
		"brokers list --admin-url " + a + "/":              {"Bearer piped-secret", "no call"},
		"GEMINGA_CONTEXT=b brokers list":                   {"no call", "Bearer of-b"},
		"GEMINGA_CONTEXT=b brokers list --context a":       {"Bearer piped-secret", "no call"},
		"GEMINGA_TOKEN=variable brokers list":              {"Bearer variable", "no call"},
		"GEMINGA_TOKEN=variable brokers list --token flag": {"Bearer flag", "no call"},
		"brokers list --admin-url " + b:                    {"no call", ""},
		"brokers list --context a --admin-url " + b:        {"no call", ""},
		"brokers list --context none --admin-url " + a:     {"", "no call"},
		"__complete bundles list p":                        {"Bearer piped-secret", "no call"},
		"__complete bundles list --admin-url " + b + " p":  {"no call", ""},
	} {
		h.run(line).succeeds()
		if gotA, gotB := atA(), atB(); gotA != want[0] || gotB != want[1] {
			t.Errorf("%s: the servers got %q and %q, want %q", line, gotA, gotB, want)
		}
	}
	h.run("status --context c").exits(2, `no context "c"`)
	h.run("status --context", "").exits(2, "--context is empty")
	h.run("context set b --url pulsar://127.0.0.1:1 --admin-url", "").succeeds()
	h.run("brokers list --context b").fails("has no admin-url")
}

func TestContextsAreSavedPrivatelyAndShownWithoutSecrets(t *testing.T) {
	h := newHome(t)
	h.run("context list --json").succeeds().prints("[]\n")
	h.run("context show").exits(3, "no context is in use")
	var racing []*command
	for i := range 4 {
		racing = append(racing, h.run(fmt.Sprintf("context set c%d --admin-url http://127.0.0.1:1 --token secret-token", i)))
	}
	for _, c := range racing {
		c.succeeds()
	}
	h.run("context set c1 --user ann:secret-password").succeeds()
	h.run("context use c1").succeeds()
	path := h.file("")
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the file is %v, %v", info, err)
	}
	shown := []*command{
		h.run("context list").succeeds().shows(`c0 .* token\nc1 +yes .* password\nc2 .*\nc3 `),
		h.run("context list --json").succeeds(),
		h.run("context show").succeeds().shows(`user +ann:\(hidden\)`),
		h.run("context show c0 --json").succeeds().shows(`"token":"\(hidden\)"`),
		h.run("context set c0 --admin-url http://ann:secret@127.0.0.1:1").exits(2, "not of the form"),
		h.run("context set c0 --token-file secret-token").exits(2, "cannot read"),
		h.run("context set new --token secret").exits(2, "needs a url"),
		h.run("context use gone").exits(3, "no context"),
		h.run("context delete c1").succeeds().shows("now use no context"),
		h.run("context delete c1").exits(3, "no context"),
	}

	writeFile(t, path, "\ufeff# by hand\r\ncontexts:\r\n    c0:\r\n        url: 'pulsar://127.0.0.1:1' \r\n")
	h.run("context show c0").succeeds().shows(`url +pulsar://127.0.0.1:1\n`)
	writeFile(t, path, "contexts:\n  c0:\n    secret-token: 1\n")
	shown = append(shown, h.run("context list").exits(1, "line 3"), h.run("context set c0 --url pulsar://127.0.0.1:1").exits(1, "line 3"))
	for _, c := range shown {
		if text := c.stdout.String() + c.stderr.String(); strings.Contains(strings.ReplaceAll(text, h.dir, ""), "secret") {
			t.Errorf("%v showed a secret: %s", c.cmd.Args[1:], text)
		}
	}
}

func TestContextCarriesTLSAndATokenToEveryKindOfCommand(t *testing.T) {
	h := newHome(t)
	const key = "data:,a key of thirty-two bytes or more"
	own := trusttest.NewAuthority(t).Issue(t, "", "127.0.0.1")
	server := harness.Start(t, harness.TLS(own), harness.NoPlainPorts(), harness.Set("authenticationEnabled", "true"),
		harness.Set("authenticationProviders", "token"), harness.Set("tokenSecretKey", key))
	pulsarTLS, https := server.TLSURLs()
	writeFile(t, filepath.Join(h.dir, "token"), mint(t, "--secret-key", key, "-s", "admin"))
	h.run("context set prod --token-file token --url "+pulsarTLS+" --admin-url "+https+" --tls-ca", own.CAFile).succeeds().shows("context use prod")
	h.run("context show prod").succeeds().shows(`token-file +/`)
	h.run("context use prod").succeeds()

	h.run("produce orders first").succeeds()
	h.run("produce dead second -p REAL_TOPIC=orders").succeeds()
	h.run("replay dead").succeeds()
	h.run("consume orders -n 2").succeeds().prints("first\nsecond\n")
	h.run("perf --rate 50 --warmup 0 --duration 50ms").succeeds()
	h.run("backup create file://" + filepath.Join(h.dir, "backups")).succeeds()
	h.run("status --context none --admin-url "+https+" --tls-ca", own.CAFile).exits(5, "see --token")
}
