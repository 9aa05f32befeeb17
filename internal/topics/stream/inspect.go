package stream

import (
	"time"

	"geminga/internal/topics/partition"
)

// Outline is a log as its records have it. Unlike a load, it takes each at its word.
type Outline struct {
	First int64
	// Trimmed is the last ledger that trimming removed, as ids name it, or 0.
	Trimmed int64
	Spans   []Span
}

// Span is one segment. An open one has only its ledger.
type Span struct {
	// Ledger holds its entries, and Named is the one that their ids name.
	Ledger, Named int64
	Start, End    int64
	Open          bool
	LastTime      time.Time
}

// Inspect decodes a log's records.
func Inspect(records partition.Records) (Outline, error) {
	from, err := decodeOrigin(records)
	if err != nil {
		return Outline{}, err
	}
	o := Outline{First: from.mark.ordinal, Trimmed: from.ledger}
	listings, err := decodeListings(records.Under(string(partition.Segments)))
	for _, l := range listings {
		extent := l.record.GetExtent()
		o.Spans = append(o.Spans, Span{
			Ledger: l.id, Named: l.named, Open: extent == nil, Start: extent.GetStart().GetOrdinal(), End: extent.GetEnd().GetOrdinal(),
			LastTime: time.UnixMilli(extent.GetEnd().GetBrokerTime()),
		})
	}
	return o, err
}
