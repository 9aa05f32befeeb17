package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/shirou/gopsutil/v4/process"
	"golang.org/x/sync/errgroup"

	"geminga/internal/app/perf"
)

const (
	freezeTimeout = 10 * time.Second
	stopTimeout   = time.Minute
)

// quorums are a ledger's ensemble size, write quorum and ack quorum.
type quorums struct{ ensemble, write, ack int }

var defaultQuorums = quorums{3, 3, 2}

func (q quorums) String() string { return fmt.Sprintf("%d/%d/%d", q.ensemble, q.write, q.ack) }

// A layout is the shape of a cluster, which also has one meta node.
type layout struct {
	brokers, bookies int
	quorums          quorums
	// allRoles makes each broker a bookie and a meta node too, and adds no others.
	allRoles bool
}

// settings are named alike in geminga and in Pulsar.
func (q quorums) settings() []string {
	return []string{
		fmt.Sprint("managedLedgerDefaultEnsembleSize=", q.ensemble),
		fmt.Sprint("managedLedgerDefaultWriteQuorum=", q.write),
		fmt.Sprint("managedLedgerDefaultAckQuorum=", q.ack),
	}
}

func (q quorums) flags() (flags []string) {
	for _, setting := range q.settings() {
		flags = append(flags, "--set", setting)
	}
	return flags
}

// A site starts clusters, one at a time.
type site struct {
	*rig
	binary string
	// journals is the directory under which bookies keep their journals.
	journals string
}

// A cluster is a set of geminga processes.
type cluster struct {
	// A node with all roles is only among the brokers, and meta is then nil.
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
	start := s.startRolesApart
	if l.allRoles {
		start = s.startRolesTogether
	}
	if err := start(ctx, c, l); err != nil {
		return err
	}
	// The first audit would otherwise fall into a measurement.
	return c.awaitRepair(ctx)
}

func (s site) startRolesApart(ctx context.Context, c *cluster, l layout) (err error) {
	data, journals := c.dirs[0], c.dirs[1]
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
		n, err := s.startNode(ctx, data, fmt.Sprintf("broker-%d", i+1), "--pulsar-port",
			append(l.quorums.flags(), "--roles", "broker", "--metadata-url", metadataURL)...)
		if err != nil {
			return err
		}
		c.brokers = append(c.brokers, n)
	}
	return nil
}

// startRolesTogether starts all nodes at once, since none is ready without a quorum.
func (s site) startRolesTogether(ctx context.Context, c *cluster, l layout) error {
	const portsEach = 5
	ports, err := freePorts(portsEach * l.brokers)
	if err != nil {
		return err
	}
	blocks := slices.Collect(slices.Chunk(ports, portsEach))
	names, peers := make([]string, l.brokers), make([]string, l.brokers)
	for i, own := range blocks {
		names[i] = fmt.Sprintf("node-%d", i+1)
		peers[i] = names[i] + "=127.0.0.1:" + own[4]
	}
	c.brokers = make([]*node, l.brokers)
	var starts errgroup.Group
	for i, own := range blocks {
		starts.Go(func() (err error) {
			c.brokers[i], err = s.startNodeOn(ctx, own, c.dirs[0], names[i], "--pulsar-port", append(l.quorums.flags(),
				"--roles", "meta,bookie,broker", "--bookie-port", own[2], "--meta-port", own[3], "--meta-peer-port", own[4],
				"--meta-peers", strings.Join(peers, ","), "--set", "journalDirectories="+filepath.Join(c.dirs[1], names[i]))...)
			return err
		})
	}
	return starts.Wait()
}

// startNode returns once the node is ready. portFlag sets the port of its role.
func (s site) startNode(ctx context.Context, parent, name, portFlag string, args ...string) (*node, error) {
	ports, err := freePorts(2)
	if err != nil {
		return nil, err
	}
	return s.startNodeOn(ctx, ports, parent, name, portFlag, args...)
}

// startNodeOn is startNode with the first of ports for HTTP, and the second for portFlag.
func (s site) startNodeOn(ctx context.Context, ports []string, parent, name, portFlag string, args ...string) (*node, error) {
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

// restart stops the node with SIGTERM, and returns once it is ready again.
func (n *node) restart(ctx context.Context) error {
	if err := n.process.TerminateWithContext(ctx); err != nil {
		return err
	}
	select {
	case <-n.exited:
	case <-time.After(stopTimeout):
		return fmt.Errorf("%s still runs %v after SIGTERM", n.name, stopTimeout)
	}
	n.stop()
	return n.start(ctx, n.launch)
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

// nodes returns those that have started.
func (c *cluster) nodes() []*node {
	return slices.DeleteFunc(slices.Concat([]*node{c.meta}, c.bookies, c.brokers), func(n *node) bool { return n == nil || n.server == nil })
}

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
		n.stop()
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
	if err := httpPut(ctx, url, ""); err != nil {
		return err
	}
	return httpPut(ctx, url+"/subscription/retain", "")
}
