package topic

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"geminga/internal/base/entry"
	"geminga/internal/topics/dispatch"
	"geminga/internal/topics/stream"
)

// Stats describes a topic at one moment.
type Stats struct {
	// Out is the sum over the subscriptions and those who read by index.
	In, Out Traffic
	// StorageBytes is the size of the log, and BacklogBytes that of the part
	// from the slowest durable subscription on.
	StorageBytes, BacklogBytes int64
	Segments                   []stream.Segment
	Compacted                  CompactedStats
	Admission                  Admission
	Quota                      QuotaStats
	// Offloaded is as the stream has it.
	Offloaded []int64
	// LastConfirmed has entry -1 if the log is empty.
	LastConfirmed entry.ID
	// Terminated is the last id of a log that has ended, and otherwise nil.
	Terminated *entry.ID
	// Added counts the entries confirmed since the load, and Pending those on their way.
	Added, Pending int64
	// Producers and Subscriptions are sorted by name.
	Producers     []ProducerStats
	Subscriptions []SubscriptionStats
}

// CompactedStats describes the compacted ledger. Its id is -1 if there is none.
type CompactedStats struct{ Ledger, Entries, Bytes int64 }

// ProducerStats describes a producer.
type ProducerStats struct {
	ClientInfo
	ID     uint64
	Access Access
	In     Traffic
}

// SubscriptionStats describes a subscription.
type SubscriptionStats struct {
	Name       string
	Durable    bool
	Properties map[string]string
	// Type is that of its present or last consumers since the topic was loaded.
	Type dispatch.Type
	// Mode is that of its present consumers.
	Mode dispatch.Mode
	// Expired counts entries, and has no bytes. Nor has Redelivered.
	Out, Expired, Redelivered Traffic
	// LastAdvance is when MarkDelete last rose. Each is zero if it has not happened since the load.
	LastExpiry, LastAdvance time.Time
	// Backlog and Delayed count entries, and Unacked messages. BacklogBytes is
	// an estimate.
	Backlog, BacklogBytes, Delayed, Unacked int64
	// BacklogMessages may be Unknown.
	BacklogMessages int64
	// Blocked is set while the subscription's unacked limit stops delivery.
	Blocked bool
	// Stalls are what the backlog waits for at this moment.
	Stalls []dispatch.Stall
	Waits  DispatchWaits
	// MarkDelete is the id through which everything is acknowledged, and Read
	// the id at which delivery goes on.
	MarkDelete, Read entry.ID
	// AckedBeyond counts the acknowledged entries past MarkDelete.
	AckedBeyond int64
	// Reached counts the entries between MarkDelete and Read.
	Reached        int64
	ActiveConsumer string
	Consumers      []ConsumerStats
}

// ConsumerStats describes a consumer.
type ConsumerStats struct {
	ClientInfo
	Out              Traffic
	Permits, Unacked int64
	// Blocked is set while the consumer's unacked limit stops delivery.
	Blocked bool
	// Each is zero if it has not happened.
	LastAck, LastDelivery, LastFlow time.Time
}

// Stats describes the topic.
func (t *Topic) Stats() (stats Stats, err error) {
	err = t.call(func() error {
		stats = t.stats(time.Now())
		return nil
	})
	return stats, err
}

// Stats describes the consumer's subscription, with this consumer alone.
func (c *Consumer) Stats() (stats SubscriptionStats, err error) {
	err = c.topic.call(func() error {
		if c.sub == nil {
			return ErrClosed
		}
		stats = c.sub.stats([]*Consumer{c}, time.Now())
		return nil
	})
	return stats, err
}

func (t *Topic) stats(now time.Time) Stats {
	t.releaseDue(now) // This may be the first turn since the load.
	stats := Stats{
		In: t.in.read(now), Out: t.indexed.traffic(now), StorageBytes: t.stream.Bytes(), Admission: t.admission(), Quota: t.quotaStats(),
		Segments: t.stream.Segments(), Offloaded: t.stream.Offloaded(), LastConfirmed: t.stream.Before(t.stream.End()),
		Added: t.stream.Added(), Pending: int64(len(t.stream.Unconfirmed())),
	}
	if t.terminated {
		stats.Terminated = t.lastID
	}
	stats.Compacted.Entries = t.compactor.Log().Entries()
	stats.Compacted.Ledger, stats.Compacted.Bytes = t.compactor.Log().Ledger()
	for _, producerName := range slices.Sorted(maps.Keys(t.producers)) {
		p := t.producers[producerName]
		stats.Producers = append(stats.Producers, ProducerStats{ClientInfo: p.spec.ClientInfo, ID: p.spec.ID, Access: p.spec.Access, In: p.in.read(now)})
	}
	for _, subName := range slices.Sorted(maps.Keys(t.subscriptions)) {
		sub := t.subscriptions[subName]
		one := sub.stats(sub.consumers, now)
		stats.Subscriptions = append(stats.Subscriptions, one)
		stats.Out.Add(one.Out)
		if sub.Durable {
			stats.BacklogBytes = max(stats.BacklogBytes, one.BacklogBytes)
		}
	}
	return stats
}

// Add adds other to t.
func (t *Traffic) Add(other Traffic) {
	t.Messages += other.Messages
	t.Bytes += other.Bytes
	t.MessageRate += other.MessageRate
	t.ByteRate += other.ByteRate
}

func (s *subscription) stats(consumers []*Consumer, now time.Time) SubscriptionStats {
	log, first := s.topic.stream, s.cursor.First()
	status := dispatch.Status{Next: first}
	if s.dispatcher != nil {
		status = s.dispatcher.Status()
	}
	stats := SubscriptionStats{
		Name: s.Name, Durable: s.Durable, Properties: s.Properties, Type: s.lastType, Out: s.out.read(now),
		Backlog: s.cursor.Backlog(log.End()), BacklogBytes: log.BytesFrom(first),
		Unacked: int64(status.Unacked), Blocked: status.Blocked, Waits: s.pace.waits,
		MarkDelete: s.topic.before(first), Read: log.At(status.Next), Reached: status.Next - first,
		Expired: s.expiries.read(now), Redelivered: s.redeliveries.read(now), LastExpiry: s.lastExpiry, LastAdvance: s.lastAdvance,
	}
	if s.dispatcher != nil {
		stats.Mode = s.dispatcher.Mode
	}
	stats.AckedBeyond = log.End() - first - stats.Backlog
	if log.Volatile() {
		stats.Backlog, stats.Unacked, stats.AckedBeyond = 0, 0, 0
	}
	stats.Delayed = s.delayed()
	if stats.Backlog > 0 {
		stats.Stalls = s.stalls(stats.Delayed)
	}
	if stats.BacklogMessages = stats.Backlog; stats.Backlog > 0 && (first < log.First() || !log.Unbatched(first)) {
		stats.BacklogMessages = Unknown
	}
	if status.Active != nil {
		stats.ActiveConsumer = status.Active.Name
	}
	for _, c := range consumers {
		unacked, blocked := c.dispatch.Unacked()
		stats.Consumers = append(stats.Consumers, ConsumerStats{
			ClientInfo: c.spec.ClientInfo, Out: c.out.read(now), Permits: c.dispatch.Permits(),
			Unacked: int64(unacked), Blocked: blocked, LastAck: c.lastAck, LastDelivery: c.lastDeliver, LastFlow: c.lastFlow,
		})
	}
	return stats
}

// stalls is for a subscription with a backlog, of which some may be delayed.
func (s *subscription) stalls(delayed int64) (stalls []dispatch.Stall) {
	if s.dispatcher == nil {
		return []dispatch.Stall{{Reason: dispatch.NoConsumer}}
	}
	// The error is stale if the subscription has got past the entry some other way.
	if s.readErr != nil && !s.cursor.Acked(s.readFirst) {
		stalls = append(stalls, dispatch.Stall{
			Reason: dispatch.Unreadable, Detail: fmt.Sprintf("entry %s: %v", s.topic.stream.At(s.readFirst), s.readErr),
		})
	} else if err := s.topic.delays.readErr; err != nil && delayed > 0 {
		stalls = append(stalls, dispatch.Stall{Reason: dispatch.Unreadable, Detail: fmt.Sprintf("a delayed entry: %v", err)})
	}
	if s.pace.heldBack {
		stalls = append(stalls, dispatch.Stall{Reason: dispatch.RateLimited})
	}
	return append(stalls, s.dispatcher.Stalls(&s.feed)...)
}
