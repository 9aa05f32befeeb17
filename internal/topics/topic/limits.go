package topic

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"net"
	"time"

	"geminga/internal/base/entry"
	"geminga/internal/topics/dispatch"
	"geminga/internal/topics/policy"
)

// These limits decide who and what is admitted. Lowering one removes nothing that is there.

// maxCountedSubscribers bounds the consumers whose subscribes are counted in one period.
const maxCountedSubscribers = 10_000

var subscriptionTypes = [...]policy.SubscriptionTypes{
	dispatch.Exclusive: policy.Exclusive, dispatch.Shared: policy.Shared, dispatch.Failover: policy.Failover, dispatch.KeyShared: policy.KeyShared,
}

func reached(count, limit int) bool { return limit > 0 && count >= limit }

func (t *Topic) refuse(kind error, format string, args ...any) error {
	t.quotas.LimitRefusals.Add(1)
	return fmt.Errorf("%w: %s", kind, fmt.Sprintf(format, args...))
}

func (t *Topic) roomForProducer() error {
	if limit := t.host.Policies.Limits.Producers; reached(len(t.producers), limit) {
		return t.refuse(ErrTopicBusy, "it has reached max producers limit (%d); close one, or raise maxProducersPerTopic", limit)
	}
	return nil
}

func (t *Topic) roomForSubscription() error {
	if limit := t.host.Policies.Limits.Subscriptions; reached(len(t.subscriptions), limit) {
		return t.refuse(ErrNotAllowed, "%s has its limit of %d subscriptions; delete one, or raise maxSubscriptionsPerTopic", t.name, limit)
	}
	return nil
}

// checkConsumer applies the limits to a consumer of sub, which is nil if it is yet to be made.
func (t *Topic) checkConsumer(c *Consumer, sub *subscription) error {
	if kind := c.spec.Mode.Type; t.host.Policies.RefusedTypes&subscriptionTypes[kind] != 0 {
		return t.refuse(ErrNotAllowed, "%s takes no %s subscription; use another type, or change subscriptionTypesEnabled", t.name, kind)
	}
	if err := t.countSubscribe(c); err != nil {
		return err
	}
	if sub == nil {
		return cmp.Or(t.roomForConsumer(0), t.roomForSubscription())
	}
	err := t.roomForConsumer(len(sub.consumers))
	if err == nil {
		return nil
	}
	for _, other := range sub.consumers {
		if other.spec.Name == c.spec.Name { // It may be c itself, on a connection that was cut.
			return t.heldBy(other, err)
		}
	}
	return err
}

func (t *Topic) roomForConsumer(siblings int) error {
	switch limits := t.host.Policies.Limits; {
	case reached(int(t.Counters().Consumers.Load()), limits.Consumers):
		return t.refuse(dispatch.ErrBusy, "the topic has reached max consumers limit (%d); close one, or raise maxConsumersPerTopic", limits.Consumers)
	case reached(siblings, limits.ConsumersPerSubscription):
		return t.refuse(dispatch.ErrBusy, "it has reached max consumers limit (%d); close one, or raise maxConsumersPerSubscription", limits.ConsumersPerSubscription)
	}
	return nil
}

// subscribeCounts are each consumer's subscribes in the present period.
type subscribeCounts struct {
	since  time.Time
	seed   maphash.Seed
	counts map[uint64]int64 // By a hash of who it is.
}

func (s *subscribeCounts) forgetAfter(period time.Duration, now time.Time) {
	if now.Sub(s.since) >= period {
		s.counts = nil
	}
}

// countSubscribe knows a consumer as Pulsar does: by its host, name and id.
func (t *Topic) countSubscribe(c *Consumer) error {
	rate, s, now := t.host.Policies.Rates.Subscribe, &t.subscribes, time.Now()
	if rate.Messages == 0 || c.counted {
		return nil
	}
	if s.forgetAfter(rate.Period, now); s.counts == nil {
		*s = subscribeCounts{since: now, seed: maphash.MakeSeed(), counts: map[uint64]int64{}}
	}
	host, _, _ := net.SplitHostPort(c.spec.Address) // Clients with no address count as one host.
	who := maphash.String(s.seed, fmt.Sprint(host, " ", c.spec.ID, " ", c.spec.Name))
	if s.counts[who] >= rate.Messages {
		return t.refuse(ErrNotAllowed, "a consumer may subscribe %d times in %s; wait, or raise subscribeRate", rate.Messages, rate.Period)
	}
	if c.counted = true; s.counts[who] > 0 || len(s.counts) < maxCountedSubscribers {
		s.counts[who]++
	}
	return nil
}

// screensEntries reports whether a policy may refuse an entry.
func (t *Topic) screensEntries() bool {
	p := t.host.Policies
	return p.EncryptionRequired || p.Limits.MessageSize > 0 || p.Delays.Max > 0
}

// refusalOf returns what stands in the place of a refused entry's id, or else zero.
// As in Pulsar a chunk may have any size, since clients cut by the broker's limit.
func (t *Topic) refusalOf(e entry.Entry) (outcome entry.ID) {
	switch p := t.host.Policies; {
	case p.EncryptionRequired && !e.Is(entry.Encrypted):
		return Unencrypted
	case p.Limits.MessageSize > 0 && len(e.Body()) > p.Limits.MessageSize && !e.Is(entry.Chunk):
		outcome = TooLarge
	case p.Delays.Max > 0 && !p.Delays.Ignored && e.Is(entry.Delayed) && e.DeliverAt()-p.Delays.Max.Milliseconds() > e.ProducerTime():
		outcome = TooFarAhead
	default:
		return entry.ID{}
	}
	t.quotas.LimitRefusals.Add(1)
	return outcome
}
