package stream

import (
	"errors"
	"testing"

	"geminga/internal/base/meta"
	"geminga/internal/storage/ledger"
	"geminga/internal/topics/stream/streampb"
)

// A segment's record is refused, or else joins the segment before it, does not
// run backwards, and survives being written again.
func FuzzSegmentRecord(f *testing.F) {
	const key = "segments/000000000000002a"
	start := mark{5, 50, 1000, 900}
	f.Add(key, encodeSegment(3, nil))
	f.Add(key, (&segment{ledger: &ledger.Ledger{}, epoch: 3, start: start, end: mark{9, 90, 2000, 1900}, bytes: 400, lastBatchSize: 10}).closedRecord())
	load := func(key string, value []byte) (*segment, error) {
		listings, err := decodeListings([]meta.KV{{Key: key, Value: value}})
		if err != nil {
			return nil, err
		}
		record := listings[0].record
		g := &segment{ledger: &ledger.Ledger{}, epoch: record.GetEpoch(), start: start}
		if record.GetExtent() == nil { // It is measured from its ledger.
			return g, g.restore(&streampb.Extent{Start: start.record(), End: start.record()})
		}
		return g, g.restore(record.GetExtent())
	}
	f.Fuzz(func(t *testing.T, key string, value []byte) {
		g, err := load(key, value)
		if err != nil {
			if !errors.Is(err, meta.ErrBadRecord) {
				t.Fatal(err)
			}
			return
		}
		// Later entries would take ordinals that cursors have acknowledged.
		if g.end.ordinal < g.start.ordinal {
			t.Fatalf("the segment runs from %+v to %+v", g.start, g.end)
		}
		again, err := load(key, g.closedRecord())
		if err != nil {
			t.Fatal(err)
		}
		if again.ledger = g.ledger; *again != *g {
			t.Fatalf("%+v comes back as %+v", g, again)
		}
	})
}
