package pulsar

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"geminga/internal/front/admission"
)

const (
	// tightQueuedMessages stands in for maxQueuedMessages once a quarter of the
	// bound is taken, so that many more stalled connections fit in the rest.
	tightQueuedMessages = 32 << 10
	// outgoingPoll is how often consumers that wait for the bound are offered room.
	// To wake them at each write would have most of them read entries in vain.
	outgoingPoll = 10 * time.Millisecond
)

// outgoing bounds the messages that all outboxes hold, whether queued or in a write.
// Each topic that is dispatching may pass the bound by one entry. Nil means no bound.
type outgoing struct {
	server *Server
	ctx    context.Context // Ends when the server closes.
	limit  int64
	held   atomic.Int64

	mu      sync.Mutex
	waiting map[*consumer]struct{} // Nil unless relieve is running.
}

func newOutgoing(ctx context.Context, s *Server) *outgoing {
	if s.opts.OutgoingBytes == 0 {
		return nil
	}
	return &outgoing{server: s, ctx: ctx, limit: s.opts.OutgoingBytes}
}

// outgoingShare is one outbox's part in the bound. Both of its counts only grow.
type outgoingShare struct {
	of              *outgoing
	taken, returned atomic.Int64
}

// take counts a message until its frames are discharged.
func (s *outgoingShare) take(q *frames, size int64) {
	if s.of != nil {
		q.share, q.charged = s, q.charged+size
		s.taken.Add(size)
		s.of.held.Add(size)
	}
}

// discharge is for frames that are written or discarded. They may be nil.
func (q *frames) discharge() {
	if q != nil && q.share != nil {
		q.share.returned.Add(q.charged)
		q.share.of.held.Add(-q.charged)
		q.share, q.charged = nil, 0
	}
}

// allowance returns how much the consumer's connection may have queued. If that
// is nothing, the consumer is woken once it may have more.
func (g *outgoing) allowance(s *consumer) int64 {
	if g == nil {
		return maxQueuedMessages
	}
	switch held := g.held.Load(); {
	case held < g.limit/4:
		return maxQueuedMessages
	case held < g.limit:
		return tightQueuedMessages
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.waiting == nil {
		g.waiting = map[*consumer]struct{}{}
		go func() {
			for g.relieve() {
				continue
			}
		}()
	}
	g.waiting[s] = struct{}{}
	return 0
}

// relieve wakes waiting consumers for one Grace, as there is room. If memory is still
// short, it then closes the connections that have finished no write in all that time.
// It reports whether anyone is left waiting.
func (g *outgoing) relieve() (again bool) {
	holders := g.holders()
	ticker := time.NewTicker(outgoingPoll)
	defer ticker.Stop()
	for range admission.Grace / outgoingPoll {
		select {
		case <-ticker.C:
			g.wakeIfRoom()
		case <-g.ctx.Done():
			return false
		}
	}
	if g.held.Load() >= g.limit/2 {
		for c, returned := range holders {
			if c.out.share.returned.Load() == returned {
				c.cancel(fmt.Errorf("%w: it took over %s to read its messages while others waited for the memory", errUnresponsive, admission.Grace))
				go c.close(nil) // With TLS, that may wait.
			}
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.waiting) == 0 {
		g.waiting = nil
	}
	return g.waiting != nil
}

// holders returns the connections that hold messages, and what each has returned so far.
func (g *outgoing) holders() map[*conn]int64 {
	holders := map[*conn]int64{}
	g.server.mu.Lock()
	defer g.server.mu.Unlock()
	for c := range g.server.conns {
		// In this order, whatever it returns in between is not mistaken for held.
		if taken, returned := c.out.share.taken.Load(), c.out.share.returned.Load(); taken > returned {
			holders[c] = returned
		}
	}
	return holders
}

func (g *outgoing) wakeIfRoom() {
	if g.held.Load() >= g.limit {
		return
	}
	g.mu.Lock()
	woken := slices.Collect(maps.Keys(g.waiting))
	clear(g.waiting)
	g.mu.Unlock()
	if len(woken) > 0 {
		wakeAll(woken)
	}
}
