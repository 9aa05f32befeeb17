package main

import (
	"context"
	"slices"
	"sync/atomic"

	"geminga/internal/app/perf"
)

// A deployment is a running target, and what its workloads keep from one round to the next.
type deployment struct {
	target
	dir       string
	servers   []*server
	newDriver driverMaker

	warm bool
	// failed names the workloads that get no further round.
	failed []string
	// backlogTopic holds the backlog of catch-up, and toolTopic what producer-perf last wrote.
	backlogTopic, toolTopic string
	// attached are the clients of the topics workload.
	attached *keptDriver
}

// driverFor keeps the clients of thousands of topics, since attaching them takes longer than a round.
func (d *deployment) driverFor(w workload) driverMaker {
	if w.name != topicsName {
		return d.newDriver
	}
	return func(cfg perf.Config) (perf.Driver, error) {
		if d.attached == nil {
			driver, err := d.newDriver(cfg)
			if err != nil {
				return nil, err
			}
			d.attached = &keptDriver{driver: driver}
		}
		return d.attached, nil
	}
}

func (d *deployment) alive() bool {
	return !slices.ContainsFunc(d.servers, (*server).hasExited)
}

func (d *deployment) withLogs(err error) error {
	for _, s := range d.servers {
		err = s.withLog(err)
	}
	return err
}

// stop also takes a deployment that did not finish starting.
func (d *deployment) stop(ctx context.Context) {
	if d.attached != nil && ctx.Err() == nil {
		// Clients that were left open would keep trying to reconnect, in the windows of others.
		if err := d.attached.driver.Close(); err != nil {
			logf("%s: close the clients of %s: %v", d.name, topicsName, err)
		}
	}
	for _, s := range d.servers {
		s.stop()
	}
	removeAll(d.dir)
}

// A keptDriver hands the consumers and producers of its first run to each later
// run of the same shape, in the order in which they were opened.
type keptDriver struct {
	driver    perf.Driver
	consumers []*atomic.Pointer[func([]byte)]
	producers []*keptProducer
	// These count what the current run has taken.
	consumersTaken, producersTaken int
}

type keptProducer struct {
	send    perf.Send
	receipt atomic.Pointer[func([]byte, error)]
}

func (k *keptDriver) Subscribe(ctx context.Context, topics []string, subscription string, deliver func([]byte)) error {
	if k.consumersTaken++; k.consumersTaken <= len(k.consumers) {
		k.consumers[k.consumersTaken-1].Store(&deliver)
		return nil
	}
	current := new(atomic.Pointer[func([]byte)])
	current.Store(&deliver)
	k.consumers = append(k.consumers, current)
	return k.driver.Subscribe(ctx, topics, subscription, func(payload []byte) { (*current.Load())(payload) })
}

func (k *keptDriver) NewProducer(ctx context.Context, topics []string, receipt func([]byte, error)) (_ perf.Send, err error) {
	if k.producersTaken++; k.producersTaken <= len(k.producers) {
		p := k.producers[k.producersTaken-1]
		p.receipt.Store(&receipt)
		return p.send, nil
	}
	p := &keptProducer{}
	p.receipt.Store(&receipt)
	k.producers = append(k.producers, p)
	p.send, err = k.driver.NewProducer(ctx, topics, func(payload []byte, err error) { (*p.receipt.Load())(payload, err) })
	return p.send, err
}

// Close ends a run, and leaves its clients open for the next.
func (k *keptDriver) Close() error {
	k.consumersTaken, k.producersTaken = 0, 0
	return nil
}
