package stream

import (
	"context"
	"fmt"
	"slices"

	"geminga/internal/base/meta"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/stream/streampb"
)

// Load opens a claimed partition's log. It fences and recovers every ledger
// that the last owner left open, oldest first, whether that owner was another
// broker or this one before a crash. Reconcile must be the next call.
func Load(ctx context.Context, host *partition.Host, records partition.Records, memory *Memory) (*Stream, error) {
	s := &Stream{host: host, memory: memory}
	if kv := records.Get(originKey); kv.Exists() {
		var origin streampb.Origin
		if err := meta.Decode(kv, &origin); err != nil {
			return nil, err
		}
		s.end, s.lastLedger = markOf(origin.GetMark()), origin.GetLedger()
	}
	for _, kv := range records.Under(string(partition.Segments)) {
		if err := s.loadSegment(ctx, kv); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *Stream) loadSegment(ctx context.Context, kv meta.KV) error {
	id, err := partition.LedgerID(kv.Key)
	if err != nil {
		return err
	}
	var record streampb.Segment
	if err := meta.Decode(kv, &record); err != nil {
		return err
	}
	if record.GetLedger() == nil {
		return fmt.Errorf("%w: %q keeps its entries in a kind of place that is unknown; run a newer geminga", meta.ErrBadRecord, kv.Key)
	}
	g := &segment{epoch: record.GetEpoch(), start: s.end, end: s.end}
	// A closed ledger is only opened. Doing so now means that reading it later
	// needs no metadata (P6).
	if g.ledger, err = s.host.Ledgers.Recover(ctx, id); err != nil {
		return partition.Explain(err)
	}
	s.lastLedger = max(s.lastLedger, id)

	if extent := record.GetExtent(); extent != nil {
		s.dropEmpty() // Extents are recorded in order, so those were truly empty.
		err = g.restore(extent)
	} else {
		err = g.measure(ctx)
		if err == nil && len(s.sealed) > 0 {
			err = checkJoin(ctx, s.sealed[len(s.sealed)-1], g)
		}
		s.sealed = append(s.sealed, g)
	}
	s.segments, s.end, s.bytes = append(s.segments, g), g.end, s.bytes+g.bytes
	return err
}

// Reconcile ends the load. Saved state names entries below reach, by ordinals
// that no other entry may take, or it would pass for acknowledged.
func (s *Stream) Reconcile(ctx context.Context, reach int64) error {
	if err := s.standInForLost(ctx, reach); err != nil {
		return err
	}
	s.dropEmpty()
	s.tightenEstimates()
	s.forgetUnconfirmed()
	return nil
}

// dropEmpty turns recovered segments with no entry into unused ledgers.
func (s *Stream) dropEmpty() {
	if len(s.sealed) == 0 {
		return
	}
	empty := func(g *segment) bool { return g.entries() == 0 }
	for _, g := range s.sealed {
		if empty(g) {
			s.unused = append(s.unused, g.ledger.ID())
		}
	}
	s.sealed, s.segments = slices.DeleteFunc(s.sealed, empty), slices.DeleteFunc(s.segments, empty)
}

// restore takes a segment's extent from its record.
func (g *segment) restore(extent *streampb.Extent) error {
	if start := markOf(extent.GetStart()); start != g.start {
		return fmt.Errorf("%w: ledger %d starts at entry %d of the partition, but the ledgers before it end at %d; restore the metadata from a backup",
			meta.ErrBadRecord, g.ledger.ID(), start.ordinal, g.start.ordinal)
	}
	g.end, g.bytes = markOf(extent.GetEnd()), extent.GetBytes()
	g.lastBatchSize, g.recorded = int(extent.GetLastBatchSize()), true
	return nil
}

// measure works out a recovered segment's extent from the last entry that is
// left. It reads no other, so damage elsewhere does not stop the load.
func (g *segment) measure(ctx context.Context) error {
	end := g.ledger.End()
	g.ledgerEnd, g.bytes = end, end.Length
	id, last, err := lastSurvivor(ctx, g.ledger, end.LastEntry)
	if err != nil {
		return err
	}
	if last != nil {
		g.extend(g.start.ordinal+id, last)
	}
	if id < end.LastEntry {
		g.extendOverLost(end.LastEntry - id)
	}
	return nil
}
