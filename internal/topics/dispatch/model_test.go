package dispatch

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/topics/policy"
)

// world is consumers that come, go, stall, acknowledge and give back at random,
// and what each of them holds.
type world struct {
	*rig
	t         *rapid.T
	receivers []*receiver
	holder    map[int64]*receiver
	keys      []string
}

func (w *world) checkSend(c *receiver, d Delivery) {
	if c.full || c.permits+int64(d.Messages) <= 0 {
		w.t.Fatalf("entry %d went to %s, which has no room", d.Ordinal, c.Name)
	}
	if w.cursor.Acked(d.Ordinal) {
		w.t.Fatalf("entry %d went out after its acknowledgement", d.Ordinal)
	}
	if w.Mode.Type == Failover || w.Mode.Type == Exclusive {
		w.holder[d.Ordinal] = c
		return
	}
	if w.holder[d.Ordinal] != nil {
		w.t.Fatalf("entry %d went out while %s held it", d.Ordinal, w.holder[d.Ordinal].Name)
	}
	for other := range w.End() {
		if w.Mode.Type != KeyShared || w.keys[other] != w.keys[d.Ordinal] || w.cursor.Acked(other) {
			continue
		}
		if h := w.holder[other]; h != c && (h != nil || other < d.Ordinal) {
			w.t.Fatalf("entry %d went to %s while entry %d of its key was waiting or elsewhere", d.Ordinal, c.Name, other)
		}
	}
	w.holder[d.Ordinal] = c
}

func (w *world) pick(t *rapid.T) *receiver {
	if len(w.receivers) == 0 {
		t.Skip()
	}
	return rapid.SampledFrom(w.receivers).Draw(t, "consumer")
}

func (w *world) ack(ordinal int64) {
	if err := w.Ack(ordinal, nil); err != nil {
		w.t.Fatal(err)
	}
	delete(w.holder, ordinal)
}

func (w *world) release(c *receiver) {
	maps.DeleteFunc(w.holder, func(_ int64, h *receiver) bool { return h == c })
}

func (w *world) actions() map[string]func(*rapid.T) {
	anyEntry := func(t *rapid.T) int64 {
		if w.End() == 0 {
			t.Skip()
		}
		return rapid.Int64Range(0, w.End()-1).Draw(t, "ordinal")
	}
	return map[string]func(*rapid.T){
		"publish": func(t *rapid.T) {
			for _, key := range rapid.SliceOfN(rapid.IntRange(0, 5), 1, 6).Draw(t, "keys") {
				w.keys = append(w.keys, fmt.Sprint("key", key))
				w.publish(&pb.MessageMetadata{PartitionKey: new(fmt.Sprint("key", key)), NumMessagesInBatch: new(int32(1 + key%3))})
			}
		},
		"join": func(t *rapid.T) {
			c := &receiver{Consumer: Consumer{Name: fmt.Sprint("c", rapid.IntRange(0, 3).Draw(t, "name")), Priority: rapid.IntRange(0, 1).Draw(t, "priority")}}
			if _, err := w.join(c, rapid.Int64Range(0, 8).Draw(t, "permits")); err == nil {
				w.receivers = append(w.receivers, c)
			}
		},
		"leave": func(t *rapid.T) {
			c := w.pick(t)
			w.Remove(&c.Consumer, w.now)
			w.release(c)
			w.receivers = slices.DeleteFunc(w.receivers, func(other *receiver) bool { return other == c })
		},
		"flow":  func(t *rapid.T) { w.pick(t).Grant(rapid.Int64Range(1, 8).Draw(t, "permits")) },
		"stall": func(t *rapid.T) { w.pick(t).full = rapid.Bool().Draw(t, "full") },
		"ack":   func(t *rapid.T) { w.ack(anyEntry(t)) },
		"ack part": func(t *rapid.T) {
			if err := w.Ack(anyEntry(t), []uint64{1}); err != nil {
				t.Fatal(err)
			}
		},
		"nack": func(t *rapid.T) {
			c, ordinal := w.pick(t), anyEntry(t)
			if w.Redeliver(&c.Consumer, []int64{ordinal, ordinal}); w.holder[ordinal] == c {
				delete(w.holder, ordinal)
			}
		},
		"nack all": func(t *rapid.T) {
			c := w.pick(t)
			w.Redeliver(&c.Consumer, nil)
			w.release(c)
		},
		"pump":   func(*rapid.T) { w.step() },
		"settle": func(*rapid.T) { w.settle() },
	}
}

// drain has every consumer behave from now on. The backlog must then empty.
func (w *world) drain() {
	if len(w.receivers) == 0 {
		w.receivers = append(w.receivers, w.mustJoin("last", 0))
	}
	w.now = w.now.Add(time.Hour)
	for _, c := range w.receivers {
		c.full = false
		c.Grant(1 << 20)
	}
	for w.settle(); len(w.holder) > 0; w.settle() {
		w.ack(slices.Min(slices.Collect(maps.Keys(w.holder))))
	}
	if backlog := w.cursor.Backlog(w.End()); backlog != 0 {
		w.t.Fatalf("stalled with a backlog of %d, from entry %d", backlog, w.cursor.First())
	}
	if status := w.Status(); status.Unacked != 0 || status.Blocked || w.Wanted() != w.End() {
		w.t.Fatalf("drained, but %+v, and entry %d is wanted", status, w.Wanted())
	}
	for _, c := range w.receivers {
		if unacked, blocked := c.Unacked(); unacked != 0 || blocked {
			w.t.Fatalf("drained, but %s has %d unacked", c.Name, unacked)
		}
	}
}

func TestNoHistoryStallsRepeatsOrReordersASubscription(t *testing.T) {
	for _, kind := range []Type{Exclusive, Failover, Shared, KeyShared} {
		t.Run(kind.String(), rapid.MakeCheck(func(t *rapid.T) {
			w := &world{t: t, holder: map[int64]*receiver{}, rig: newRig(Mode{Type: kind}, policy.Dispatch{
				MaxUnackedPerConsumer:     rapid.IntRange(0, 6).Draw(t, "per consumer"),
				MaxUnackedPerSubscription: rapid.IntRange(0, 12).Draw(t, "per subscription"),
				ConsistentHashing:         rapid.Bool().Draw(t, "ring"),
			})}
			w.onSend = w.checkSend
			t.Repeat(w.actions())
			w.drain()
		}))
	}
}
