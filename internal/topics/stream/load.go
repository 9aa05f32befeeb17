package stream

import (
	"context"
	"fmt"

	"geminga/internal/base/meta"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/stream/streampb"
)

// Load opens a claimed partition's log. It fences and recovers every ledger
// that the last owner left open, oldest first, whether that owner was another
// broker or this one before a crash.
func Load(ctx context.Context, host *partition.Host, records partition.Records, memory *Memory, rollover policy.Rollover) (*Stream, error) {
	s := &Stream{host: host, memory: memory, rollover: rollover}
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
	s.accepted, s.sent, s.tail.first = s.end, s.end.ordinal, s.end.ordinal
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
		return err
	}
	s.lastLedger = max(s.lastLedger, id)

	switch extent := record.GetExtent(); {
	case extent != nil:
		err = g.restore(extent)
	case g.ledger.End().LastEntry < 0:
		s.unused = append(s.unused, id)
		return nil
	default:
		err = g.measure(ctx)
		s.sealed = append(s.sealed, g)
	}
	s.segments, s.end, s.bytes = append(s.segments, g), g.end, s.bytes+g.bytes
	return err
}

// restore takes a segment's extent from its record.
func (g *segment) restore(extent *streampb.Extent) error {
	if start := markOf(extent.GetStart()); start != g.start {
		return fmt.Errorf("%w: ledger %d starts at entry %d of the partition, but the ledgers before it end at %d; restore the metadata from a backup",
			meta.ErrBadRecord, g.ledger.ID(), start.ordinal, g.start.ordinal)
	}
	g.end, g.bytes, g.firstTime = markOf(extent.GetEnd()), extent.GetBytes(), extent.GetFirstTime()
	g.lastBatchSize, g.recorded = int(extent.GetLastBatchSize()), true
	return nil
}

// measure works out a recovered segment's extent from its first and last entry.
func (g *segment) measure(ctx context.Context) error {
	end := g.ledger.End()
	for _, id := range []int64{0, end.LastEntry} {
		entries, err := readLedger(ctx, g.ledger, id, id, 0)
		if err != nil {
			return err
		}
		g.extend(g.start.ordinal+id, entries[0])
	}
	g.bytes = end.Length
	return nil
}
