// Package policy holds the rules that a topic runs under: the broker's
// defaults, overridden by its namespace's, and those by its own. A new policy
// takes a field in Overrides and a row in Descriptions, from which its default,
// its checks, its routes and its line in docs/policies.md follow.
//
// Invariant: a Policies value is complete. A topic is given one before it
// loads, so it never acts on a rule that has yet to be read (P4).
package policy

import (
	"time"

	"geminga/internal/storage/ledger"
)

// Policies are the resolved rules of one topic.
type Policies struct {
	Quorums ledger.Quorums
	// AckSaveRate, if positive, is the most times a second that acknowledgements
	// which ask for no receipt are saved. It is then at least 1 (P3).
	AckSaveRate float64

	Rollover   Rollover
	Retention  Retention
	Expiry     Expiry
	Inactivity Inactivity
	Offload    Offload
	// CompactionThreshold is how many new bytes start a compaction. Zero is never.
	CompactionThreshold int64
	Cleanup             Cleanup
	// RetentionOverridesHolds says that Retention was set through Kafka's configs, and so
	// removes data whatever Kafka's groups have read. Subscriptions still keep theirs.
	RetentionOverridesHolds bool

	Dedup              Dedup
	Schemas            Schemas
	EncryptionRequired bool

	Dispatch Dispatch
	// AutoCreateSubscriptions lets a consumer create its durable subscription.
	AutoCreateSubscriptions bool
	// RefusedTypes are the types of subscription that no consumer may use.
	RefusedTypes SubscriptionTypes
	// SubscriptionPrefix makes a subscription's name start with its consumer's role.
	SubscriptionPrefix bool

	Rates   Rates
	Backlog Backlog
	Limits  Limits
	Delays  Delays

	// These three are about a whole namespace. In MaxTopics each partition counts, and zero is no limit.
	Placement    Placement
	AutoCreation AutoCreation
	MaxTopics    int

	// GroupHold is not zero if consumer groups' offsets keep data as subscriptions do. It
	// changes whenever what their coordinators have said of those offsets becomes void.
	GroupHold int64

	Broker BrokerLimits
	// InDoubt says that the broker cannot use one of the stored settings, which may be
	// what keeps data. With then gives policies that remove nothing (P4).
	InDoubt bool
	// TopicLevelOff has With leave out the layers after the first, but for what in them guards data.
	TopicLevelOff bool
}

// NonPersistent returns the policies without those that need stored messages.
func (p Policies) NonPersistent() Policies {
	p.Dedup.Enabled, p.CompactionThreshold, p.Expiry, p.Dispatch.FailoverDelay = false, 0, Expiry{}, 0
	p.Backlog, p.Cleanup, p.Offload = Backlog{}, Cleanup{}, Offload{}
	return p
}

// Rollover says when a partition moves on to a new ledger: at MaxAge, or when
// it is full by entries or bytes and at least MinAge old.
type Rollover struct {
	MaxEntries, MaxBytes int64
	MinAge, MaxAge       time.Duration
}
