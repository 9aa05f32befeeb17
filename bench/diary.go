package main

import (
	"slices"
	"sync"
	"time"
)

// A diary is what became of one partition's messages, which are numbered from 0.
// It is safe for concurrent use.
type diary struct {
	mu                   sync.Mutex
	sent, failed         int
	receipts, deliveries arrivals
}

// arrivals are numbered messages in the order that they came.
type arrivals struct {
	times   []time.Time
	numbers []int
}

func (a *arrivals) add(number int) {
	a.times, a.numbers = append(a.times, time.Now()), append(a.numbers, number)
}

// reached reports whether the latest arrival has at least that number.
func (a *arrivals) reached(number int) bool {
	return len(a.numbers) > 0 && a.numbers[len(a.numbers)-1] >= number
}

// longestGap counts in full every gap that overlaps a stretch. One that has no
// end lasts until the stretch does.
func (a *arrivals) longestGap(s stretch) (longest time.Duration) {
	first, _ := slices.BinarySearchFunc(a.times, s.from, time.Time.Compare)
	last := s.from
	if first > 0 {
		last = a.times[first-1]
	}
	for _, at := range a.times[first:] {
		if longest, last = max(longest, at.Sub(last)), at; !at.Before(s.to) {
			return longest
		}
	}
	return max(longest, s.to.Sub(last))
}

// A stretch is the time around one event, or as long a time with none.
type stretch struct{ from, to time.Time }

// next returns the number of a message that is about to be sent.
func (d *diary) next() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.sent++
	return d.sent - 1
}

func (d *diary) answered(number int, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err != nil {
		d.failed++
	} else {
		d.receipts.add(number)
	}
}

func (d *diary) delivered(number int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.deliveries.add(number)
}

// flowsAgain returns a test of whether a message that is sent from now on has
// been both confirmed and delivered.
func (d *diary) flowsAgain() func() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	number := d.sent
	return func() bool {
		d.mu.Lock()
		defer d.mu.Unlock()
		return d.receipts.reached(number) && d.deliveries.reached(number)
	}
}

// drained reports whether every send is answered, and the last confirmed one delivered.
func (d *diary) drained() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	confirmed := d.receipts.numbers
	return len(confirmed)+d.failed == d.sent && (len(confirmed) == 0 || d.deliveries.reached(confirmed[len(confirmed)-1]))
}

func (d *diary) longestGaps(s stretch) (receipts, deliveries time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.receipts.longestGap(s), d.deliveries.longestGap(s)
}

// A tally counts sends by what became of them.
type tally struct {
	Sent   int `json:"sent"`
	Failed int `json:"failed"`
	// Lost were confirmed, and are not in the log or never reached the consumer.
	Lost int `json:"lost"`
	// Doubled counts the copies in the log beyond each message's first.
	Doubled int `json:"doubled"`
	// Reordered have their first copy behind that of a later message.
	Reordered int `json:"reordered"`
}

func (t tally) flawless() bool { return t == tally{Sent: t.Sent} }

// addTo compares the diary with the numbers in the partition's log.
func (d *diary) addTo(t *tally, log []int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	t.Sent, t.Failed = t.Sent+d.sent, t.Failed+d.failed
	stored, delivered, highest := map[int]bool{}, map[int]bool{}, -1
	for _, number := range log {
		if stored[number] {
			t.Doubled++
		} else if number < highest {
			t.Reordered++
		}
		stored[number], highest = true, max(highest, number)
	}
	for _, number := range d.deliveries.numbers {
		delivered[number] = true
	}
	for _, number := range d.receipts.numbers {
		if !stored[number] || !delivered[number] {
			t.Lost++
		}
	}
}
