package gcpace

import "time"

const (
	tickInterval = time.Second
	// busyBytes, allocated in one tick, mean load. An idle server allocates a hundredth of that.
	busyBytes = 1 << 20

	// Garbage may reach the headroom, or the least percentage of what is live if that is more.
	busyHeadroom, leastBusyPercent = 64 << 20, 50
	restHeadroom, leastRestPercent = 8 << 20, 25
	usualPercent                   = 100
	// smallestHeap is the runtime's, which it also multiplies by the percentage.
	smallestHeap = 4 << 20

	// Rest begins after restTicks with no load. By settledTicks caches and pools have let
	// go of what they held, which is worth a second collection if the heap is cheap to mark.
	// Any other has its second at lateTicks, in place of the one that the runtime makes
	// after two minutes, which would keep some of the free memory.
	restTicks, settledTicks, lateTicks = 3, 30, 90
	cheapHeap                          = 256 << 20
)

// heap is what the runtime reports, in bytes.
type heap struct {
	allocated uint64 // Since the process began.
	live      uint64 // At the last collection, stacks included.
}

// pacer makes the decisions. Its zero value is at rest.
type pacer struct {
	busy  bool
	quiet int // Ticks since the last with load.
	// lastTick and lastRelease are what had been allocated by then.
	lastTick, lastRelease uint64
	releaseAgain          bool
}

// tick reports whether to collect now, and give free memory back to the system.
func (p *pacer) tick(h heap) (release bool) {
	if p.quiet++; h.allocated-p.lastTick >= busyBytes {
		p.busy, p.quiet = true, 0
	}
	p.lastTick = h.allocated
	switch p.quiet {
	case restTicks:
		p.busy = false
		// A periodic chore must not cost a large heap a collection each time.
		if release = h.allocated-p.lastRelease >= max(h.live/4, restHeadroom); release {
			p.lastRelease, p.releaseAgain = h.allocated, true
		}
	case settledTicks, lateTicks:
		if h.live <= cheapHeap || p.quiet == lateTicks {
			release, p.releaseAgain = p.releaseAgain, false
		}
	}
	return release
}

// percent returns what GOGC should be.
func (p *pacer) percent(h heap) int {
	live := max(h.live, smallestHeap)
	if p.busy || h.allocated-p.lastTick >= busyBytes { // A burst need not wait for the tick.
		return int(max(100*busyHeadroom/live, leastBusyPercent))
	}
	return int(min(max(100*restHeadroom/live, leastRestPercent), usualPercent))
}
