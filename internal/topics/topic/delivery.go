package topic

import (
	"errors"
	"time"

	"geminga/internal/base/entry"
	"geminga/internal/storage/ledger"
	"geminga/internal/topics/compact"
	"geminga/internal/topics/dispatch"
	"geminga/internal/topics/stream"
)

// readRetryDelay spaces the attempts at an entry that cannot be read. It is
// skipped only once an operator has accepted its loss (P8).
const readRetryDelay = time.Second

// delivery is the topic's part in feeding its subscriptions.
type delivery struct {
	announced int64           // The end of the log, as subscriptions last saw it.
	awake     []*subscription // To be pumped at the end of the turn.
	unflushed []*Consumer     // Those given messages in this turn.
	evictor   *time.Timer     // Set while the stream's tail holds entries.
	ids       []entry.ID      // Scratch.
	delays    delays
	indexed   indexReaders
	deletion  prefixDeletion
}

// feed is the log as one subscription's dispatcher sees it.
type feed struct {
	topic *Topic
	awake bool
	timer *time.Timer // Wakes the subscription at wakeAt.
	// wakeAt is zero when the timer is not set.
	wakeAt time.Time

	reading   bool
	readErr   error // Of the last read, which began at readFirst.
	readFirst int64
	readAfter time.Time
	// window is the result of a read. It lasts for one pump, so a subscription
	// that cannot deliver holds no entries.
	window      []entry.Entry
	windowFirst int64

	// compacted says how its consumers read, and survivors is then its window below the horizon.
	compacted bool
	survivors []compact.Survivor
	// generation counts its dispatchers.
	generation int
	pace       pace
}

// End implements dispatch.Log.
func (f *feed) End() int64 { return f.topic.stream.End() }

// Wall implements dispatch.Log.
func (f *feed) Wall(now time.Time) int64 { return f.topic.host.Wall(now) }

// Peek implements dispatch.Log.
func (f *feed) Peek(ordinal int64) entry.Entry {
	if f.belowHorizon(ordinal) {
		return f.peekCompacted(ordinal)
	}
	if i := ordinal - f.windowFirst; i >= 0 && i < int64(len(f.window)) {
		return f.window[i]
	}
	return f.topic.stream.Cached(ordinal)
}

// wake has the subscription pumped at the end of the turn.
func (s *subscription) wake() {
	if !s.awake {
		s.awake = true
		s.topic.awake = append(s.topic.awake, s)
	}
}

func (s *subscription) sleepUntil(at time.Time) {
	if at.Equal(s.wakeAt) {
		return
	}
	if s.timer != nil {
		s.timer.Stop()
	}
	if s.wakeAt, s.timer = at, nil; at.IsZero() {
		return
	}
	s.timer = time.AfterFunc(time.Until(at), func() {
		s.topic.host.Loop.Run(func() {
			s.sleepUntil(time.Time{})
			s.wake()
		})
	})
}

// deliver pumps the subscriptions that may have something to send.
func (t *Topic) deliver(now time.Time) {
	t.releaseDue(now)
	if end := t.stream.End(); end != t.announced {
		t.announced = end
		for _, sub := range t.active {
			sub.wake()
		}
	}
	for _, sub := range t.awake {
		sub.awake = false
		sub.pump(now)
	}
	clear(t.awake)
	t.awake = t.awake[:0]
	t.flush(now)
	t.wakeIndexReaders()
	t.keepDelays(now)
	t.evict(now)
}

func (s *subscription) pump(now time.Time) {
	if s.dispatcher == nil || !s.topic.serving() {
		return
	}
	if log := s.topic.stream; log.Volatile() && s.cursor.First() < log.First() {
		s.dispatcher.Expire(log.First())
	}
	if floor := s.topic.stream.Floor().Ordinal; s.cursor.First() < floor { // It was made there, or moved back.
		s.dispatcher.Expire(floor)
		s.changed()
	}
	need := s.pumpPaced(now)
	if s.topic.stream.Volatile() {
		s.dispatcher.Expire(s.dispatcher.Wanted()) // Nothing is delivered twice.
	}
	if need.Acked {
		s.changed()
	}
	s.tellOfEnd()
	switch {
	case need.ReadCount == 0 || s.reading:
	case !now.Before(s.readAfter):
		s.read(need.ReadFrom, need.ReadCount)
	case need.WakeAt.IsZero() || s.readAfter.Before(need.WakeAt):
		need.WakeAt = s.readAfter
	}
	s.sleepUntil(need.WakeAt)
}

func (s *subscription) tellOfEnd() {
	if !s.topic.terminated || s.cursor.First() < s.topic.stream.End() {
		return
	}
	for _, c := range s.consumers {
		if c.flowing && !c.toldOfEnd {
			c.toldOfEnd = true
			c.spec.Receiver.ReachedEnd()
		}
	}
}

func (s *subscription) read(first int64, count int) {
	if s.belowHorizon(first) {
		s.readCompacted(first, count)
		return
	}
	t := s.topic
	s.reading = true
	t.stream.Read(first, count, func(entries []entry.Entry, err error) {
		now := time.Now()
		if loss, ok := errors.AsType[*stream.LossError](err); ok {
			s.skip(loss)
			err = nil
		} else if first < t.stream.First() {
			err = nil // Acknowledged and trimmed meanwhile.
		}
		s.noteRead(first, err, now)
		s.window, s.windowFirst = entries, first
		s.pump(now)
		s.window = nil
	})
}

func (s *subscription) noteRead(first int64, err error, now time.Time) {
	if t := s.topic; err != nil {
		news := s.readErr == nil || errors.Is(err, ledger.ErrDamaged) && !errors.Is(s.readErr, ledger.ErrDamaged)
		if news && t.serving() {
			t.host.Log.Error("subscription is stuck on an entry that cannot be read; trying again every second",
				"subscription", s.Name, "entry", t.stream.At(first).String(), "cause", err)
		}
		s.readAfter = now.Add(readRetryDelay)
	}
	s.reading, s.readErr, s.readFirst = false, err, first
}

// skip acknowledges entries that nobody will ever get.
func (s *subscription) skip(loss *stream.LossError) {
	if s.dispatcher == nil || !s.topic.serving() {
		return
	}
	for ordinal := max(loss.First, s.cursor.First()); ordinal < loss.End; ordinal++ {
		_ = s.dispatcher.Ack(ordinal, nil) // Only part of a batch can be refused.
	}
	s.changed()
}

// flush starts the writes to consumers, each with all that the turn gave it.
func (t *Topic) flush(now time.Time) {
	if len(t.unflushed) == 0 {
		return
	}
	var sent traffic
	for _, c := range t.unflushed {
		c.spec.Receiver.Flush()
		c.out.merge(c.unflushed)
		if c.sub != nil {
			c.sub.out.merge(c.unflushed)
		}
		sent.merge(c.unflushed)
		c.unflushed, c.lastDeliver = traffic{}, now
	}
	clear(t.unflushed)
	t.unflushed = t.unflushed[:0]
	t.counters.addOut(sent)
}

// evict frees the entries that no subscription is about to deliver, and no reader to read.
func (t *Topic) evict(now time.Time) {
	wanted := t.indexed.wanted()
	for _, sub := range t.active {
		wanted = min(wanted, sub.dispatcher.Wanted())
	}
	if t.stream.Evict(wanted, now) && t.evictor == nil {
		t.evictor = time.AfterFunc(stream.TailAge, func() {
			t.host.Loop.Run(func() { t.evictor = nil })
		})
	}
}

func (t *Topic) stopDelivery() {
	now := time.Now()
	t.flush(now)
	t.wakeIndexReaders()
	t.evict(now)
	t.delays.stopTimer()
	if t.evictor != nil {
		t.evictor.Stop()
	}
}

// sink is a Consumer as its dispatcher sees it.
type sink Consumer

func (s *sink) Ready() bool { return s.spec.Receiver.Ready() && s.sub.pace.ready() }

func (s *sink) ActiveChanged(active bool) { s.spec.Receiver.ActiveChanged(active) }

func (s *sink) Deliver(d dispatch.Delivery) {
	t := s.topic
	if s.unflushed.bytes == 0 {
		t.unflushed = append(t.unflushed, (*Consumer)(s))
	}
	if s.spec.WholeBatches {
		s.dispatch.Grant(int64(d.Messages - d.Entry.Messages()))
	}
	s.sub.pace.spend(d.Entry, d.Messages)
	s.unflushed.add(d.Entry, d.Messages)
	s.spec.Receiver.Deliver(Message{Delivery: d, ID: t.idOf(d.Ordinal), Epoch: s.epoch})
}
