// Package loop runs the events of one state machine, one at a time.
//
// Invariants:
//   - Events run in the order posted, never two at once, and each sees the
//     effects of the last.
//   - Posting never blocks and is never refused, so full queues cannot
//     deadlock. The mailbox is bounded by its posters: each takes credit at
//     admission, or has a bounded number of operations outstanding.
//   - An idle loop has no goroutine.
//
// An event must not block. It starts I/O, which comes back as another event.
package loop

import (
	"runtime"
	"sync"
)

// maxGatherPause is the most calls of Gather that pass between attempts that find nobody.
const maxGatherPause = 255

// Loop is a mailbox and the right to drain it. The zero value is ready.
type Loop struct {
	// EndOfTurn, if set before the first event, runs after each batch of
	// events, so that one write or dispatch pass can serve them all.
	EndOfTurn func()

	mu      sync.Mutex
	mailbox []func()
	running bool
	gathers uint64 // Calls of Gather.

	// These belong to whoever is running.
	spare []func()
	// After a yield that gathers nothing, pause grows, and so many chances are skipped.
	pause, skipped int
}

// Post queues an event to run on another goroutine.
func (l *Loop) Post(event func()) {
	if l.enqueue(event) {
		go l.drain()
	}
}

// Run queues an event and, if the loop was idle, takes one turn on the calling
// goroutine, which saves a wake-up. The caller must hold no lock, and must not
// assume that the event has run when Run returns.
func (l *Loop) Run(event func()) {
	if l.enqueue(event) && l.turn() {
		go l.drain()
	}
}

// Caller is one source of calls to a loop's Gather. The zero value is ready.
type Caller struct {
	last uint64 // The number of its last call. The loop's mutex guards it.
}

// Gather is Run for an event that many goroutines bring, and whose turn costs more than
// the event. It may first yield to those that are ready to run, so that one turn serves
// them all. It waits for no timer, and a caller that has the loop to itself never yields.
func (l *Loop) Gather(caller *Caller, event func()) {
	l.mu.Lock()
	alone := caller.last == l.gathers
	l.gathers++
	caller.last = l.gathers
	l.mailbox = append(l.mailbox, event)
	idle := !l.running
	l.running = true
	l.mu.Unlock()
	if !idle {
		return
	}
	if !alone {
		l.yield()
	}
	if l.turn() {
		go l.drain()
	}
}

// yield backs off while it gathers nothing, since it may wake a thread.
func (l *Loop) yield() {
	if l.skipped < l.pause {
		l.skipped++
		return
	}
	runtime.Gosched()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.skipped = 0; len(l.mailbox) > 1 {
		l.pause = 0
	} else {
		l.pause = min(2*l.pause+1, maxGatherPause)
	}
}

// enqueue reports whether the caller has won the right to take turns.
func (l *Loop) enqueue(event func()) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.mailbox = append(l.mailbox, event)
	idle := !l.running
	l.running = true
	return idle
}

func (l *Loop) drain() {
	for more := true; more; {
		more = l.turn()
	}
}

// turn runs what is in the mailbox. It gives up the right to take turns
// unless more has arrived, which it reports.
func (l *Loop) turn() (more bool) {
	l.mu.Lock()
	events := l.mailbox
	l.mailbox = l.spare
	l.mu.Unlock()

	for _, event := range events {
		event()
	}
	if l.EndOfTurn != nil {
		l.EndOfTurn()
	}
	clear(events)
	l.spare = events[:0]

	l.mu.Lock()
	defer l.mu.Unlock()
	l.running = len(l.mailbox) > 0
	return l.running
}
