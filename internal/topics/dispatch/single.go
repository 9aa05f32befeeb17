package dispatch

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"
)

// single feeds one consumer at a time, in order: Exclusive and Failover. All
// that is unacknowledged below next belongs to that consumer.
type single struct {
	*base
	active *Consumer
	// settleAt, if set, is when a new active consumer starts to be fed. The
	// pause lets the last one's acknowledgements arrive, and saves repeats.
	settleAt time.Time
	key      []byte // Scratch.
}

func (s *single) admit(c *Consumer) error {
	if s.Mode.Type == Exclusive && len(s.consumers) > 0 {
		return fmt.Errorf("%w: Exclusive consumer is already connected; close it, or use a Failover or Shared subscription", ErrBusy)
	}
	return checkRanges(c.Ranges)
}

func (s *single) joined(c *Consumer, now time.Time) {
	if !s.elect(now) && s.Mode.Type == Failover {
		c.Sink.ActiveChanged(false)
	}
}

func (s *single) left(_ *Consumer, now time.Time) { s.elect(now) }

// elect reports whether the active consumer changed.
func (s *single) elect(now time.Time) bool {
	chosen := s.choose()
	if chosen == s.active {
		return false
	}
	s.active, s.next = chosen, s.cursor.First()
	if s.Mode.Type == Failover && s.settleAt.IsZero() {
		s.settleAt = now.Add(s.Policy.FailoverDelay)
	}
	return true
}

// choose follows Pulsar, so that the same consumer is active there and here.
func (s *single) choose() *Consumer {
	if len(s.consumers) == 0 {
		return nil
	}
	best := slices.Clone(s.consumers[:levelEnd(s.consumers, 0)])
	slices.SortStableFunc(best, func(a, b *Consumer) int { return cmp.Compare(a.Name, b.Name) })
	switch {
	case len(best) == 1:
		return best[0]
	case s.Partition >= 0:
		return best[s.Partition%len(best)]
	}
	// Of 100 points for each consumer, the first at or after the topic's hash.
	var chosen *Consumer
	topic, nearest := hash([]byte(s.Topic)), ^uint32(0)
	for _, c := range best {
		for j := range pointsPerConsumer {
			if distance := hash(strconv.AppendInt([]byte(c.Name), int64(j), 10)) - topic; distance <= nearest {
				chosen, nearest = c, distance
			}
		}
	}
	return chosen
}

func (s *single) ackedRun(_, _ int64) {}

func (s *single) ackedPart(int64) {}

func (s *single) expired(int64) {}

func (s *single) due(int64) bool { return false }

func (s *single) recount() {}

func (s *single) redeliver(c *Consumer, _ []int64) {
	if c == s.active {
		s.next = s.cursor.First()
	}
}

func (s *single) pump(log Log, now time.Time) (need Need) {
	if !s.settleAt.IsZero() {
		if now.Before(s.settleAt) {
			return Need{WakeAt: s.settleAt}
		}
		s.settleAt = time.Time{}
		for _, c := range s.consumers {
			c.Sink.ActiveChanged(c == s.active)
		}
	}
	skipped := false
	for c := s.active; c != nil && s.reach(log) && c.hasRoom(); s.next++ {
		e := log.Peek(s.next)
		if e == nil {
			need = s.read(s.next)
			break
		}
		if len(c.Ranges) > 0 {
			if s.key = s.appendKey(s.key[:0], e); !covers(c.Ranges, rangeSlot(s.key)) {
				s.cursor.Ack(s.next)
				skipped = true
				continue
			}
		}
		s.deliver(c, s.next, e, 0)
	}
	need.Acked = skipped
	return need
}

func (s *single) waiting() int64 { return nothingWaiting }

func (s *single) describe(status *Status) { status.Active = s.active }

// levelEnd returns the end of the priority level that starts at index start.
func levelEnd(consumers []*Consumer, start int) int {
	end := start
	for end < len(consumers) && consumers[end].Priority == consumers[start].Priority {
		end++
	}
	return end
}
