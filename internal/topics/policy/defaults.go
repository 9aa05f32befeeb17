package policy

import (
	"time"

	"geminga/internal/base/config"
)

// Defaults returns the policies of a topic that overrides nothing.
func Defaults(s config.Settings) Policies {
	q := s.Quotas
	// No namespace or topic can set these.
	p := Policies{
		TopicLevelOff: !s.TopicPolicies,

		Rollover:   Rollover{MaxEntries: int64(s.LedgerMaxEntries), MaxBytes: s.LedgerMaxSize, MinAge: s.LedgerMinAge, MaxAge: s.LedgerMaxAge},
		Expiry:     Expiry{FromDelivery: s.TTLFromDelivery},
		Inactivity: Inactivity{SparePartitioned: !s.DeleteInactivePartitioned},
		Offload:    Offload{Store: s.Offload.Store.Named(), Default: s.Offload.Store.Named()},
		Dedup:      Dedup{MaxProducers: s.DedupMaxProducers, Forget: s.DedupForget},
		Dispatch:   Dispatch{FailoverDelay: s.FailoverDelay, ConsistentHashing: s.ConsistentHashing},
		Rates:      Rates{SpareCaughtUp: !q.ThrottleCaughtUp},
		Broker: BrokerLimits{
			Publish:     newRate(q.BrokerPublish.Messages, q.BrokerPublish.Bytes, time.Second),
			Dispatch:    newRate(q.BrokerDispatch.Messages, q.BrokerDispatch.Bytes, time.Second),
			Connections: max(q.Connections, 0), ConnectionsPerAddress: max(q.ConnectionsPerAddress, 0), MessageSize: s.MaxMessageSize,
			NamespacesPerTenant: max(q.NamespacesPerTenant, 0), PartitionsPerTopic: max(q.PartitionsPerTopic, 0),
			ForceDeleteNamespaces: q.ForceDeleteNamespaces, ForceDeleteTenants: q.ForceDeleteTenants,
		},
	}
	if q.BacklogChecks {
		p.Backlog.CheckInterval = q.BacklogCheckInterval
	}
	for _, d := range Descriptions {
		d.rule.applyDefault(&s, &p)
	}
	return p
}
