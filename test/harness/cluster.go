package harness

import (
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// Cluster is a set of geminga server processes. It belongs to one goroutine.
//
// The nodes with the meta role that it has when the first node is launched found
// etcd together, and later ones join. A cluster with none needs --metadata-url
// among its options.
type Cluster struct {
	t       testing.TB
	dir     string
	options []Option
	nodes   []*Node
	// founders is nil until a node has been launched.
	founders []*Node
}

// NewCluster returns a cluster with no nodes, whose options apply to all that
// are added. When the test ends they are stopped, and their logs are shown if it
// failed.
func NewCluster(t testing.TB, options ...Option) *Cluster {
	c := &Cluster{t: t, dir: t.TempDir(), options: options}
	t.Cleanup(c.close)
	return c
}

// Add prepares a node without starting it. roles is as --roles takes it.
func (c *Cluster) Add(name, roles string, options ...Option) *Node {
	c.t.Helper()
	n, err := newNode(c, name, roles, slices.Concat(c.options, options))
	if err != nil {
		c.t.Fatal(err)
	}
	c.nodes = append(c.nodes, n)
	return n
}

// Start launches nodes all at once, and waits until each is ready. With none
// named, it takes those that have never run.
func (c *Cluster) Start(t testing.TB, nodes ...*Node) {
	t.Helper()
	if len(nodes) == 0 {
		nodes = c.where(func(n *Node) bool { return n.process == nil })
	}
	for _, n := range nodes {
		n.Launch(t)
	}
	for _, n := range nodes {
		n.AwaitReady(t)
	}
}

// Nodes returns those that have a role, running or not, in the order of Add.
func (c *Cluster) Nodes(role string) []*Node {
	return c.where(func(n *Node) bool { return n.has(role) })
}

// MetadataURL names every node with the meta role.
func (c *Cluster) MetadataURL() string { return etcdURL(c.Nodes("meta")) }

func (c *Cluster) where(test func(*Node) bool) []*Node {
	return slices.DeleteFunc(slices.Clone(c.nodes), func(n *Node) bool { return !test(n) })
}

// metadataArgs tell a node where etcd is.
func (c *Cluster) metadataArgs(n *Node) []string {
	members := c.Nodes("meta")
	if c.founders == nil {
		c.founders = members
	}
	switch {
	case len(members) == 0:
		return nil
	case !n.has("meta"):
		return []string{"--metadata-url", etcdURL(members)}
	case !slices.Contains(c.founders, n):
		return []string{"--join", etcdURL(slices.DeleteFunc(members, func(m *Node) bool { return m == n }))}
	case len(c.founders) == 1:
		return nil
	}
	var peers []string
	for _, m := range c.founders {
		peers = append(peers, m.Name+"="+m.ports.address(metaPeerPort))
	}
	return []string{"--meta-peers", strings.Join(peers, ",")}
}

func etcdURL(members []*Node) string {
	var addresses []string
	for _, m := range members {
		addresses = append(addresses, m.ports.address(metaPort))
	}
	return "etcd://" + strings.Join(addresses, ",")
}

// close stops each node before those that it calls, so that none has to wait
// for a timeout.
func (c *Cluster) close() {
	for _, n := range c.nodes {
		if n.frozen {
			n.Thaw(c.t)
		}
	}
	c.stop(func(n *Node) bool { return n.has("broker") && !n.has("meta") })
	c.stop(func(n *Node) bool { return !n.has("meta") })
	for _, member := range c.nodes {
		c.stop(func(n *Node) bool { return n == member })
	}
	for _, n := range c.nodes {
		n.ports.release()
		showIfFailed(c.t, n.Name, n.Logs())
	}
}

func (c *Cluster) stop(which func(*Node) bool) {
	var stopping sync.WaitGroup
	for _, n := range c.where(func(n *Node) bool { return n.Running() && which(n) }) {
		stopping.Go(func() {
			if err := n.process.end(syscall.SIGTERM); err != nil {
				c.t.Errorf("%s: %v", n.Name, err)
			}
		})
	}
	stopping.Wait()
}
