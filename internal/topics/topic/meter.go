package topic

import (
	"sync/atomic"
	"time"

	"geminga/internal/base/entry"
)

// Counters are the totals of one topic, or of all a broker's.
type Counters struct {
	MessagesIn, BytesIn, MessagesOut, BytesOut atomic.Int64
	// Producers and Consumers count those attached now.
	Producers, Consumers atomic.Int64
	// IndexReaders counts those who have lately read by index, as Kafka's consumers do.
	IndexReaders atomic.Int64
	// Comings counts the times that a producer or consumer came or went, or the topic was done.
	Comings atomic.Int64
	// lastClient is when one of a topic's last came or went, or nil.
	lastClient atomic.Pointer[time.Time]
}

// Counters returns the topic's totals since it was loaded.
func (t *Topic) Counters() *Counters { return t.counters[0] }

// tally is a topic's counters and its broker's.
type tally [2]*Counters

func (t tally) addProducers(n int64) {
	t[0].lastClient.Store(new(time.Now()))
	for _, c := range t {
		c.Producers.Add(n)
		c.Comings.Add(1)
	}
}

func (t tally) addConsumers(n int64) {
	t[0].lastClient.Store(new(time.Now()))
	for _, c := range t {
		c.Consumers.Add(n)
		c.Comings.Add(1)
	}
}

func (t tally) noteDone() {
	for _, c := range t {
		c.Comings.Add(1)
	}
}

func (t tally) addIndexReaders(n int64) {
	t[0].lastClient.Store(new(time.Now()))
	for _, c := range t {
		c.IndexReaders.Add(n)
	}
}

func (t tally) addIn(more traffic) {
	for _, c := range t {
		c.MessagesIn.Add(more.messages)
		c.BytesIn.Add(more.bytes)
	}
}

func (t tally) addOut(more traffic) {
	for _, c := range t {
		c.MessagesOut.Add(more.messages)
		c.BytesOut.Add(more.bytes)
	}
}

// Traffic is totals since a topic was loaded or a client attached, and their
// recent rates per second.
type Traffic struct {
	Messages, Bytes       int64
	MessageRate, ByteRate float64
}

type traffic struct{ messages, bytes int64 }

func (t *traffic) add(e entry.Entry, messages int) {
	t.merge(traffic{int64(messages), int64(len(e.Body()))})
}

func (t *traffic) merge(more traffic) {
	t.messages += more.messages
	t.bytes += more.bytes
}

// rateWindow is the least time that a rate is averaged over, once there has
// been that much.
const rateWindow = 30 * time.Second

// meter counts traffic, and works out rates only when asked.
type meter struct {
	traffic
	older, newer sample
}

type sample struct {
	traffic
	at time.Time
}

func (m *meter) start(now time.Time) { m.older.at, m.newer.at = now, now }

func (m *meter) read(now time.Time) Traffic {
	if now.Sub(m.newer.at) >= rateWindow {
		m.older, m.newer = m.newer, sample{m.traffic, now}
	}
	seconds := max(now.Sub(m.older.at), time.Second).Seconds()
	return Traffic{
		Messages: m.messages, MessageRate: float64(m.messages-m.older.messages) / seconds,
		Bytes: m.bytes, ByteRate: float64(m.bytes-m.older.bytes) / seconds,
	}
}

// history is what has happened to a subscription since the load.
type history struct {
	// expiries counts entries, and redeliveries messages.
	expiries, redeliveries meter
	lastExpiry             time.Time
	// lastAdvance is when its cursor's First, last seen at first, rose.
	lastAdvance time.Time
	first       int64
}

func (h *history) start(first int64, now time.Time) {
	h.first = first
	h.expiries.start(now)
	h.redeliveries.start(now)
}

func (h *history) noteFirst(first int64) {
	if first > h.first {
		h.lastAdvance = time.Now()
	}
	h.first = first
}

// sampleRates keeps the windows of meters that nobody reads from growing.
func (t *Topic) sampleRates(now time.Time) {
	t.in.read(now)
	t.indexed.traffic(now)
	for _, p := range t.producers {
		p.in.read(now)
	}
	for _, sub := range t.subscriptions {
		sub.out.read(now)
		sub.expiries.read(now)
		sub.redeliveries.read(now)
		for _, c := range sub.consumers {
			c.out.read(now)
		}
	}
}
