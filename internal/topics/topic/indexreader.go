package topic

import (
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"geminga/internal/topics/stream"
	"geminga/internal/topics/throttle"
)

// indexReaderAge is how long a reader that does not look counts as a client.
const indexReaderAge = time.Minute

// indexReaders is the topic's part in serving those who read by index.
type indexReaders struct {
	// shown lets them wait for entries without an event on the loop. It is kept up only while there are any.
	shown atomic.Pointer[shownLog]
	// These count what they have taken.
	messages, bytes atomic.Int64

	// The rest belongs to the loop.
	all   map[*IndexReader]time.Time // When each was last seen to be in use.
	woken *shownLog                  // What they were last woken for.
	// holding counts them by the entry that each may read again, and lowest is its least key.
	holding map[int64]int
	lowest  int64
	out     meter
}

// shownLog is the log at the end of some turn.
type shownLog struct {
	IndexBounds
	endOrdinal int64
	// stored is the size of the messages that the stream holds, and added that of those since the load.
	stored     throttle.Cost
	addedBytes int64
	// spareCaughtUp is the policy.
	spareCaughtUp bool
}

// An IndexReader is one client's place in a partition that it reads by index. It needs no
// subscription, opens no ledger and holds back no trimming. It belongs to one goroutine.
type IndexReader struct {
	topic *Topic
	wake  chan<- struct{}
	pass  *throttle.Pass
	// attached is cleared by the loop, if used has stayed clear for long.
	attached, used atomic.Bool
	holds          int64 // It belongs to the loop.

	// No entry below place.Ordinal holds place.Index or a later one, which spares a search.
	place stream.Edge
	// tailing is set if it has kept up, and so misses nothing through compaction.
	tailing bool
	// backlog and the stream's AddedBytes add up to the bytes that follow the index backlogOf, if exact is set.
	backlog, backlogOf int64
	exact              bool
	taken              traffic // Since Rest.
}

// NewIndexReader returns a reader that sends to wake, without blocking, when the log changes,
// when the topic closes, and when a rate limit lets it go on.
func (t *Topic) NewIndexReader(wake chan<- struct{}) *IndexReader {
	r := &IndexReader{topic: t, wake: wake}
	r.pass = throttle.NewPass(r.signal, func(int, bool) { t.quotas.DispatchWaits.Add(1) },
		throttle.Stage{Limiter: &t.dispatchRate}, t.brokerDispatch)
	return r
}

func (r *IndexReader) signal() {
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// Topic returns what it reads.
func (r *IndexReader) Topic() *Topic { return r.topic }

// Close ends its use.
func (r *IndexReader) Close() {
	r.pass.Rest()
	r.topic.host.Loop.Run(func() { r.topic.detachIndexReader(r) })
}

// Look returns the log's bounds, and about how many bytes follow an index. That is exact for
// a reader that has kept up, and is above zero unless the index is the end.
func (r *IndexReader) Look(index int64) (_ IndexBounds, bytes int64, _ error) {
	t := r.topic
	select {
	case <-t.closing:
		return IndexBounds{}, 0, ErrClosed
	default:
	}
	if r.used.Store(true); !r.attached.Load() {
		if err := t.call(r.attach); err != nil {
			return IndexBounds{}, 0, err
		}
	}
	log := t.indexed.shown.Load()
	if !log.has(index) { // The client may have heard of later bounds, and would take a refusal as final.
		err := t.call(func() error { return t.checkIndex(index) })
		if log = t.indexed.shown.Load(); err != nil {
			return log.IndexBounds, 0, err
		}
	}
	switch {
	case index == log.End:
		r.place, r.tailing = stream.Edge{Ordinal: log.endOrdinal, Index: index}, true
		r.backlog, r.backlogOf, r.exact = -log.addedBytes, index, true
		return log.IndexBounds, 0, nil
	case index != r.backlogOf || !r.exact:
		share := min(float64(log.End-index)/float64(max(log.stored.Messages, 1)), 1)
		r.backlog, r.exact = int64(share*float64(log.stored.Bytes))-log.addedBytes, false
		if log.End-index > log.stored.Messages {
			r.backlog = math.MaxInt32 // It is among the survivors of compaction, and so far behind.
		}
	}
	return log.IndexBounds, max(r.backlog+log.addedBytes, 1), nil
}

// checkIndex also shows the log, so that a reader's next look does not find less.
func (t *Topic) checkIndex(index int64) error {
	t.showLog()
	switch bounds := t.indexBounds(); {
	case bounds.has(index):
		return nil
	case t.stream.MayComeBack(index):
		return ErrTrimming
	default:
		return bounds.refuse(index)
	}
}

func (b IndexBounds) has(index int64) bool { return index >= b.Start && index <= b.End }

func (b IndexBounds) refuse(index int64) error {
	return fmt.Errorf("%w: %d is not from %d through %d", ErrOutOfRange, index, b.Start, b.End)
}

func (r *IndexReader) attach() error {
	t, readers := r.topic, &r.topic.indexed
	if t.stream.Volatile() {
		return errVolatile
	}
	if readers.all == nil {
		readers.all, readers.holding = map[*IndexReader]time.Time{}, map[int64]int{}
	}
	readers.all[r], r.holds = time.Now(), t.stream.End()
	readers.hold(r.holds)
	r.attached.Store(true)
	t.counters.addIndexReaders(1)
	t.showLog()
	return nil
}

func (t *Topic) detachIndexReader(r *IndexReader) {
	if r.attached.Swap(false) {
		delete(t.indexed.all, r)
		t.indexed.release(r.holds)
		t.counters.addIndexReaders(-1)
		r.signal() // If it is waiting after all, it looks again.
	}
}

func (t *Topic) forgetIndexReaders(now time.Time) {
	for r, usedAt := range t.indexed.all {
		if r.used.Swap(false) {
			t.indexed.all[r] = now
		} else if now.Sub(usedAt) >= indexReaderAge {
			t.detachIndexReader(r)
		}
	}
}

func (s *indexReaders) hold(ordinal int64) {
	if len(s.holding) == 0 || ordinal < s.lowest {
		s.lowest = ordinal
	}
	s.holding[ordinal]++
}

func (s *indexReaders) release(ordinal int64) {
	if s.holding[ordinal]--; s.holding[ordinal] > 0 {
		return
	}
	if delete(s.holding, ordinal); ordinal == s.lowest {
		s.lowest = math.MaxInt64
		for held := range s.holding {
			s.lowest = min(s.lowest, held)
		}
	}
}

// wanted is the lowest entry that should stay in memory for them.
func (s *indexReaders) wanted() int64 {
	if len(s.holding) == 0 {
		return math.MaxInt64
	}
	return s.lowest
}

func (s *indexReaders) traffic(now time.Time) Traffic {
	if s.out.newer.at.IsZero() {
		s.out.start(now)
	}
	s.out.traffic = traffic{s.messages.Load(), s.bytes.Load()}
	return s.out.read(now)
}

func (t *Topic) showLog() {
	if len(t.indexed.all) == 0 {
		return
	}
	bounds, spare := t.indexBounds(), t.host.Policies.Rates.SpareCaughtUp
	if shown := t.indexed.shown.Load(); shown == nil || shown.IndexBounds != bounds || shown.spareCaughtUp != spare {
		first, _ := t.stream.Indexes()
		t.indexed.shown.Store(&shownLog{
			IndexBounds: bounds, endOrdinal: t.stream.End(), addedBytes: t.stream.AddedBytes(), spareCaughtUp: spare,
			stored: throttle.Cost{Messages: bounds.End - first, Bytes: t.stream.Bytes()},
		})
	}
}

func (t *Topic) wakeIndexReaders() {
	readers := &t.indexed
	if len(readers.all) == 0 {
		return
	}
	if !t.serving() {
		for r := range readers.all {
			t.detachIndexReader(r)
		}
	} else if shown := readers.shown.Load(); shown != readers.woken {
		readers.woken = shown
		for r := range readers.all {
			r.signal()
		}
	}
}

func (r *IndexReader) limited() bool {
	return r.pass.Limited() && (!r.tailing || !r.topic.indexed.shown.Load().spareCaughtUp)
}

// Allowance follows Look, and is how many bytes the dispatch rate limits may let it take now. With
// none it waits its turn, until it is woken or Rest is called.
func (r *IndexReader) Allowance() int {
	if !r.limited() {
		return math.MaxInt32
	}
	if !r.pass.Ready(throttle.Cost{}) {
		return 0
	}
	stored := r.topic.indexed.shown.Load().stored
	each := throttle.Cost{Messages: 1, Bytes: max(stored.Bytes/max(stored.Messages, 1), 1)}
	return int(min(int64(r.pass.Room(each))*min(each.Bytes, math.MaxInt32), math.MaxInt32))
}

// Take counts the next piece of a page as sent, unless the dispatch rate limits refuse it.
func (r *IndexReader) Take(piece Piece) bool {
	if piece.Entry != nil {
		cost := throttle.Cost{Messages: int64(piece.Entry.Messages()), Bytes: int64(len(piece.Entry.Body()))}
		if r.limited() {
			if !r.pass.Ready(throttle.Cost{}) {
				return false
			}
			r.pass.Spend(cost)
		}
		r.taken.merge(traffic{cost.Messages, cost.Bytes})
		r.backlog -= int64(len(piece.Entry))
	}
	r.place, r.backlogOf = stream.Edge{Ordinal: piece.next, Index: piece.End}, piece.End
	return true
}

// Rest says that it takes no more for now.
func (r *IndexReader) Rest() {
	r.pass.Rest()
	if t := r.topic; r.taken != (traffic{}) {
		t.counters.addOut(r.taken)
		t.indexed.messages.Add(r.taken.messages)
		t.indexed.bytes.Add(r.taken.bytes)
		r.taken = traffic{}
	}
}
