package dispatch

import (
	"slices"
	"time"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"geminga/internal/base/entry"
)

// How many entries may wait for their consumers before reading stops.
const (
	lookAheadPerConsumer = 2_000
	maxLookAhead         = 20_000
)

// keyed gives each entry to the consumer that owns its key's slot: Key_Shared.
//
// All the waiting entries of one slot are in one ordered set, which is what
// keeps them in order: the owner's queue, or parked while the slot has no owner
// or is draining. A slot drains when a former owner still holds entries in it.
//
// A Kafka entry may hold any key. So from one of those until nothing is held or
// waits, all slots are gathered into one, which drains like any other.
type keyed struct {
	tracker
	selector selector
	slots    map[int64]slot // Of each waiting entry.
	parked   map[slot]*roaring64.Bitmap
	holders  map[slot]holder // Empty if slots do not drain.
	key      []byte          // Scratch.

	gathered, justGathered bool
	common                 slot // Where they are gathered.
	heldEntries            int
}

// holder is the consumer that has unacknowledged entries in a slot.
type holder struct {
	consumer *Consumer
	entries  int
}

func newKeyed(b *base) *keyed {
	return &keyed{
		tracker: tracker{base: b}, selector: newSelector(b.Mode, b.Policy),
		slots: map[int64]slot{}, parked: map[slot]*roaring64.Bitmap{}, holders: map[slot]holder{},
	}
}

func (k *keyed) admit(c *Consumer) error { return k.selector.add(c) }

func (k *keyed) joined(*Consumer, time.Time) { k.reroute() }

func (k *keyed) left(c *Consumer, _ time.Time) {
	k.selector.remove(c)
	k.takeBack(c, nil, k.requeue)
	k.reroute()
}

func (k *keyed) ackedRun(first, end int64) {
	for ordinal := first; ordinal < end; ordinal++ {
		k.acked(ordinal)
	}
}

func (k *keyed) acked(ordinal int64) {
	if h, ended := k.settle(ordinal); ended {
		k.letGo(h)
	} else if s, waits := k.slots[ordinal]; waits {
		delete(k.slots, ordinal)
		k.setFor(s).Remove(uint64(ordinal))
	}
}

func (k *keyed) expired(end int64) {
	k.settleBelow(end, k.acked)
	for ordinal := range k.slots {
		if ordinal < end {
			k.acked(ordinal)
		}
	}
}

func (k *keyed) redeliver(c *Consumer, ordinals []int64) {
	k.takeBack(c, ordinals, func(ordinal int64, h holding) {
		k.cursor.Redelivered(ordinal)
		k.requeue(ordinal, h)
	})
}

func (k *keyed) due(ordinal int64) bool {
	_, waits := k.slots[ordinal]
	return waits || k.tracker.due(ordinal)
}

func (k *keyed) requeue(ordinal int64, h holding) {
	if k.gathered {
		h.slot = k.common
	}
	k.wait(ordinal, h.slot)
	k.letGo(h)
}

// target returns who may be sent a slot's entries now, or nil.
func (k *keyed) target(s slot) *Consumer {
	owner := k.selector.owner(s)
	if h, held := k.holders[s]; held && h.consumer != owner {
		return nil
	}
	if k.gathered && owner != nil && owner.heldEntries < k.heldEntries {
		return nil
	}
	return owner
}

// setFor returns where a slot's entries wait.
func (k *keyed) setFor(s slot) *roaring64.Bitmap {
	if c := k.target(s); c != nil {
		return &c.queue
	}
	if k.parked[s] == nil {
		k.parked[s] = roaring64.New()
	}
	return k.parked[s]
}

func (k *keyed) wait(ordinal int64, s slot) {
	k.slots[ordinal] = s
	k.setFor(s).Add(uint64(ordinal))
}

// reroute sorts the waiting entries again, after slots have changed owner.
func (k *keyed) reroute() {
	clear(k.parked)
	for _, c := range k.consumers {
		c.queue.Clear()
	}
	for ordinal, s := range k.slots {
		k.setFor(s).Add(uint64(ordinal))
	}
}

// drains reports whether a key that moves has to wait for its former owner.
func (k *keyed) drains() bool { return !k.Mode.Sticky && !k.Mode.OutOfOrder }

func (k *keyed) hold(c *Consumer, ordinal int64, e entry.Entry, s slot) {
	k.hand(c, ordinal, e, s)
	c.heldEntries++
	k.heldEntries++
	if k.drains() && !k.gathered {
		k.holders[s] = holder{consumer: c, entries: k.holders[s].entries + 1}
	}
}

// letGo notes one entry fewer held in a slot. With the last, it has drained.
func (k *keyed) letGo(ended holding) {
	ended.consumer.heldEntries--
	k.heldEntries--
	s := ended.slot
	if k.gathered {
		s = k.common
	}
	if h := k.holders[s]; h.entries > 1 {
		k.holders[s] = holder{consumer: h.consumer, entries: h.entries - 1}
		return
	}
	delete(k.holders, s)
	if parked := k.parked[s]; parked != nil {
		if owner := k.target(s); owner != nil {
			owner.queue.Or(parked)
			delete(k.parked, s)
		}
	}
}

// gather moves all that waits into one slot.
func (k *keyed) gather(s slot) {
	k.gathered, k.justGathered, k.common = true, true, s
	clear(k.holders)
	for ordinal := range k.slots {
		k.slots[ordinal] = s
	}
	k.reroute()
}

// slotOf also begins and ends the gathering.
func (k *keyed) slotOf(e entry.Entry) slot {
	if k.gathered && (e.Format() == entry.Kafka || k.heldEntries > 0 || len(k.slots) > 0) {
		return k.common
	}
	k.key = k.appendKey(k.key[:0], e)
	s := k.selector.slot(k.key)
	if k.gathered = false; e.Format() == entry.Kafka && k.drains() {
		k.gather(s)
	}
	return s
}

func (k *keyed) pump(log Log, now time.Time) (need Need) {
	k.delaysFull, k.justGathered = false, false
	missing := int64(nothingWaiting)
	for _, c := range k.consumers {
		if missing = min(missing, k.drainQueue(c, log, now)); k.Rationed && missing != nothingWaiting {
			return k.retryIfFull(k.readUpcoming(missing), now)
		}
	}
	if missing = min(missing, k.readOn(log, now)); k.justGathered {
		return k.pump(log, now) // Entries have moved to a queue that may have room.
	}
	if missing != nothingWaiting {
		need = k.readUpcoming(missing)
	}
	return k.retryIfFull(need, now)
}

// drainQueue delivers what waits for c. It returns the entry that it lacks.
func (k *keyed) drainQueue(c *Consumer, log Log, now time.Time) (missing int64) {
	for !c.queue.IsEmpty() && k.hasRoom(c) {
		ordinal := lowest(&c.queue)
		e := log.Peek(ordinal)
		if e == nil {
			return ordinal
		}
		if !k.delay(ordinal, e, log, now) { // The clock may have gone back.
			k.hold(c, ordinal, e, k.slots[ordinal])
		} else if k.delaysFull {
			break
		}
		c.queue.Remove(uint64(ordinal))
		delete(k.slots, ordinal)
	}
	return nothingWaiting
}

// free reports whether an entry for c can go out at once.
func (k *keyed) free(c *Consumer) bool { return c.queue.IsEmpty() && k.hasRoom(c) }

// readOn routes entries that fell due, and then new ones, while some consumer
// could take one. It returns the entry that it lacks.
func (k *keyed) readOn(log Log, now time.Time) (missing int64) {
	lookAhead := min(lookAheadPerConsumer*len(k.consumers), maxLookAhead)
	var anyFree *Consumer
	for len(k.slots) < lookAhead && k.hasMore(log) {
		if anyFree == nil || !k.free(anyFree) {
			i := slices.IndexFunc(k.consumers, k.free)
			if i < 0 {
				break
			}
			anyFree = k.consumers[i]
		}
		ordinal := k.upcoming()
		e := log.Peek(ordinal)
		if e == nil {
			return ordinal
		}
		if !k.delay(ordinal, e, log, now) {
			k.route(ordinal, e)
		} else if k.delaysFull {
			break
		}
		k.pass(ordinal)
	}
	return nothingWaiting
}

func (k *keyed) route(ordinal int64, e entry.Entry) {
	s := k.slotOf(e)
	if c := k.target(s); c != nil && k.free(c) {
		k.hold(c, ordinal, e, s)
	} else {
		k.wait(ordinal, s)
	}
}

func (k *keyed) waiting() int64 {
	oldest := lowest(&k.replay)
	for _, c := range k.consumers {
		oldest = min(oldest, lowest(&c.queue))
	}
	return oldest
}
