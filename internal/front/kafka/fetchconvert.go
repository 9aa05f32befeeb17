package kafka

import (
	"math"
	"slices"
	"sync"

	"geminga/internal/base/convert"
	"geminga/internal/base/entry"
	"geminga/internal/base/wire/kafkabatch"
	"geminga/internal/topics/topic"
)

// skipLost stands for entries whose loss was accepted.
const skipLost convert.Reason = "lost"

var skipReasons = [...]convert.Reason{convert.Encrypted, convert.Chunked, convert.Marker, convert.Undecodable, skipLost}

// SkippedEntries counts, by reason, each time that a Kafka consumer was taken past an entry.
func (s *Server) SkippedEntries() map[string]int64 {
	counts := make(map[string]int64, len(skipReasons))
	for i, reason := range skipReasons {
		counts[string(reason)] = s.fetches.skipped[i].Load()
	}
	return counts
}

func (f *fetch) noteSkipped(p *fetchPart, offset int64, piece topic.Piece, obstacle *convert.Obstacle) {
	shared := &f.conn.server.fetches
	note := func(o *convert.Obstacle, entries int64) {
		shared.skipped[slices.Index(skipReasons[:], o.Reason)].Add(entries)
		if o.Reason != convert.Marker && shared.complaints.Allow() {
			f.conn.log.Warn("a Kafka consumer is taken past entries that it cannot be given",
				"topic", p.place.reader.Topic().Name().String(), "offset", offset, "entries", entries, "reason", o.String())
		}
	}
	if piece.Lost > 0 {
		note(&convert.Obstacle{Reason: skipLost}, piece.Lost)
	}
	if obstacle != nil {
		note(obstacle, 1)
	}
}

// batchOf returns the batch that takes a consumer from an offset to the end of a piece.
func (s *fetchShared) batchOf(piece topic.Piece, offset int64, shared bool) (kafkabatch.Batch, *convert.Obstacle) {
	switch {
	case piece.Entry == nil:
		span := min(piece.End-offset, math.MaxInt32)
		return kafkabatch.Empty(piece.End-span, int(span), piece.Epoch), nil
	case shared && piece.Entry.Format() != entry.Kafka:
		return s.conversions.of(piece)
	}
	return convert.ToKafka(piece.Entry, piece.Epoch)
}

const (
	// conversionBytes is the size of one generation of conversions, their entries included.
	conversionBytes    = 4 << 20
	conversionOverhead = 128
)

// conversions lets those who read the same tail convert each of its entries once. It
// knows an entry by its address, which cannot be reused while it is a key.
type conversions struct {
	mu           sync.Mutex
	newer, older map[*byte]*conversion
	bytes        int // Of the newer.
}

type conversion struct {
	once     sync.Once
	batch    kafkabatch.Batch
	obstacle *convert.Obstacle
}

func (s *conversions) of(piece topic.Piece) (kafkabatch.Batch, *convert.Obstacle) {
	c := s.slot(&piece.Entry[0])
	c.once.Do(func() {
		c.batch, c.obstacle = convert.ToKafka(piece.Entry, piece.Epoch)
		s.charge(len(piece.Entry) + cap(c.batch) + conversionOverhead)
	})
	return c.batch, c.obstacle
}

func (s *conversions) slot(key *byte) *conversion {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := s.newer[key]; c != nil {
		return c
	}
	if c := s.older[key]; c != nil {
		return c
	}
	if s.newer == nil {
		s.newer = map[*byte]*conversion{}
	}
	c := &conversion{}
	s.newer[key] = c
	return c
}

func (s *conversions) charge(bytes int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.bytes += bytes; s.bytes > conversionBytes {
		s.older, s.newer, s.bytes = s.newer, nil, 0
	}
}
