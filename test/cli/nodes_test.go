package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"geminga/test/harness"
)

// A node is one run of geminga server.
type node struct {
	*command
	args []string
	// says holds the lines of the start-up message, by their first words.
	says map[string]string
}

var (
	portFlags = map[string][]string{
		"meta": {"--meta-port", "0", "--meta-peer-port", "0"}, "bookie": {"--bookie-port", "0"}, "broker": {"--pulsar-port", "0"},
	}
	startLine = regexp.MustCompile(`(?m)^  (\w+) +(.+)\n`)
)

// serverArgs gives each role free ports, unless args say otherwise.
func serverArgs(roles string, args ...string) []string {
	all := []string{"server", "--roles", roles, "--http-port", "0"}
	for role := range strings.SplitSeq(roles, ",") {
		all = append(all, portFlags[role]...)
	}
	return append(all, args...)
}

// startNode returns once the node listens, which may be before it is ready.
func startNode(t *testing.T, roles string, args ...string) *node {
	t.Helper()
	n := &node{args: serverArgs(roles, args...)}
	n.run(t)
	return n
}

func (n *node) run(t *testing.T) {
	t.Helper()
	c := launchFor(t, 4*harness.Patience, "", n.args...)
	n.command = c
	t.Cleanup(func() {
		_ = c.cmd.Wait() // The test's context has killed it.
		if log := c.stderr.String(); t.Failed() || strings.Contains(log, "DATA RACE") || strings.Contains(log, "panic") {
			t.Errorf("%v logged:\n%s", c.cmd.Args[1:], log)
		}
	})
	harness.Eventually(t, func() error {
		n.says = map[string]string{}
		for _, line := range startLine.FindAllStringSubmatch(c.stdout.String(), -1) {
			n.says[line[1]] = line[2]
		}
		if n.says["HTTP"] == "" {
			return fmt.Errorf("%v has printed %q", n.args, &c.stdout)
		}
		return nil
	})
}

// peer starts a node that uses this one's metadata.
func (n *node) peer(roles string, args ...string) *node {
	n.t.Helper()
	return startNode(n.t, roles, slices.Concat([]string{"--metadata-url", n.says["Meta"]}, args)...)
}

func (n *node) bookie(name string, args ...string) *node {
	n.t.Helper()
	return n.peer("bookie", slices.Concat([]string{"--name", name, "--data-dir", n.t.TempDir()}, args)...)
}

func (n *node) ready() *node {
	n.t.Helper()
	n.answers("/readyz", http.StatusOK, "ok")
	return n
}

func (n *node) stop() *node {
	n.t.Helper()
	n.interrupt().succeeds()
	return n
}

// restart runs a stopped node again, with more arguments.
func (n *node) restart(args ...string) *node {
	n.t.Helper()
	n.args = append(n.args, args...)
	n.run(n.t)
	return n
}

func (n *node) user() user { return user{n.t, n.says["Pulsar"], "topic"} }

// admin starts a command that asks this node.
func (n *node) admin(args ...string) *command {
	n.t.Helper()
	return launch(n.t, "", append(args, "--admin-url", n.says["HTTP"])...)
}

// answers waits until a GET has the status, and a body that contains want.
func (n *node) answers(path string, status int, want string) {
	n.t.Helper()
	harness.Eventually(n.t, func() error {
		if got, body := request(n.t, http.MethodGet, n.says["HTTP"]+path, ""); got != status || !strings.Contains(body, want) {
			return fmt.Errorf("%s answers %d %.2000q, want %d and %q", path, got, body, status, want)
		}
		return nil
	})
}

func (n *node) repaired() {
	n.t.Helper()
	n.answers("/admin/v2/geminga/repair", http.StatusOK, `"underReplicatedLedgers":0,`)
}

// states returns "NAME STATE" for each bookie.
func (n *node) states() (states []string) {
	n.t.Helper()
	var listing struct {
		Bookies []struct{ Name, State string }
	}
	must(n.t, json.Unmarshal([]byte(n.admin("bookies", "list", "--json").succeeds().stdout.String()), &listing))
	for _, b := range listing.Bookies {
		states = append(states, b.Name+" "+b.State)
	}
	return states
}

func (n *node) lists(want ...string) {
	n.t.Helper()
	if got := n.states(); !slices.Equal(got, want) {
		n.t.Fatalf("the bookies are %q, want %q", got, want)
	}
}

// request takes headers as pairs of a name and a value.
func request(t *testing.T, method, url, body string, headers ...string) (int, string) {
	t.Helper()
	r, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	must(t, err)
	for header := range slices.Chunk(headers, 2) {
		r.Header.Set(header[0], header[1])
	}
	response, err := http.DefaultClient.Do(r)
	must(t, err)
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	must(t, err)
	return response.StatusCode, string(text)
}

func quorums(ensemble, write, ack int) []string {
	return []string{
		"--set", fmt.Sprint("managedLedgerDefaultEnsembleSize=", ensemble),
		"--set", fmt.Sprint("managedLedgerDefaultWriteQuorum=", write),
		"--set", fmt.Sprint("managedLedgerDefaultAckQuorum=", ack),
	}
}

// shows expects standard output to match a pattern.
func (c *command) shows(pattern string) *command {
	c.t.Helper()
	if got := c.stdout.String(); !regexp.MustCompile(pattern).MatchString(got) {
		c.t.Fatalf("%v printed %q, want a match of %q", c.cmd.Args[1:], got, pattern)
	}
	return c
}
