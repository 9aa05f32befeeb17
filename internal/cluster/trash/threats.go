package trash

import (
	"fmt"

	"geminga/internal/topics/policy"
)

// threats says what policies will remove from a restored topic. Its messages have gone
// on ageing in the trash, so much may be due at the next check.
func threats(p policy.Policies, hasMessages bool) (texts []string) {
	add := func(format string, args ...any) { texts = append(texts, fmt.Sprintf(format, args...)) }
	if p.Inactivity.Delete {
		add("will be deleted again as inactive unless it is used, but not within %.0f hours", Respite.Hours())
	}
	if p.Expiry.Subscriptions > 0 {
		add("will lose each subscription that has had no consumer for %v", p.Expiry.Subscriptions)
	}
	if !hasMessages {
		return texts
	}
	const hurry = "time in the trash counts, so change that before the next check"
	if p.Expiry.Messages > 0 {
		add("has a TTL: messages older than %v will count as acknowledged; %s", p.Expiry.Messages, hurry)
	}
	if p.Backlog.OnAge == policy.EvictBacklog && p.Backlog.Age > 0 {
		add("has a backlog quota: messages older than %v will be evicted; %s", p.Backlog.Age, hurry)
	}
	if p.Backlog.OnBytes == policy.EvictBacklog && p.Backlog.Bytes > 0 {
		add("has a backlog quota: a backlog beyond %d bytes will be evicted", p.Backlog.Bytes)
	}
	switch r := p.Retention; {
	case p.Cleanup.Compact && !p.Cleanup.Expire:
		add("is compacted: only the last message of each key will be kept")
	case r.Age == 0 || r.Bytes == 0:
		add("has no retention: messages that no subscription needs will be removed at the next check")
	case r.Age > 0:
		add("has a retention of %v: older messages that no subscription needs will be removed; %s", r.Age, hurry)
	}
	if p.Retention.Age != 0 && p.Retention.Bytes > 0 {
		add("has a retention of %d MiB: beyond that, messages that no subscription needs will be removed", p.Retention.Bytes>>20)
	}
	return texts
}
