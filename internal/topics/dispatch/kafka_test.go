package dispatch

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"geminga/internal/base/entry/entrytest"
	"geminga/internal/base/wire/kafkabatch"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/topics/policy"
)

func (r *rig) publishKafka(keys ...string) {
	var records []kafkabatch.Record
	for _, key := range keys {
		records = append(records, kafkabatch.Record{Key: []byte(key)})
	}
	r.entries = append(r.entries, entrytest.Kafka(kafkabatch.Uncompressed, records...))
}

// Whichever protocol wrote a key, it goes out in order, to one consumer at a time, and in the end.
func TestKeysInKafkaBatchesStayWithOneConsumer(t *testing.T) {
	key := rapid.StringMatching(`[a-f]`)
	rapid.Check(t, func(t *rapid.T) {
		r := newRig(Mode{Type: KeyShared}, policy.Dispatch{ConsistentHashing: rapid.Bool().Draw(t, "ring")})
		var keys [][]string
		holders := map[int64]*receiver{}
		r.onSend = func(c *receiver, d Delivery) {
			for i, theirs := range keys {
				other := int64(i)
				shares := slices.ContainsFunc(theirs, func(key string) bool { return slices.Contains(keys[d.Ordinal], key) })
				if holder := holders[other]; shares && !r.cursor.Acked(other) && (holder != nil && holder != c || holder == nil && other < d.Ordinal) {
					t.Fatalf("entry %d went to %s, though %d shares a key and waits or is held elsewhere", d.Ordinal, c.Name, other)
				}
			}
			holders[d.Ordinal] = c
		}
		receivers, joined := []*receiver{r.mustJoin("first", 1)}, 0
		anyReceiver := func() *receiver { return receivers[rapid.IntRange(0, len(receivers)-1).Draw(t, "receiver")] }
		release := func(c *receiver) {
			for ordinal, holder := range holders {
				if holder == c {
					delete(holders, ordinal)
				}
			}
		}
		ack := func(ordinal int64) {
			delete(holders, ordinal)
			if err := r.Ack(ordinal, nil); err != nil {
				t.Fatal(err)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"pulsar": func(t *rapid.T) {
				keys = append(keys, []string{key.Draw(t, "key")})
				r.publish(&pb.MessageMetadata{PartitionKey: &keys[len(keys)-1][0]})
			},
			"kafka": func(t *rapid.T) {
				keys = append(keys, rapid.SliceOfN(key, 1, 3).Draw(t, "keys"))
				r.publishKafka(keys[len(keys)-1]...)
			},
			"join": func(*rapid.T) { joined++; receivers = append(receivers, r.mustJoin(fmt.Sprint(joined), 2)) },
			"leave": func(*rapid.T) {
				if c := anyReceiver(); len(receivers) > 1 {
					receivers = slices.DeleteFunc(receivers, func(other *receiver) bool { return other == c })
					r.Remove(&c.Consumer, r.now)
					release(c)
				}
			},
			"grant":     func(*rapid.T) { anyReceiver().Grant(3) },
			"redeliver": func(*rapid.T) { c := anyReceiver(); r.Redeliver(&c.Consumer, nil); release(c) },
			"ack": func(t *rapid.T) {
				if len(keys) > 0 {
					ack(rapid.Int64Range(0, r.End()-1).Draw(t, "ordinal"))
				}
			},
			"": func(*rapid.T) {
				if r.settle(); r.cursor.Backlog(r.End()) > 0 && len(r.Stalls(r)) == 0 {
					t.Fatal("a backlog has no reason")
				}
			},
		})
		for _, c := range receivers {
			c.Grant(1 << 20)
		}
		for r.settle(); len(holders) > 0; r.settle() {
			for ordinal := range holders {
				ack(ordinal)
			}
		}
		if left := r.cursor.Backlog(r.End()); left > 0 {
			t.Fatalf("%d entries never went out", left)
		}
	})
}

func TestKeysSpreadAgainOnceKafkaEntriesAreAcknowledged(t *testing.T) {
	r := newRig(Mode{Type: KeyShared}, policy.Dispatch{})
	a, b := r.mustJoin("a", 100), r.mustJoin("b", 100)
	r.publishKafka("x", "y")
	r.settle()
	if got := append(a.take(), b.take()...); len(got) != 1 || r.Ack(0, nil) != nil {
		t.Fatalf("got %v", got)
	}
	for i := range 20 {
		r.publish(&pb.MessageMetadata{PartitionKey: new(fmt.Sprint(i))})
	}
	if r.settle(); len(a.got) == 0 || len(b.got) == 0 {
		t.Fatalf("the consumers got %d and %d", len(a.got), len(b.got))
	}
}
