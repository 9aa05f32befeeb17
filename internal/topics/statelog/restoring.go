package statelog

import (
	"geminga/internal/base/meta"
	"geminga/internal/topics/statelog/statepb"
)

// Replay returns what a state ledger with these entries holds.
func Replay(entries [][]byte) (Contents, error) {
	r := replay{saved: map[Key]Saved{}}
	for _, payload := range entries {
		if err := r.batch(meta.KV{Key: "the saved state", Value: payload}); err != nil {
			return Contents{}, err
		}
	}
	return Contents{saved: r.saved}, nil
}

// Foldable reports whether the entries of a state ledger can do without one, and if so
// under which of a partition's names the only one goes.
func Foldable(entries [][]byte) (record string, ok bool) {
	return foldedKey, len(entries) == 1 && len(entries[0]) <= maxFoldedBytes
}

// ArrivedListing returns the record that lists a state ledger which a restore has written.
func ArrivedListing(epoch int32) []byte { return meta.Encode(&statepb.Listing{Epoch: epoch}) }
