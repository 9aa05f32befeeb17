package offload

import (
	"slices"
	"time"

	"geminga/internal/topics/policy"
	"geminga/internal/topics/stream"
	"geminga/internal/topics/topic"
)

// due returns the ledgers that the thresholds call for, oldest first. As in Pulsar, one is
// due if it and all that follow it, the open one too, exceed the size, or if it has the age.
func due(s topic.Shelving, p policy.Offload, now time.Time) (holders []int64) {
	var bytes, entriesAfter int64
	for _, g := range slices.Backward(s.Segments) {
		bytes += g.Bytes
		over := p.Bytes >= 0 && bytes > p.Bytes || p.Age >= 0 && now.Sub(g.LastTime) >= p.Age
		if over && offloadable(g) && entriesAfter >= s.Replayed {
			holders = append(holders, g.Holder)
		}
		entriesAfter += g.Entries
	}
	slices.Reverse(holders)
	return holders
}

// before returns the ledgers whose messages have ids below a ledger's, and the first that stays.
func before(segments []stream.Segment, limit int64) (holders []int64, firstKept int64) {
	for _, g := range segments {
		if g.Ledger >= limit || g.Open {
			return holders, g.Ledger
		}
		if firstKept = g.Ledger + 1; offloadable(g) {
			holders = append(holders, g.Holder)
		}
	}
	return holders, firstKept
}

func offloadable(g stream.Segment) bool { return !g.Open && g.Entries > 0 }

const firstPause, longestPause = time.Second, 5 * time.Minute

// backoff spaces the tries of something that fails.
type backoff struct {
	pause time.Duration
	until time.Time
}

func (b *backoff) fail(now time.Time) {
	b.pause = min(max(2*b.pause, firstPause), longestPause)
	b.until = now.Add(b.pause)
}
