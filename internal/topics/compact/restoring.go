package compact

import (
	"fmt"

	"geminga/internal/base/meta"
	"geminga/internal/topics/compact/compactpb"
	"geminga/internal/topics/stream"
)

// maxArrivingIndex bounds the index that is held while a ledger is checked. One of a
// hundred million scattered survivors is smaller.
const maxArrivingIndex = 512 << 20

// Arrival is a compacted ledger that comes from a backup. It checks the entries against the record.
type Arrival struct {
	listing compactpb.Listing
	index   []byte
	pieces  int64
}

// Arriving reads the record that a backup has for a compacted ledger.
func Arriving(record []byte) (*Arrival, error) {
	a := &Arrival{}
	if err := meta.Decode(meta.KV{Key: "the compacted ledger's listing", Value: record}, &a.listing); err != nil {
		return nil, err
	}
	if !a.listing.GetComplete() || a.listing.GetSurvivors() < 0 || a.listing.GetHorizon() < a.listing.GetSurvivors() {
		return nil, fmt.Errorf("%w: the compacted ledger is unfinished, or its listing impossible", meta.ErrBadRecord)
	}
	return a, nil
}

// Placeholder returns the record that lists its new ledger until that is whole.
func (a *Arrival) Placeholder() []byte { return meta.Encode(&compactpb.Listing{}) }

// Add checks the next entry that is not lost.
func (a *Arrival) Add(id int64, payload []byte) error {
	if id < a.listing.GetSurvivors() {
		_, err := decodeSurvivor(payload)
		return err
	}
	if len(a.index)+len(payload) > maxArrivingIndex {
		return fmt.Errorf("%w: the index is over %d MiB", meta.ErrBadRecord, maxArrivingIndex>>20)
	}
	a.index, a.pieces = append(a.index, payload...), a.pieces+1
	return nil
}

// Check says whether a load would take a ledger of so many entries, with those that were
// added. It returns the highest ledger that the survivors' ids name.
func (a *Arrival) Check(entries int64) (lastLedger int64, _ error) {
	if a.pieces < entries-a.listing.GetSurvivors() {
		return 0, nil // Some of the index is lost, so the load drops the ledger.
	}
	log, err := decodeIndex(a.index, &a.listing)
	if err != nil || len(log.sources) == 0 {
		return 0, err
	}
	if lastLedger = log.sources[len(log.sources)-1].GetLedger(); lastLedger > stream.MaxRestoredLedger {
		return 0, fmt.Errorf("%w: the index names ledger %d", meta.ErrBadRecord, lastLedger)
	}
	return lastLedger, nil
}
