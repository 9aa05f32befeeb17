package stream

import "geminga/internal/storage/ledger"

// OffloadedBytes is the size of the segments that Offloaded lists.
func (s *Stream) OffloadedBytes() (bytes int64) {
	for _, g := range s.segments {
		if g.ledger.Offload().State >= ledger.Offloaded {
			bytes += g.bytes
		}
	}
	return bytes
}
