// Package devcluster runs a cluster as processes on one machine's loopback.
//
// Invariants:
//   - What can be refused is refused before a process starts or a file is made.
//   - Once the cluster is ready, a process that exits stops no other.
//   - Brokers stop first, then bookies, then etcd, so that each can save its state.
//   - No process outlasts Run. On Linux, none outlasts the caller's process either.
package devcluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"slices"
	"strings"
)

// Options configures a cluster. Every field is required, but Sets may be empty.
type Options struct {
	// Binary is the geminga that each process runs, in Environment.
	Binary      string
	Environment []string
	DataDir     string

	Brokers, Bookies int
	// PulsarPort and HTTPPort are the first broker's. With 0, all take any.
	PulsarPort, HTTPPort int
	// KafkaPort is the first broker's. The others take any. If it is nil, so does the first, unless the usual one is free.
	KafkaPort *int
	// Sets are KEY=VALUE, for every process.
	Sets []string

	// Log takes the processes' logs, and news of their exits.
	Log io.Writer
	// OnReady is called once, when every process is ready.
	OnReady func([]Node)
}

// Node is one process. Pulsar and Kafka are empty unless it is a broker.
type Node struct {
	Name                string
	PID                 int
	Pulsar, Kafka, HTTP string
}

type cluster struct {
	opts Options
	log  *log.Logger
	// tiers holds the processes in the order of their starting.
	tiers [][]*process
	// exits has room for every process.
	exits chan *process
}

// Run returns when ctx ends, the start fails, or no process is left.
func Run(ctx context.Context, opts Options) error {
	p, err := newPlan(ctx, opts)
	if err != nil {
		return err
	}
	c := &cluster{opts: opts, log: log.New(opts.Log, "", 0), exits: make(chan *process, 1+opts.Bookies+opts.Brokers)}
	if err = c.start(ctx, p); err == nil {
		opts.OnReady(c.nodes())
		err = c.supervise(ctx)
	}
	if ctx.Err() != nil {
		return c.stop()
	}
	_ = c.stop() // Its errors follow from the failure.
	return err
}

func (c *cluster) start(ctx context.Context, p plan) error {
	if err := c.startTier(ctx, []spec{p.meta}); err != nil {
		return err
	}
	url := "--metadata-url=" + c.tiers[0][0].says["Meta"]
	if err := c.startTier(ctx, p.bookies, url); err != nil {
		return err
	}
	return c.startTier(ctx, p.brokers, url)
}

// startTier returns once all of its processes are ready.
func (c *cluster) startTier(ctx context.Context, specs []spec, args ...string) error {
	tier := len(c.tiers)
	c.tiers = append(c.tiers, nil)
	for _, s := range specs {
		p, err := c.launch(s.name, slices.Concat(s.args, args))
		if err != nil {
			return fmt.Errorf("cannot start %s: %w", s.name, err)
		}
		c.tiers[tier] = append(c.tiers[tier], p)
	}
	for _, p := range c.tiers[tier] {
		select {
		case <-p.ready:
		case failed := <-c.exits:
			return fmt.Errorf("%s did not start: %s", failed.name, failed.outcome())
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// nodes lists the brokers first.
func (c *cluster) nodes() (nodes []Node) {
	for _, tier := range slices.Backward(c.tiers) {
		for _, p := range tier {
			nodes = append(nodes, Node{Name: p.name, PID: p.cmd.Process.Pid, Pulsar: p.says["Pulsar"], Kafka: p.says["Kafka"], HTTP: p.says["HTTP"]})
		}
	}
	return nodes
}

func (c *cluster) supervise(ctx context.Context) error {
	for range cap(c.exits) {
		select {
		case p := <-c.exits:
			c.note(ownName, fmt.Sprintf("%s has exited (%s), and the rest go on. To run it by hand: %s", p.name, p.outcome(), p.commandLine()))
		case <-ctx.Done():
			return nil
		}
	}
	return errors.New("every process of the cluster has exited")
}

func (c *cluster) stop() error {
	var unclean []string
	for _, tier := range slices.Backward(c.tiers) {
		running := slices.DeleteFunc(slices.Clone(tier), (*process).hasExited)
		for _, p := range running {
			p.terminate()
		}
		for _, p := range running {
			if <-p.exited; p.err != nil && p.wasReady() {
				unclean = append(unclean, fmt.Sprintf("%s (%s)", p.name, p.outcome()))
			}
		}
	}
	if len(unclean) > 0 {
		return fmt.Errorf("not every process stopped cleanly, so the next start will recover: %s", strings.Join(unclean, ", "))
	}
	return nil
}

const ownName = "cluster"

func (c *cluster) note(source, line string) { c.log.Printf("%-9s | %s", source, line) }
