package broker

import (
	"geminga/internal/storage/ledger"
	"geminga/internal/topics/policy"
)

// SetDefaultQuorums replaces the quorums of Options.Policies. Topics that have none
// of their own move on to new ledgers.
func (b *Broker) SetDefaultQuorums(q ledger.Quorums) {
	b.quorums.Store(&q)
	b.updatePolicies(b.slots((*slot).hasTopic))
}

func (b *Broker) defaults() policy.Policies {
	p := b.opts.Policies
	if q := b.quorums.Load(); q != nil {
		p.Quorums = *q
	}
	return p
}
