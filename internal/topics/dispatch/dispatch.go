// Package dispatch decides which of a subscription's consumers gets which
// entry. It has no I/O, clock or goroutine.
//
// Invariants:
//   - Every unacknowledged entry is in exactly one place: not yet reached, held
//     by one consumer, delayed, or waiting to be delivered.
//   - Pump looks only at the present state, never at what led to it, so there is
//     no wake-up to lose. If anything can be delivered, Pump delivers it or
//     says what it needs in order to.
//   - On Key_Shared, a key's entries go out in order, and are never
//     unacknowledged at two consumers at once. A delayed entry takes its place
//     in that order when it is read again.
//   - On Shared and Key_Shared, an entry's own time is checked as it goes out, so
//     it is never early, whatever the index of delays has said.
package dispatch

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"geminga/internal/base/entry"
	"geminga/internal/topics/cursor"
	"geminga/internal/topics/delay"
	"geminga/internal/topics/policy"
)

var (
	// ErrBusy means that the consumers already attached exclude another.
	ErrBusy = errors.New("subscription is in use")
	// ErrBadRanges means that a consumer's hash ranges cannot be assigned.
	ErrBadRanges = errors.New("bad hash ranges")
)

// Type is how a subscription shares entries among its consumers.
type Type uint8

// The subscription types.
const (
	Exclusive Type = iota
	Shared
	Failover
	KeyShared
)

// Shares reports whether several consumers are fed at once.
func (t Type) Shares() bool { return t == Shared || t == KeyShared }

func (t Type) String() string {
	return [...]string{"Exclusive", "Shared", "Failover", "Key_Shared"}[t]
}

// Mode is what all of a subscription's consumers must agree on.
type Mode struct {
	Type Type
	// Sticky means that Key_Shared consumers choose their own hash ranges.
	Sticky bool
	// OutOfOrder lets a Key_Shared key move while it has unacknowledged entries.
	OutOfOrder bool
}

// Config is what a dispatcher knows of its topic.
type Config struct {
	Mode      Mode
	Policy    policy.Dispatch
	Topic     string // The full name.
	Partition int    // -1 on a plain topic.
	// Delays is shared with other dispatchers, and its owner passes all that it
	// releases to Due. If it is nil, delays are ignored.
	Delays *delay.Index
	// Rationed says that the sinks have one allowance between them. An entry that has to
	// be read is then waited for, or those in memory would use up its part every time.
	Rationed bool
}

// Log is the entries that can be had without waiting.
type Log interface {
	// End is one past the last entry that may be delivered.
	End() int64
	// Peek returns an entry below End, or nil if it must be read first.
	Peek(ordinal int64) entry.Entry
	// Wall returns a moment by the clock that entries' times refer to, in Unix milliseconds.
	Wall(now time.Time) int64
}

// Need is what a dispatcher must be given before it can deliver more.
type Need struct {
	// ReadCount, if positive, asks for up to that many entries from ReadFrom.
	ReadFrom  int64
	ReadCount int
	// WakeAt, if set, asks for another Pump at that time.
	WakeAt time.Time
	// Acked says that Pump itself acknowledged entries that nobody wants.
	Acked bool
}

// maxReadCount caps the entries asked for at once.
const maxReadCount = 2000

// Dispatcher feeds the consumers of one subscription, from the first to attach
// until the last has left.
type Dispatcher struct {
	base
	strategy strategy
}

// base is the state that every strategy has.
type base struct {
	Config
	cursor    *cursor.Cursor
	consumers []*Consumer // By priority, and then in order of arrival.
	next      int64       // The first entry not yet reached.
	batchSize int         // Of the last entry seen, for sizing reads.
}

// strategy is the part of dispatch that depends on the subscription's type.
type strategy interface {
	// admit may refuse a consumer. If it does not, the consumer is added and
	// joined is called.
	admit(c *Consumer) error
	joined(c *Consumer, now time.Time)
	// left is called once the consumer is gone from the list.
	left(c *Consumer, now time.Time)
	// ackedRun follows the acknowledgement of the entries from first up to end.
	ackedRun(first, end int64)
	// ackedPart follows that of some of an entry's messages, which leaves others.
	ackedPart(ordinal int64)
	// expired follows the acknowledgement of every entry below end.
	expired(end int64)
	// redeliver takes back the listed entries, or all if the list is nil.
	redeliver(c *Consumer, ordinals []int64)
	// due follows the release of a delayed entry, and reports if that matters.
	due(ordinal int64) bool
	// recount follows a change of the limits.
	recount()
	pump(log Log, now time.Time) Need
	// waiting returns the lowest entry that was reached and is to go out soon.
	waiting() int64
	describe(*Status)
	stalls(log Log) []Stall
}

// New returns a dispatcher with no consumers.
func New(config Config, acks *cursor.Cursor) *Dispatcher {
	d := &Dispatcher{base: base{Config: config, cursor: acks, next: acks.First(), batchSize: 1}}
	switch config.Mode.Type {
	case Shared:
		d.strategy = newShared(&d.base)
	case KeyShared:
		d.strategy = newKeyed(&d.base)
	default:
		d.strategy = &single{base: &d.base}
	}
	return d
}

// Add attaches a consumer that wants the given mode. It has no permits yet.
func (d *Dispatcher) Add(c *Consumer, mode Mode, now time.Time) error {
	if mode != d.Mode {
		return fmt.Errorf("%w by consumers of another type or key sharing policy (%s); use theirs, or another subscription", ErrBusy, d.Mode.Type)
	}
	if err := d.strategy.admit(c); err != nil {
		return err
	}
	d.consumers = append(d.consumers, c)
	slices.SortStableFunc(d.consumers, func(a, b *Consumer) int { return cmp.Compare(a.Priority, b.Priority) })
	d.strategy.joined(c, now)
	return nil
}

// Remove detaches a consumer. What it had not acknowledged goes to the others.
func (d *Dispatcher) Remove(c *Consumer, now time.Time) {
	d.consumers = slices.DeleteFunc(d.consumers, func(other *Consumer) bool { return other == c })
	d.strategy.left(c, now)
}

// Ack acknowledges an entry or, if unacked is not nil, the messages in it whose
// bits are clear. Any consumer may acknowledge any entry.
func (d *Dispatcher) Ack(ordinal int64, unacked []uint64) error {
	if unacked == nil {
		d.cursor.Ack(ordinal)
	} else if err := d.cursor.AckPart(ordinal, unacked); err != nil {
		return err
	}
	if d.cursor.Acked(ordinal) {
		d.strategy.ackedRun(ordinal, ordinal+1)
	} else {
		d.strategy.ackedPart(ordinal)
	}
	return nil
}

// AckBelow acknowledges every entry below end. It reports false, and does
// nothing, on the types where those entries may belong to other consumers.
func (d *Dispatcher) AckBelow(end int64) bool {
	if d.Mode.Type.Shares() {
		return false
	}
	d.cursor.AckBelow(end)
	return true
}

// Expire acknowledges every entry below end, whoever holds it.
func (d *Dispatcher) Expire(end int64) {
	d.cursor.AckBelow(end)
	d.strategy.expired(end)
}

// SetLimits changes the limits on unacknowledged messages.
func (d *Dispatcher) SetLimits(perConsumer, perSubscription int) {
	if p := &d.Policy; p.MaxUnackedPerConsumer != perConsumer || p.MaxUnackedPerSubscription != perSubscription {
		p.MaxUnackedPerConsumer, p.MaxUnackedPerSubscription = perConsumer, perSubscription
		d.strategy.recount()
	}
}

// SetDelays replaces Config.Delays. With nil, the entries that were passed over go out now.
func (d *Dispatcher) SetDelays(index *delay.Index) {
	if index == nil && d.Delays != nil && d.Mode.Type.Shares() {
		for pending := d.Delays.Pending().Iterator(); pending.HasNext() && int64(pending.PeekNext()) < d.next; {
			d.strategy.due(int64(pending.Next()))
		}
	}
	d.Delays = index
}

// Redeliver takes back the listed entries from a consumer, or all that it holds
// if the list is nil. Exclusive and Failover always take back all. The other
// types count the returns in the cursor.
func (d *Dispatcher) Redeliver(c *Consumer, ordinals []int64) { d.strategy.redeliver(c, ordinals) }

// Due says that the index of delays has released an entry, and reports whether
// that calls for a Pump.
func (d *Dispatcher) Due(ordinal int64) bool { return d.strategy.due(ordinal) }

// Pump delivers all that it can. It is called after any change to the log, the
// consumers or their sinks, and when its last Need has been met.
func (d *Dispatcher) Pump(log Log, now time.Time) Need { return d.strategy.pump(log, now) }

// Wanted returns the lowest entry that is worth keeping in memory.
func (d *Dispatcher) Wanted() int64 { return min(d.next, d.strategy.waiting()) }

// Status describes a dispatcher.
type Status struct {
	Next    int64     // The first entry not yet reached.
	Active  *Consumer // On Exclusive and Failover.
	Unacked int       // Messages held by consumers, on Shared and Key_Shared.
	Blocked bool      // Stopped by the subscription's unacked limit.
}

// Status describes the dispatcher.
func (d *Dispatcher) Status() Status {
	status := Status{Next: d.cursor.NextUnacked(d.next)}
	d.strategy.describe(&status)
	return status
}

const nothingWaiting = math.MaxInt64

// reach moves next past acknowledged entries, and reports if one is left.
func (b *base) reach(log Log) bool {
	b.next = b.cursor.NextUnacked(b.next)
	return b.next < log.End()
}

// appendKey appends the key that routes an entry. A Kafka batch mixes keys, and clients cannot
// share an entry, so all of a partition's stay together, under its name.
func (b *base) appendKey(dst []byte, e entry.Entry) []byte {
	if e.Format() == entry.Kafka {
		return append(dst, b.Topic...)
	}
	return e.AppendKey(dst)
}

// read asks for about as many entries as the consumers have permits for.
func (b *base) read(from int64) Need {
	permits := int64(0)
	for _, c := range b.consumers {
		permits += max(c.permits, 0)
	}
	return Need{ReadFrom: from, ReadCount: int(min(permits/int64(b.batchSize)+1, maxReadCount))}
}

// deliver sends an entry, and returns its cost in permits. An entry goes out on
// any positive balance, or a batch larger than a receiver's queue never would.
func (b *base) deliver(c *Consumer, ordinal int64, e entry.Entry, redeliveries uint32) (messages int) {
	b.batchSize = max(e.Messages(), 1)
	unacked := b.cursor.Unacked(ordinal)
	if messages = b.batchSize; unacked != nil {
		messages = b.cursor.UnackedCount(ordinal, messages)
	}
	c.permits -= int64(messages)
	c.Sink.Deliver(Delivery{Ordinal: ordinal, Entry: e, Messages: messages, Unacked: unacked, Redeliveries: redeliveries})
	return messages
}
