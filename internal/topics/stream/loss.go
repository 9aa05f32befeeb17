package stream

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"geminga/internal/base/entry"
	"geminga/internal/base/meta"
	"geminga/internal/storage/ledger"
	"geminga/internal/topics/partition"
)

// LossError says that the entries from First up to End have no copy left, and
// that an operator has accepted that. They keep their ordinals and ids.
type LossError struct{ First, End int64 }

func (e *LossError) Error() string {
	return fmt.Sprintf("%d entries are lost, and their loss was accepted", e.End-e.First)
}

// asLoss turns a ledger's report of accepted loss into the stream's, and logs
// the segment's first. It leaves any other error alone.
func (s *Stream) asLoss(g *segment, err error) error {
	lost, ok := errors.AsType[*ledger.LostError](err)
	if !ok {
		return err
	}
	loss := g.loss(lost)
	if !g.lossLogged {
		g.lossLogged = true
		s.host.Log.Warn("skipping entries whose loss was accepted; they count as acknowledged",
			"ledger", g.ledger.ID(), "first", lost.First, "entries", loss.End-loss.First)
	}
	return loss
}

func (g *segment) loss(lost *ledger.LostError) *LossError {
	return &LossError{First: g.start.ordinal + lost.First, End: g.start.ordinal + min(lost.Through, g.entries()-1) + 1}
}

// lastSurvivor returns the last entry through id that is not lost, or else -1.
// A read tells only where a loss ends, so it looks back in strides.
func lastSurvivor(ctx context.Context, l *ledger.Ledger, id int64) (int64, entry.Entry, error) {
	for stride := int64(1); id >= 0; {
		from := max(0, id-stride+1)
		switch e, lost, err := readOne(ctx, l, from); {
		case lost != nil && lost.Through >= id:
			id, stride = from-1, 2*stride
		case from == id:
			return id, e, err
		default:
			stride /= 2
		}
	}
	return -1, nil, nil
}

// firstSurvivor returns the first entry from id up to end that is not lost, or
// else end.
func firstSurvivor(ctx context.Context, l *ledger.Ledger, id, end int64) (int64, entry.Entry, error) {
	for id < end {
		e, lost, err := readOne(ctx, l, id)
		if lost == nil {
			return id, e, err
		}
		id = min(lost.Through, end-1) + 1
	}
	return end, nil, nil
}

func readOne(ctx context.Context, l *ledger.Ledger, id int64) (entry.Entry, *ledger.LostError, error) {
	entries, err := readLedger(ctx, l, id, id, 0)
	if lost, ok := errors.AsType[*ledger.LostError](err); ok {
		return nil, lost, nil
	}
	if err != nil {
		return nil, nil, err
	}
	return entries[0], nil, nil
}

// extendOverLost ends a recovered segment with entries that cannot be read.
// Consumers may have seen their indexes and times, so the end is put past any
// that they can have had.
func (g *segment) extendOverLost(entries int64) {
	g.end.ordinal += entries
	g.end.index += entries * math.MaxInt32
	g.end.brokerTime = max(g.end.brokerTime, time.Now().UnixMilli())
	g.lastBatchSize = 0
}

// checkJoin finds out whether one recovered segment follows another with no entry
// missing. Damage leaves that open, which is taken for no.
func checkJoin(ctx context.Context, before, g *segment) error {
	if g.entries() == 0 {
		return nil
	}
	first, _, err := readOne(ctx, g.ledger, 0)
	if err != nil && !errors.Is(err, ledger.ErrDamaged) {
		return err
	}
	before.continued = first != nil && first.Index() == before.end.index
	return nil
}

// standInForLost deals with a log that has lost entries whose number nobody knows.
// That takes an operator's word: a loss that was accepted, or a restore of metadata
// that has forgotten ledgers. Lost entries are put in up to reach, so all that
// follows counts as not acknowledged.
func (s *Stream) standInForLost(ctx context.Context, reach int64) error {
	for i, g := range s.sealed {
		if g.continued || reach <= g.end.ordinal {
			continue
		}
		excused := g.ledger.EndForced()
		if !excused {
			var err error
			if excused, err = s.host.Ledgers.PredatesRestore(ctx, g.ledger.ID()); err != nil {
				return err
			}
		}
		if excused {
			s.lengthen(i, reach)
			return nil
		}
	}
	if reach <= s.End() {
		return nil
	}
	if restored, err := s.host.Ledgers.PredatesRestore(ctx, s.lastLedger); err != nil {
		return err
	} else if !restored {
		return fmt.Errorf("%w: subscriptions have acknowledged %d entries, but the log ends at %d, and no loss was accepted; "+
			"restore the latest metadata, or go on without those entries with `geminga meta restored` (for standalone, `geminga meta recover`)",
			meta.ErrBadRecord, reach, s.End())
	}
	return s.standInForForgotten(ctx, reach)
}

// standInForForgotten lengthens a log that has no recovered segment. That goes on
// record at once, as a ledger listed first would hide that the log was restored.
func (s *Stream) standInForForgotten(ctx context.Context, reach int64) error {
	s.host.Log.Warn("the restored metadata has forgotten entries that subscriptions had acknowledged", "entries", reach-s.End())
	g := &segment{end: s.end}
	if len(s.segments) > 0 {
		g = s.segments[len(s.segments)-1]
	}
	g.extendOverLost(reach - s.End())
	s.end, g.lossLogged = g.end, true
	var record meta.Op
	if g.ledger != nil {
		record = meta.Put(s.host.Claim.LedgerKey(partition.Segments, g.ledger.ID()), g.closedRecord())
	} else {
		s.origin.mark, s.origin.ledger = s.end, s.lastLedger
		record = meta.Put(s.host.Claim.Key(originKey), s.origin.encode())
	}
	return s.host.Claim.Commit(ctx, meta.Txn{Then: []meta.Op{record}})
}

// lengthen ends the i-th recovered segment at reach, and moves up those after it.
func (s *Stream) lengthen(i int, reach int64) {
	g := s.sealed[i]
	g.extendOverLost(reach - g.end.ordinal)
	g.lossLogged = true
	s.host.Log.Warn("the end of a ledger is lost; its entries count as acknowledged, and later ones may be delivered again", "ledger", g.ledger.ID())
	for _, next := range s.sealed[i+1:] {
		entries := next.entries()
		if next.start = g.end; entries == 0 {
			next.end = g.end
		}
		next.end.ordinal = next.start.ordinal + entries
		g = next
	}
	// The next load might choose another length, so it goes on record first.
	s.end, s.unsettled = g.end, true
}

// tightenEstimates keeps marks in order where a segment that ends in lost
// entries is followed by one whose own entries tell the truth.
func (s *Stream) tightenEstimates() {
	for i := len(s.sealed) - 2; i >= 0; i-- {
		g, next := s.sealed[i], s.sealed[i+1]
		g.end.index = min(g.end.index, next.end.index-next.entries())
		g.end.brokerTime = min(g.end.brokerTime, next.end.brokerTime)
		next.start = g.end
	}
}
