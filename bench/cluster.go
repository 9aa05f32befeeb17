package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/shirou/gopsutil/v4/process"

	"geminga/internal/app/perf"
)

const freezeTimeout = 10 * time.Second

// quorums are a ledger's ensemble size, write quorum and ack quorum.
type quorums struct{ ensemble, write, ack int }

var defaultQuorums = quorums{3, 3, 2}

func (q quorums) String() string { return fmt.Sprintf("%d/%d/%d", q.ensemble, q.write, q.ack) }

// A layout is the shape of a cluster, which also has one meta node.
type layout struct {
	brokers, bookies int
	quorums          quorums
}

// A site starts clusters, one at a time.
type site struct {
	*rig
	binary string
	// journals is the directory under which bookies keep their journals.
	journals string
}

// A cluster is a set of geminga processes with one role each.
type cluster struct {
	meta             *node
	bookies, brokers []*node
	// dirs are removed when it stops.
	dirs []string
}

// A node keeps its name, ports and directory when it is started again.
type node struct {
	*server
	dir     string
	httpURL string
	// address is where its role is served: etcd, the bookie or the Pulsar protocol.
	address string
}

// withCluster runs work on a new cluster, and adds the nodes' logs to a failure.
func (s site) withCluster(ctx context.Context, l layout, work func(*cluster) error) error {
	c := &cluster{}
	defer c.stop()
	if err := s.populate(ctx, c, l); err != nil {
		return err
	}
	err := work(c)
	if err != nil && ctx.Err() == nil {
		for _, n := range c.nodes() {
			err = n.withLog(err)
		}
	}
	return err
}

func (s site) populate(ctx context.Context, c *cluster, l layout) error {
	for _, parent := range []string{s.scratch, s.journals} {
		dir, err := os.MkdirTemp(parent, "cluster-")
		if err != nil {
			return err
		}
		c.dirs = append(c.dirs, dir)
	}
	data, journals := c.dirs[0], c.dirs[1]
	var err error
	if c.meta, err = s.startNode(ctx, data, "meta", "--meta-port", "--roles", "meta", "--meta-peer-port", "0"); err != nil {
		return err
	}
	metadataURL := "etcd://" + c.meta.address
	for i := range l.bookies {
		name := fmt.Sprintf("bookie-%d", i+1)
		n, err := s.startNode(ctx, data, name, "--bookie-port", "--roles", "bookie", "--metadata-url", metadataURL,
			"--set", "journalDirectories="+filepath.Join(journals, name))
		if err != nil {
			return err
		}
		c.bookies = append(c.bookies, n)
	}
	for i := range l.brokers {
		n, err := s.startNode(ctx, data, fmt.Sprintf("broker-%d", i+1), "--pulsar-port", "--roles", "broker", "--metadata-url", metadataURL,
			"--set", fmt.Sprint("managedLedgerDefaultEnsembleSize=", l.quorums.ensemble),
			"--set", fmt.Sprint("managedLedgerDefaultWriteQuorum=", l.quorums.write),
			"--set", fmt.Sprint("managedLedgerDefaultAckQuorum=", l.quorums.ack))
		if err != nil {
			return err
		}
		c.brokers = append(c.brokers, n)
	}
	// The first audit would otherwise fall into a measurement.
	return c.awaitRepair(ctx)
}

// startNode returns once the node is ready. portFlag sets the port of its role.
func (s site) startNode(ctx context.Context, parent, name, portFlag string, args ...string) (*node, error) {
	ports, err := freePorts(2)
	if err != nil {
		return nil, err
	}
	n := &node{dir: filepath.Join(parent, name), httpURL: "http://127.0.0.1:" + ports[0], address: "127.0.0.1:" + ports[1]}
	if err := os.Mkdir(n.dir, 0o755); err != nil {
		return nil, err
	}
	l := s.gemingaLaunch(ports[0], slices.Concat(
		[]string{s.binary, "server", "--name", name, "--data-dir", n.dataDir(), portFlag, ports[1]}, args)...)
	l.name = name
	return n, n.start(ctx, l)
}

func (n *node) dataDir() string { return filepath.Join(n.dir, "data") }

func (n *node) start(ctx context.Context, l launch) error {
	s, err := startServer(ctx, func(string) (launch, error) { return l, nil }, n.dir)
	if err != nil {
		return fmt.Errorf("start %s: %w", l.name, err)
	}
	n.server = s
	return nil
}

// A fault takes a node away, and can bring it back with its data.
type fault struct {
	name         string
	inject, undo func(context.Context, *node) error
}

var (
	killed = fault{
		name:   "killed",
		inject: func(_ context.Context, n *node) error { n.stop(); return nil },
		undo:   func(ctx context.Context, n *node) error { return n.start(ctx, n.launch) },
	}
	// A frozen process keeps its connections open, so only a timeout reveals it.
	frozen = fault{
		name:   "frozen",
		inject: freeze,
		undo:   func(ctx context.Context, n *node) error { return n.process.ResumeWithContext(ctx) },
	}
)

// freeze waits for the signal to take effect, since until then the node still answers.
func freeze(ctx context.Context, n *node) error {
	if err := n.process.SuspendWithContext(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, freezeTimeout)
	defer cancel()
	for {
		status, err := n.process.StatusWithContext(ctx)
		if err != nil || slices.Contains(status, process.Stop) {
			return err
		}
		if err := sleep(ctx, time.Millisecond); err != nil {
			return fmt.Errorf("wait for the process to halt: %w", err)
		}
	}
}

func (c *cluster) nodes() []*node { return slices.Concat([]*node{c.meta}, c.bookies, c.brokers) }

func (c *cluster) servers() []*server {
	var servers []*server
	for _, n := range c.nodes() {
		servers = append(servers, n.server)
	}
	return servers
}

// stop also takes a cluster that did not finish starting.
func (c *cluster) stop() {
	for _, n := range c.nodes() {
		if n != nil && n.server != nil {
			n.stop()
		}
	}
	for _, dir := range c.dirs {
		removeAll(dir)
	}
}

// serviceURL names every broker.
func (c *cluster) serviceURL() string {
	var addresses []string
	for _, n := range c.brokers {
		addresses = append(addresses, n.address)
	}
	return "pulsar://" + strings.Join(addresses, ",")
}

func (c *cluster) newDriver(cfg perf.Config) (perf.Driver, error) {
	return perf.NewPulsarDriver(c.serviceURL(), cfg)
}

// createRetained creates a topic with a subscription that never acknowledges.
func (c *cluster) createRetained(ctx context.Context, topic string) error {
	url := c.brokers[0].httpURL + "/admin/v2/persistent/public/default/" + topic
	if err := httpDo(ctx, http.MethodPut, url, io.Discard); err != nil {
		return err
	}
	return httpDo(ctx, http.MethodPut, url+"/subscription/retain", io.Discard)
}
