// Package dedup tells which of a producer's entries the log already has, by a
// mark for each producer name. It does no I/O and reads no clock.
//
// Invariants:
//   - A name's persisted mark follows from confirmed entries alone. Its accepted
//     mark also counts those on their way, and falls back when they fail.
//   - Only persisted marks are saved, with the position that they cover. Those,
//     and a replay of the log from there, give the persisted marks again.
//   - A name is not forgotten while it has a producer, or entries on their way.
package dedup

import (
	"container/list"
	"slices"
	"time"

	"geminga/internal/base/entry"
)

// Table is the marks of one partition.
type Table struct {
	on       bool
	names    map[string]*Name
	absent   list.List // Of the names with no producer, longest gone first.
	inFlight []advance // In log order.
	end      int64     // The persisted marks cover the entries below it.
	saves
}

// Name is the marks of one producer name.
type Name struct {
	key                 string
	accepted, persisted mark
	inFlight            int
	changedIn           uint64 // The save that its last change belongs to.

	// These are set while it has no producer.
	absent *list.Element
	left   time.Time
}

// advance is what the confirmation of one entry does.
type advance struct {
	ordinal int64
	name    *Name
	to      mark
}

// New returns a table that is off.
func New() *Table { return &Table{saves: saves{next: 1}} }

// On reports whether the table follows the log.
func (t *Table) On() bool { return t.on }

// Start forgets every name, and follows the log from end.
func (t *Table) Start(end int64) {
	t.Stop()
	t.on, t.end, t.covered = true, end, end
}

// Stop forgets every name. Those that Join has returned must not be used again.
func (t *Table) Stop() {
	t.on, t.inFlight = false, nil
	clear(t.names)
	t.absent.Init()
	t.changeAll()
}

// Join notes that a name has a producer. It has one at most.
func (t *Table) Join(name string) *Name {
	key := keyOf(name)
	n := t.names[key]
	if n == nil {
		if t.names == nil {
			t.names = map[string]*Name{}
		}
		n = &Name{key: key}
		t.names[key] = n
	} else if n.absent != nil {
		t.absent.Remove(n.absent)
		n.absent = nil
	}
	return n
}

// Leave notes that a name's producer has gone.
func (t *Table) Leave(n *Name, now time.Time) {
	if n.accepted == (mark{}) && n.inFlight == 0 {
		delete(t.names, n.key)
		return
	}
	n.absent, n.left = t.absent.PushBack(n), now
}

// Forget drops the names whose producers have been gone for an age, and the
// longest gone of any more than limit. It reports whether there were any.
func (t *Table) Forget(limit int, age time.Duration, now time.Time) (forgot bool) {
	for t.absent.Len() > 0 {
		n, _ := t.absent.Front().Value.(*Name)
		if n.inFlight > 0 || t.absent.Len() <= limit && now.Sub(n.left) < age {
			break
		}
		t.absent.Remove(n.absent)
		delete(t.names, n.key)
		t.change(n)
		forgot = true
	}
	if len(t.changed) > len(t.names)+limit {
		t.changeAll()
	}
	return forgot
}

// Accept returns the entry to store at an ordinal, or nil for a repeat. A repeat
// is safe once everything accepted before it is confirmed.
//
// A replay knows only the name inside the entry, so one that bears another name
// than its producer's is given the right one.
func (t *Table) Accept(n *Name, e entry.Entry, ordinal int64) entry.Entry {
	if !counts(e) {
		return e
	}
	s := e.Sequence()
	if string(s.Producer) != n.key && keyOf(string(s.Producer)) != n.key {
		e = e.WithProducer(n.key)
		s = e.Sequence()
	}
	if n.accepted.holds(s) {
		return nil
	}
	t.follow(n, s, ordinal)
	return e
}

// Adopt counts an entry that was on its way at Start, as a replay would. It is
// called before any Join.
func (t *Table) Adopt(e entry.Entry, ordinal int64, now time.Time) {
	if !counts(e) {
		return
	}
	s := e.Sequence()
	n := t.Join(string(s.Producer))
	t.follow(n, s, ordinal)
	t.Leave(n, now)
}

// counts reports whether an entry has a producer's name and a sequence id.
func counts(e entry.Entry) bool { return e.Format() == entry.Pulsar }

func (t *Table) follow(n *Name, s entry.Sequence, ordinal int64) {
	n.accepted = n.accepted.after(s)
	n.inFlight++
	t.inFlight = append(t.inFlight, advance{ordinal, n, n.accepted})
}

// Confirm notes that the entries below end are durable.
func (t *Table) Confirm(end int64) {
	done := 0
	for ; done < len(t.inFlight) && t.inFlight[done].ordinal < end; done++ {
		a := t.inFlight[done]
		a.name.persisted = a.to
		a.name.inFlight--
		t.change(a.name)
	}
	t.inFlight, t.end = slices.Delete(t.inFlight, 0, done), end
}

// Fail notes that no unconfirmed entry will be stored, so its repeat must be.
func (t *Table) Fail() {
	for _, a := range t.inFlight {
		a.name.accepted, a.name.inFlight = a.name.persisted, 0
	}
	t.inFlight = nil
}

// Last returns the highest sequence id that is durable, or -1. It is not settled
// while entries under the name are on their way.
func (n *Name) Last() (sequence int64, settled bool) {
	if !n.persisted.set {
		return -1, n.inFlight == 0
	}
	return n.persisted.sequence, n.inFlight == 0
}
