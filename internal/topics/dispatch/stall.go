package dispatch

import (
	"slices"
	"time"
)

// Reason is a kind of thing that delivery waits for. Its text is part of the
// statistics that users read.
type Reason string

// The reasons. A dispatcher's owner finds NoConsumer, Unreadable and RateLimited.
const (
	NoConsumer        Reason = "noConsumer"
	NoPermits         Reason = "noPermits"
	ConsumerLimit     Reason = "consumerUnackedLimit"
	SubscriptionLimit Reason = "subscriptionUnackedLimit"
	ConnectionFull    Reason = "connectionNotRead"
	KeyHeld           Reason = "keyHeld"
	KeysUncovered     Reason = "keysNotCovered"
	Delayed           Reason = "delayed"
	TooManyDelayed    Reason = "tooManyDelayed"
	FailoverSettling  Reason = "failoverSettling"
	Unreadable        Reason = "unreadableEntry"
	RateLimited       Reason = "dispatchRate"
	AwaitingAcks      Reason = "awaitingAcks"
)

// Stall is one thing that a subscription's backlog waits for.
type Stall struct {
	Reason Reason
	// Consumer is the name of the one that has to act, if there is one.
	Consumer string
	// Until is the earliest that it may pass by itself, if it will.
	Until  time.Time
	Detail string
}

// Stalls says what the backlog waits for, after a Pump. It is empty if there is
// no backlog, or if that waits only for a read.
func (d *Dispatcher) Stalls(log Log) []Stall {
	if d.cursor.Backlog(log.End()) == 0 {
		return nil
	}
	return d.strategy.stalls(log)
}

// obstacle says why a consumer has no room.
func (c *Consumer) obstacle() Stall {
	stall := Stall{Reason: ConnectionFull, Consumer: c.Name}
	if c.unacked.blocked {
		stall.Reason = ConsumerLimit
	} else if c.permits <= 0 {
		stall.Reason = NoPermits
	}
	return stall
}

func (s *single) stalls(log Log) []Stall {
	switch {
	case s.active == nil:
		return nil
	case !s.settleAt.IsZero():
		return []Stall{{Reason: FailoverSettling, Consumer: s.active.Name, Until: s.settleAt}}
	case !s.reach(log):
		return []Stall{{Reason: AwaitingAcks, Consumer: s.active.Name}}
	case !s.active.hasRoom():
		return []Stall{s.active.obstacle()}
	}
	return nil
}

func (s *shared) stalls(log Log) []Stall {
	if !s.hasMore(log) {
		return s.idleStalls()
	}
	// A chunk waits for the connection that has the start of its message.
	pinned := map[*Consumer]bool{}
	for _, c := range s.pins {
		pinned[c] = !c.Sink.Ready()
	}
	noRoom := !slices.ContainsFunc(s.consumers, s.hasRoom)
	return s.busyStalls(func(c *Consumer) bool { return noRoom || pinned[c] })
}

func (k *keyed) stalls(log Log) (stalls []Stall) {
	holding, uncovered := map[*Consumer]bool{}, false
	for s, parked := range k.parked {
		switch {
		case parked.IsEmpty():
		case k.selector.owner(s) == nil:
			uncovered = true
		case k.gathered:
			for _, c := range k.consumers {
				holding[c] = c.heldEntries > 0 && c != k.selector.owner(s)
			}
		default:
			holding[k.holders[s].consumer] = true
		}
	}
	if uncovered {
		stalls = append(stalls, Stall{Reason: KeysUncovered})
	}
	for _, c := range k.consumers {
		if holding[c] {
			stalls = append(stalls, Stall{Reason: KeyHeld, Consumer: c.Name})
		}
	}
	more := k.hasMore(log)
	if !more && len(k.slots) == 0 {
		return k.idleStalls()
	}
	noneFree := more && !slices.ContainsFunc(k.consumers, k.free)
	return append(stalls, k.busyStalls(func(c *Consumer) bool { return noneFree || !c.queue.IsEmpty() })...)
}

// busyStalls is for when entries are waiting for some of the consumers.
func (t *tracker) busyStalls(awaited func(*Consumer) bool) (stalls []Stall) {
	if t.unacked.blocked {
		stalls = append(stalls, Stall{Reason: SubscriptionLimit})
	}
	if t.delaysFull {
		stalls = append(stalls, Stall{Reason: TooManyDelayed})
	}
	for _, c := range t.consumers {
		if awaited(c) && !c.hasRoom() {
			stalls = append(stalls, c.obstacle())
		}
	}
	return stalls
}

// idleStalls is for when all that is due has been delivered.
func (t *tracker) idleStalls() (stalls []Stall) {
	if t.Delays != nil && t.cursor.UnackedAmong(t.Delays.Pending()) > 0 {
		stalls = append(stalls, Stall{Reason: Delayed, Until: time.UnixMilli(t.Delays.Next())})
	}
	for _, c := range t.consumers {
		if c.unacked.count > 0 {
			stalls = append(stalls, Stall{Reason: AwaitingAcks, Consumer: c.Name})
		}
	}
	return stalls
}
