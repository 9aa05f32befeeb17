package agent

import (
	"context"
	"fmt"
	"sync"
	"time"

	"geminga/internal/front/admission"
)

const (
	// What one client may have on its way to owners, and received from them and not yet
	// opened. One message may be larger.
	maxSendingBytes, maxQueuedBytes = 2 << 20, 1 << 20
	// lightBytes of each share do not come from the budget, so that small messages never wait
	// for other clients. The limit on clients bounds them.
	lightBytes = 16 << 10
	// The limit on clients also bounds the first lightAttachments of each. A further
	// one has a goroutine here and its state at the owner, of about attachmentCost.
	lightAttachments, attachmentCost = 16, 8 << 10
)

var errHoarding = fmt.Errorf("%w: it kept memory for over %s while others waited for it", admission.ErrUnresponsive, admission.Grace)

// Budget is the memory for the messages of all of a broker's web clients. Each stage of
// a message's way has a quarter, so that none who waits for one holds up the next.
type Budget struct {
	arriving, sending, queued, opened *admission.Credit
	// attachments counts partitions, not bytes. It always has room for one widest consumer.
	attachments *admission.Credit
}

// NewBudget returns a budget of which nothing is taken.
func NewBudget(bytes int64) *Budget {
	quarter := func() *admission.Credit { return admission.NewCredit(bytes / 4) }
	return &Budget{quarter(), quarter(), quarter(), quarter(), admission.NewCredit(max(bytes/attachmentCost, maxInlets))}
}

// Arriving returns a client's share of the memory for its frames and request bodies, of
// which it holds one at a time.
func (b *Budget) Arriving(evict func(error)) *Share { return newShare(b.arriving, 0, evict) }

// Share is one client's part in one stage. A client that gives nothing back for
// a Grace, while others wait, is evicted.
type Share struct {
	pool  *admission.Credit
	limit int64 // 0 for a client that has one hold at a time.
	evict func(error)

	mu           sync.Mutex
	held, pooled int64
	progressed   bool          // Since the watch last looked.
	watch        *time.Timer   // Nil unless it may have some of the pool.
	freed        chan struct{} // Closed by the next release. Nil if nobody waits.
	closed       bool
}

func newShare(pool *admission.Credit, limit int64, evict func(error)) *Share {
	return &Share{pool: pool, limit: min(limit, pool.Size()/4), evict: evict}
}

// Hold is memory that has been taken. The zero value is none.
type Hold struct {
	share  *Share
	bytes  int64
	pooled bool
}

// Take waits for n bytes.
func (s *Share) Take(ctx context.Context, n int64) (Hold, error) {
	n = min(n, s.pool.Size())
	for ctx.Err() == nil {
		s.mu.Lock()
		light, fits := s.held+n <= lightBytes, s.held == 0 || s.limit == 0 || s.held+n <= s.limit
		if light || fits && s.pool.TryTake(n) {
			defer s.mu.Unlock()
			return s.grant(n, !light), nil
		}
		if fits && (n > lightBytes || s.limit == 0) {
			s.mu.Unlock()
			return s.await(ctx, n)
		}
		if s.freed == nil {
			s.freed = make(chan struct{})
		}
		freed := s.freed
		s.mu.Unlock()
		select {
		case <-freed:
		case <-ctx.Done():
		}
	}
	return Hold{}, context.Cause(ctx)
}

func (s *Share) await(ctx context.Context, n int64) (Hold, error) {
	if s.pool.Take(ctx, n) != nil {
		return Hold{}, context.Cause(ctx)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.grant(n, true), nil
}

// grant needs mu.
func (s *Share) grant(n int64, pooled bool) Hold {
	if s.held += n; pooled {
		s.pooled += n
	}
	if pooled && s.watch == nil {
		s.progressed, s.watch = false, time.AfterFunc(admission.Grace, s.look)
	}
	return Hold{s, n, pooled}
}

func (s *Share) look() {
	s.mu.Lock()
	hoards := s.pooled > 0 && !s.progressed && s.pool.Wanted()
	if s.progressed = false; s.pooled > 0 {
		s.watch.Reset(admission.Grace)
	} else {
		s.watch = nil
	}
	s.mu.Unlock()
	if hoards {
		s.evict(errHoarding)
	}
}

// Release gives the memory back. It may be called again.
func (h *Hold) Release() {
	s, n, pooled := h.share, h.bytes, h.pooled
	if *h = (Hold{}); s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	if s.held, s.progressed = s.held-n, true; pooled {
		s.pooled -= n
		s.pool.Release(n)
	}
	if s.freed != nil {
		close(s.freed)
		s.freed = nil
	}
}

// Close releases every hold. Nothing may be taken afterwards.
func (s *Share) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pool.Release(s.pooled)
	if s.closed, s.pooled = true, 0; s.watch != nil {
		s.watch.Stop()
	}
}
