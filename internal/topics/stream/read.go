package stream

import (
	"context"
	"fmt"
	"math"
	"sort"
	"time"

	"geminga/internal/base/entry"
	"geminga/internal/storage/ledger"
	"geminga/internal/topics/partition"
)

// MaxReadBytes caps one read from the bookies. A larger entry comes alone.
const MaxReadBytes = 256 << 10

// Read fetches consecutive entries, at least one and at most count, starting
// with an ordinal from First up to End. It calls done on the loop. The entries
// count against the broker's bound until done returns, so it must not keep them
// except in queues with bounds of their own. If the first is among entries whose
// loss was accepted, the error is a *LossError.
func (s *Stream) Read(first int64, count int, done func([]entry.Entry, error)) {
	g := s.segmentOf(first)
	from := first - g.start.ordinal
	last := min(from+int64(count), g.entries()) - 1
	var entries []entry.Entry
	s.fetch(g, func(ctx context.Context) (err error) {
		entries, err = readLedger(ctx, g.ledger, from, last, MaxReadBytes)
		return err
	}, func(err error) { done(entries, s.asLoss(g, err)) })
}

// fetch is the host's Go for reads of a segment, within the broker's bound.
func (s *Stream) fetch(g *segment, read func(context.Context) error, done func(error)) {
	cost := min(max(MaxReadBytes, g.bytes/g.entries()), s.memory.readLimit)
	var release func()
	s.host.Go(func(ctx context.Context) (err error) {
		if ctx, release, err = s.memory.reserve(ctx, cost); err != nil {
			return err
		}
		return read(ctx)
	}, func(err error) {
		if release != nil {
			defer release()
		}
		done(err)
	})
}

// lastPatience is how long FindLast waits for an object store. Readers of the tail ask too (P6).
const lastPatience = time.Second

// FindLast finds the id of the last entry that can be delivered, and its size
// if it is a batch. With none, the id is entry.Earliest. Naming a lost one would
// leave a reader waiting for it, and only a read can tell which are. It calls
// done on the loop, perhaps at once.
func (s *Stream) FindLast(done func(id entry.ID, batchSize int)) { s.findLastBelow(s.End(), done) }

// findLastBelow is given the end of a segment.
func (s *Stream) findLastBelow(end int64, done func(id entry.ID, batchSize int)) {
	if end <= s.First() || s.Volatile() {
		done(entry.Earliest, 0)
		return
	}
	g, last := s.segmentOf(end-1), s.ID(end-1)
	size := g.lastBatchSize
	if s.Cached(end-1) != nil {
		done(last, size)
		return
	}
	var id int64
	var e entry.Entry
	s.fetch(g, func(ctx context.Context) (err error) {
		ctx, cancel := ledger.WithColdPatience(ctx, lastPatience)
		defer cancel()
		id, e, err = lastSurvivor(ctx, g.ledger, last.Entry)
		return err
	}, func(err error) {
		switch {
		case err != nil || s.host.Err() != nil:
			done(last, size) // It is not known to be lost.
		case e == nil:
			s.findLastBelow(g.start.ordinal, done)
		default:
			done(entry.ID{Ledger: last.Ledger, Entry: id}, batchSize(e))
		}
	})
}

// FindTime finds the first entry published at or after a time in Unix
// milliseconds, or End if there is none, with a logarithmic number of reads.
// It calls done on the loop, perhaps at once. Trimming may overtake the answer.
func (s *Stream) FindTime(millis int64, done func(ordinal int64, err error)) {
	s.search(func(m mark) bool { return m.producerTime >= millis }, done)
}

// FindAge is FindTime by the time at which entries arrived, which no client chooses.
func (s *Stream) FindAge(millis int64, done func(ordinal int64, err error)) {
	s.search(func(m mark) bool { return m.brokerTime >= millis }, done)
}

// FindIndex is FindTime for the entry that holds the message with an index.
func (s *Stream) FindIndex(index int64, done func(ordinal int64, err error)) {
	s.search(func(m mark) bool { return m.index > index }, done)
}

// search finds the first entry after which a condition holds, as it does from there on.
func (s *Stream) search(holds func(mark) bool, done func(ordinal int64, err error)) {
	i := sort.Search(len(s.segments), func(i int) bool { return holds(s.segments[i].end) })
	if i == len(s.segments) {
		done(s.End(), nil)
		return
	}
	g := s.segments[i]
	frozen, found := *g, int64(0)
	s.host.Go(func(ctx context.Context) (err error) {
		found, err = frozen.search(ctx, frozen.start.ordinal, frozen.end.ordinal, holds)
		return err
	}, func(err error) { done(found, err) })
}

// search looks at the entries from the ordinal low up to high.
func (g *segment) search(ctx context.Context, low, high int64, holds func(mark) bool) (int64, error) {
	start := g.start.ordinal
	for low < high {
		middle := low + (high-low)/2
		id, e, err := firstSurvivor(ctx, g.ledger, middle-start, high-start)
		if err != nil {
			return low, err
		}
		if e == nil || holds(after(start+id, e)) {
			high = middle
		} else {
			low = start + id + 1
		}
	}
	return low, nil
}

func readLedger(ctx context.Context, l *ledger.Ledger, first, last int64, maxBytes int) ([]entry.Entry, error) {
	if l.Closed() && first > l.End().LastEntry {
		return nil, &ledger.LostError{First: first, Through: math.MaxInt64} // The segment outlasts its ledger.
	}
	stored, err := l.Read(ctx, first, last, maxBytes)
	if err != nil {
		return nil, partition.Explain(err)
	}
	entries := make([]entry.Entry, len(stored))
	for i := range stored {
		if entries[i], err = entry.Parse(stored[i].Payload); err != nil {
			return nil, fmt.Errorf("entry %d:%d: %w", l.ID(), stored[i].ID, err)
		}
	}
	return entries, nil
}
