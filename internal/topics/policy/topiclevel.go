package policy

// withoutTopicLevel returns the policies of a topic while its own are turned off. p
// has them applied, and inherited has not. What guards data is the safer of the two,
// so that the switch removes nothing sooner and weakens no promise.
func (p Policies) withoutTopicLevel(inherited Policies) Policies {
	safe := inherited
	safe.Quorums, safe.AckSaveRate, safe.Schemas = p.Quorums, p.AckSaveRate, p.Schemas
	safe.EncryptionRequired = inherited.EncryptionRequired || p.EncryptionRequired
	safe.Dedup.Enabled = inherited.Dedup.Enabled || p.Dedup.Enabled
	safe.Delays.Ignored = inherited.Delays.Ignored && p.Delays.Ignored

	safe.Retention = Retention{Age: looser(p.Retention.Age, inherited.Retention.Age), Bytes: looser(p.Retention.Bytes, inherited.Retention.Bytes)}
	safe.Expiry.Messages = later(p.Expiry.Messages, inherited.Expiry.Messages)
	safe.Expiry.Subscriptions = later(p.Expiry.Subscriptions, inherited.Expiry.Subscriptions)
	safe.Inactivity.Delete = inherited.Inactivity.Delete && p.Inactivity.Delete
	safe.Inactivity.WhenCaughtUp = inherited.Inactivity.WhenCaughtUp && p.Inactivity.WhenCaughtUp
	safe.Inactivity.After = max(inherited.Inactivity.After, p.Inactivity.After)
	// A threshold also keeps what has yet to be compacted from being trimmed, so it cannot become none.
	if safe.CompactionThreshold = p.CompactionThreshold; p.CompactionThreshold > 0 {
		safe.CompactionThreshold = max(p.CompactionThreshold, inherited.CompactionThreshold)
	}
	safe.Cleanup, safe.Offload.Lag = p.Cleanup, looser(p.Offload.Lag, inherited.Offload.Lag)
	if inherited.Backlog.OnBytes == EvictBacklog {
		safe.Backlog.Bytes = laterEviction(p.Backlog.Bytes, p.Backlog.OnBytes, inherited.Backlog.Bytes)
	}
	if inherited.Backlog.OnAge == EvictBacklog {
		safe.Backlog.Age = laterEviction(p.Backlog.Age, p.Backlog.OnAge, inherited.Backlog.Age)
	}
	return safe
}

// looser returns the higher of two limits, of which a negative one is none.
func looser[T ~int64](a, b T) T { return T(max(uint64(a), uint64(b))) }

// later returns the higher of two limits, of which zero is none.
func later[T ~int64](a, b T) T {
	if a == 0 || b == 0 {
		return 0
	}
	return max(a, b)
}

func laterEviction[T ~int64](own T, action BacklogAction, inherited T) T {
	if action != EvictBacklog {
		return 0
	}
	return later(own, inherited)
}
