package dispatch

import (
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"geminga/internal/base/entry"
	"geminga/internal/topics/delay"
)

const (
	// replayGap is how far apart two entries to replay may be, and share a read.
	replayGap = 16
	// fullRetry spaces the attempts to delay an entry while the index is full.
	fullRetry = time.Second
)

// tracker is what Shared and Key_Shared have in common: who holds each entry,
// and which entries are not yet due.
type tracker struct {
	*base
	held    holdings
	unacked limit
	// replay are entries that were passed, and go before new ones: those that fell
	// due and, on Shared, those that came back.
	replay roaring64.Bitmap
	// delaysFull says that the last pump met an entry that the index had no room for.
	delaysFull bool
}

func (t *tracker) hasRoom(c *Consumer) bool { return !t.unacked.blocked && c.hasRoom() }

// hand delivers an entry and notes who holds it.
func (t *tracker) hand(c *Consumer, ordinal int64, e entry.Entry, s slot) {
	messages := t.deliver(c, ordinal, e, t.cursor.Redeliveries(ordinal))
	t.held.set(ordinal, holding{consumer: c, messages: int32(messages), slot: s})
	t.count(c, messages)
}

func (t *tracker) count(c *Consumer, delta int) {
	c.unacked.add(delta, t.Policy.MaxUnackedPerConsumer)
	t.unacked.add(delta, t.Policy.MaxUnackedPerSubscription)
}

func (t *tracker) recount() {
	for _, c := range t.consumers {
		t.count(c, 0)
	}
}

// settleBelow follows the acknowledgement of every entry below end, and passes
// those that were held to acked.
func (t *tracker) settleBelow(end int64, acked func(ordinal int64)) {
	for ordinal := range t.held.all() {
		if ordinal < end {
			acked(ordinal)
		}
	}
	t.replay.RemoveRange(0, uint64(end))
}

// settle follows the acknowledgement of a whole entry. If that ended a holding, it returns it.
func (t *tracker) settle(ordinal int64) (h holding, ended bool) {
	if h, ended = t.held.get(ordinal); ended {
		t.end(ordinal, h)
	} else {
		t.replay.Remove(uint64(ordinal))
	}
	return h, ended
}

func (t *tracker) ackedPart(ordinal int64) {
	if h, held := t.held.get(ordinal); held {
		left := t.cursor.UnackedCount(ordinal, int(h.messages))
		t.count(h.consumer, left-int(h.messages))
		h.messages = int32(left)
		t.held.set(ordinal, h)
	}
}

func (t *tracker) end(ordinal int64, h holding) {
	t.held.remove(ordinal)
	t.count(h.consumer, -int(h.messages))
}

// takeBack ends a consumer's holding of the listed entries, or of all if the
// list is nil, and passes each to requeue.
func (t *tracker) takeBack(c *Consumer, ordinals []int64, requeue func(int64, holding)) {
	take := func(ordinal int64, h holding) {
		if h.consumer == c {
			t.end(ordinal, h)
			requeue(ordinal, h)
		}
	}
	if ordinals == nil {
		for ordinal, h := range t.held.all() {
			take(ordinal, h)
		}
	}
	for _, ordinal := range ordinals {
		h, _ := t.held.get(ordinal)
		take(ordinal, h)
	}
}

// hasMore reports whether there is an entry to replay, or a new one that is not
// known to be delayed.
func (t *tracker) hasMore(log Log) bool {
	if !t.replay.IsEmpty() {
		return true
	}
	for ; t.reach(log); t.next++ {
		if t.Delays == nil || !t.Delays.Holds(t.next) {
			return true
		}
	}
	return false
}

// upcoming returns the entry that hasMore found.
func (t *tracker) upcoming() int64 { return min(lowest(&t.replay), t.next) }

// pass moves on from the upcoming entry.
func (t *tracker) pass(ordinal int64) {
	if ordinal == t.next {
		t.next++
	} else {
		t.replay.Remove(uint64(ordinal))
	}
}

// readUpcoming is read, without the waste around scattered entries to replay.
func (t *tracker) readUpcoming(from int64) Need {
	need := t.read(from)
	if !t.replay.Contains(uint64(from)) {
		return need
	}
	last, limit := from, from+int64(need.ReadCount)
	for ordinal := from + 1; ordinal < limit && ordinal-last <= replayGap; ordinal++ {
		if ordinal >= t.next || t.replay.Contains(uint64(ordinal)) {
			last = ordinal
		}
	}
	need.ReadCount = int(last-from) + 1
	return need
}

// delay sets an entry aside if it is not yet due, and reports whether it is
// early. If it then sets delaysFull, the entry must stay where it is.
func (t *tracker) delay(ordinal int64, e entry.Entry, log Log, now time.Time) (early bool) {
	due := e.DeliverAt()
	if due == 0 || t.Delays == nil || due <= log.Wall(now) {
		return false
	}
	if !t.Delays.Add(delay.Entry{Due: due, Ordinal: ordinal}) {
		t.delaysFull = true
	}
	return true
}

// retryIfFull has the entry that could not be delayed tried again.
func (t *tracker) retryIfFull(need Need, now time.Time) Need {
	if t.delaysFull {
		need.WakeAt = now.Add(fullRetry)
	}
	return need
}

// due may be told of an entry twice, after a load or a jump of the clock.
func (t *tracker) due(ordinal int64) bool {
	if _, held := t.held.get(ordinal); held || t.cursor.Acked(ordinal) {
		return false
	}
	if ordinal < t.next {
		t.replay.Add(uint64(ordinal))
	}
	return true
}

func (t *tracker) describe(status *Status) {
	status.Unacked, status.Blocked = t.unacked.count, t.unacked.blocked
}
