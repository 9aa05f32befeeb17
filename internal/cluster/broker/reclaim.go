package broker

import (
	"time"

	"geminga/internal/base/sleep"
)

const (
	reclaimInterval = 5 * time.Second
	// shortageAge is how long bookies count as full after they last said so. It
	// outlasts the pause between a client's attempts.
	shortageAge = 2 * time.Minute
)

// noteFull is called by a topic that finds the bookies full. It never blocks.
func (b *Broker) noteFull() {
	select {
	case b.full <- struct{}{}:
	default:
	}
}

// reclaim has every topic give up what it can while the bookies are full. The
// one that holds the space need not be the one that was refused.
func (b *Broker) reclaim() {
	for until := time.Now(); ; {
		if !time.Now().Before(until) {
			if wait(b.ctx, b.full) != nil {
				return
			}
			until = time.Now().Add(shortageAge)
		}
		for _, t := range b.Loaded() {
			t.Reclaim()
		}
		if !sleep.For(b.ctx, reclaimInterval) {
			return
		}
		select {
		case <-b.full:
			until = time.Now().Add(shortageAge)
		default:
		}
	}
}
