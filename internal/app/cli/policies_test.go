package cli

import (
	"encoding/json"
	"io"
	"strings"
	"testing"

	"geminga/gemingatest"
	"geminga/internal/app/cli/policytext"
	"geminga/internal/topics/policy"
)

// typedSamples are values by what a policy takes, or where that would not do, by its name.
var typedSamples = map[string]string{
	"N": "7", "TIME": "2h", "SIZE": "1M", "true|false": "true", "KEY=VALUE...": "a=b", "NAME,...": "standalone", "TEXT": "east",

	"persistence": "ack-save-rate=5", "kafka-configs": "segment.ms=1h", "retention": "time=7d size=10G", "inactivity": "after=3h",
	"older-schema-compatibility": "Backward", "schema-compatibility": "FORWARD", "subscription-auth-mode": "Prefix",
	"auto-subscription-creation": "allowed=false", "subscription-types": "Shared", "delayed-delivery": "max-delay=1d",
	"publish-rate": "bytes=5M", "dispatch-rate": "messages=5", "subscription-dispatch-rate": "period=2s", "named-dispatch-rate": "messages=9",
	"replicator-dispatch-rate": "messages=5", "subscribe-rate": "attempts=3", "backlog-size": "size=1G", "backlog-age": "time=1d",
	"auto-topic-creation": "partitions=3", "bookie-affinity": "primary=ssd", "offload": "threshold-size=1M",
}

// This runs its commands in this process, since there are some 150 of them.
func TestEveryPolicyCanBeSetAndRemovedWhereItBelongs(t *testing.T) {
	server := gemingatest.Start(t)
	run := func(line string) []byte {
		t.Helper()
		var out strings.Builder
		root := newRootCommand()
		root.SetArgs(strings.Fields(line + " --json --context " + noContext + " --admin-url " + server.AdminURL()))
		root.SetOut(&out)
		root.SetErr(io.Discard)
		if err := root.ExecuteContext(t.Context()); err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		return []byte(out.String())
	}
	applied := func(line string) (p appliedPolicy) {
		t.Helper()
		if err := json.Unmarshal(run(line), &p); err != nil {
			t.Fatal(err)
		}
		return p
	}
	run("topics create orders")
	for _, p := range policytext.All() {
		typed, known := typedSamples[p.Name]
		if !known {
			typed = typedSamples[p.Syntax()]
		}
		for place, target := range map[string]string{"namespace": "public/default", "topic": "orders"} {
			if place == "namespace" && p.Namespace == "" || place == "topic" && p.Topic == "" {
				continue
			}
			if target += " " + p.Name; p.Kind == policy.NamedDispatchRates {
				target += " --subscription subscription"
			}
			if got := applied("policies set --yes " + target + " " + typed); !strings.Contains(got.Text, typed) || got.From != place || got.Set[place] == nil {
				t.Errorf("%s was set to %s, and is %q from %q", target, typed, got.Text, got.From)
			}
			if got := applied("policies remove --yes " + target); len(got.Set) > 0 || got.From == place {
				t.Errorf("%s was removed, and is %q from %q", target, got.Text, got.From)
			}
		}
	}
	run("policies set public/default properties a+/b=1 c=2")
	if got := applied("policies remove public/default properties a+/b"); got.Text != "c=2" {
		t.Errorf("the properties are %q", got.Text)
	}
}
