package web

import (
	"context"
	"math"
	"sync"
	"time"

	"geminga/internal/base/sleep"
	"geminga/internal/front/agent"
)

const (
	// maxUnanswered bounds the messages that a socket has neither acknowledged nor refused.
	maxUnanswered = 1000
	// maxRefused bounds those that wait to be redelivered. Delivery stops at either.
	maxRefused = 5000
	// redeliveryGrain gathers the messages that fall due together into one request.
	redeliveryGrain = 20 * time.Millisecond
)

// window decides when a socket may have another message, and when one is to come again.
type window struct {
	size                  int
	pull                  bool
	ackTimeout, nackDelay time.Duration // With an ackTimeout of 0 there is none.
	// Each holds a token if its waiter has to look again.
	widened, rescheduled chan struct{}

	mu                  sync.Mutex
	permits             int
	unanswered, refused map[string]outstanding // By the id that the client got.
}

type outstanding struct {
	ref agent.Ref
	due time.Time // When it is to be redelivered, if ever.
}

func newWindow(size int) *window {
	return &window{
		size: min(max(size, 1), maxUnanswered), widened: make(chan struct{}, 1), rescheduled: make(chan struct{}, 1),
		unanswered: map[string]outstanding{}, refused: map[string]outstanding{},
	}
}

func signal(waiter chan struct{}) {
	select {
	case waiter <- struct{}{}:
	default:
	}
}

// awaitRoom returns how many messages may be delivered, or 0 once ctx has ended.
func (w *window) awaitRoom(ctx context.Context) int {
	for ctx.Err() == nil {
		w.mu.Lock()
		room := min(w.size-len(w.unanswered), maxRefused-len(w.refused))
		if w.pull {
			room = min(room, w.permits)
		}
		w.mu.Unlock()
		if room > 0 {
			return room
		}
		select {
		case <-w.widened:
		case <-ctx.Done():
		}
	}
	return 0
}

// permit allows more messages in pull mode, up to a total.
func (w *window) permit(messages, most int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.permits = min(w.permits+min(messages, math.MaxInt32), most)
	signal(w.widened)
}

// spend takes a permit for a message that needs no answer.
func (w *window) spend() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.permits = max(w.permits-1, 0)
}

// track comes before the message is written, since its answer may come at once.
func (w *window) track(id string, ref agent.Ref) {
	w.spend()
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.refused, id)
	o := outstanding{ref: ref}
	if w.ackTimeout > 0 {
		o.due = time.Now().Add(w.ackTimeout)
		signal(w.rescheduled)
	}
	w.unanswered[id] = o
}

// settle forgets a message, and reports whether it was known.
func (w *window) settle(id string) (agent.Ref, bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	o, known := w.unanswered[id]
	if !known {
		o, known = w.refused[id]
	}
	delete(w.unanswered, id)
	delete(w.refused, id)
	signal(w.widened)
	return o.ref, known
}

// refuse has a message redelivered after the delay, and reports whether it was unanswered.
func (w *window) refuse(id string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	o, known := w.unanswered[id]
	if known {
		delete(w.unanswered, id)
		w.refused[id] = outstanding{o.ref, time.Now().Add(w.nackDelay)}
		signal(w.widened)
		signal(w.rescheduled)
	}
	return known
}

// redeliver passes on the messages that fall due, until ctx ends.
func (w *window) redeliver(ctx context.Context, again func(context.Context, []agent.Ref)) {
	for {
		due, next := w.takeDue(time.Now())
		if len(due) > 0 {
			again(ctx, due)
			signal(w.widened)
		}
		var alarm <-chan time.Time
		if !next.IsZero() {
			alarm = time.After(time.Until(next))
		}
		select {
		case <-alarm:
		case <-w.rescheduled:
		case <-ctx.Done():
		}
		if !sleep.For(ctx, redeliveryGrain) {
			return
		}
	}
}

// takeDue also returns when the next is due, if any is.
func (w *window) takeDue(now time.Time) (due []agent.Ref, next time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, messages := range []map[string]outstanding{w.unanswered, w.refused} {
		for id, o := range messages {
			switch {
			case o.due.IsZero():
			case !o.due.After(now):
				due = append(due, o.ref)
				delete(messages, id)
			case next.IsZero() || o.due.Before(next):
				next = o.due
			}
		}
	}
	return due, next
}
