package group

import (
	"context"
	"errors"
	"fmt"
	"time"

	"geminga/internal/base/entry"
	"geminga/internal/base/loop"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/topic"
)

const (
	// vouchAge bounds how long a shard answers after another broker has taken its log.
	// It can tell only by writing, since bookies refuse an owner that has been fenced.
	vouchAge = 2 * time.Second
	// A shard takes no request while this much waits for its next write.
	maxWaitingBytes, maxWaiters = 32 << 20, 100_000
	// closeTimeout bounds the clean close of a log that has failed.
	closeTimeout = 10 * time.Second
)

// shard is the groups of one partition of a group log.
type shard struct {
	coordinator *Coordinator
	namespace   catalog.Namespace
	index       int
	// loaded is closed once either loadErr or all else is set, and stopped once
	// nothing more will be answered.
	loaded, stopped chan struct{}
	loadErr         error
	loadedAt        time.Time
	log             *topic.Topic
	producer        *topic.Producer
	failed          chan struct{} // Takes a token when the log can no longer be written.
	loop            loop.Loop

	// The rest belongs to the loop.
	ended  bool
	groups map[string]*group
	topics map[catalog.ID]*hold
	bytes  int // An estimate of what the groups take in memory.
	// One write is under way at a time, and the next takes all that came meanwhile.
	writing, gathering *write
	// written is the last write that has a record.
	written     int64
	vouchedAt   time.Time // When the last write that was confirmed began.
	uncompacted int
}

// write is some records, and those who wait for them. With none it proves that the log
// is still this shard's.
type write struct {
	shard   *shard
	number  int64
	records []record
	bytes   int
	waiters []func()
	began   time.Time
	entries []entry.Entry
}

func newShard(c *Coordinator, ns catalog.Namespace, index int) *shard {
	s := &shard{
		coordinator: c, namespace: ns, index: index,
		loaded: make(chan struct{}), stopped: make(chan struct{}), failed: make(chan struct{}, 1),
		groups: map[string]*group{}, topics: map[catalog.ID]*hold{},
	}
	s.gathering, s.loop.EndOfTurn = &write{shard: s, number: 1}, s.startWrite
	return s
}

// live loads the shard and waits for its end. It calls vacate when another may be loaded.
func (s *shard) live(vacate func()) {
	c := s.coordinator
	if s.loadErr = s.load(c.ctx); s.loadErr != nil {
		if c.ctx.Err() != nil || errors.Is(s.loadErr, topic.ErrClosed) {
			s.loadErr = ErrNotCoordinator
		}
		vacate()
		close(s.loaded)
		close(s.stopped)
		return
	}
	s.loop.Run(s.resume)
	close(s.loaded)
	select {
	case <-s.log.Closing():
	case <-s.failed:
		// What became of a write is known only to the partition's next load.
		s.loop.Run(s.end)
		ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
		defer cancel()
		s.log.Close(ctx)
	}
	vacate()
	s.loop.Run(s.end)
	<-s.stopped
}

func (s *shard) load(ctx context.Context) (err error) {
	if s.log, err = s.coordinator.opts.Host.OpenLog(ctx, s.namespace, s.index); err != nil {
		return err
	}
	history, err := s.log.History()
	if err == nil {
		err = history.Scan(ctx, history.Start, func(p topic.Piece) error { return s.replay(p.Entry) })
	}
	if err != nil {
		if ctx.Err() == nil && !errors.Is(err, topic.ErrClosed) {
			s.coordinator.opts.Logger.Warn("cannot load consumer groups", "topic", s.log.Name().String(), "cause", err)
		}
		return fmt.Errorf("read %s: %w", s.log.Name(), err)
	}
	// It stays attached, so that a ledger is open and no write waits for the metadata store (P6).
	s.producer, err = s.log.AddProducer(ctx, topic.ProducerSpec{ClientInfo: topic.ClientInfo{Name: producerName, Since: time.Now()}, Client: s})
	s.loadedAt = time.Now()
	return err
}

func (s *shard) isLoaded() bool {
	select {
	case <-s.loaded:
		return s.loadErr == nil
	default:
		return false
	}
}

func (s *shard) resume() {
	now := time.Now()
	for _, g := range s.groups {
		g.members.Resume(now)
		s.settle(g)
	}
	s.assumePromises()
}

func (s *shard) end() {
	if s.ended {
		return
	}
	s.ended = true
	for _, g := range s.groups {
		g.stopTimer()
	}
	close(s.stopped)
}

// Dropped implements topic.Client.
func (s *shard) Dropped() {
	select {
	case s.failed <- struct{}{}:
	default:
	}
}

// Alive implements topic.Client.
func (s *shard) Alive(context.Context) bool { return true }

// call runs an event on the loop. No event blocks, so the wait is short and needs no context.
func (s *shard) call(event func() error) error {
	result := make(chan error, 1)
	s.loop.Run(func() {
		if s.ended {
			result <- ErrNotCoordinator
		} else {
			result <- event()
		}
	})
	return <-result
}

// await runs an event, which has done called once its outcome may be told, and returns that.
func (s *shard) await(ctx context.Context, event func(done func()) error) (outcome error) {
	told := make(chan struct{})
	err := s.call(func() error {
		if s.gathering.bytes >= maxWaitingBytes || len(s.gathering.waiters) >= maxWaiters {
			return ErrBusy
		}
		outcome = event(func() { close(told) })
		return nil
	})
	if err != nil {
		return err
	}
	select {
	case <-told:
		return outcome
	case <-s.stopped:
		return ErrNotCoordinator
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// put adds a record to the next write. With no value, it deletes the key.
func (s *shard) put(g *group, key string, value []byte) {
	w := s.gathering
	w.records, w.bytes = append(w.records, record{key, value}), w.bytes+len(key)+len(value)
	g.stored, g.written, s.written = w.number, w.number, w.number
}

// after calls f once the write with a number is durable, and the log has lately been
// vouched for. It may raise the number, so that later calls do not overtake f.
func (s *shard) after(written *int64, f func()) {
	underWay := s.writing != nil && *written == s.writing.number
	if !underWay && time.Since(s.vouchedAt) > vouchAge {
		*written = s.gathering.number
	}
	switch {
	case underWay:
		s.writing.waiters = append(s.writing.waiters, f)
	case *written == s.gathering.number:
		s.afterNextWrite(f)
	default:
		f()
	}
}

// afterNextWrite calls f once a write that has yet to begin is durable.
func (s *shard) afterNextWrite(f func()) { s.gathering.waiters = append(s.gathering.waiters, f) }

func (s *shard) startWrite() {
	w := s.gathering
	if s.ended || s.writing != nil || len(w.records)+len(w.waiters) == 0 {
		return
	}
	s.writing, s.gathering, w.began = w, &write{shard: s, number: w.number + 1}, time.Now()
	var err error
	if w.entries, err = packRecords(w.records, w.began); err != nil {
		w.Done(nil, err)
		return
	}
	for _, e := range w.entries {
		s.uncompacted += len(e)
	}
	s.producer.Publish(w)
}

// Entries implements topic.Publication.
func (w *write) Entries() []entry.Entry { return w.entries }

// Done implements topic.Publication. The log's policies refuse no entry.
func (w *write) Done(_ []entry.ID, err error) {
	if err != nil {
		w.shard.Dropped()
		return
	}
	w.shard.loop.Post(w.shard.confirmWrite)
}

func (s *shard) confirmWrite() {
	if s.ended {
		return
	}
	w := s.writing
	s.writing, s.vouchedAt = nil, w.began
	for _, waiter := range w.waiters {
		waiter()
	}
	// The broker's own checks are minutes apart. At this pace a load reads at most about
	// twice what is live, and compaction writes no more than commits do.
	if s.uncompacted >= max(2*compactionThreshold, s.bytes) {
		s.uncompacted = 0
		s.log.Maintain()
	}
}
