package stream

import (
	"errors"
	"fmt"

	"geminga/internal/base/meta"
	"geminga/internal/topics/partition"
)

// Piece is a segment as far as it is confirmed.
type Piece struct {
	// Ledger holds its entries.
	Ledger int64 `json:"ledger"`
	// Record is what its record would be if it were closed there.
	Record []byte `json:"record"`
	Epoch  int32  `json:"epoch"`
	// Start and End are ordinals.
	Start int64 `json:"start"`
	End   int64 `json:"end"`
	Bytes int64 `json:"bytes"`
}

// Recorded is the part of a log that its records describe in full.
type Recorded struct {
	Pieces []Piece
	// End is the ordinal that follows them.
	End int64
	// Open says that further ledgers are listed.
	Open bool
}

// RecordedIn decodes a log's records, and checks that its segments join.
func RecordedIn(records partition.Records) (Recorded, error) {
	o, originErr := decodeOrigin(records)
	listings, err := decodeListings(records.Under(string(partition.Segments)))
	if err = errors.Join(originErr, err); err != nil {
		return Recorded{}, err
	}
	log := Recorded{End: o.mark.ordinal}
	for _, l := range listings {
		extent := l.record.GetExtent()
		if extent == nil {
			log.Open = true
			continue
		}
		start, end := extent.GetStart().GetOrdinal(), extent.GetEnd().GetOrdinal()
		if start != log.End || end < start {
			return Recorded{}, fmt.Errorf("%w: ledger %d has entries %d to %d of the partition, but the ledgers before it end at %d",
				meta.ErrBadRecord, l.id, start, end, log.End)
		}
		log.Pieces, log.End = append(log.Pieces, Piece{l.id, meta.Encode(l.record), l.record.GetEpoch(), start, end, extent.GetBytes()}), end
	}
	return log, nil
}

// PiecesFrom returns the log from the start of a segment up to End. It reports false
// if that segment has been trimmed.
func (s *Stream) PiecesFrom(ordinal int64) (pieces []Piece, ok bool) {
	for _, segments := range [][]*segment{s.trimmed, s.segments} { // The first are still listed, and may stay so.
		for _, g := range segments {
			if g.start.ordinal >= ordinal && g.entries() > 0 {
				pieces = append(pieces, Piece{g.ledger.ID(), g.closedRecord(), g.epoch, g.start.ordinal, g.end.ordinal, g.bytes})
			}
		}
	}
	if len(pieces) == 0 {
		return nil, ordinal == s.End()
	}
	return pieces, pieces[0].Start == ordinal
}
