// Package policy holds the rules that a topic runs under: the broker's
// defaults, overridden by its namespace's, and those by its own. A new policy
// takes a field in Overrides and a row in rules.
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

	Rollover  Rollover
	Retention Retention
	Dispatch  Dispatch
	// AutoCreateSubscriptions lets a consumer create its durable subscription.
	AutoCreateSubscriptions bool
}

// AutoCreation says what happens when a client names a topic that is not there.
type AutoCreation struct {
	Allowed bool
	// Partitions is the count for a new topic, or 0 for a plain one.
	Partitions int
}

// Rollover says when a partition moves on to a new ledger: at MaxAge, or when
// it is full by entries or bytes and at least MinAge old.
type Rollover struct {
	MaxEntries, MaxBytes int64
	MinAge, MaxAge       time.Duration
}

// Retention keeps data that no subscription needs, while it is within both
// limits. A negative limit is no limit, and zero keeps nothing.
type Retention struct {
	Age   time.Duration
	Bytes int64
}

// Keeps reports whether to keep a segment whose newest entry has this age, and
// which is followed by newerBytes of data. Since segments go whole, one stays
// until the newer ones fill the size limit without it.
func (r Retention) Keeps(age time.Duration, newerBytes int64) bool {
	return (r.Age < 0 || age < r.Age) && (r.Bytes < 0 || newerBytes < r.Bytes)
}

// Dispatch are the rules for choosing and limiting consumers.
type Dispatch struct {
	// The unacknowledged messages at which delivery on a Shared or Key_Shared
	// subscription stops, until half are acknowledged. Zero is no limit.
	MaxUnackedPerConsumer, MaxUnackedPerSubscription int
	// FailoverDelay lets a set of Failover consumers settle before one is fed.
	FailoverDelay time.Duration
	// ConsistentHashing spreads keys over a ring, instead of halving ranges.
	ConsistentHashing bool
}
