package broker

import (
	"time"

	"geminga/internal/topics/topic"
)

// Quotas returns the totals of what the limits on the broker's topics have done.
func (b *Broker) Quotas() *topic.Quotas { return b.shared.Quotas }

// followQuotas applies the defaults that are about the broker as a whole.
func (b *Broker) followQuotas() {
	b.shared.Quotas.SetLimits(b.defaults().Broker)
	select {
	case b.retimed <- struct{}{}:
	default:
	}
}

// checkBacklogs is the one timer of all loaded topics' backlog quotas.
func (b *Broker) checkBacklogs() {
	for last := time.Now(); ; {
		var due <-chan time.Time
		if interval := b.defaults().Backlog.CheckInterval; interval > 0 {
			due = time.After(time.Until(last.Add(interval)))
		}
		select {
		case last = <-due:
			for _, s := range b.slots(func(s *slot) bool {
				return s.hasTopic() && s.policies != nil && (s.policies.Backlog.Bytes > 0 || s.policies.Backlog.Age > 0)
			}) {
				s.topic.CheckBacklog()
			}
		case <-b.retimed:
		case <-b.ctx.Done():
			return
		}
	}
}
