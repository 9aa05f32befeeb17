package ledger

import (
	"context"
	"errors"
	"sync"
	"time"

	"geminga/internal/base/wire/bookiewire"
)

// stallMemory is how long a bookie that let a call time out is not waited for.
const stallMemory = 5 * time.Minute

// question is a call that background work makes of each bookie of an ensemble.
type question func(context.Context, bookiewire.Bookie) reply

// poll asks a whole ensemble at once, and returns the replies by position. A
// bookie whose disk hangs keeps its connections and its lease, so it is waited
// for once, and not for each of its ledgers.
func (c *Client) poll(ctx context.Context, ensemble []bookiewire.BookieID, q question) []reply {
	limited, cancel := context.WithTimeout(ctx, c.opts.BookieTimeout)
	defer cancel()
	all := make([]reply, len(ensemble))
	var awaited positions
	for position, id := range ensemble {
		all[position].err = context.DeadlineExceeded
		if stalled, retry := c.stalls.check(id); !stalled {
			awaited.add(position)
		} else if retry {
			go c.retryStalled(id, q)
		}
	}
	replies := ask(ensemble, awaited, func(id bookiewire.BookieID) reply { return c.put(limited, id, q) })
	for range awaited.count() {
		select {
		case got := <-replies:
			all[got.position] = got
		case <-limited.Done(): // A bookie in this process may be stuck in a system call.
		}
	}
	for position, got := range all {
		if awaited.has(position) && ctx.Err() == nil && errors.Is(got.err, context.DeadlineExceeded) {
			c.stalls.timedOut(ensemble[position])
		}
	}
	return all
}

func (c *Client) put(ctx context.Context, id bookiewire.BookieID, q question) reply {
	bookie, err := c.bookies.Bookie(id)
	if err != nil {
		return reply{err: err}
	}
	return q(ctx, bookie)
}

func (c *Client) retryStalled(id bookiewire.BookieID, q question) {
	ctx, cancel := context.WithTimeout(c.ctx, c.opts.BookieTimeout)
	defer cancel()
	c.stalls.retried(id, !errors.Is(c.put(ctx, id, q).err, context.DeadlineExceeded))
}

// stalls holds the bookies that have lately let a call time out.
type stalls struct {
	mu      sync.Mutex
	bookies map[bookiewire.BookieID]stall
}

type stall struct {
	since time.Time
	// retrying means that a call is under way, for which nobody waits.
	retrying bool
}

// check reports whether a bookie is stalled, and whether it falls to the caller
// to try it again and call retried.
func (s *stalls) check(id bookiewire.BookieID) (stalled, retry bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	known, ok := s.bookies[id]
	if !ok || !known.retrying && time.Since(known.since) >= stallMemory {
		delete(s.bookies, id)
		return false, false
	}
	s.bookies[id] = stall{since: known.since, retrying: true}
	return true, !known.retrying
}

func (s *stalls) timedOut(id bookiewire.BookieID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.bookies[id] = stall{since: time.Now(), retrying: s.bookies[id].retrying}
}

func (s *stalls) retried(id bookiewire.BookieID, answered bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if answered {
		delete(s.bookies, id)
	} else {
		s.bookies[id] = stall{since: time.Now()}
	}
}
