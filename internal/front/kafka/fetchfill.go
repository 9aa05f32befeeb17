package kafka

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/time/rate"

	"geminga/internal/base/wire/kafkabatch"
	"geminga/internal/front/admission"
	"geminga/internal/topics/topic"
)

const (
	// maxFetchBytes caps a reply, whatever the client allows.
	maxFetchBytes = 16 << 20
	// ownFetchBytes, and a first batch of any size, need no credit. So no client ever waits for another's memory.
	ownFetchBytes = 256 << 10
	// parallelReads limits the partitions that one request reads from the bookies at once.
	parallelReads = 8
	// zstdFetchVersion is the first whose clients can read that codec.
	zstdFetchVersion = 10
)

// fetchShared is what the connections of a server have in common.
type fetchShared struct {
	// credit bounds the replies that are being read or sent.
	credit        *admission.Credit
	maxReplyBytes int
	short         atomic.Bool // Someone has found no credit, and it has not come back yet.

	conversions conversions
	skipped     [len(skipReasons)]atomic.Int64
	complaints  *rate.Limiter
}

func (s *fetchShared) init(server *Server) {
	size := server.opts.Limits.BufferSize()
	s.credit, s.maxReplyBytes = admission.NewCredit(size), int(min(max(size/4, ownFetchBytes), maxFetchBytes))
	s.complaints = rate.NewLimiter(rate.Every(10*time.Second), 10)
}

// FetchBytes returns the credit that replies to Fetch hold.
func (s *Server) FetchBytes() int64 { return s.fetches.credit.Taken() }

// takeFetchCredit never waits. If there is none, the server waits in the caller's
// place, which cuts off the clients that sit on theirs.
func (s *Server) takeFetchCredit(n int) (taken int) {
	shared := &s.fetches
	if n <= 0 || shared.credit.TryTake(int64(n)) {
		return max(n, 0)
	}
	if !shared.short.Swap(true) {
		s.running.Go(func() {
			defer shared.short.Store(false)
			if shared.credit.Take(s.ctx, int64(n)) == nil {
				shared.credit.Release(int64(n))
			}
		})
	}
	return 0
}

// fill gives the partitions their batches, and returns a reply that holds the credit for them.
func (f *fetch) fill() *encodedReply {
	var ready []*fetchPart
	wanted := 0
	for i := range f.parts {
		if p := &f.parts[i]; p.err == nil && p.waiting > 0 {
			ready, wanted = append(ready, p), wanted+p.mostExpected()
		}
	}
	slices.SortStableFunc(ready, func(a, b *fetchPart) int { return cmp.Compare(b.place.passedOver, a.place.passedOver) })
	credit := f.conn.server.fetches.credit
	taken := f.conn.server.takeFetchCredit(min(wanted, f.limit) - ownFetchBytes)
	f.limit = min(f.limit, ownFetchBytes+taken)
	for len(ready) > 0 && !f.full {
		n := f.readSome(ready)
		for _, p := range ready[:n] {
			f.take(p)
		}
		ready, f.full = ready[n:], f.full || f.size > 0 && f.size >= f.limit
	}
	for _, p := range ready {
		p.place.passedOver++
	}

	reply := &encodedReply{Response: (*kmsg.FetchResponse)(nil)}
	kept := min(taken, max(f.size-ownFetchBytes, 0))
	if taken > kept {
		credit.Release(int64(taken - kept))
	}
	if kept > 0 {
		reply.credit, reply.sent = credit, func() { credit.Release(int64(kept)) }
	}
	return reply
}

// mostExpected leaves room for an estimate that is too low, and for entries that grow.
func (p *fetchPart) mostExpected() int {
	return min(max(int(p.asked.PartitionMaxBytes), 0), 2*p.waiting*max(p.place.swell, 1)+ownFetchBytes/4)
}

// readSome reads pages for as many partitions as may fit, at least one, and returns how many.
func (f *fetch) readSome(ready []*fetchPart) (n int) {
	var reads sync.WaitGroup
	for room, cold := f.limit-f.size, 0; n < len(ready) && cold < parallelReads && (room > 0 || n == 0); n++ {
		p, place := ready[n], ready[n].place
		share := min(room, max(int(p.asked.PartitionMaxBytes), 0))
		if n+1 < len(ready) {
			share = min(share, p.mostExpected())
		}
		if place.nextOffset == p.asked.FetchOffset && place.nextSize > min(room, int(p.asked.PartitionMaxBytes)) && f.size+n > 0 {
			continue // It would be read for nothing, until it comes first.
		}
		var rest topic.PageRead
		p.page, rest, p.err = place.reader.Read(p.asked.FetchOffset, min(share/max(place.swell, 1), place.reader.Allowance()))
		if rest == nil {
			for _, piece := range p.page.Pieces {
				room -= len(piece.Entry)
			}
			continue
		}
		room, cold = room-share, cold+1
		reads.Go(func() { f.finishRead(p, rest) })
	}
	reads.Wait()
	return n
}

func (f *fetch) finishRead(p *fetchPart, rest topic.PageRead) {
	began := time.Now()
	ctx, cancel := f.request.bounded()
	defer cancel()
	if p.page, p.err = f.readBriefly(ctx, p.place, rest); p.err == nil || errors.Is(p.err, topic.ErrOutOfRange) ||
		errors.Is(p.err, topic.ErrTrimming) || errors.Is(p.err, topic.ErrClosed) {
		return
	}
	if cause := context.Cause(f.request.ctx); cause != nil {
		p.err = notServed(cause)
		return
	}
	if p.fail(began); f.conn.server.fetches.complaints.Allow() {
		f.conn.log.Error("a Kafka consumer is stuck on an entry that cannot be read",
			"topic", p.place.reader.Topic().Name().String(), "offset", p.asked.FetchOffset, "cause", p.err)
	}
}

// take moves a partition's page into the reply, as far as it fits. The reply's first batch always does.
func (f *fetch) take(p *fetchPart) {
	page, place, first := p.page, p.place, f.size == 0
	if p.page = (topic.Page{}); page.End > 0 {
		p.bounds = page.IndexBounds
	}
	offset, stored, crowded := p.asked.FetchOffset, 0, false
	p.batches = slices.Grow(p.batches, len(page.Pieces))
	for _, piece := range page.Pieces {
		batch, obstacle := f.conn.server.fetches.batchOf(piece, offset, page.Shared)
		if batch.Codec() == kafkabatch.Zstd && f.request.version < zstdFetchVersion {
			if p.size == 0 {
				p.err = kerr.UnsupportedCompressionType
			}
			break
		}
		crowded = f.size > 0 && f.size+len(batch) > f.limit
		if crowded || f.size > 0 && p.size+len(batch) > int(p.asked.PartitionMaxBytes) {
			place.nextOffset, place.nextSize = offset, len(batch)
			break
		}
		if !place.reader.Take(piece) {
			break
		}
		if batch.LeaderEpoch() > p.epoch { // Clients would take their metadata for stale.
			batch = slices.Clone(batch)
			batch.SetLeaderEpoch(p.epoch)
		}
		// librdkafka takes a reply with no record for one whose record did not fit, unless it
		// has a control batch. Other clients fail on a control batch that is empty.
		if batch.Count() == 0 && f.conn.usesLibrdkafka() {
			batch = batch.AsControl()
		}
		if obstacle != nil || piece.Lost > 0 {
			f.noteSkipped(p, offset, piece, obstacle)
		}
		p.batches, p.size, f.size = append(p.batches, batch), p.size+len(batch), f.size+len(batch)
		offset, stored = piece.End, stored+len(piece.Entry)
	}
	if stored > 0 {
		place.swell = p.size / stored
	}
	// One that came last may have been read short, and so counts as crowded out too.
	short := offset < p.bounds.End && f.limit-f.size < int(p.asked.PartitionMaxBytes)-p.size
	if f.full = f.full || crowded; p.size > 0 && (first || !short) {
		place.passedOver = 0
	} else {
		place.passedOver++
	}
}
