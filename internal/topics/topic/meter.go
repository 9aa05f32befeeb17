package topic

import (
	"sync/atomic"
	"time"

	"geminga/internal/base/entry"
)

// Counters are a broker's totals over all its topics.
type Counters struct {
	MessagesIn, BytesIn, MessagesOut, BytesOut atomic.Int64
	// Producers and Consumers count those attached now.
	Producers, Consumers atomic.Int64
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

// sampleRates keeps the windows of meters that nobody reads from growing.
func (t *Topic) sampleRates(now time.Time) {
	t.in.read(now)
	for _, p := range t.producers {
		p.in.read(now)
	}
	for _, sub := range t.subscriptions {
		sub.out.read(now)
		for _, c := range sub.consumers {
			c.out.read(now)
		}
	}
}
