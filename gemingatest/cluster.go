package gemingatest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sync/errgroup"

	"geminga/internal/app/node"
	"geminga/internal/base/config"
)

// maxNodes keeps a mistaken argument from filling the machine with processes.
const maxNodes = 16

// Cluster is some nodes, each a child process that is both a broker and a bookie, and
// their metadata store, which runs in this process. It is safe for concurrent use.
//
// With three nodes or more, a message has three copies and is confirmed on two, so
// clients go on while any one node is dead. With fewer, every node has a copy and must
// confirm it, so messages wait for a dead node to be restarted.
//
// A node is the test's own executable, which this package's init function takes over.
// Packages that are initialized earlier are initialized in every node too.
type Cluster struct {
	dir   string
	log   *sharedLog
	meta  running
	nodes []*Node

	closeOnce sync.Once
	closeErr  error
}

// StartCluster returns a cluster of 1 to 16 nodes that are ready, or fails the test. The
// cluster is closed when the test ends, and its log is shown if the test has failed.
func StartCluster(t testing.TB, nodes int, opts ...Option) *Cluster {
	t.Helper()
	return startFor(t, opts, func(opts ...Option) (*Cluster, error) { return NewCluster(nodes, opts...) })
}

// NewCluster returns a cluster of 1 to 16 nodes that are ready. The caller closes it.
func NewCluster(nodes int, opts ...Option) (*Cluster, error) {
	o := gather(opts)
	c := &Cluster{log: &sharedLog{out: io.MultiWriter(o.logs...)}}
	if err := c.start(nodes, o.settings); err != nil {
		_ = c.Close() // Its errors follow from the failure.
		return nil, fmt.Errorf("gemingatest: %w", err)
	}
	return c, nil
}

func (c *Cluster) start(nodes int, sets []string) error {
	if nodes < 1 || nodes > maxNodes {
		return fmt.Errorf("a cluster has from 1 to %d nodes, not %d", maxNodes, nodes)
	}
	copies := min(nodes, 3)
	sets = append([]string{
		fmt.Sprint("managedLedgerDefaultEnsembleSize=", copies), fmt.Sprint("managedLedgerDefaultWriteQuorum=", copies),
		fmt.Sprint("managedLedgerDefaultAckQuorum=", min(copies, 2)),
	}, sets...)
	settings, err := loadSettings(config.Server, node.Meta, sets)
	if err != nil {
		return err
	}
	if err := checkShared(settings, nodes); err != nil {
		return err
	}
	if c.dir, err = os.MkdirTemp("", "gemingatest-"); err != nil {
		return err
	}
	if err := c.startMeta(settings); err != nil {
		return fmt.Errorf("start the metadata store: %w", err)
	}
	sets = append(sets, "metadataStoreUrl="+c.meta.Addresses().Meta)
	for i := range nodes {
		n, err := newNode(fmt.Sprint("node-", i), c.dir, sets, c.log)
		if err != nil {
			return err
		}
		c.nodes = append(c.nodes, n)
	}
	var starting errgroup.Group
	for _, n := range c.nodes {
		starting.Go(n.restart)
	}
	return starting.Wait()
}

// checkShared refuses settings that cannot be the same for every node.
func checkShared(s config.Settings, nodes int) error {
	switch {
	case s.BindAddress != loopback || s.AdvertisedAddress != "" || s.MetadataURL != "" || s.ServesTLS() ||
		slices.ContainsFunc([]int{s.PulsarPort, s.HTTPPort, s.Kafka.Port, s.BookiePort, s.MetaPort, s.MetaPeerPort}, func(port int) bool { return port != 0 }) ||
		len(s.AdvertisedListeners)+len(s.BindAddresses)+len(s.Kafka.Listeners)+len(s.Kafka.Advertised) > 0:
		return errors.New("a cluster chooses its own addresses, and has no TLS ports; leave those settings out, or use a Server")
	case slices.ContainsFunc(slices.Concat(s.JournalDirs, s.LedgerDirs), filepath.IsAbs):
		return errors.New("the nodes would share journalDirectories or ledgerDirectories; give relative paths")
	case s.EnsembleSize > nodes:
		return fmt.Errorf("managedLedgerDefaultEnsembleSize=%d needs as many nodes, and there are %d", s.EnsembleSize, nodes)
	}
	return nil
}

// startMeta tries again if a port is taken between the node's choosing it and etcd's binding it.
func (c *Cluster) startMeta(s config.Settings) (err error) {
	for try := range 3 {
		c.meta, err = startNode(node.Options{
			Cluster: &node.ClusterOptions{Roles: node.Meta, Name: "meta"}, DataDir: filepath.Join(c.dir, fmt.Sprint("meta-", try)), Settings: s,
		}, c.log)
		if !errors.Is(err, syscall.EADDRINUSE) {
			break
		}
	}
	return err
}

// Nodes returns every node, dead or alive, always in the same order.
func (c *Cluster) Nodes() []*Node { return slices.Clone(c.nodes) }

// PulsarURL returns pulsar://HOST:PORT,HOST:PORT…, a service URL that names every node.
func (c *Cluster) PulsarURL() string {
	var addresses []string
	for _, n := range c.nodes {
		addresses = append(addresses, n.pulsar.address())
	}
	return "pulsar://" + strings.Join(addresses, ",")
}

// KafkaAddrs returns the HOST:PORT of every node, as a Kafka client's bootstrap servers.
func (c *Cluster) KafkaAddrs() []string {
	var addresses []string
	for _, n := range c.nodes {
		addresses = append(addresses, n.KafkaAddr())
	}
	return addresses
}

// AdminURL returns that of the first node that is alive, or if none is, of the first.
func (c *Cluster) AdminURL() string {
	return c.nodes[max(slices.IndexFunc(c.nodes, (*Node).alive), 0)].AdminURL()
}

// Close ends the nodes and removes their data. It also reports any node that
// ended without being killed. It may be called again.
func (c *Cluster) Close() error {
	c.closeOnce.Do(func() {
		defer c.log.end()
		var err error
		for _, n := range c.nodes {
			err = errors.Join(err, n.close())
		}
		if c.meta.Node != nil {
			err = errors.Join(err, c.meta.stop())
		}
		if err = errors.Join(err, os.RemoveAll(c.dir)); err != nil {
			c.closeErr = fmt.Errorf("gemingatest: %w", err)
		}
	})
	return c.closeErr
}
