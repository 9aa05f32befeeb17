package broker_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"geminga/internal/base/entry"
	"geminga/internal/base/entry/entrytest"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/topics/dispatch"
)

// history is what clients were promised, over many lives of one server.
type history struct {
	*rig
	rng       *rand.Rand
	sent      int
	promised  map[entry.ID]string // By a receipt, or by a delivery.
	acked     map[entry.ID]bool   // True if confirmed, false if only sent.
	violation error
}

func (h *history) fail(format string, args ...any) {
	if h.violation == nil {
		h.violation = fmt.Errorf(format, args...)
	}
}

func (h *history) promise(messages []message) {
	for _, m := range messages {
		if old, ok := h.promised[m.id]; ok && old != m.payload {
			h.fail("%v was %q, and is now %q", m.id, old, m.payload)
		}
		h.promised[m.id] = m.payload
	}
}

// attach checks that a new consumer gets, in order, all that is owed to it.
func (h *history) attach() (*producer, *consumer, []message) {
	t, err := h.Topic(h.t.Context(), topicName, true)
	if err != nil {
		h.fail("the topic does not load: %w", err)
		return nil, nil, nil
	}
	c, consumerErr := h.trySubscribe(t, "s", true, dispatch.Shared)
	p, producerErr := h.tryProducer(t, "p")
	if err := errors.Join(consumerErr, producerErr); err != nil {
		h.fail("clients cannot attach: %w", err)
		return nil, nil, nil
	}
	backlog, got := c.take(), map[entry.ID]bool{}
	h.promise(backlog)
	if !slices.IsSortedFunc(backlog, func(a, b message) int { return a.id.Compare(b.id) }) ||
		!slices.IsSortedFunc(backlog, func(a, b message) int { return cmp.Compare(a.payload, b.payload) }) {
		h.fail("out of order: %v", backlog)
	}
	for _, m := range backlog {
		if got[m.id] = true; h.acked[m.id] {
			h.fail("%v came back after its confirmed acknowledgement", m.id)
		}
	}
	for id := range h.promised {
		if _, acked := h.acked[id]; !acked && !got[id] {
			h.fail("%v is lost", id)
		}
	}
	return p, c, backlog
}

// live runs traffic on slow disks and unreliable metadata, and cuts the power
// in the middle of it.
func (h *history) live() {
	h.start()
	p, c, unacked := h.attach()
	if h.violation != nil {
		return
	}
	h.disk.SetFault(slowSyncs(time.Millisecond))
	defer h.disk.SetFault(nil)
	h.store.SetFault(unreliable(h.rng.Uint64()))
	defer h.store.SetFault(nil)

	outcomes := map[entry.ID]<-chan error{}
	var unloading sync.WaitGroup
	for range h.rng.IntN(120) {
		switch roll := h.rng.IntN(100); {
		case roll < 50:
			h.sent++
			p.send(entrytest.New(fmt.Sprintf("%09d", h.sent), nil))
		case roll < 99 && len(unacked) > 0:
			i := h.rng.IntN(min(len(unacked), 8))
			h.acked[unacked[i].id], outcomes[unacked[i].id] = false, c.ack(true, unacked[i])
			unacked = slices.Delete(unacked, i, i+1)
		case roll == 99:
			b := h.Broker
			unloading.Go(func() { _ = b.Unload(context.Background(), topicName) })
		}
		time.Sleep(time.Duration(h.rng.IntN(700)) * time.Microsecond)
		delivered := c.take()
		h.promise(delivered)
		unacked = append(unacked, delivered...)
	}
	h.crash(h.rng)
	unloading.Wait()
	h.promise(append(p.take(), c.take()...))
	for id, outcome := range outcomes {
		h.acked[id] = <-outcome == nil
	}
}

func unreliable(seed uint64) func(memstore.Call) memstore.Fault {
	var mu sync.Mutex
	rng := rand.New(rand.NewPCG(seed, 0))
	return func(memstore.Call) memstore.Fault {
		mu.Lock()
		defer mu.Unlock()
		roll := rng.IntN(20)
		return memstore.Fault{Drop: roll == 0, LoseReply: roll == 1, Delay: time.Duration(rng.IntN(2000)) * time.Microsecond}
	}
}

// powerLosses returns the first broken promise.
func powerLosses(t *testing.T, seed uint64, syncs bool) (violation error) {
	run(t, func(_ *testing.T, r *rig) {
		h := &history{rig: r, rng: rand.New(rand.NewPCG(seed, 1)), promised: map[entry.ID]string{}, acked: map[entry.ID]bool{}}
		r.start() // The bookie's identity is durable either way.
		r.stop()
		r.disk.IgnoreSyncs(!syncs)
		for life := 0; life < 8 && h.violation == nil; life++ {
			h.live()
			time.Sleep(10 * time.Millisecond) // For metadata writes on their way.
		}
		violation = h.violation
	})
	return violation
}

func TestPowerLossBreaksNoPromise(t *testing.T) {
	for seed := range uint64(24) {
		if err := powerLosses(t, seed, true); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
	}
}

func TestPowerLossWithoutSyncsIsCaught(t *testing.T) {
	for seed := range uint64(5) {
		if err := powerLosses(t, seed, false); err == nil {
			t.Errorf("seed %d: no loss was noticed", seed)
		} else {
			t.Logf("seed %d: %v", seed, err)
		}
	}
}
