package stream

import (
	"context"
	"sort"

	"geminga/internal/storage/ledger"
)

// Offloaded returns the Holder of each segment that the stream knows to have an object.
// It may not have learnt of those that were offloaded since its load.
func (s *Stream) Offloaded() (holders []int64) {
	for _, g := range s.segments {
		if g.ledger.Offload().State >= ledger.Offloaded {
			holders = append(holders, g.ledger.ID())
		}
	}
	return holders
}

// TieredEnd returns the index that follows the segments which have reached a state, or 0 if
// none has. It reads a few ledgers' records, and counts on the oldest being offloaded first.
func (v *View) TieredEnd(ctx context.Context, state ledger.OffloadState) (index int64, err error) {
	n := sort.Search(len(v.segments), func(i int) bool {
		l := v.segments[i].ledger
		if err == nil && l.Closed() && l.Offload().State < state {
			err = l.Refresh(ctx)
		}
		return l.Offload().State < state
	})
	if n == 0 || err != nil {
		return 0, err
	}
	return v.segments[n-1].end.index, nil
}
