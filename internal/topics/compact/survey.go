package compact

import (
	"geminga/internal/base/meta"
	"geminga/internal/topics/compact/compactpb"
	"geminga/internal/topics/partition"
)

// Extent is how far compaction has come. It is zero with no compacted ledger.
type Extent struct {
	Exists             bool
	Horizon, Survivors int64
}

// Extent describes the log.
func (l *Log) Extent() Extent { return Extent{l.Exists(), l.Horizon(), l.Stored()} }

// Survey is Log.Extent from the records alone.
func Survey(records partition.Records) (extent Extent, _ error) {
	for _, kv := range records.Under(string(partition.Compacted)) {
		var listing compactpb.Listing
		if err := meta.Decode(kv, &listing); err != nil {
			return Extent{}, err
		}
		if listing.GetComplete() {
			extent = Extent{true, listing.GetHorizon(), listing.GetSurvivors()}
		}
	}
	return extent, nil
}
