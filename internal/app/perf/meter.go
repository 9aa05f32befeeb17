package perf

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

// Latencies are kept in microseconds, to three digits, up to maxLatency.
const maxLatency = time.Hour

func newHistogram() *hdrhistogram.Histogram {
	return hdrhistogram.New(1, maxLatency.Microseconds(), 3)
}

// A meter counts events and their latencies. It has a shard for each core:
// one histogram would be contended, and one for each client would fill the cache.
type meter struct {
	shards []*meterShard
}

type meterShard struct {
	total atomic.Int64 // since the run began

	mu     sync.Mutex
	recent *hdrhistogram.Histogram // since the last take
}

func newMeter() *meter {
	m := &meter{shards: make([]*meterShard, min(runtime.GOMAXPROCS(0), 16))}
	for i := range m.shards {
		m.shards[i] = &meterShard{recent: newHistogram()}
	}
	return m
}

func (m *meter) shard(client int) *meterShard { return m.shards[client%len(m.shards)] }

func (s *meterShard) record(latency time.Duration) {
	s.mu.Lock()
	_ = s.recent.RecordValue(min(max(latency, 0), maxLatency).Microseconds()) // Clamped, so in range.
	s.mu.Unlock()
	s.total.Add(1)
}

func (m *meter) count() (n int64) {
	for _, s := range m.shards {
		n += s.total.Load()
	}
	return n
}

// take replaces into with the events since the last take.
func (m *meter) take(into *hdrhistogram.Histogram) {
	into.Reset()
	for _, s := range m.shards {
		// Merging under the lock would stall clients for long enough to show in a p99.
		fresh := newHistogram()
		s.mu.Lock()
		recent := s.recent
		s.recent = fresh
		s.mu.Unlock()
		into.Merge(recent)
	}
}

// A sample is what happened over a stretch of time.
type sample struct {
	elapsed                    time.Duration
	sendDelay, receipt, arrive *hdrhistogram.Histogram
}

func newSample() *sample {
	return &sample{sendDelay: newHistogram(), receipt: newHistogram(), arrive: newHistogram()}
}

func (s *sample) add(other *sample) {
	s.elapsed += other.elapsed
	s.sendDelay.Merge(other.sendDelay)
	s.receipt.Merge(other.receipt)
	s.arrive.Merge(other.arrive)
}

func (s *sample) rate(events *hdrhistogram.Histogram) float64 {
	if s.elapsed <= 0 {
		return 0
	}
	return float64(events.TotalCount()) / s.elapsed.Seconds()
}
