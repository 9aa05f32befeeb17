// Package sequence holds Kafka's idempotent producers to their order, and tells
// which of their batches the log already has. It does no I/O and reads no clock.
//
// Invariants:
//   - A producer's persisted window follows from confirmed entries alone. Its
//     accepted window also counts those on their way, and falls back when they fail.
//   - Only persisted windows are saved, with the position that they cover. Those,
//     and a replay of the log from there, give the persisted windows again.
//   - A producer is not forgotten while it has batches on their way.
package sequence

import (
	"container/list"
	"errors"
	"slices"
	"time"
)

const (
	// MaxProducers bounds a table. Beyond it, the one that wrote longest ago is forgotten.
	MaxProducers = 10_000
	// Expiry is how long a producer is remembered after its last batch, as in Kafka.
	Expiry = 24 * time.Hour
)

var (
	// ErrOutOfOrder means that a batch neither follows its producer's last, nor repeats a recent one.
	ErrOutOfOrder = errors.New("sequence number is out of order")
	// ErrOldEpoch means that the producer has since written under a later epoch.
	ErrOldEpoch = errors.New("producer epoch is outdated")
)

// Table is the idempotent producers of one partition.
type Table struct {
	on        bool
	limit     int
	producers map[int64]*producer
	// written has those with a persisted window, in the order of their last confirmed batches.
	written  list.List
	inFlight []advance // In log order.
	end      int64     // The persisted windows cover the entries below it.
	saves
}

type producer struct {
	id                  int64
	accepted, persisted window
	inFlight            int

	// These describe its last confirmed batch. The ordinal is -1 if that was only loaded.
	ordinal, time int64
	element       *list.Element
}

// Place is where the log puts a batch.
type Place struct {
	Ordinal, Offset int64
	// Time is the broker's, in Unix milliseconds.
	Time int64
}

// advance is what the confirmation of one entry does.
type advance struct {
	producer *producer
	batch    Batch
	at       Place
}

// New returns a table that is off.
func New() *Table { return &Table{limit: MaxProducers} }

// On reports whether the table follows the log.
func (t *Table) On() bool { return t.on }

// Len is the number of producers that it remembers.
func (t *Table) Len() int { return len(t.producers) }

// Start forgets every producer, and follows the log from end. No batch may be
// accepted before it is Dependable.
func (t *Table) Start(end int64) {
	t.Stop()
	t.on, t.end, t.covered, t.started = true, end, end, t.resets
}

// Stop forgets every producer.
func (t *Table) Stop() {
	t.on, t.inFlight, t.producers = false, nil, nil
	t.written.Init()
	t.resets++
}

// Knows reports whether a producer's next batch will be held to a sequence number.
// As in Kafka, any other may start where it likes.
func (t *Table) Knows(id int64) bool { return t.producers[id] != nil }

// Last is the last durable batch of a producer.
type Last struct {
	Batch
	// Time is the broker's, in Unix milliseconds.
	Time int64
}

// Producers returns the last batch of each, oldest first.
func (t *Table) Producers() []Last {
	all := make([]Last, 0, t.written.Len())
	for e := t.written.Front(); e != nil; e = e.Next() {
		p := producerAt(e)
		newest := p.persisted.newest()
		all = append(all, Last{Batch{p.id, p.persisted.epoch, newest.first, newest.last}, p.time})
	}
	return all
}

// Check says whether a batch is a repeat, and of which offset, or else whether it may
// be accepted. Either answer holds once everything accepted before is confirmed.
func (t *Table) Check(b Batch) (original int64, repeat bool, _ error) {
	if p := t.producers[b.Producer]; p != nil {
		return p.accepted.judge(b)
	}
	return 0, false, nil
}

// Accept counts a batch that has passed Check, and is on its way to the log.
func (t *Table) Accept(b Batch, at Place) {
	p := t.producer(b.Producer)
	p.accepted.push(b, at.Offset)
	p.inFlight++
	t.inFlight = append(t.inFlight, advance{p, b, at})
}

func (t *Table) producer(id int64) *producer {
	p := t.producers[id]
	if p == nil {
		p = &producer{id: id}
		if t.producers == nil {
			t.producers = map[int64]*producer{}
		}
		t.producers[id] = p
	}
	return p
}

// Confirm notes that the entries below end are durable.
func (t *Table) Confirm(end int64) {
	done := 0
	for ; done < len(t.inFlight) && t.inFlight[done].at.Ordinal < end; done++ {
		a := &t.inFlight[done]
		a.producer.persisted.push(a.batch, a.at.Offset)
		a.producer.inFlight--
		t.wrote(a.producer, a.at.Ordinal, a.at.Time)
	}
	t.inFlight, t.end = slices.Delete(t.inFlight, 0, done), end
	t.forgetWhile(func(*producer) bool { return t.written.Len() > t.limit })
}

func (t *Table) wrote(p *producer, ordinal, time int64) {
	if p.ordinal, p.time = ordinal, time; p.element == nil {
		p.element = t.written.PushBack(p)
	} else {
		t.written.MoveToBack(p.element)
	}
}

// Fail notes that no unconfirmed entry will be stored, so its repeat must be.
func (t *Table) Fail() {
	for _, a := range t.inFlight {
		p := a.producer
		if p.accepted, p.inFlight = p.persisted, 0; p.element == nil {
			delete(t.producers, p.id)
		}
	}
	t.inFlight = nil
}

// Expire forgets the producers that have written nothing for Expiry. now is in Unix milliseconds.
func (t *Table) Expire(now int64) {
	t.forgetWhile(func(p *producer) bool { return p.time <= now-Expiry.Milliseconds() })
}

// forgetWhile need not have the loss saved. What a load brings back is still true,
// unless the producer had changed since its last save.
func (t *Table) forgetWhile(due func(*producer) bool) {
	for e := t.written.Front(); e != nil && due(producerAt(e)); {
		p := producerAt(e)
		if e = e.Next(); p.inFlight > 0 {
			continue
		}
		t.written.Remove(p.element)
		delete(t.producers, p.id)
		if t.unsaved(p) {
			t.resets++
		}
	}
}

func producerAt(e *list.Element) *producer {
	p, _ := e.Value.(*producer)
	return p
}
