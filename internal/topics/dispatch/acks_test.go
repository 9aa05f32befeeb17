package dispatch

import (
	"maps"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/topics/policy"
)

func TestAcksComeOutRisingAndOnceEach(t *testing.T) {
	acks := NewAcks()
	rapid.Check(t, func(t *rapid.T) {
		low := rapid.Int64Range(0, 1<<61).Draw(t, "low")
		span := rapid.SampledFrom([]int64{3, 64, 1000, 1 << 40}).Draw(t, "span")
		ordinals := rapid.SliceOf(rapid.Int64Range(low, low+span)).Draw(t, "ordinals")
		acks.ordinals = append(acks.ordinals[:0], ordinals...)
		slices.Sort(ordinals)
		if got, want := acks.ordered(), slices.Compact(ordinals); !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func TestAckAllEqualsAcknowledgingOneByOne(t *testing.T) {
	const entries = 80
	type outcome struct {
		first, backlog int64
		unacked        int
	}
	rapid.Check(t, func(t *rapid.T) {
		mode := Mode{Type: rapid.SampledFrom([]Type{Exclusive, Shared, KeyShared}).Draw(t, "type")}
		permits := rapid.Int64Range(0, entries).Draw(t, "permits")
		some := rapid.SliceOfN(rapid.Int64Range(0, entries-1), 1, 2*entries)
		returned, requests := some.Draw(t, "returned"), rapid.SliceOfN(some, 1, 3).Draw(t, "requests")
		run := func(ack func(*rig, []int64)) (outcome, map[int64]bool) {
			r := newRig(mode, policy.Dispatch{})
			for i := range entries {
				r.publish(&pb.MessageMetadata{PartitionKey: new(strconv.Itoa(i % 7))})
			}
			receivers := []*receiver{r.mustJoin("a", permits)}
			r.settle()
			if mode.Type.Shares() { // Keys drain, and entries wait.
				receivers = append(receivers, r.mustJoin("b", 5))
				r.settle()
			}
			r.Redeliver(&receivers[0].Consumer, returned)
			for _, ordinals := range requests {
				ack(r, ordinals)
			}
			got := outcome{r.cursor.First(), r.cursor.Backlog(entries), r.Status().Unacked}
			for _, c := range receivers {
				c.take()
				c.Grant(entries)
			}
			r.settle()
			later := map[int64]bool{}
			for _, c := range receivers {
				for _, ordinal := range c.take() {
					later[ordinal] = true
				}
			}
			return got, later
		}
		want, wantLater := run(func(r *rig, ordinals []int64) {
			for _, ordinal := range ordinals {
				if err := r.Ack(ordinal, nil); err != nil {
					t.Fatal(err)
				}
			}
		})
		got, gotLater := run(func(r *rig, ordinals []int64) {
			acks := NewAcks()
			for _, ordinal := range ordinals {
				acks.Add(ordinal)
			}
			r.AckAll(acks)
		})
		if got != want || !maps.Equal(gotLater, wantLater) {
			t.Fatalf("got %+v and then %v, want %+v and then %v", got, gotLater, want, wantLater)
		}
	})
}

func TestSearchFindsTheFirstSpanThatReachesASlot(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		ends := rapid.SliceOf(rapid.IntRange(0, 30)).Draw(t, "ends")
		slices.Sort(ends)
		var ss spans
		for _, end := range ends {
			ss = append(ss, span{Range: Range{End: end}})
		}
		for s := range 32 {
			if want, _ := slices.BinarySearch(ends, s); ss.search(slot(s)) != want {
				t.Fatalf("slot %d: got %d, want %d", s, ss.search(slot(s)), want)
			}
		}
	})
}
