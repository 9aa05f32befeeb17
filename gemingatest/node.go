package gemingatest

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"sync"
)

var errClosed = errors.New("the cluster is closed")

// Node is one process of a cluster. Its addresses and its data outlast a kill.
type Node struct {
	orders              orders
	pulsar, kafka, http port
	log                 io.Writer

	mu      sync.Mutex
	process *process // The latest, or nil.
	crashes error    // Why processes ended that were not killed.
	closed  bool
}

func newNode(name, clusterDir string, sets []string, log io.Writer) (n *Node, err error) {
	n = &Node{log: log}
	for _, p := range n.ports() {
		if *p, err = reservePort(); err != nil {
			return nil, errors.Join(fmt.Errorf("find a free port: %w", err), n.close())
		}
	}
	n.orders = orders{Name: name, Dir: filepath.Join(clusterDir, name), Settings: append(slices.Clip(sets),
		fmt.Sprint("brokerServicePort=", n.pulsar.number), fmt.Sprint("kafkaPort=", n.kafka.number), fmt.Sprint("webServicePort=", n.http.number))}
	return n, nil
}

func (n *Node) ports() []*port { return []*port{&n.pulsar, &n.kafka, &n.http} }

// Name returns what the log and the admin API call the node.
func (n *Node) Name() string { return n.orders.Name }

// PulsarURL returns pulsar://HOST:PORT.
func (n *Node) PulsarURL() string { return "pulsar://" + n.pulsar.address() }

// KafkaAddr returns HOST:PORT.
func (n *Node) KafkaAddr() string { return n.kafka.address() }

// AdminURL returns http://HOST:PORT.
func (n *Node) AdminURL() string { return "http://" + n.http.address() }

// Kill ends the node's process with SIGKILL, and returns once it has gone. The node
// hands over no topic, saves no cursor and tells nobody. A dead node stays as it is.
func (n *Node) Kill() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.killLocked()
}

func (n *Node) killLocked() {
	if n.process == nil {
		return
	}
	if err := n.process.kill(); err != nil {
		n.crashes = errors.Join(n.crashes, fmt.Errorf("%s ended by itself: %w", n.Name(), err))
	}
	n.process = nil
}

// Restart kills the node if it is alive, starts it on the same data and
// addresses, and returns once it is ready.
func (n *Node) Restart() error {
	if err := n.restart(); err != nil {
		return fmt.Errorf("gemingatest: %w", err)
	}
	return nil
}

func (n *Node) restart() error {
	p, err := n.launch()
	if err == nil {
		err = p.awaitReady() // Outside the lock, so that a node can be killed while it recovers.
	}
	if err != nil {
		return fmt.Errorf("start %s: %w", n.Name(), err)
	}
	return nil
}

func (n *Node) launch() (_ *process, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed {
		return nil, errClosed
	}
	n.killLocked()
	n.process, err = launch(n.orders, n.log)
	return n.process, err
}

func (n *Node) alive() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.process != nil && n.process.serving()
}

// close kills the node, since its data is about to go.
func (n *Node) close() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.killLocked()
	n.closed = true
	for _, p := range n.ports() {
		p.release()
	}
	return n.crashes
}
