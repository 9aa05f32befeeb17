package stream

import (
	"context"
	"slices"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/topics/partition"
)

// Yield closes the head early, so that Trim can have it, unless it is empty,
// has entries on their way, or would be retained.
func (s *Stream) Yield(now time.Time) {
	if s.head != nil && s.head.segment.entries() > 0 && s.end == s.accepted && !s.retains(s.head.segment, 0, now) {
		s.seal()
	}
}

// Cut has the head closed once the entries that it was given are confirmed, unless it
// was given none. Later ones wait for a new ledger, and so for the metadata store.
func (s *Stream) Cut() {
	if s.head != nil && s.sent > s.head.segment.start.ordinal {
		s.head.cut = true
	}
}

// Cutting reports whether a head that was cut is still open.
func (s *Stream) Cutting() bool { return s.head != nil && s.head.cut }

// ClosedEnd is one past the last entry of the segments that take no more.
func (s *Stream) ClosedEnd() int64 {
	if s.head == nil {
		return s.End()
	}
	return s.head.segment.start.ordinal
}

// Oldest returns the end of the oldest segment, and reports whether it is
// closed. Until a hold passes that point, Trim has nothing to do.
func (s *Stream) Oldest() (end int64, closed bool) {
	if len(s.segments) == 0 {
		return 0, false
	}
	return s.segments[0].end.ordinal, s.segments[0].recorded
}

// startChore starts the most urgent change to the stream's records. They go
// one at a time, and a spare that can wait comes last,
// so unfinished ones cannot pile up.
func (s *Stream) startChore(now time.Time, hindered bool) {
	mayCreate := s.spare == nil && s.needsLedger() && !hindered
	switch {
	case mayCreate && (s.head == nil || s.outdated()):
		s.createSpare()
	case len(s.sealed) > 0:
		s.recordSealed()
	case len(s.unused) > 0:
		s.dropUnused()
	case s.raise != nil:
		s.recordFloor()
	case len(s.trimmed) > 0:
		s.dropTrimmed()
	case mayCreate && s.filled(now, 2):
		s.createSpare()
	}
}

func (s *Stream) chore(work func(context.Context) error, done func()) {
	s.busy = true
	s.host.Do(work, func() {
		s.busy = false
		done()
	})
}

func (s *Stream) createSpare() {
	s.busy = true
	s.host.CreateLedger(partition.Segments, s.lastLedger, encodeSegment(s.host.Claim.Epoch(), nil), func(created partition.NewLedger) {
		s.busy, s.setback = false, created.Setback
		if created.Ledger != nil {
			s.spare, s.lastLedger = &created, created.ID()
		}
	})
}

func (s *Stream) recordSealed() {
	g := s.sealed[0]
	record := meta.Put(s.host.Claim.LedgerKey(partition.Segments, g.ledger.ID()), g.closedRecord())
	s.chore(func(ctx context.Context) error {
		if err := g.ledger.Close(ctx, g.ledgerEnd); err != nil {
			return err
		}
		return s.host.Claim.Commit(ctx, meta.Txn{Then: []meta.Op{record}})
	}, func() {
		g.recorded = true
		s.sealed = slices.Delete(s.sealed, 0, 1)
	})
}

func (s *Stream) dropUnused() {
	ids := slices.Clone(s.unused[:min(len(s.unused), partition.MaxDrops)])
	s.chore(func(ctx context.Context) error {
		return s.host.DropLedgers(ctx, partition.Superseded("it stayed empty"), partition.Segments, ids)
	}, func() {
		s.unused = slices.Delete(s.unused, 0, len(ids))
	})
}
