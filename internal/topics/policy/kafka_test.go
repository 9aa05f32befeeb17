package policy

import (
	"math"
	"testing"
	"time"

	"geminga/internal/topics/policy/policypb"
)

func TestWhatKafkaConfigsKeep(t *testing.T) {
	type configs = policypb.KafkaConfigs
	week, month, forEver := Retention{Age: KafkaRetentionAge, Bytes: -1}, Retention{Age: 720 * time.Hour, Bytes: -1}, Retention{Age: -1, Bytes: -1}
	hour := Retention{Age: time.Hour, Bytes: 1 << 20}
	for label, c := range map[string]struct {
		inherited Retention
		own       *Overrides
		want      Retention
		overrides bool
	}{
		"a new topic":                     {Retention{}, &Overrides{KafkaConfigs: &configs{Native: true}}, week, true},
		"where less is kept":              {hour, &Overrides{KafkaConfigs: &configs{Native: true}}, week, true},
		"where more is kept":              {month, &Overrides{KafkaConfigs: &configs{Native: true}}, month, true},
		"where all is kept":               {forEver, &Overrides{KafkaConfigs: &configs{Native: true}}, forEver, true},
		"no limit is not Pulsar's zero":   {Retention{}, &Overrides{KafkaConfigs: &configs{RetentionMs: new(int64(-1))}}, forEver, true},
		"the longest time":                {Retention{}, &Overrides{KafkaConfigs: &configs{RetentionMs: new(int64(math.MaxInt64))}}, forEver, true},
		"a size alone":                    {Retention{}, &Overrides{KafkaConfigs: &configs{RetentionBytes: new(int64(5))}}, Retention{Age: KafkaRetentionAge, Bytes: 5}, true},
		"a size on Pulsar's topic":        {hour, &Overrides{KafkaConfigs: &configs{RetentionBytes: new(int64(5))}}, Retention{Age: KafkaRetentionAge, Bytes: 5}, true},
		"no limit on Pulsar's topic":      {hour, &Overrides{KafkaConfigs: &configs{RetentionMs: new(int64(-1))}}, forEver, true},
		"where little is kept for long":   {Retention{Age: month.Age, Bytes: 1 << 20}, &Overrides{KafkaConfigs: &configs{Native: true}}, month, true},
		"another config on Pulsar's":      {hour, &Overrides{KafkaConfigs: &configs{CleanupPolicy: new(CleanupDelete)}}, hour, false},
		"compaction, which needs no log":  {forEver, &Overrides{KafkaConfigs: &configs{CleanupPolicy: new(CleanupCompact)}}, Retention{}, true},
		"compaction with deletion":        {Retention{}, &Overrides{KafkaConfigs: &configs{CleanupPolicy: new(CleanupBoth)}}, week, true},
		"Pulsar's retention on the topic": {hour, &Overrides{KafkaConfigs: &configs{Native: true}, Retention: &policypb.Retention{Minutes: -1, Megabytes: -1}}, forEver, false},
	} {
		defaults := Policies{Retention: c.inherited, Inactivity: Inactivity{Delete: true}}
		p := defaults.With(nil, c.own)
		if p.Retention != c.want || p.RetentionOverridesHolds != c.overrides || c.own.GetKafkaConfigs().GetNative() && p.Inactivity.Delete {
			t.Errorf("%s: got %+v, %v, %+v", label, p.Retention, p.RetentionOverridesHolds, p.Inactivity)
		}
		defaults.TopicLevelOff = true
		if off := defaults.With(nil, c.own); p.KeepsMoreThan(off) || off.RetentionOverridesHolds {
			t.Errorf("%s: with topics' policies off, got %+v", label, off.Retention)
		}
	}
}

func TestNoOtherPolicyLetsACompactedTopicLoseItsKeys(t *testing.T) {
	own := &Overrides{
		KafkaConfigs:             &policypb.KafkaConfigs{CleanupPolicy: new(CleanupBoth)},
		CompactionThresholdBytes: new(int64(0)), Retention: &policypb.Retention{},
	}
	if p := (Policies{}).With(nil, own); p.CompactionThreshold == 0 || p.Cleanup.Expire {
		t.Errorf("got %d, %+v", p.CompactionThreshold, p.Cleanup)
	}
	own.Retention = nil
	if p := (Policies{InDoubt: true}).With(nil, own); p.CompactionThreshold != 0 || p.Cleanup.Expire || p.Retention.Age >= 0 {
		t.Errorf("in doubt, got %+v", p)
	}
}

func TestPulsarsToolsSeeTheRetentionThatKafkaSet(t *testing.T) {
	namespace := &Overrides{Retention: &policypb.Retention{Minutes: 60, Megabytes: -1}}
	own := &Overrides{KafkaConfigs: &policypb.KafkaConfigs{RetentionMs: new(int64(1500)), RetentionBytes: new(int64(7))}}
	if got := RetentionKind.Applied(Policies{}, namespace, own).GetRetention(); got.GetMinutes() != 1 || got.GetMegabytes() != 1 {
		t.Errorf("got %v", got)
	}
}
