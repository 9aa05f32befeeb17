package compact

import (
	"context"
	"math"

	"geminga/internal/base/entry"
	"geminga/internal/topics/stream"
)

// These read the log as Kafka's consumers do: by the index of a message, and with its tombstones.

func endIndex(e entry.Entry) int64 { return e.Index() + int64(e.Messages()) }

// ReadIndex returns survivors from the first that ends after an index, up to about maxBytes.
// It returns none if the log has no more: what follows is the entry at the horizon. Before
// them come lost survivors, whose loss was accepted.
func (l *Log) ReadIndex(ctx context.Context, index int64, maxBytes int) (entries []entry.Entry, lost int64, err error) {
	next, err := l.findIndex(ctx, index)
	if err != nil {
		return nil, 0, err
	}
	for room := max(maxBytes, 1); room > 0 && next < l.Stored(); {
		survivors, after, err := l.readStored(ctx, next, math.MaxInt32, min(room, stream.MaxReadBytes))
		switch {
		case len(survivors) == 0 && len(entries) > 0:
			return entries, lost, nil // The next call meets the loss, or the error.
		case err != nil:
			return nil, 0, err
		case len(survivors) == 0:
			lost += after - next
		}
		next = after
		for _, s := range survivors {
			entries, room = append(entries, s.Entry), room-len(s.Entry)
		}
	}
	return entries, lost, nil
}

// findIndex returns the first of the ledger's entries that ends after an index. It has to
// read only if the log is from before their indexes were kept.
func (l *Log) findIndex(ctx context.Context, index int64) (int64, error) {
	if l.lastIndexes.GetCardinality() == l.stored.GetCardinality() {
		return countBelow(&l.lastIndexes, index), nil
	}
	return l.search(ctx, func(e entry.Entry) bool { return endIndex(e) > index })
}

// FindIndexByTime returns the index of the first survivor whose ProducerTime is at or after
// a time in Unix milliseconds.
func (l *Log) FindIndexByTime(ctx context.Context, millis int64) (index int64, found bool, _ error) {
	first, err := l.search(ctx, func(e entry.Entry) bool { return e.ProducerTime() >= millis })
	if err != nil {
		return 0, false, err
	}
	survivors, _, err := l.readReadable(ctx, first, 1, 1)
	if len(survivors) == 0 {
		return 0, false, err
	}
	return survivors[0].Entry.Index(), true, nil
}

// readReadable is readStored, but goes on past entries whose loss was accepted.
func (l *Log) readReadable(ctx context.Context, first int64, count, maxBytes int) (survivors []Survivor, next int64, err error) {
	for next = first; err == nil && len(survivors) == 0 && next < l.Stored(); {
		survivors, next, err = l.readStored(ctx, next, count, maxBytes)
	}
	return survivors, next, err
}

// search returns the first of the ledger's entries from which a condition holds.
func (l *Log) search(ctx context.Context, reached func(entry.Entry) bool) (int64, error) {
	low, high := int64(0), l.Stored()
	for low < high {
		middle := low + (high-low)/2
		survivors, next, err := l.readReadable(ctx, middle, 1, 1)
		switch {
		case err != nil:
			return 0, err
		case len(survivors) == 0 || reached(survivors[0].Entry):
			high = middle
		default:
			low = next
		}
	}
	return low, nil
}
