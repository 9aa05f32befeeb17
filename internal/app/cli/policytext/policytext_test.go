package policytext

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"geminga/internal/topics/policy"
)

func TestEveryPolicyAndFieldHasANameOfItsOwn(t *testing.T) {
	all := All()
	if len(all) != len(policy.Descriptions) {
		t.Fatalf("%d policies of %d", len(all), len(policy.Descriptions))
	}
	for _, p := range all {
		if found, err := Find(p.Name); err != nil || found.Kind != p.Kind {
			t.Errorf("%s leads to %q, %v", p.Name, found.Kind, err)
		}
		if names := p.FieldNames(); len(slices.Compact(slices.Sorted(slices.Values(names)))) != len(names) {
			t.Errorf("%s has the fields %q", p.Name, names)
		}
	}
}

func TestTypedValues(t *testing.T) {
	const week, partitioned = `{"retentionSizeInMB":1024,"retentionTimeInMinutes":10080}`, `{"defaultNumPartitions":4,"topicType":"partitioned"}`
	for _, c := range []struct{ typed, base, want, shown string }{
		{"retention time=7d size=1G", "", week, "time=7d size=1G"},
		{"retention retentionTimeInMinutes=10080", `{"retentionSizeInMB":1024}`, week, "time=7d size=1G"},
		{"retention 7d", `{"retentionSizeInMB":0}`, `{"retentionSizeInMB":-1,"retentionTimeInMinutes":10080}`, "time=7d size=unlimited"},
		{"retention 0", week, `{"retentionSizeInMB":0,"retentionTimeInMinutes":0}`, "time=0 size=0"},
		{"messageTTL 36h", "", "129600", "36h"},
		{"message-ttl never", "", "0", "never"},
		{"offload-threshold never", "", "-1", "never"},
		{"offload-threshold-size 0", "", "0", "0"},
		{"max-producers-per-topic unlimited", "", "0", "unlimited"},
		{"max-message-size 1M", "", "1048576", "1M"},
		{"deduplication on", "", "true", "true"},
		{"backlog-age 2h", `{"limitSize":-1}`, `{"limitSize":-1,"limitTime":7200}`, "time=2h"},
		{"publish-rate 0 bytes=9007199254740993", "", `{"publishThrottlingRateInByte":9007199254740993,"publishThrottlingRateInMsg":0}`, "messages=unlimited bytes=9007199254740993"},
		{"inactivity when-caught-up=true", "", `{"inactiveTopicDeleteMode":"delete_when_subscriptions_caught_up"}`, "when-caught-up=true"},
		{"auto-topic-creation partitions=4", `{"topicType":"non-partitioned"}`, partitioned, "type=partitioned partitions=4"},
		{"auto-topic-creation type=non-partitioned", partitioned, `{"topicType":"non-partitioned"}`, "type=non-partitioned"},
		{"kafka-configs retention.ms=60000 segment.ms=", `{"segment.ms":5}`, `{"retention.ms":60000}`, "retention.ms=1m"},
		{"subscription-types Shared,Failover", "", `["Shared","Failover"]`, "Shared,Failover"},
		{"properties b=x=y a=", "", `{"a":"","b":"x=y"}`, "a= b=x=y"},
	} {
		words := strings.Fields(c.typed)
		p, err := Find(words[0])
		if err != nil {
			t.Fatal(err)
		}
		value, err := p.Parse(words[1:], json.RawMessage(c.base))
		got, _ := json.Marshal(value)
		if err != nil || string(got) != c.want || p.Format(got) != c.shown {
			t.Errorf("%s: got %s (%s), %v; want %s (%s)", c.typed, got, p.Format(got), err, c.want, c.shown)
		}
		value, err = p.Parse(strings.Fields(c.shown), nil)
		if again, _ := json.Marshal(value); err != nil || p.Format(again) != c.shown {
			t.Errorf("%s: what is shown is read as %s, %v", c.typed, again, err)
		}
	}
}

func TestSlipsAreNamed(t *testing.T) {
	for typed, want := range map[string]string{
		"ttl 1d":                        "did you mean message-ttl?",
		"message-ttl 3600":              "not a time",
		"message-ttl 100y":              "too large",
		"message-ttl 1d 2d":             "one value",
		"retention 7d 10G":              "none of time=TIME size=SIZE",
		"retention 7d time":             "none of time=TIME size=SIZE",
		"retention size=100":            "whole number of MiB",
		"retention time=1d time=2d":     "twice",
		"backlog-size time=1d":          "none of size=SIZE action=TEXT",
		"persistence ensemble=never":    "not a whole number",
		"persistence ack-save-rate=NaN": "not a number",
		"deduplication maybe":           "neither true nor false",
		"offload aws-s3":                "none of driver=TEXT",
		"properties owner":              "KEY=VALUE",
		"subscription-types ,":          "names nothing",
	} {
		words := strings.Fields(typed)
		p, err := Find(words[0])
		if err == nil {
			_, err = p.Parse(words[1:], nil)
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", typed, err, want)
		}
	}
}
