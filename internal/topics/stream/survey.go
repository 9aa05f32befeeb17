package stream

import (
	"errors"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/topics/partition"
)

// Survey is First and Segments from the records alone. A segment that is Open
// has no known size until a load has recovered it.
func Survey(records partition.Records) (first int64, segments []Segment, _ error) {
	o, err := decodeOrigin(records)
	if err != nil {
		return 0, nil, err
	}
	listings, err := decodeListings(records.Under(string(partition.Segments)))
	for _, l := range listings {
		segment := Segment{Ledger: l.named, Holder: l.id, Open: true}
		if extent := l.record.GetExtent(); extent != nil {
			segment = Segment{
				Ledger: l.named, Holder: l.id, Entries: extent.GetEnd().GetOrdinal() - extent.GetStart().GetOrdinal(),
				Bytes: extent.GetBytes(), LastTime: time.UnixMilli(extent.GetEnd().GetBrokerTime()),
			}
		}
		segments = append(segments, segment)
	}
	return o.mark.ordinal, segments, err
}

// ErrOpen means that only a load can tell where a log ends.
var ErrOpen = errors.New("a ledger is still open")

// Origin returns the record of where a log starts, which may not exist.
func Origin(records partition.Records) meta.KV { return records.Get(originKey) }

// Ending is how far a closed log reaches.
type Ending struct {
	End, Bytes int64
	// Origin is that record for an empty log which follows this one, and so
	// repeats none of its ids, ordinals and indexes.
	Origin []byte
}

// EndingOf works from the records alone.
func EndingOf(records partition.Records) (ending Ending, _ error) {
	o, err := decodeOrigin(records)
	if err != nil {
		return Ending{}, err
	}
	listings, err := decodeListings(records.Under(string(partition.Segments)))
	if err != nil {
		return Ending{}, err
	}
	end, lastLedger := o.mark, o.ledger
	for _, l := range listings {
		extent := l.record.GetExtent()
		if extent == nil {
			return Ending{}, ErrOpen
		}
		end, lastLedger, ending.Bytes = markOf(extent.GetEnd()), l.named, ending.Bytes+extent.GetBytes()
	}
	ending.End, ending.Origin = end.ordinal, origin{mark: end, ledger: lastLedger}.encode()
	return ending, nil
}
