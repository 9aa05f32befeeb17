package policy

import "geminga/internal/topics/policy/policypb"

// The policies that have nothing to act on in a lone cluster.
// Clients set them as a matter of course, so they are kept and shown.
const (
	Replication     Kind = "replication_clusters"
	AllowedClusters Kind = "allowed_clusters"
)

var inertPolicies = []Description{{
	Kind: Replication, About: "the clusters that hold a topic, which can only be this one",
	Form: Form{Namespace: "replication", Topic: "replication", Member: "replication_clusters"},
	rule: rule[*policypb.Names]{},
}, {
	Kind: AllowedClusters, About: "the clusters that may hold a namespace, which must include this one",
	Form: Form{Namespace: "allowedClusters", Member: "allowed_clusters", Unset: []string{}},
	rule: rule[*policypb.Names]{},
}, {
	Kind: "replicator_dispatch_rate", About: "the rate of geo-replication",
	Inert: "the policy is stored, but limits nothing, since geminga has no geo-replication",
	Form:  Form{Namespace: "replicatorDispatchRate", Topic: "replicatorDispatchRate", Member: "replicatorDispatchRate", Key: ByCluster},
	rule:  rule[*policypb.DispatchRate]{check: checkDispatchRate},
}, {
	Kind: "pause_on_unsaved_acks", About: "whether dispatch pauses when there are more gaps between acknowledgements than can be saved",
	Inert: "the policy is stored, but never pauses anything, since geminga saves any number of gaps",
	Form: Form{
		Namespace: "dispatcherPauseOnAckStatePersistent", Topic: "dispatcherPauseOnAckStatePersistent", Implied: true, Unset: false,
		Member: "dispatcherPauseOnAckStatePersistentEnabled", Off: []any{false},
	},
	rule: rule[bool]{},
}}
