package policytext

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestMayRemoveMore(t *testing.T) {
	const evict = " action=consumer_backlog_eviction"
	for _, c := range []struct {
		policy, before, after string
		want                  bool
	}{
		{"retention", "0", "7d", false},
		{"retention", "7d", "unlimited", false},
		{"retention", "7d", "7d", false},
		{"retention", "unlimited", "7d", true},
		{"retention", "7d", "time=8d size=1G", true},
		{"message-ttl", "never", "1y", true},
		{"message-ttl", "1h", "2h", false},
		{"message-ttl", "1h", "never", false},
		{"subscription-expiry", "2h", "1h", true},
		{"backlog-size", "2G action=producer_exception", "1G action=producer_exception", false},
		{"backlog-size", "1G action=producer_exception", "2G" + evict, true},
		{"backlog-age", "2h" + evict, "1h" + evict, true},
		{"backlog-age", "2h" + evict, "unlimited" + evict, false},
		{"inactivity", "delete=false after=2h", "delete=false after=1h", false},
		{"inactivity", "delete=false after=1h", "delete=true after=1h", true},
		{"inactivity", "delete=true after=1h", "delete=true after=1h when-caught-up=true", true},
		{"kafka-configs", "segment.ms=2h", "segment.ms=1h", false},
		{"kafka-configs", "segment.ms=2h", "retention.ms=1h", true},
		{"kafka-configs", "retention.ms=1h", "segment.ms=2h", true},
		{"kafka-configs", "retention.ms=1h", "retention.ms=2h retention.bytes=unlimited", false},
		{"kafka-configs", "cleanup.policy=delete", "cleanup.policy=compact", true},
		{"max-producers", "2", "1", false},
	} {
		p, err := Find(c.policy)
		if err != nil {
			t.Fatal(err)
		}
		encode := func(typed string) json.RawMessage {
			value, err := p.Parse(strings.Fields(typed), nil)
			if err != nil {
				t.Fatal(err)
			}
			document, err := json.Marshal(value)
			if err != nil {
				t.Fatal(err)
			}
			return document
		}
		if got := p.MayRemoveMore(encode(c.before), encode(c.after)); got != c.want {
			t.Errorf("%s from %q to %q: got %t", c.policy, c.before, c.after, got)
		}
	}
}
