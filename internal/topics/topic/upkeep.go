package topic

import (
	"slices"
	"time"
)

const (
	// idleLedgerAge is how long a ledger stays open with no client to use it.
	idleLedgerAge = 10 * time.Minute
	// seekGrace is how long a reader's cursor waits for it after a seek.
	seekGrace = time.Minute
)

// upkeep is the state of the work that no client asks for.
type upkeep struct {
	// When the last producer, and the last durable consumer, left.
	lastProducer, lastConsumer time.Time
	// fresh lasts from the load until Maintain. A topic with no subscription is
	// often loaded for its first, which should find the messages still there.
	fresh bool
}

// Maintain does what only the passing of time calls for: it rolls over and
// closes idle ledgers, applies retention and expiry, and starts compactions. The broker calls it on all its
// topics from one timer, so that an idle topic needs none.
func (t *Topic) Maintain() {
	t.host.Loop.Run(func() {
		if !t.serving() {
			return
		}
		now := time.Now()
		t.fresh = false
		t.groups.hurry()
		producing := len(t.producers) > 0 || now.Sub(t.lastProducer) < idleLedgerAge
		if !producing {
			t.stream.Release()
		}
		t.maintainMarks(now)
		consuming := slices.ContainsFunc(t.active, func(sub *subscription) bool { return sub.Durable })
		if !consuming && now.Sub(t.lastConsumer) >= idleLedgerAge && (!producing || !t.replays()) {
			t.state.Release()
		}
		for _, sub := range t.subscriptions {
			sub.counted.age()
			if now.Sub(sub.soughtAt) >= seekGrace {
				sub.soughtAt = time.Time{}
				t.forgetReader(sub)
			}
		}
		t.forgetIndexReaders(now)
		t.yieldIfExpired(now)
		t.expire(now)
		t.checkBacklog()
		t.subscribes.forgetAfter(t.host.Policies.Rates.Subscribe.Period, now)
		t.compactIfDue()
		t.discardCompactedIfExpired()
		t.sampleRates(now)
	})
}

// trim cuts the log behind the durable position of every subscription, and of the marks.
func (t *Topic) trim(now time.Time) {
	defer t.showLog() // Before this turn's receipts go, so that a fetch which follows one finds its entry.
	t.stepFloor()
	t.recordForfeit()
	if t.truncation != nil {
		t.stepTruncation()
	} else if oldest, closed := t.stream.Oldest(); closed && t.mayTrim() {
		if hold := t.replayHold(t.hold(oldest)); hold >= oldest {
			t.trimBelow(hold, now)
		}
	}
}

// yieldIfExpired closes an open ledger that is wholly past a retention set through Kafka,
// whose users shorten that to purge a topic.
func (t *Topic) yieldIfExpired(now time.Time) {
	if end := t.stream.End(); t.host.Policies.RetentionOverridesHolds && t.hold(end) >= end {
		t.stream.Yield(now)
	}
}

func (t *Topic) mayTrim() bool { return t.serving() && (!t.fresh || len(t.subscriptions) > 0) }

// hold returns the lowest entry that is still needed, or the first that it
// finds below floor. It leaves out the marks, which are saved once a segment waits for them.
func (t *Topic) hold(floor int64) int64 {
	if hold, held := t.compactor.Hold(); held {
		return min(hold, t.clientsHold(floor))
	}
	return t.clientsHold(floor)
}
