package stream

import (
	"context"
	"slices"
	"sort"
)

// Kafka's clients name messages by index, and know the epoch that each was written under.

// FindCached returns the entry that holds the message with an index, if it is in memory.
func (s *Stream) FindCached(index int64) (ordinal int64, found bool) {
	first := s.tail.first
	if oldest := s.Cached(first); oldest == nil || index < oldest.Index() || index >= s.end.index {
		return 0, false
	}
	return first + int64(sort.Search(int(s.End()-first), func(i int) bool {
		return after(0, s.tail.at(first+int64(i))).index > index
	})), true
}

// SegmentStart returns the first entry of the segment that holds the message with an
// index or follows it, or else End.
func (s *Stream) SegmentStart(index int64) int64 {
	i := sort.Search(len(s.segments), func(i int) bool { return s.segments[i].end.index > index })
	if i == len(s.segments) {
		return s.End()
	}
	return s.segments[i].start.ordinal
}

// EpochEnd returns an index that no message written under an epoch, or an earlier one, lies
// at or beyond: where the next epoch with data starts, or else the end of the log.
func (s *Stream) EpochEnd(epoch int32) int64 {
	// From the back, since epochs may be out of order in a log that came from elsewhere.
	for _, g := range slices.Backward(s.segments) {
		if g.epoch <= epoch {
			return g.end.index
		}
	}
	first, _ := s.Indexes()
	return first
}

// Epoch returns the epoch of the first segment that reaches past an index, if the view has one.
func (v *View) Epoch(index int64) (epoch int32, known bool) {
	if g := v.segmentWhere(func(m mark) bool { return m.index > index }); g != nil {
		return g.epoch, true
	}
	return 0, false
}

// FindIndex returns an entry below which no message has the index or a higher one. It is
// the one that holds that message, unless entries near it are lost. It takes a
// logarithmic number of reads, and none in a segment without batches.
func (v *View) FindIndex(ctx context.Context, index int64) (int64, error) {
	holds := func(m mark) bool { return m.index > index }
	g := v.segmentWhere(holds)
	if g == nil {
		return v.end, nil
	}
	// Each entry holds at least one message, which bounds the answer from both sides.
	low := max(g.start.ordinal, g.end.ordinal-(g.end.index-index))
	high := min(g.end.ordinal-1, g.start.ordinal+(index-g.start.index))
	return g.search(ctx, low, high, holds)
}

// FindTime returns the first entry whose ProducerTime is at or after a time, or else End.
func (v *View) FindTime(ctx context.Context, millis int64) (int64, error) {
	holds := func(m mark) bool { return m.producerTime >= millis }
	g := v.segmentWhere(holds)
	if g == nil {
		return v.end, nil
	}
	return g.search(ctx, g.start.ordinal, g.end.ordinal, holds)
}

func (v *View) segmentWhere(holds func(mark) bool) *segment {
	if i := sort.Search(len(v.segments), func(i int) bool { return holds(v.segments[i].end) }); i < len(v.segments) {
		return &v.segments[i]
	}
	return nil
}

// LatestTime is the highest ProducerTime of all confirmed entries, trimmed ones included.
func (s *Stream) LatestTime() int64 { return s.end.producerTime }
