package topic

import (
	"time"

	"geminga/internal/base/name"
)

// Summary is the figures of a topic that can be added to those of others.
type Summary struct {
	Topics, Producers, Consumers, Subscriptions int64
	In, Out                                     Traffic
	// StorageBytes is one copy of the log, and ReplicatedBytes is that times the write quorum.
	StorageBytes, ReplicatedBytes, OffloadedBytes int64
	// Backlog and Delayed count entries, once for each subscription. BacklogBytes is as in Stats.
	Backlog, Delayed, BacklogBytes int64
	// Writes are those of the last whole period.
	Writes Writes
}

// Add adds other to s.
func (s *Summary) Add(other *Summary) {
	s.Topics += other.Topics
	s.Producers += other.Producers
	s.Consumers += other.Consumers
	s.Subscriptions += other.Subscriptions
	s.In.Add(other.In)
	s.Out.Add(other.Out)
	s.StorageBytes += other.StorageBytes
	s.ReplicatedBytes += other.ReplicatedBytes
	s.OffloadedBytes += other.OffloadedBytes
	s.Backlog += other.Backlog
	s.Delayed += other.Delayed
	s.BacklogBytes += other.BacklogBytes
	s.Writes.Add(&other.Writes)
}

// Reading is what monitoring shows of one topic.
type Reading struct {
	Name name.Topic
	Summary
	// Delivered counts since the load. Out's totals fall when a subscription goes, and these do not.
	DeliveredMessages, DeliveredBytes int64
	Quota                             QuotaStats
	// Each has the subscriptions in no order, if they were asked for.
	Each []SubscriptionReading
}

// SubscriptionReading has some of SubscriptionStats.
type SubscriptionReading struct {
	Name                                 string
	Consumers, Backlog, Delayed, Unacked int64
	Blocked                              bool
	Out, Expired, Redelivered            Traffic
	LastAdvance                          time.Time
}

// ReadAll lends take a reading of each topic that is not closing. Every scrape of a
// broker's metrics calls it for all that are loaded, so it allocates nothing for each.
func ReadAll(topics []*Topic, eachSubscription bool, take func(*Reading)) {
	var t *Topic
	var r Reading
	served := make(chan bool, 1)
	visit := func() {
		serving := t.serving()
		if serving {
			t.read(&r, eachSubscription, time.Now())
		}
		served <- serving
	}
	for _, t = range topics {
		if t.host.Loop.Run(visit); <-served {
			take(&r)
		}
	}
}

func (t *Topic) read(r *Reading, eachSubscription bool, now time.Time) {
	own, bytes := t.Counters(), t.stream.Bytes()
	*r = Reading{
		Name: t.name, Quota: t.quotaStats(), Each: r.Each[:0],
		DeliveredMessages: own.MessagesOut.Load(), DeliveredBytes: own.BytesOut.Load(),
		Summary: Summary{
			Topics: 1, Producers: own.Producers.Load(), Consumers: own.Consumers.Load(), Subscriptions: int64(len(t.subscriptions)),
			In: t.in.read(now), Out: t.indexed.traffic(now), StorageBytes: bytes, Writes: t.lastWrites(now),
		},
	}
	stored, oldest := !t.stream.Volatile(), t.stream.End()
	for _, sub := range t.subscriptions {
		one := SubscriptionReading{Name: sub.Name, Out: sub.out.read(now)}
		if stored {
			one.Backlog, one.Delayed = sub.cursor.Backlog(t.stream.End()), sub.delayed()
		}
		if sub.Durable {
			oldest = min(oldest, sub.cursor.First())
		}
		r.Out.Add(one.Out)
		r.Backlog, r.Delayed = r.Backlog+one.Backlog, r.Delayed+one.Delayed
		if eachSubscription {
			sub.readDetails(&one, now)
			r.Each = append(r.Each, one)
		}
	}
	if stored {
		r.ReplicatedBytes, r.OffloadedBytes = bytes*int64(t.host.Policies.Quorums.Write), t.stream.OffloadedBytes()
		r.BacklogBytes = t.stream.BytesFrom(oldest)
	}
}

func (s *subscription) readDetails(r *SubscriptionReading, now time.Time) {
	r.Consumers, r.LastAdvance = int64(len(s.consumers)), s.lastAdvance
	r.Expired, r.Redelivered = s.expiries.read(now), s.redeliveries.read(now)
	if s.dispatcher != nil && !s.topic.stream.Volatile() {
		status := s.dispatcher.Status()
		r.Unacked, r.Blocked = int64(status.Unacked), status.Blocked
	}
}

// delayed counts the entries of the backlog that are not yet due.
func (s *subscription) delayed() int64 {
	t := s.topic
	if t.delays.index.Empty() || s.typed && !s.lastType.Shares() || t.host.Policies.Delays.Ignored {
		return 0
	}
	return s.cursor.UnackedAmong(t.delays.index.Pending())
}
