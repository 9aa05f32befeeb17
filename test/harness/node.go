package harness

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Node is a server of a cluster. It keeps its name, ports and directory through
// every restart. Only a broker has a PulsarURL.
type Node struct {
	Server
	Name string

	cluster *Cluster
	roles   []string
	ports   portBlock
	frozen  bool
}

func newNode(c *Cluster, name, roles string, options []Option) (*Node, error) {
	n := &Node{Name: name, cluster: c, roles: strings.Split(roles, ",")}
	n.binary, n.options, n.DataDir = Binary(c.t), options, filepath.Join(c.dir, name)
	var err error
	if n.ports, err = reservePorts(); err != nil {
		return nil, err
	}
	if n.HTTPURL = "http://" + n.ports.address(httpPort); n.has("broker") {
		n.PulsarURL = "pulsar://" + n.ports.address(pulsarPort)
	}
	return n, nil
}

func (n *Node) has(role string) bool { return slices.Contains(n.roles, role) }

// BookieAddr returns the HOST:PORT at which other nodes reach the bookie.
func (n *Node) BookieAddr() string { return n.ports.address(bookiePort) }

// Running reports whether the node has been launched, and not ended by the test.
func (n *Node) Running() bool { return n.process != nil && !n.process.ended }

// Launch starts the node's process, with the extra options for this run only,
// and does not wait for it.
func (n *Node) Launch(t testing.TB, extra ...Option) {
	t.Helper()
	if n.Running() {
		t.Fatalf("%s is running already", n.Name)
	}
	args := []string{"server", "--roles", strings.Join(n.roles, ","), "--name", n.Name, "--data-dir", n.DataDir, "--http-port", n.ports.port(httpPort)}
	if n.has("meta") {
		args = append(args, "--meta-port", n.ports.port(metaPort), "--meta-peer-port", n.ports.port(metaPeerPort))
	}
	if n.has("bookie") {
		args = append(args, "--bookie-port", n.ports.port(bookiePort))
	}
	if n.has("broker") {
		args = append(args, "--pulsar-port", n.ports.port(pulsarPort), "--kafka-port", n.ports.port(kafkaPort))
	}
	n.do(t, "launch", n.launch(append(args, n.cluster.metadataArgs(n)...), extra))
}

// AwaitReady waits until /readyz says so.
func (n *Node) AwaitReady(t testing.TB) {
	t.Helper()
	Eventually(t, func() error {
		t.Helper()
		if n.process.hasExited() {
			t.Fatalf("%s exited while starting: %v", n.Name, n.process.cmd.ProcessState)
		}
		return n.ready()
	})
}

func (n *Node) ready() error {
	resp, err := n.httpClient().Get(n.HTTPURL + "/readyz")
	if err != nil {
		return fmt.Errorf("%s: %w", n.Name, err)
	}
	defer func() { _ = resp.Body.Close() }()
	if why, _ := io.ReadAll(resp.Body); resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s is not ready: %s", n.Name, why)
	}
	return nil
}

// Restart stops the node if it is running, starts it, and waits until it is
// ready. The extra options are for this run only.
func (n *Node) Restart(t testing.TB, extra ...Option) {
	t.Helper()
	if n.Running() {
		n.Stop(t)
	}
	n.Launch(t, extra...)
	n.AwaitReady(t)
}

// Stop ends the node with SIGTERM, and expects it to exit with status 0.
func (n *Node) Stop(t testing.TB) {
	t.Helper()
	if n.frozen {
		n.Thaw(t)
	}
	n.do(t, "stop", n.process.end(syscall.SIGTERM))
}

// Kill ends the node with SIGKILL, even a frozen one.
func (n *Node) Kill(t testing.TB) {
	t.Helper()
	n.frozen = false
	n.do(t, "kill", n.process.end(syscall.SIGKILL))
}

// Freeze halts the process where it is. Its connections stay open.
func (n *Node) Freeze(t testing.TB) {
	t.Helper()
	n.frozen = true
	n.do(t, "freeze", n.process.freeze())
}

// Thaw lets a frozen node go on.
func (n *Node) Thaw(t testing.TB) {
	t.Helper()
	n.frozen = false
	n.do(t, "thaw", n.process.thaw())
}

// Wipe kills the node if it is running, and removes its whole data directory.
func (n *Node) Wipe(t testing.TB) {
	t.Helper()
	if n.Running() {
		n.Kill(t)
	}
	n.do(t, "wipe", os.RemoveAll(n.DataDir))
}

// do notes a step with its time, so that a failure can be read beside the logs.
func (n *Node) do(t testing.TB, step string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s %s: %v", step, n.Name, err)
	}
	t.Logf("%s %s %s", time.Now().Format("15:04:05.000"), step, n.Name)
}
