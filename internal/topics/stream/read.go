package stream

import (
	"context"
	"fmt"
	"sort"

	"geminga/internal/base/entry"
	"geminga/internal/storage/ledger"
)

// maxReadBytes caps one read from the bookies. A larger entry comes alone.
const maxReadBytes = 256 << 10

// Read fetches consecutive entries, at least one and at most count, starting
// with an ordinal from First up to End. It calls done on the loop. The entries
// count against the broker's bound until done returns, so it must not keep them
// except in queues with bounds of their own.
func (s *Stream) Read(first int64, count int, done func([]entry.Entry, error)) {
	g := s.segmentOf(first)
	from := first - g.start.ordinal
	last := min(from+int64(count), g.entries()) - 1
	var entries []entry.Entry
	cost, reserved := min(max(maxReadBytes, g.bytes/g.entries()), s.memory.readLimit), false
	s.host.Go(func(ctx context.Context) (err error) {
		if err := s.memory.reads.Acquire(ctx, cost); err != nil {
			return err
		}
		reserved = true
		entries, err = readLedger(ctx, g.ledger, from, last, maxReadBytes)
		return err
	}, func(err error) {
		if reserved {
			defer s.memory.reads.Release(cost)
		}
		done(entries, err)
	})
}

// FindTime finds the first entry published at or after a time in Unix
// milliseconds, or End if there is none, with a logarithmic number of reads.
// It calls done on the loop, perhaps at once. Trimming may overtake the answer.
func (s *Stream) FindTime(millis int64, done func(ordinal int64, err error)) {
	i := sort.Search(len(s.segments), func(i int) bool { return s.segments[i].end.producerTime >= millis })
	if i == len(s.segments) {
		done(s.End(), nil)
		return
	}
	g := s.segments[i]
	start, low, high := g.start.ordinal, int64(0), g.entries()
	s.host.Go(func(ctx context.Context) error {
		for low < high {
			middle := low + (high-low)/2
			entries, err := readLedger(ctx, g.ledger, middle, middle, 0)
			if err != nil {
				return err
			}
			if entries[0].ProducerTime() >= millis {
				high = middle
			} else {
				low = middle + 1
			}
		}
		return nil
	}, func(err error) { done(start+low, err) })
}

func readLedger(ctx context.Context, l *ledger.Ledger, first, last int64, maxBytes int) ([]entry.Entry, error) {
	stored, err := l.Read(ctx, first, last, maxBytes)
	if err != nil {
		return nil, err
	}
	entries := make([]entry.Entry, len(stored))
	for i := range stored {
		if entries[i], err = entry.Parse(stored[i].Payload); err != nil {
			return nil, fmt.Errorf("entry %d:%d: %w", l.ID(), stored[i].ID, err)
		}
	}
	return entries, nil
}
