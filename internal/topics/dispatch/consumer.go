package dispatch

import (
	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"geminga/internal/base/entry"
)

// Sink is the way to one consumer. Its methods must not block.
type Sink interface {
	// Ready reports whether the consumer's connection has room for an entry.
	// After false, the dispatcher must be pumped when it has.
	Ready() bool
	Deliver(Delivery)
	// ActiveChanged tells a Failover consumer whether it is the one being fed.
	ActiveChanged(active bool)
}

// Delivery is one entry on its way to a consumer.
type Delivery struct {
	Ordinal int64
	Entry   entry.Entry
	// Messages is how many of the entry's messages are unacknowledged.
	Messages int
	// Unacked marks them, if some are acknowledged.
	Unacked      []uint64
	Redeliveries uint32
}

// Consumer is one receiver. The exported fields are set before it is added.
type Consumer struct {
	Name string
	// Priority is best at 0.
	Priority int
	// Ranges are the keys that a sticky or Exclusive consumer takes.
	Ranges []Range
	Sink   Sink

	permits int64
	unacked limit

	// On Key_Shared:
	nameIndex   int              // Tells apart consumers with one name.
	queue       roaring64.Bitmap // Entries that wait for this consumer's permits.
	heldEntries int
}

// Grant lets the consumer have that many more messages.
func (c *Consumer) Grant(permits int64) { c.permits += permits }

// Permits returns the balance, which a batch may have overdrawn.
func (c *Consumer) Permits() int64 { return c.permits }

// Unacked returns the messages that a Shared or Key_Shared consumer holds, and
// whether their number has stopped delivery to it.
func (c *Consumer) Unacked() (messages int, blocked bool) { return c.unacked.count, c.unacked.blocked }

func (c *Consumer) hasRoom() bool { return c.permits > 0 && !c.unacked.blocked && c.Sink.Ready() }

// limit counts unacknowledged messages. It blocks at the most, until half.
type limit struct {
	count   int
	blocked bool
}

func (l *limit) add(delta, most int) {
	l.count += delta
	l.blocked = most > 0 && (l.count >= most || l.blocked && l.count > most/2)
}
