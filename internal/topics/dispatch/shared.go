package dispatch

import (
	"hash/maphash"
	"maps"
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"geminga/internal/base/entry"
)

// entriesPerTurn is the most that one consumer gets before the next has a turn.
const entriesPerTurn = 20

// maxPins bounds the chunked messages that are followed at once. Only a
// producer that dies between chunks leaves one behind.
const maxPins = 4096

// shared deals entries to whichever consumers have room, in turn.
type shared struct {
	tracker
	turn int // Where the search for the next consumer starts.
	// pins keeps the chunks of a message together, by a hash of its name.
	pins map[uint64]*Consumer
	seed maphash.Seed
}

func newShared(b *base) *shared {
	return &shared{tracker: tracker{base: b}, pins: map[uint64]*Consumer{}, seed: maphash.MakeSeed()}
}

func (s *shared) admit(*Consumer) error { return nil }

func (s *shared) joined(*Consumer, time.Time) {}

func (s *shared) left(c *Consumer, _ time.Time) {
	maps.DeleteFunc(s.pins, func(_ uint64, pinned *Consumer) bool { return pinned == c })
	s.takeBack(c, nil, func(ordinal int64, _ holding) { s.replay.Add(uint64(ordinal)) })
}

func (s *shared) ackedRun(first, end int64) {
	for ordinal := first; ordinal < end; ordinal++ {
		s.settle(ordinal)
	}
}

func (s *shared) expired(end int64) { s.settleBelow(end, func(ordinal int64) { s.settle(ordinal) }) }

func (s *shared) redeliver(c *Consumer, ordinals []int64) {
	s.takeBack(c, ordinals, func(ordinal int64, _ holding) {
		s.cursor.Redelivered(ordinal)
		s.replay.Add(uint64(ordinal))
	})
}

func (s *shared) pump(log Log, now time.Time) Need {
	s.delaysFull = false
	return s.retryIfFull(s.deal(log, now), now)
}

func (s *shared) deal(log Log, now time.Time) Need {
	var c *Consumer
	for turnLeft := 0; s.hasMore(log); turnLeft-- {
		if turnLeft == 0 || !s.hasRoom(c) {
			if c, turnLeft = s.pick(), entriesPerTurn; c == nil {
				break
			}
		}
		ordinal := s.upcoming()
		e := log.Peek(ordinal)
		if e == nil {
			if turnLeft == entriesPerTurn {
				s.turn-- // c has had nothing yet, and keeps its turn.
			}
			return s.readUpcoming(ordinal)
		}
		if !s.delay(ordinal, e, log, now) {
			to := s.receiver(c, e)
			if to == nil {
				break
			}
			s.hand(to, ordinal, e, 0)
		} else if s.delaysFull {
			break
		}
		s.pass(ordinal)
	}
	return Need{}
}

// pick returns the next consumer with room, in the best level that has one.
func (s *shared) pick() *Consumer {
	for start, end := 0, 0; start < len(s.consumers); start = end {
		end = levelEnd(s.consumers, start)
		for i := range end - start {
			if c := s.consumers[start+(s.turn+i)%(end-start)]; s.hasRoom(c) {
				s.turn += i + 1
				return c
			}
		}
	}
	return nil
}

// receiver returns c, unless e continues a chunked message that another
// consumer has begun. That one gets it whatever its permits, since it cannot
// return any until the message is whole. Nil means that its connection is full.
func (s *shared) receiver(c *Consumer, e entry.Entry) *Consumer {
	if !e.Is(entry.Chunk) {
		return c
	}
	message, last := e.ChunkOf()
	pin := maphash.Bytes(s.seed, message)
	if pinned := s.pins[pin]; pinned != nil {
		c = pinned
	}
	switch {
	case !c.Sink.Ready():
		return nil
	case last:
		delete(s.pins, pin)
	default:
		if len(s.pins) == maxPins {
			clear(s.pins)
		}
		s.pins[pin] = c
	}
	return c
}

func (s *shared) waiting() int64 { return lowest(&s.replay) }

func lowest(set *roaring64.Bitmap) int64 {
	if set.IsEmpty() {
		return nothingWaiting
	}
	return int64(set.Minimum())
}
