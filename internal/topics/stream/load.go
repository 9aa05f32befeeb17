package stream

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"geminga/internal/base/meta"
	"geminga/internal/storage/ledger"
	"geminga/internal/topics/partition"
	"geminga/internal/topics/stream/streampb"
)

// Load opens a claimed partition's log. It fences and recovers every ledger
// that the last owner left open, oldest first, whether that owner was another
// broker or this one before a crash. Reconcile must be the next call.
func Load(ctx context.Context, host *partition.Host, records partition.Records, memory *Memory) (*Stream, error) {
	s := &Stream{host: host, memory: memory}
	var err error
	if s.origin, err = decodeOrigin(records); err != nil {
		return nil, err
	}
	s.end, s.lastLedger, s.lastGone = s.origin.mark, s.origin.ledger, s.origin.ledger
	listings, err := decodeListings(records.Under(string(partition.Segments)))
	if err != nil {
		return nil, err
	}
	if err := openClosed(ctx, host.Ledgers, listings); err != nil {
		return nil, err
	}
	for _, l := range listings {
		if err := s.loadSegment(ctx, l); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// A listing is a segment's record, with its ledger once that is opened.
type listing struct {
	id     int64
	named  int64
	record *streampb.Segment
	ledger *ledger.Ledger
}

// decodeListings returns them in the log's order. That of their keys is another if
// a restore has filled their ledgers out of turn.
func decodeListings(kvs []meta.KV) ([]*listing, error) {
	listings := make([]*listing, len(kvs))
	for i, kv := range kvs {
		id, err := partition.LedgerID(kv.Key)
		if err != nil {
			return nil, err
		}
		record := &streampb.Segment{}
		if err := meta.Decode(kv, record); err != nil {
			return nil, err
		}
		if record.GetPlace() == nil {
			return nil, fmt.Errorf("%w: %q keeps its entries in a kind of place that is unknown; run a newer geminga", meta.ErrBadRecord, kv.Key)
		}
		listings[i] = &listing{id: id, named: id, record: record}
		if restored := record.GetRestored(); restored != nil {
			listings[i].named = restored.GetIdLedger()
		}
	}
	slices.SortStableFunc(listings, func(a, b *listing) int { return cmp.Compare(a.named, b.named) })
	return listings, nil
}

// maxConcurrentOpens bounds one load's reads of the metadata store.
const maxConcurrentOpens = 32

// openClosed opens the ledgers whose extents are on record, so that reading them
// later needs no metadata (P6). It takes many at once, since clients are waiting.
func openClosed(ctx context.Context, ledgers *ledger.Client, listings []*listing) error {
	opens, ctx := errgroup.WithContext(ctx)
	opens.SetLimit(maxConcurrentOpens)
	for _, l := range listings {
		if l.record.GetExtent() != nil {
			opens.Go(func() error { return l.open(ctx, ledgers) })
		}
	}
	return opens.Wait()
}

func (l *listing) open(ctx context.Context, ledgers *ledger.Client) (err error) {
	if l.ledger, err = ledgers.Recover(ctx, l.id); err != nil {
		return partition.Explain(err)
	}
	return nil
}

func (s *Stream) loadSegment(ctx context.Context, l *listing) (err error) {
	if l.ledger == nil {
		if err := l.open(ctx, s.host.Ledgers); err != nil {
			return err
		}
	}
	g := &segment{ledger: l.ledger, named: l.named, epoch: l.record.GetEpoch(), start: s.end, end: s.end}
	s.lastLedger = max(s.lastLedger, l.id)

	if extent := l.record.GetExtent(); extent != nil {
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
	// So does the floor, or new messages would pass for deleted.
	if reach = max(reach, s.Floor().Ordinal); s.Floor().Index > s.end.index {
		reach = max(reach, s.Floor().Ordinal+1)
	}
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
	if end := extent.GetEnd().GetOrdinal(); end < g.start.ordinal {
		return fmt.Errorf("%w: ledger %d starts at entry %d of the partition, but ends at %d; restore the metadata from a backup",
			meta.ErrBadRecord, g.ledger.ID(), g.start.ordinal, end)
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
