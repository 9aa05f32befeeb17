package broker_test

import (
	"runtime"
	"testing"
	"time"

	"geminga/internal/topics/topic"
)

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // The first only ages what pools hold.
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// Users size their brokers by these figures, and one copy of the policies adds 1 KiB to them.
func TestALoadedPartitionIsSmall(t *testing.T) {
	const partitions = 500
	run(t, func(t *testing.T, r *rig) {
		r.start()
		r.createPartitioned(partitions)
		before := liveHeap()
		expect := func(what string, mostBytes int64) {
			time.Sleep(time.Second)
			each := (liveHeap() - before) / partitions
			if t.Logf("%s: %d bytes each", what, each); each > mostBytes {
				t.Errorf("a partition %s takes %d bytes with its records, want at most %d", what, each, mostBytes)
			}
		}
		for index := range partitions {
			r.onPartition(index).topic()
		}
		expect("that is loaded", 6000)
		for index := range partitions {
			r.onPartition(index).producer().Detach()
		}
		expect("with an open ledger", 8400)
	})
}

func TestASummaryAgreesWithStatsAndAllocatesNothingForEachTopic(t *testing.T) {
	const partitions = 50
	run(t, func(t *testing.T, r *rig) {
		r.start()
		r.createPartitioned(partitions)
		for index := range partitions {
			if r.onPartition(index).topic(); index < 3 {
				r.onPartition(index).subscribe("s")
				r.onPartition(index).producer().publish(index + 1)
			}
		}
		time.Sleep(5 * time.Second)
		loaded := r.Loaded()
		r.must(r.Unload(t.Context(), r.onPartition(0).name))
		var want topic.Summary
		for index := 1; index < partitions; index++ {
			stats := r.onPartition(index).stats()
			want.In.Add(stats.In)
			want.Out.Add(stats.Out)
			want.Topics, want.Producers = want.Topics+1, want.Producers+int64(len(stats.Producers))
			want.StorageBytes, want.BacklogBytes = want.StorageBytes+stats.StorageBytes, want.BacklogBytes+stats.BacklogBytes
			for _, sub := range stats.Subscriptions {
				want.Subscriptions, want.Backlog = want.Subscriptions+1, want.Backlog+sub.Backlog
				want.Consumers += int64(len(sub.Consumers))
			}
		}
		want.ReplicatedBytes = want.StorageBytes // There is one bookie.
		var sum topic.Summary
		summarize := func() topic.Summary {
			sum = topic.Summary{}
			topic.ReadAll(loaded, true, func(one *topic.Reading) { sum.Add(&one.Summary) })
			return sum
		}
		// Only two topics have rates, so the order of adding them does not matter.
		if got := summarize(); got != want || got.Backlog != 5 {
			t.Errorf("got %+v, want %+v", got, want)
		}
		if allocs := testing.AllocsPerRun(10, func() { summarize() }); allocs >= partitions/2 {
			t.Errorf("%v allocations for %d topics", allocs, partitions)
		}
	})
}

func TestWritesOfEitherProtocolAreTimedForOnePeriod(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		pulsar, kafka := r.producer(), r.batchProducer(true)
		for round := range 2 {
			pulsar.publish(2)
			kafka.send(1, 0, 3*(round+1)) // Repeats are no writes.
			for _, entries := range []int64{5, 0} {
				time.Sleep(topic.WritePeriod)
				var got topic.Writes
				topic.ReadAll(r.Loaded(), false, func(one *topic.Reading) { got.Add(&one.Writes) })
				if got.Entries != entries || got.Classes[0] != entries {
					t.Errorf("a period later, got %+v, want %d quick writes", got, entries)
				}
			}
		}
	})
}

func TestLoadReportsFollowABrokerThatWasAtRest(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		expect := func(after time.Duration, topics, sessions int, rate float64) {
			t.Helper()
			time.Sleep(after)
			bundles, err := r.Bundles(t.Context(), r.name.Namespace)
			r.must(err)
			for _, b := range bundles {
				topics, sessions, rate = topics-b.Load.Topics, sessions-b.Load.Sessions, rate-b.Load.MessageRate
			}
			if topics != 0 || sessions != 0 || rate != 0 {
				t.Fatalf("the report is short by %d topics, %d sessions and %v messages a second", topics, sessions, rate)
			}
		}
		expect(31*time.Second, 0, 0, 0) // Reports come every 5 s.
		r.topic()
		expect(30*time.Second, 1, 0, 0)
		p := r.producer()
		expect(30*time.Second, 1, 1, 0)
		p.publish(10)
		expect(5*time.Second, 1, 1, 2)
		expect(5*time.Second, 1, 1, 0)
		r.must(r.Unload(t.Context(), r.name))
		expect(30*time.Second, 0, 0, 0)
	})
}
