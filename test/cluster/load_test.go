package cluster

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/test/harness"
)

// The load is light, so that many clusters can share two cores, but a fault
// still finds several sends under way.
const (
	burstInterval = 80 * time.Millisecond
	burstSize     = 4
	// maxLead keeps a producer from outrunning its consumer on a busy machine.
	maxLead = 4 * burstSize
)

// load keeps a producer publishing and a consumer acknowledging on each flow,
// until it is detached or verified. It returns once all have got going.
func (all flows) load() flows {
	for _, fl := range all {
		fl.f.Helper()
		fl.load()
	}
	all.awaitProgress()
	return all
}

func (fl *flow) load() {
	fl.f.Helper()
	consumer := fl.attach().subscribe()
	ctx, cancel := context.WithCancel(fl.f.Context())
	var running sync.WaitGroup
	running.Go(func() { fl.keepSending(ctx) })
	running.Go(func() { fl.keepConsuming(ctx, consumer) })
	fl.stopLoad = sync.OnceFunc(func() {
		cancel()
		running.Wait()
		consumer.Close()
	})
	fl.f.Cleanup(fl.stopLoad)
}

func (fl *flow) burst() int {
	if fl.trickle != 0 {
		return 1
	}
	return burstSize
}

func (fl *flow) keepSending(ctx context.Context) {
	for tick := time.Tick(cmp.Or(fl.trickle, burstInterval)); ; {
		var lead int
		fl.locked(func() { lead = len(fl.sent) - fl.received })
		for range min(fl.burst(), maxLead-lead) {
			fl.send()
		}
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
	}
}

func (fl *flow) keepConsuming(ctx context.Context, c pulsar.Consumer) {
	for {
		m, err := c.Receive(ctx)
		if err != nil {
			return
		}
		d := fl.deliveryOf(m)
		fl.locked(func() { fl.consumed, fl.received = append(fl.consumed, d), max(fl.received, d.number+1) })
		// An ack that fails is made good by a later one.
		if d.number%fl.burst() == 0 && c.AckCumulative(m) == nil {
			fl.locked(func() { fl.acked = max(fl.acked, d.number+1) })
		}
	}
}

// awaitProgress waits until messages sent after the call have been confirmed,
// consumed and acknowledged with a receipt, on every flow.
func (all flows) awaitProgress() {
	targets := make([]int, len(all))
	for i, fl := range all {
		fl.locked(func() { targets[i] = len(fl.sent) + 3*fl.burst() })
	}
	for i, fl := range all {
		fl.f.Helper()
		harness.Eventually(fl.f, func() (err error) {
			fl.locked(func() {
				if min(fl.confirmed, fl.acked) < targets[i] {
					err = fmt.Errorf("%s: of %d messages, %d are confirmed, %d failed and %d acknowledged; want %d",
						fl.topic, len(fl.sent), fl.confirmed, fl.failed, fl.acked, targets[i])
				}
			})
			return err
		})
	}
}
