package journal

import (
	"sync"
	"sync/atomic"
	"time"
)

// This file spaces out the batches of a journal that is under sustained load,
// so that each sync, and each wake-up that follows it, serves more entries.
//
// A pause pays only while work keeps arriving. Senders who are all waiting for
// the journal gain nothing by it, and nor does a trickle. So a pause needs a high
// rate, and is then judged by what it gathered: those in vain become rare.
//
// Invariants:
//   - A pause follows a batch, and ends one interval after that batch began. So
//     work that finds the journal at rest never waits.
//   - A sender that has one entry at a time never causes a pause.

const (
	// minGathered is the fewest entries in an interval that are worth a pause, and
	// rateWindow the number of intervals over which that rate is measured.
	minGathered, rateWindow = 8, 4
	// maxBackoff bounds the batches that follow a vain pause without another.
	maxBackoff = 1024
	// fullBytes is the size from which a batch costs by the byte, not by the call.
	fullBytes = 256 << 10
)

// pacer paces the journal's goroutine. Any other may call arrived.
// The zero value never pauses.
type pacer struct {
	// interval is the time from one batch to the next while they are paced.
	interval time.Duration

	// These belong to the journal's goroutine. counted is the entries since
	// countedFrom, and busy says that the last window had enough.
	counted            int
	countedFrom, began time.Time
	busy, due          bool
	// backoff is what skip was set to by the last vain pause.
	skip, backoff int

	pausing atomic.Bool
	// mu guards the rest, which describes the arrivals during a pause.
	mu          sync.Mutex
	entries     int
	first, last time.Time
}

// arrived notes a record that has just been queued.
func (p *pacer) arrived(entries int) {
	if !p.pausing.Load() {
		return
	}
	now := time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.entries == 0 {
		p.first = now
	}
	p.entries, p.last = p.entries+entries, now
}

// begin precedes a batch.
func (p *pacer) begin(entries, bytes int) {
	if p.interval <= 0 {
		return
	}
	p.began = time.Now()
	p.counted += entries
	if intervals := p.began.Sub(p.countedFrom) / p.interval; intervals >= rateWindow {
		p.busy = int64(p.counted/minGathered) >= int64(intervals)
		p.counted, p.countedFrom = 0, p.began
	}
	p.due = p.busy && entries > 1 && bytes < fullBytes && p.skip == 0
	p.skip = max(p.skip-1, 0)
}

// end follows a batch, and pauses if that is likely to pay.
func (p *pacer) end() {
	if !p.due {
		return
	}
	p.due = false
	switch pause := p.interval - time.Since(p.began); {
	case pause <= 0:
	case p.gather(pause):
		p.backoff /= 4
	default:
		p.backoff = min(2*p.backoff+1, maxBackoff)
		p.skip = p.backoff
	}
}

// gather pauses, and reports whether enough came, and not just in one burst.
func (p *pacer) gather(pause time.Duration) bool {
	p.mu.Lock()
	p.entries = 0
	p.mu.Unlock()
	p.pausing.Store(true)
	time.Sleep(pause)
	p.pausing.Store(false)

	p.mu.Lock()
	defer p.mu.Unlock()
	return p.entries >= minGathered && p.last.Sub(p.first) >= pause/2
}
