package stream

import (
	"context"
	"errors"
	"slices"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/ledger"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/stream/streampb"
)

const (
	originKey       = "origin"
	spareRetryDelay = time.Second
)

// Trim cuts off the closed segments that lie wholly below hold and outside
// retention. They are gone for readers at once, so that no subscription can
// start in one while its deletion is being recorded.
func (s *Stream) Trim(hold int64, retention policy.Retention, now time.Time) {
	n := 0
	for _, g := range s.segments {
		age := max(0, now.Sub(time.UnixMilli(g.end.brokerTime)))
		if !g.recorded || g.end.ordinal > hold || retention.Keeps(age, s.bytes-g.bytes) {
			break
		}
		n, s.bytes = n+1, s.bytes-g.bytes
	}
	if n == 0 {
		return
	}
	s.trimmed = append(s.trimmed, s.segments[:n]...)
	s.segments = slices.Delete(s.segments, 0, n)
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
// one at a time, and a spare comes last, so unfinished ones cannot pile up.
func (s *Stream) startChore(now time.Time) {
	switch {
	case s.head == nil && s.needsLedger():
		s.createSpare()
	case len(s.sealed) > 0:
		s.recordSealed()
	case len(s.unused) > 0:
		s.dropUnused()
	case len(s.trimmed) > 0:
		s.dropTrimmed()
	case s.head != nil && s.spare == nil && s.needsLedger() && s.filled(now, 2) && !now.Before(s.spareAfter):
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
	above := s.lastLedger
	var created *ledger.Ledger
	var refusal error
	s.chore(func(ctx context.Context) (err error) {
		created, err = s.host.CreateLedger(ctx, partition.Segments, above, encodeSegment(s.host.Claim.Epoch(), nil))
		if errors.Is(err, bookiewire.ErrUnavailable) {
			refusal, err = err, nil
		}
		return err
	}, func() {
		if refusal != nil {
			s.refused(refusal)
		} else {
			s.spare, s.lastLedger = created, created.ID()
		}
	})
}

// refused deals with a lack of bookies for a new ledger. It costs producers
// alone, since it takes consumers to empty a full disk.
func (s *Stream) refused(cause error) {
	switch {
	case s.head != nil:
		s.spareAfter = time.Now().Add(spareRetryDelay)
	case s.sent < s.accepted.ordinal:
		s.err = cause
	default:
		s.wanted = false
		s.signalOpen(cause)
	}
}

func (s *Stream) recordSealed() {
	g := s.sealed[0]
	end := ledger.End{LastEntry: g.entries() - 1, Length: g.bytes}
	record := meta.Put(s.host.Claim.LedgerKey(partition.Segments, g.ledger.ID()), g.closedRecord())
	s.chore(func(ctx context.Context) error {
		if err := g.ledger.Close(ctx, end); err != nil {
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
		return s.host.DropLedgers(ctx, partition.Segments, ids)
	}, func() {
		s.unused = slices.Delete(s.unused, 0, len(ids))
	})
}

func (s *Stream) dropTrimmed() {
	batch := s.trimmed[:min(len(s.trimmed), partition.MaxDrops)]
	ids := make([]int64, len(batch))
	for i, g := range batch {
		ids[i] = g.ledger.ID()
	}
	last := batch[len(batch)-1]
	origin := meta.Put(s.host.Claim.Key(originKey), meta.Encode(&streampb.Origin{Mark: last.end.record(), Ledger: last.ledger.ID()}))
	s.chore(func(ctx context.Context) error {
		return s.host.DropLedgers(ctx, partition.Segments, ids, origin)
	}, func() {
		s.trimmed = slices.Delete(s.trimmed, 0, len(ids))
	})
}
