package topic

import (
	"slices"
	"sync"
	"time"

	"geminga/internal/base/entry"
)

// These stand in the place of the id of an entry that was not stored.
var (
	// Repeat says that the log has the entry already. Clients know this id.
	Repeat = entry.ID{Ledger: -1, Entry: -1}
	// Unencrypted says that the entry was refused, for ErrEncryptionRequired.
	Unencrypted = entry.ID{Ledger: -2, Entry: -2}
	// TooLarge says that it was refused for its size.
	TooLarge = entry.ID{Ledger: -3, Entry: -3}
	// TooFarAhead says that it was refused for the length of its delay.
	TooFarAhead = entry.ID{Ledger: -4, Entry: -4}
)

// Publication is consecutive entries from one producer.
type Publication interface {
	// Entries are given up to the topic. The slice that lists them is lent until Done.
	Entries() []entry.Entry
	// Done is called once, on the topic's loop, in the order of publishing, and
	// must not block or keep ids. Either each entry is durable under its id (P1), is
	// a Repeat of one that is, or was refused; or the outcome is unknown and the
	// producer is dropped.
	Done(ids []entry.ID, err error)
}

type pendingPublish struct {
	producer    *Producer
	publication Publication
	since       time.Time
	stored      []entry.Entry
	// outcomes is nil if every entry is stored. Otherwise it has an id for each
	// of the publication's, which is zero for those that are.
	outcomes []entry.ID
	// end is one past the last entry accepted so far, its own or another's. So a
	// repeat waits for what it repeats.
	end int64
}

// publishEvent carries a publication to the loop, without the allocation of a closure.
type publishEvent struct {
	producer    *Producer
	publication Publication
	run         func()
}

var publishEvents sync.Pool

func newPublishEvent() *publishEvent {
	e := new(publishEvent)
	e.run = func() {
		p, publication := e.producer, e.publication
		e.producer, e.publication = nil, nil
		publishEvents.Put(e)
		p.publish(publication)
	}
	return e
}

// Publish appends entries to the log. The caller bounds how much is in flight.
func (p *Producer) Publish(publication Publication) {
	e, ok := publishEvents.Get().(*publishEvent)
	if !ok {
		e = newPublishEvent()
	}
	e.producer, e.publication = p, publication
	p.topic.host.Loop.Gather(&p.caller, e.run)
}

func (p *Producer) publish(publication Publication) {
	t, now := p.topic, time.Now()
	if !p.mayPublish(now) {
		publication.Done(nil, ErrClosed)
		return
	}
	p.inFlight++
	pending := pendingPublish{producer: p, publication: publication, since: now, stored: publication.Entries()}
	if p.marks != nil || t.screensEntries() {
		pending.stored, pending.outcomes = t.screen(p, pending.stored)
	}
	pending.end = t.stream.Append(pending.stored, now)
	t.pending = append(t.pending, pending)
}

func (p *Producer) mayPublish(now time.Time) bool {
	t := p.topic
	t.checkBacklogOnSend(now)
	return p.attached && !p.leaving && t.serving() && !t.ended
}

// acceptedEnd is the ordinal that the next entry will have.
func (t *Topic) acceptedEnd() int64 {
	if len(t.pending) == 0 {
		return t.stream.End()
	}
	return t.pending[len(t.pending)-1].end
}

// screen returns the entries to store, in the place of those given.
func (t *Topic) screen(p *Producer, entries []entry.Entry) (stored []entry.Entry, outcomes []entry.ID) {
	next := t.acceptedEnd()
	stored = entries[:0]
	for i, e := range entries {
		outcome := t.refusalOf(e)
		if outcome != (entry.ID{}) {
			e = nil
		} else if p.marks != nil {
			e, outcome = t.marks.Accept(p.marks, e, next+int64(len(stored))), Repeat
		}
		if e != nil {
			stored = append(stored, e)
			continue
		}
		if outcomes == nil {
			outcomes = make([]entry.ID, len(entries))
		}
		outcomes[i] = outcome
	}
	if outcomes != nil {
		// Entries may share memory, and no bound would count that of those left out.
		for i, e := range stored {
			stored[i] = slices.Clone(e)
		}
	}
	return stored, outcomes
}

// confirmPublishes reports the publications that have become durable.
func (t *Topic) confirmPublishes(now time.Time) {
	if t.marks.On() {
		t.marks.Confirm(t.stream.End())
	}
	if t.sequences.On() {
		t.sequences.Confirm(t.stream.End())
	}
	var confirmed traffic
	n := 0
	for ; n < len(t.pending) && t.pending[n].end <= t.stream.End(); n++ {
		pending := &t.pending[n]
		var stored traffic
		t.ids = t.ids[:0]
		for i, e := range pending.stored {
			t.ids = append(t.ids, t.stream.ID(pending.end-int64(len(pending.stored)-i)))
			stored.add(e, e.Messages())
		}
		t.noteWrite(pending, now)
		pending.publication.Done(pending.outcomesGiven(t.ids), nil)
		pending.producer.in.merge(stored)
		pending.producer.inFlight--
		pending.producer.checkSettled()
		confirmed.merge(stored)
	}
	if n > 0 {
		t.pending = slices.Delete(t.pending, 0, n)
		t.in.merge(confirmed)
		t.counters.addIn(confirmed)
		t.published(confirmed)
		t.unsavedMarks.bytes += confirmed.bytes
		t.sequences.unsaved.bytes += confirmed.bytes
	}
}

// outcomesGiven puts the ids of the stored entries among those of the others.
func (p *pendingPublish) outcomesGiven(ids []entry.ID) []entry.ID {
	if p.outcomes == nil {
		return ids
	}
	for i, outcome := range p.outcomes {
		if outcome == (entry.ID{}) {
			p.outcomes[i], ids = ids[0], ids[1:]
		}
	}
	return p.outcomes
}

func (t *Topic) failPublishes(cause error) {
	t.marks.Fail()
	t.sequences.Fail()
	for _, pending := range t.pending {
		pending.publication.Done(nil, cause)
		pending.producer.inFlight--
		pending.producer.checkSettled()
	}
	t.pending = nil
}
