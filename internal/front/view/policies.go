package view

import "encoding/json"

// The places that a policy can come from, lowest first.
const (
	FromBroker    = "broker"
	FromNamespace = "namespace"
	FromGlobal    = "global"
	FromTopic     = "topic"
)

// Policy is what applies to a namespace or a topic, and why. Values are in Pulsar's JSON.
type Policy struct {
	// Kind is the policy's name in the table of package policy.
	Kind string `json:"kind"`
	// Subscription is set for the rate of one subscription.
	Subscription string `json:"subscription,omitempty"`
	// Value is absent if nothing sets the policy and it has no default.
	Value json.RawMessage `json:"value,omitempty"`
	// From is the highest place that has a say in Value. If Set lacks that place, it
	// has its say through another policy, as Kafka's configs have in retention.
	From string `json:"from,omitempty"`
	// Inherited is what Value would be if the place that was asked about did not set the policy.
	// It is absent if that place does not, or if there would be no value.
	Inherited json.RawMessage `json:"inherited,omitempty"`
	// Set has what each place other than the broker sets, whether or not it wins.
	Set map[string]json.RawMessage `json:"set"`
}
