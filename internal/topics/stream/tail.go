package stream

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"geminga/internal/base/entry"
)

// TailAge is how long a confirmed entry may wait in memory for a slow
// subscription, which must then read it from the bookies.
const TailAge = time.Second

// Memory bounds what all of a broker's streams hold for readers.
type Memory struct {
	cacheLimit int64
	cached     atomic.Int64
	readLimit  int64
	reads      *semaphore.Weighted
	coldReads  *semaphore.Weighted // As much again, for reads from object stores.
}

// NewMemory allows cacheBytes for the tails of all streams, and readBytes for
// the reads from bookies that are under way. Further reads wait their turn.
func NewMemory(cacheBytes, readBytes int64) *Memory {
	readBytes = max(readBytes, MaxReadBytes)
	return &Memory{cacheLimit: cacheBytes, readLimit: readBytes, reads: semaphore.NewWeighted(readBytes), coldReads: semaphore.NewWeighted(readBytes)}
}

// Reserve waits until one more read may be under way.
func (m *Memory) Reserve(ctx context.Context) (release func(), err error) {
	if err := m.reads.Acquire(ctx, MaxReadBytes); err != nil {
		return nil, err
	}
	return func() { m.reads.Release(MaxReadBytes) }, nil
}

// Cached returns the bytes in all tails.
func (m *Memory) Cached() int64 { return m.cached.Load() }

// tail holds the newest entries: some confirmed ones, and all that are not.
type tail struct {
	first   int64
	entries []entry.Entry // entries[skip] has the ordinal first.
	skip    int
}

// keptTailSlots is the largest array that an empty tail holds on to.
const keptTailSlots = 4096

func (t *tail) at(ordinal int64) entry.Entry { return t.entries[t.skip+int(ordinal-t.first)] }

func (t *tail) push(entries []entry.Entry) {
	if len(t.entries)+len(entries) > cap(t.entries) && t.skip >= len(t.entries)/2 {
		live := copy(t.entries, t.entries[t.skip:])
		clear(t.entries[live:])
		t.entries, t.skip = t.entries[:live], 0
	}
	t.entries = append(t.entries, entries...)
}

// truncate drops the entries from an ordinal on, and makes that the next.
func (t *tail) truncate(ordinal int64) {
	if len(t.entries) == 0 {
		t.first = ordinal
	}
	kept := t.skip + int(ordinal-t.first)
	clear(t.entries[kept:])
	if t.entries = t.entries[:kept]; kept == t.skip {
		t.entries, t.skip = nil, 0
	}
}

// pop drops the oldest entry, and returns its size.
func (t *tail) pop() int64 {
	size := len(t.entries[t.skip])
	t.entries[t.skip] = nil
	t.first++
	if t.skip++; t.skip == len(t.entries) {
		t.entries, t.skip = t.entries[:0], 0
		if cap(t.entries) > keptTailSlots {
			t.entries = nil
		}
	}
	return int64(size)
}

// Cached returns an entry if it is confirmed and in memory, and otherwise nil.
func (s *Stream) Cached(ordinal int64) entry.Entry {
	if ordinal < s.tail.first || ordinal >= s.End() {
		return nil
	}
	return s.tail.at(ordinal)
}

// Unconfirmed returns the entries from End on. The slice lasts until the stream's next change.
func (s *Stream) Unconfirmed() []entry.Entry {
	return s.tail.entries[len(s.tail.entries)-int(s.accepted.ordinal-s.End()):]
}

// Evict drops the confirmed entries below wanted, those that are too old, and
// as many more as the broker's bound demands. It reports whether any remain.
func (s *Stream) Evict(wanted int64, now time.Time) (remain bool) {
	excess := s.memory.cached.Load() - s.memory.cacheLimit
	oldest := s.host.Wall(now) - TailAge.Milliseconds()
	freed := int64(0)
	for t := &s.tail; t.first < s.End(); freed += t.pop() {
		if t.first >= wanted && freed >= excess && t.at(t.first).BrokerTime() > oldest {
			break
		}
	}
	if freed > 0 {
		s.memory.cached.Add(-freed)
	}
	return s.tail.first < s.End()
}
