package stream

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"geminga/internal/base/entry"
	"geminga/internal/base/meta"
	"geminga/internal/storage/ledger"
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
	loss := &LossError{First: g.start.ordinal + lost.First, End: g.start.ordinal + min(lost.Through, g.entries()-1) + 1}
	if !g.lossLogged {
		g.lossLogged = true
		s.host.Log.Warn("skipping entries whose loss was accepted; they count as acknowledged",
			"ledger", g.ledger.ID(), "first", lost.First, "entries", loss.End-loss.First)
	}
	return loss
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

// checkJoin finds out whether entries are missing between two recovered
// segments. Damage leaves that open, which is taken for yes.
func checkJoin(ctx context.Context, before, g *segment) error {
	if g.entries() == 0 {
		return nil
	}
	first, _, err := readOne(ctx, g.ledger, 0)
	if err != nil && !errors.Is(err, ledger.ErrDamaged) {
		return err
	}
	before.cutShort = before.cutShort || first == nil || first.Index() != before.end.index
	return nil
}

// standInForLost deals with a ledger that an accepted loss has closed short of
// its true end, which nobody knows. It lengthens that segment with lost entries
// up to reach, so all that follows counts as not acknowledged.
func (s *Stream) standInForLost(reach int64) error {
	i := slices.IndexFunc(s.sealed, func(g *segment) bool { return g.cutShort })
	if i < 0 {
		i = slices.IndexFunc(s.sealed, func(g *segment) bool { return g.end.ordinal == s.End() })
	}
	if i < 0 && reach > s.End() {
		return fmt.Errorf("%w: subscriptions have acknowledged %d entries, but the log was closed at %d; restore the metadata from a backup",
			meta.ErrBadRecord, reach, s.End())
	}
	if i < 0 || reach <= s.sealed[i].end.ordinal {
		return nil
	}
	g := s.sealed[i]
	missing := reach - g.end.ordinal
	g.extendOverLost(missing)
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
	return nil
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
