package broker_test

import (
	"runtime"
	"testing"
	"time"
)

// Users size their brokers by this figure, and one copy of the policies adds a sixth to it.
func TestALoadedPartitionIsSmall(t *testing.T) {
	const partitions, mostBytes = 500, 6500
	run(t, func(t *testing.T, r *rig) {
		r.start()
		r.createPartitioned(partitions)
		heap := func() int64 {
			var stats runtime.MemStats
			runtime.GC()
			runtime.GC() // The first only ages what pools hold.
			runtime.ReadMemStats(&stats)
			return int64(stats.HeapAlloc)
		}
		before := heap()
		for index := range partitions {
			r.onPartition(index).topic()
		}
		time.Sleep(time.Second)
		each := (heap() - before) / partitions
		if t.Logf("%d bytes each", each); each > mostBytes {
			t.Errorf("a loaded partition takes %d bytes with its records, want at most %d", each, mostBytes)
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
