// Package stream is a partition's log: a list of segments, rolled over at one
// end and trimmed at the other, with its newest entries kept in memory.
//
// Entries have two names. Clients know their ids, (ledger, entry). The broker
// counts them by ordinal, from the partition's first entry ever, with no gaps.
// A segment that came from a backup keeps its ids, in a ledger with a higher one.
//
// Invariants:
//   - Nothing at or past End can be read, and End passes an entry only when an
//     ack quorum has it on disk (P2).
//   - A ledger is listed before it is written, and is written only when every
//     add to the one before is confirmed, or that one's end is on record. So
//     recovery finds each entry under the id and ordinal that it had.
//   - Bookies that cannot take entries cost writers alone. Reading goes on.
//   - Appending to an open stream never waits for the metadata store (P6).
//
// A Stream belongs to its host's loop. Its methods only note what is wanted;
// Step, at the end of each turn, starts whatever I/O that calls for.
package stream

import (
	"errors"
	"time"

	"geminga/internal/base/entry"
	"geminga/internal/storage/ledger"
	"geminga/internal/topics/partition"
)

// Stream is one partition's log.
type Stream struct {
	host     *partition.Host
	memory   *Memory
	volatile *volatile // Nil if entries are stored.

	segments   []*segment // Oldest first. Only the last may be empty.
	bytes      int64      // Of all segments.
	end        mark       // After the last confirmed entry.
	accepted   mark       // After the last entry appended.
	sent       int64      // The first entry not yet given to a ledger.
	lastLedger int64      // The highest ledger ever listed.
	lastGone   int64      // The highest that was trimmed, as ids name it.
	added      int64      // Entries confirmed since the load.
	addedBytes int64      // Their size.
	origin     origin     // As it is on record.
	tail       tail
	payloads   [][]byte // Scratch.

	wanted  bool                 // Keep a ledger open.
	opened  *Opening             // Nil if nobody is waiting.
	head    *head                // The segment being written, if any.
	spare   *partition.NewLedger // Listed, and not yet written.
	setback partition.Setback
	failure error // The head's, until Step has dealt with it.
	// unsettled is set while recovery could find a ledger longer than the stream
	// has it. No later ledger is written until that cannot happen.
	unsettled bool
	err       error

	busy    bool        // A chore is under way.
	sealed  []*segment  // Finished, and waiting to be recorded.
	unused  []int64     // Ledgers that stayed empty, waiting to be dropped.
	trimmed []*segment  // Cut from the front, and waiting to be dropped.
	raise   *floorRaise // Waiting to be recorded.
	// trimmedBy is why those were cut, or the last that were put back.
	trimmedBy grounds
	trimAfter time.Time // Before then, those grounds are not tried again.
}

// head is the open end of the stream.
type head struct {
	stream    *Stream
	segment   *segment
	layout    partition.Layout
	writer    *ledger.Writer
	since     time.Time
	sentBytes int64
	cut       bool // It takes no more entries, whether or not there is a spare.
}

// First is the oldest entry that is still there.
func (s *Stream) First() int64 {
	if s.Volatile() {
		return s.tail.first
	}
	if len(s.segments) == 0 {
		return s.end.ordinal
	}
	return s.segments[0].start.ordinal
}

// End is one past the last entry that readers may see.
func (s *Stream) End() int64 { return s.end.ordinal }

// Head returns the ledger that is being written, or nil.
func (s *Stream) Head() *ledger.Ledger {
	if s.head == nil {
		return nil
	}
	return s.head.segment.ledger
}

// Bytes is the size of the entries from First up to End.
func (s *Stream) Bytes() int64 { return s.bytes }

// Added counts the entries that were confirmed since the load.
func (s *Stream) Added() int64 { return s.added }

// AddedBytes is their size.
func (s *Stream) AddedBytes() int64 { return s.addedBytes }

// Indexes returns the index of the oldest message that is still there, and of the next to come.
func (s *Stream) Indexes() (first, end int64) {
	if len(s.segments) == 0 {
		return s.end.index, s.end.index
	}
	return s.segments[0].start.index, s.end.index
}

// Opening is a request for a ledger to write to.
type Opening struct {
	// Done is closed once there is one, or else Err says why not.
	Done chan struct{}
	Err  error
}

// Open asks for a ledger to write to, under the present layout.
func (s *Stream) Open() *Opening {
	s.wanted = true
	if s.opened == nil {
		s.opened = &Opening{Done: make(chan struct{})}
	}
	return s.opened
}

// Err is set once someone else has recovered the head. Only the next load can
// say which of the unconfirmed entries exist.
func (s *Stream) Err() error { return s.err }

// Setback returns why the last ledger could not be created or written, or nil.
func (s *Stream) Setback() error { return s.setback.Under(s.host.Layout()) }

// Settled reports whether later entries will be written under the present
// layout, unless the bookies have just refused that.
func (s *Stream) Settled(now time.Time) bool {
	return !s.outdated() || s.spare != nil || s.setback.Stands(s.host.Layout(), now)
}

// Release closes the ledger, once all that was appended is confirmed.
func (s *Stream) Release() { s.wanted = false }

// Idle reports whether no ledger is open and no work is left.
func (s *Stream) Idle() bool {
	return !s.wanted && !s.busy && s.head == nil && s.spare == nil && s.end == s.accepted
}

// Append stamps entries, which then belong to the stream, and queues them. It
// returns the value that End will have once they are confirmed. The queue is
// bounded by the credit that producers take at admission.
func (s *Stream) Append(entries []entry.Entry, now time.Time) (end int64) {
	brokerTime := max(s.host.Wall(now), s.accepted.brokerTime)
	for _, e := range entries {
		if s.Volatile() {
			e.Clear(entry.Delayed) // It would be gone before it was due.
		}
		e.Stamp(s.accepted.index, brokerTime, max(e.ProducerTime(), s.accepted.producerTime))
		s.accepted = after(s.accepted.ordinal, e)
	}
	s.tail.push(entries)
	return s.accepted.ordinal
}

// Step starts the I/O that the stream's state calls for. If there is no ledger
// to write to and none to be had, it forgets every entry that is not confirmed,
// and returns why. Open may be called again.
func (s *Stream) Step(now time.Time) (refusal error) {
	if s.Volatile() {
		s.stepVolatile()
		return nil
	}
	if s.err != nil {
		return nil
	}
	hindered := s.setback.Stands(s.host.Layout(), now)
	refusal, s.failure = s.failure, nil
	if hindered && s.head == nil && s.spare == nil && s.needsLedger() {
		refusal = s.setback.Cause
	}
	if refusal != nil {
		s.wanted = false
		s.forgetUnconfirmed()
		s.signalOpen(refusal)
	}
	if s.spare != nil && (s.spare.Layout != s.host.Layout() || !s.needsLedger()) {
		s.unused, s.spare = append(s.unused, s.spare.ID()), nil
	}
	if s.head != nil && s.sent == s.End() && s.finished(now) {
		s.seal()
	}
	s.unsettled = s.unsettled && len(s.sealed)+len(s.unused) > 0
	if s.head == nil && s.spare != nil && !s.unsettled {
		s.useSpare(now)
	}
	if s.head != nil {
		s.send(now)
		// Those who have the head may stay on it, but nobody new is told that
		// the policies are met.
		if !s.outdated() {
			s.signalOpen(nil)
		} else if s.spare == nil && hindered {
			s.signalOpen(s.setback.Cause)
		}
	}
	if !s.busy {
		s.startChore(now, hindered)
	}
	return refusal
}

func (s *Stream) forgetUnconfirmed() {
	s.accepted, s.sent = s.end, s.end.ordinal
	s.tail.truncate(s.end.ordinal)
}

func (s *Stream) needsLedger() bool { return s.wanted || s.sent < s.accepted.ordinal }

// finished reports whether the head takes no more entries. With no spare it
// goes on past its limits, so that publishing does not wait for metadata.
func (s *Stream) finished(now time.Time) bool {
	return !s.needsLedger() || s.head.cut || s.spare != nil && (s.outdated() || s.filled(now, 1))
}

// outdated reports whether the head has another layout than the policies ask for.
func (s *Stream) outdated() bool { return s.head != nil && s.head.layout != s.host.Layout() }

// filled reports whether the head has reached 1/divisor of a rollover limit.
func (s *Stream) filled(now time.Time, divisor int64) bool {
	entries, age := s.sent-s.head.segment.start.ordinal, now.Sub(s.head.since)
	if entries == 0 {
		return false
	}
	limits := &s.host.Policies.Rollover
	full := entries >= limits.MaxEntries/divisor || s.head.sentBytes >= limits.MaxBytes/divisor
	return full && age >= limits.MinAge || age >= limits.MaxAge
}

// send gives the queued entries to the head, as one write.
func (s *Stream) send(now time.Time) {
	for s.sent < s.accepted.ordinal && !s.finished(now) {
		e := s.tail.at(s.sent)
		s.payloads = append(s.payloads, e)
		s.head.sentBytes += int64(len(e))
		s.sent++
	}
	if len(s.payloads) > 0 {
		s.head.writer.Append(s.payloads)
		clear(s.payloads)
		s.payloads = s.payloads[:0]
	}
}

func (s *Stream) signalOpen(err error) {
	if s.opened != nil {
		s.opened.Err = err
		close(s.opened.Done)
		s.opened = nil
	}
}

// seal ends the head at its last confirmed entry.
func (s *Stream) seal() {
	g := s.head.segment
	g.ledgerEnd = s.head.writer.Seal()
	s.head = nil
	if g.entries() > 0 {
		s.sealed = append(s.sealed, g)
		return
	}
	s.segments = s.segments[:len(s.segments)-1]
	s.unused = append(s.unused, g.ledger.ID())
}

func (s *Stream) useSpare(now time.Time) {
	spare := s.spare
	s.spare = nil
	g := &segment{ledger: spare.Ledger, named: spare.ID(), epoch: s.host.Claim.Epoch(), start: s.end, end: s.end}
	s.segments = append(s.segments, g)
	s.head = &head{stream: s, segment: g, layout: spare.Layout, since: now}
	s.head.writer = s.host.Writer(spare.Ledger, s.head)
}

// Confirmed makes entries visible.
func (h *head) Confirmed(through int64) {
	s, g := h.stream, h.segment
	if s.host.Err() != nil {
		return
	}
	before := g.bytes
	for ordinal := g.end.ordinal; ordinal <= g.start.ordinal+through; ordinal++ {
		e := s.tail.at(ordinal)
		g.extend(ordinal, e)
		g.bytes += int64(len(e))
	}
	s.added += g.end.ordinal - s.end.ordinal
	s.addedBytes += g.bytes - before
	s.end, s.bytes = g.end, s.bytes+g.bytes-before
	s.memory.cached.Add(g.bytes - before)
}

// failurePause keeps producers that reconnect at once from using up ledgers on
// bookies that look fit and are not.
const failurePause = time.Second

// Failed ends the head at its last confirmed entry, which takes no bookie.
func (h *head) Failed(err error) {
	s := h.stream
	if errors.Is(err, ledger.ErrFenced) {
		s.err = err
		return
	}
	s.seal()
	s.unsettled = true
	s.setback = partition.Setback{Cause: err, Layout: s.host.Layout(), Until: time.Now().Add(failurePause)}
	s.failure = err
}
