package kafka

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"geminga/internal/storage/ledger"
	"geminga/internal/topics/catalog"
	"geminga/internal/topics/policy"
	"geminga/internal/topics/policy/policypb"
)

// viewOnBookies is a topic's view in a cluster whose default is up to three copies.
func viewOnBookies(bookies int, own *policy.Overrides) *configView {
	write := min(bookies, 3)
	defaults := policy.Policies{Quorums: ledger.Quorums{Ensemble: write, Write: write, Ack: write/2 + 1}, Rollover: policy.Rollover{MaxBytes: 1 << 30, MaxAge: 1e12}}
	return newConfigView(catalog.Layers{nil, own}, func(l catalog.Layers) policy.Policies { return defaults.With(l...) }, 1<<20, bookies)
}

func configSetTo(configName, value string) configEdit {
	return configEdit{configName, kmsg.IncrementalAlterConfigOpSet, &value}
}

func TestReplicasMapToQuorumsWithinTheCluster(t *testing.T) {
	for _, c := range []struct {
		bookies, replicas int
		inSync            string
		write, ack        int // Zero for a refusal.
		stored            bool
	}{
		{1, 3, "2", 1, 1, false}, {3, 3, "", 3, 2, false}, {3, 5, "4", 3, 3, true}, {3, 3, "1", 3, 2, false}, {3, -1, "3", 3, 3, true},
		{3, 1, "", 1, 1, true}, {3, 2, "", 2, 2, true}, {5, 5, "", 5, 3, true}, {5, 2, "3", 0, 0, false},
	} {
		var edits []configEdit
		if c.inSync != "" {
			edits = append(edits, configSetTo(minInSyncConfig, c.inSync))
		}
		own, err := viewOnBookies(c.bookies, nil).edited(edits, c.replicas)
		if c.write == 0 {
			if !errors.Is(err, kerr.InvalidConfig) {
				t.Errorf("%+v: got %v", c, err)
			}
			continue
		}
		if q := viewOnBookies(c.bookies, own).inForce.Quorums; err != nil || q.Write != c.write || q.Ack != c.ack || policy.Persistence.SetIn(own) != c.stored {
			t.Errorf("%+v: got %v, %v, stored as %v", c, q, err, own)
		}
	}
}

func TestKafkasEditsAndPulsarsRetention(t *testing.T) {
	view := viewOnBookies(3, &policy.Overrides{Retention: &policypb.Retention{Minutes: -1, Megabytes: 3}})
	own, err := view.edited(view.withResets([]configEdit{configSetTo("segment.ms", "5000")}), byDefault)
	if err != nil || viewOnBookies(3, own).inForce.Retention != view.inForce.Retention {
		t.Errorf("a full list that does not name retention gave %v, %v", own, err)
	}
	own, err = view.edited([]configEdit{configSetTo(retentionMsConfig, "1")}, byDefault)
	if got := viewOnBookies(3, own).inForce.Retention; err != nil || got != (policy.Retention{Age: 1e6, Bytes: 3 << 20}) {
		t.Errorf("one limit gave %+v, %v", got, err)
	}
}

// Tools read a topic's configs, and write them back.
func TestEditedConfigsAreValidAndShownAsSet(t *testing.T) {
	if !slices.IsSortedFunc(topicConfigs, func(a, b topicConfig) int { return strings.Compare(a.name, b.name) }) {
		t.Error("the configs are not sorted")
	}
	values := rapid.SampledFrom([]string{"-2", "-1", "0", "1", "3", "100000", noLongLimit, "", "x", "0.01", "NaN", "compact", "delete", "compact,delete", "false"})
	rapid.Check(t, func(t *rapid.T) {
		bookies := rapid.IntRange(1, 5).Draw(t, "bookies")
		view := viewOnBookies(bookies, rapid.SampledFrom([]*policy.Overrides{
			nil, kafkaDefaults(), {Retention: &policypb.Retention{}}, {Retention: &policypb.Retention{Minutes: 5, Megabytes: -1}},
		}).Draw(t, "start"))
		for range 40 {
			config := rapid.SampledFrom(topicConfigs).Draw(t, "config")
			e := configEdit{config.name, kmsg.IncrementalAlterConfigOp(rapid.SampledFrom([]int8{0, 0, 0, 1, 2, 3, 4}).Draw(t, "op")), new(values.Draw(t, "value"))}
			before := proto.Clone(view.layers.Own())
			own, err := view.edited([]configEdit{e}, byDefault)
			if !proto.Equal(before, view.layers.Own()) {
				t.Fatal("shared overrides were changed")
			}
			if err != nil {
				continue
			}
			if _, err := policy.Check(own); err != nil {
				t.Fatalf("%v: %v", own, err)
			}
			view = viewOnBookies(bookies, own)
			exact := config.get != nil && config.name != minInSyncConfig && e.op == kmsg.IncrementalAlterConfigOpSet
			if got := view.describeOne(&config); exact && (*got.Value != *e.value || got.IsDefault) {
				t.Fatalf("%s is %s after it was set to %s", e.name, *got.Value, *e.value)
			}
		}
	})
}

// Otherwise a tool that changes one config would end the groups' protection.
func TestWritingBackPulsarsRetentionChangesNothing(t *testing.T) {
	for _, retention := range []*policypb.Retention{{}, {Minutes: 60, Megabytes: 3}} {
		view := viewOnBookies(3, &policy.Overrides{Retention: retention})
		var edits []configEdit
		for _, config := range view.describe(nil) {
			if !config.IsDefault {
				edits = append(edits, configSetTo(config.Name, *config.Value))
			}
		}
		if own, err := view.edited(view.withResets(edits), byDefault); err != nil || len(edits) != 2 || view.differs(own) {
			t.Errorf("%v became %v, %v", retention, own, err)
		}
	}
}

func TestWhatCommonSoftwareSetsAtCreationIsTaken(t *testing.T) {
	for software, configs := range map[string]string{
		"Streams, repartition": "cleanup.policy=delete segment.bytes=52428800 retention.ms=-1 message.timestamp.type=CreateTime",
		"Streams, windows":     "cleanup.policy=compact,delete retention.ms=172800000 message.timestamp.type=CreateTime",
		"Streams, versions":    "cleanup.policy=compact min.compaction.lag.ms=86460000 message.timestamp.type=CreateTime",
		"Debezium":             "cleanup.policy=delete retention.ms=" + noLongLimit + " retention.bytes=-1",
		"operators":            "cleanup.policy=compact min.cleanable.dirty.ratio=0.01 segment.ms=100 compression.type=producer unclean.leader.election.enable=true",
	} {
		var edits []configEdit
		for config := range strings.FieldsSeq(configs) {
			configName, value, _ := strings.Cut(config, "=")
			edits = append(edits, configSetTo(configName, value))
		}
		if _, err := viewOnBookies(1, kafkaDefaults()).edited(edits, 3); err != nil {
			t.Errorf("%s: %v", software, err)
		}
	}
}
