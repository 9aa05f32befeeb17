// Package sim runs a whole cluster of the production code inside
// testing/synctest, on a simulated network, disks, clock, metadata store and
// object store.
//
// A seed gives a Plan: nodes, settings, a workload, and storms of faults. After
// each storm the cluster must come right by itself, and at the end the clients'
// history must keep the promises.
//
// The plan is a pure function of the seed. The run is not: Go chooses the order
// of goroutines, of map iteration and of select, and ids are random.
package sim

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"geminga/internal/app/node"
	"geminga/internal/base/meta/memstore"
	"geminga/test/history"
)

// cluster is the world of one run.
type cluster struct {
	plan    *Plan
	log     *slog.Logger
	history *history.History
	witness *witness

	network              *network
	metaHost, clientHost *host
	store                *memstore.Store
	objects              *objectStore
	lostReplies          hazard
	machines, brokers    []*machine
	// strays are requests that may outlive their senders.
	strays sync.WaitGroup

	dial    func(context.Context, string) (net.Conn, error)
	http    *http.Client
	clients sync.WaitGroup
	topics  []*topic // Those of the plan, and then those that were restored.
	// phase counts the calms and storms so far.
	phase atomic.Int64
	// ending is set for the last stop of a sound cluster, which must be clean.
	ending atomic.Bool

	mu        sync.Mutex
	removed   []*topic
	accidents []*accident // Those of the present storm.
	backups   []string    // The ids of those that may still have pins.
}

const firstCalm = 2

func isStorm(phase int64) bool { return phase%2 == 1 }

func (c *cluster) hosts(machines ...*machine) (hosts []*host) {
	for _, m := range machines {
		hosts = append(hosts, m.host)
	}
	return hosts
}

func (c *cluster) allHosts() []*host {
	return append([]*host{c.metaHost, c.clientHost}, c.hosts(c.machines...)...)
}

// Run carries out the plan, and writes the log of all nodes. It must be called
// in a synctest bubble, which then finds any goroutine that is left.
func (p *Plan) Run(log io.Writer, level slog.Level) history.Verdict {
	rng := rand.New(rand.NewPCG(p.seed, 1))
	c := newCluster(p, newLogger(log, level), rng)
	var supervisors sync.WaitGroup
	power, switchOff := context.WithCancel(context.Background())
	for _, m := range c.machines {
		supervisors.Go(func() { m.supervise(power) })
	}
	work, stopClients := context.WithCancel(context.Background())
	o := operator{c, work, rng}
	sound := o.setUp() && o.weather() && o.outlastStore() && o.drainAll()
	stopClients()
	c.clients.Wait()
	if o.ctx = power; sound {
		o.await("free every buffer", o.checkBuffers)
		o.emptyTier()
	}
	c.ending.Store(sound)
	switchOff()
	supervisors.Wait()
	c.strays.Wait()
	time.Sleep(time.Minute) // For whatever has a timeout of its own.
	return c.history.Check()
}

func newCluster(p *Plan, log *slog.Logger, rng *rand.Rand) *cluster {
	c := &cluster{
		plan: p, log: log, history: history.New(), network: newNetwork(fork(rng), p.latency), store: memstore.New(),
		metaHost: &host{ip: net.IPv4(10, 0, 2, 1)}, clientHost: &host{ip: net.IPv4(10, 0, 1, 1)},
	}
	c.witness, c.objects = newWitness(c), newObjectStore(p.seed)
	c.phase.Store(firstCalm)
	for i, plan := range p.nodes {
		m := newMachine(c, plan, net.IPv4(10, 0, 0, byte(1+i)), fork(rng))
		if c.machines = append(c.machines, m); plan.roles.Has(node.Broker) {
			c.brokers = append(c.brokers, m)
		}
	}
	c.dial = (&endpoint{network: c.network, host: c.clientHost}).dialer(c.hosts(c.machines...))
	c.http = newHTTPClient(c.dial)
	return c
}

func (o operator) setUp() bool {
	if !o.await("have every node ready", o.checkReady) {
		return false
	}
	o.insist(http.MethodPut, "namespaces/"+namespace, map[string]any{"bundles": map[string]int{"numBundles": o.plan.bundles}}, http.StatusConflict)
	for _, plan := range o.plan.topics {
		t, _ := o.create(o.ctx, plan)
		o.topics = append(o.topics, t)
	}
	return true
}

// weather reports whether the cluster came right after every storm.
func (o operator) weather() bool {
	for i, s := range o.plan.storms {
		o.log.Info("storm begins", "number", i)
		o.phase.Add(1)
		var events, probes sync.WaitGroup
		probing, stopProbing := context.WithCancel(o.ctx)
		probes.Go(operator{o.cluster, probing, fork(o.rng)}.probe)
		for _, e := range s.events {
			actor := operator{o.cluster, o.ctx, fork(o.rng)}
			events.Go(func() { actor.carryOut(e) })
		}
		time.Sleep(s.length)
		events.Wait()
		stopProbing()
		probes.Wait()
		o.log.Info("storm ends")
		o.phase.Add(1)
		if o.recommission(); !o.undoAccidents() || !o.settle() {
			return false
		}
	}
	return true
}

func (o operator) carryOut(e event) {
	time.Sleep(e.at)
	o.log.Info("EVENT begins", "event", e.String())
	if end := e.begin(o); end != nil {
		time.Sleep(e.lasts)
		o.log.Info("EVENT ends", "event", e.String())
		end()
	}
}

// probe asks for statistics through any broker, as a dashboard does. That loads a
// partition at its new owner even while all its clients are with the old one.
func (o operator) probe() {
	for sleep(o.ctx, upTo(o.rng, 1500*time.Millisecond)) {
		t, prober := pick(o.rng, o.topics...), operator{o.cluster, o.ctx, fork(o.rng)}
		o.clients.Go(func() { _, _ = prober.inspect(t, pick(prober.rng, t.partitionNames()...), t.subscriptions) })
	}
}

// drainAll lets the late subscriptions have everything, which leaves only garbage.
func (o operator) drainAll() bool {
	if o.plan.coldEnd {
		o.log.Info("the power fails for the last time")
		crashAll(true)(dice{}).begin(o)()
	}
	for _, t := range o.topics {
		o.startGroups(o.ctx, t, true)
		for _, partition := range t.partitionNames() {
			for _, sub := range t.lasting[partition] {
				if sub.late {
					o.consume(o.ctx, t, partition, sub)
				}
			}
		}
	}
	drained := o.await("drain the late subscriptions", func() error {
		if err := o.checkBacklogs(true); err != nil {
			return err
		}
		if owed := o.history.Outstanding(); owed > 0 {
			return fmt.Errorf("%d messages are still owed", owed)
		}
		return nil
	})
	for _, t := range o.topics {
		for _, partition := range t.partitionNames() {
			drained = drained && (!t.compacted || o.checkCompacted(t, partition))
		}
	}
	return drained && o.await("ask for deleted topics", o.checkRemoved) && o.await("free garbage", func() error {
		return cmp.Or(o.thaw(), o.endBackups(), o.emptyTrash(), o.checkGarbage())
	}) && o.consultDoctor()
}
