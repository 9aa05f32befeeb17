package kafka_test

import (
	"maps"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"geminga/internal/base/audit"
	"geminga/internal/front/fronttest"
	"geminga/internal/topics/catalog"
)

// expectOwnConfigs takes pairs of a name and a value.
func (r catalogRig) expectOwnConfigs(adm *kadm.Client, topic string, pairs ...string) {
	r.Helper()
	got, want := map[string]string{}, map[string]string{}
	for i := 0; i < len(pairs); i += 2 {
		want[pairs[i]] = pairs[i+1]
	}
	described, err := adm.DescribeTopicConfigs(r.Context(), topic)
	r.must(err)
	r.must(described[0].Err)
	for _, config := range described[0].Configs {
		if config.Source == kmsg.ConfigSourceDynamicTopicConfig {
			got[config.Key] = config.MaybeValue()
		}
	}
	if !maps.Equal(got, want) {
		r.Errorf("%s sets %v, want %v", topic, got, want)
	}
}

func TestATopicsLifeThroughAStockAdminClient(t *testing.T) {
	r := startCatalogRig(t, fronttest.Options{Brokers: 1})
	ctx := t.Context()
	cl, adm := r.client(kgo.DefaultProduceTopic("orders"), kgo.ConsumeTopics("orders"))
	configs := map[string]*string{"retention.ms": new("3600000"), "min.insync.replicas": new("2"), "message.timestamp.type": new("CreateTime")}

	checked, err := adm.ValidateCreateTopics(ctx, 2, 3, configs, "orders")
	r.must(err)
	r.must(checked.Error())
	_, err = r.first.Catalog.ResolveFresh(ctx, r.named("orders"))
	r.is(err, catalog.ErrTopicNotFound)

	made, err := adm.CreateTopic(ctx, 2, 3, configs, "orders")
	r.must(err)
	if made.NumPartitions != 2 || made.ReplicationFactor != 1 || *made.Configs["min.insync.replicas"].Value != "1" || made.ID == (kadm.TopicID{}) {
		t.Errorf("got %+v", made)
	}
	_, err = adm.CreateTopic(ctx, -1, -1, nil, "orders")
	r.is(err, kerr.TopicAlreadyExists)
	r.expectOwnConfigs(adm, "orders", "retention.ms", "3600000")

	type alter = kadm.AlterConfig
	altered := func(resp kadm.AlterConfigsResponses, err error) error { r.must(err); return resp[0].Err }
	compact := []alter{{Op: kadm.AppendConfig, Name: "cleanup.policy", Value: new("compact")}, {Name: "max.message.bytes", Value: new("5000")}}
	r.must(altered(adm.ValidateAlterTopicConfigs(ctx, compact, "orders")))
	r.is(altered(adm.AlterTopicConfigs(ctx, append(compact, alter{Name: "compression.type", Value: new("gzip")}), "orders")), kerr.InvalidConfig)
	r.expectOwnConfigs(adm, "orders", "retention.ms", "3600000")
	r.must(altered(adm.AlterTopicConfigs(ctx, compact, "orders")))
	r.expectOwnConfigs(adm, "orders", "retention.ms", "3600000", "cleanup.policy", "compact,delete", "max.message.bytes", "5000")
	r.must(altered(adm.AlterTopicConfigsState(ctx, []alter{{Name: "retention.bytes", Value: new("-1")}}, "orders")))
	r.expectOwnConfigs(adm, "orders", "retention.bytes", "-1")
	r.is(altered(adm.AlterBrokerConfigs(ctx, []alter{{Name: "num.partitions", Value: new("2")}}, 1)), kerr.InvalidRequest)
	ofBroker, err := adm.DescribeBrokerConfigs(ctx, 1)
	if err != nil || ofBroker[0].Err != nil || ofBroker[0].Configs[0].Key != "auto.create.topics.enable" || ofBroker[0].Configs[0].MaybeValue() != "true" {
		t.Errorf("got %+v, %v", ofBroker, err)
	}

	grown := func(resp kadm.CreatePartitionsResponses, err error) error { r.must(err); return resp.Error() }
	r.pulsarTopic("plain", 0)
	r.must(grown(adm.ValidateUpdatePartitions(ctx, 9, "orders")))
	r.must(grown(adm.UpdatePartitions(ctx, 4, "orders")))
	r.is(grown(adm.UpdatePartitions(ctx, 4, "orders")), kerr.InvalidPartitions)
	r.is(grown(adm.UpdatePartitions(ctx, 2, "plain")), kerr.InvalidPartitions)
	r.expectListed(r.settled(r.about("orders"), 12), "orders 4")

	// The client is attached as a producer and as a consumer.
	cl.ForceMetadataRefresh()
	r.must(cl.ProduceSync(ctx, kgo.StringRecord("x")).FirstErr())
	r.await("the record", func() bool { return cl.PollFetches(ctx).NumRecords() > 0 })
	byID := &kmsg.DeleteTopicsRequest{Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: made.ID}}}
	if gone := r.ask(byID, 6).(*kmsg.DeleteTopicsResponse).Topics[0]; gone.ErrorCode != 0 || *gone.Topic != "orders" {
		t.Errorf("got %+v", gone)
	}
	r.is(kerr.ErrorForCode(r.ask(byID, 6).(*kmsg.DeleteTopicsResponse).Topics[0].ErrorCode), kerr.UnknownTopicID)
	_, err = adm.DeleteTopic(ctx, "orders")
	r.is(err, kerr.UnknownTopicOrPartition)

	want := map[string]int{"Kafka CreateTopics": 1, "Kafka IncrementalAlterConfigs": 1, "Kafka AlterConfigs": 1, "Kafka CreatePartitions": 1, "Kafka DeleteTopics": 1}
	r.await("an audit record of each change", func() bool {
		page, err := audit.Search(ctx, r.Store, audit.Query{Causes: []string{audit.CauseAdmin}, Name: "public/default/orders", Limit: 100})
		r.must(err)
		got := map[string]int{}
		for _, e := range page.Events {
			if e.Address != "" {
				got[e.Details["route"]]++
			}
		}
		return maps.Equal(got, want)
	})
}

func TestARefusedTopicIsNotCreated(t *testing.T) {
	r := startCatalogRig(t, fronttest.Options{Brokers: 1})
	type asked = kmsg.CreateTopicsRequestTopic
	with := func(config string, value *string) asked {
		return asked{Topic: "t", NumPartitions: -1, ReplicationFactor: -1, Configs: []kmsg.CreateTopicsRequestTopicConfig{{Name: config, Value: value}}}
	}
	expect := func(want *kerr.Error, mention string, topics ...asked) {
		t.Helper()
		got := r.ask(&kmsg.CreateTopicsRequest{Topics: topics}, 7).(*kmsg.CreateTopicsResponse).Topics
		if len(got) != 1 || got[0].ErrorCode != want.Code || !strings.Contains(*got[0].ErrorMessage, mention) {
			t.Errorf("%+v: got %+v, want %v about %q", topics, got, want, mention)
		}
	}
	expect(kerr.InvalidTopicException, "a/b", asked{Topic: "a/b", NumPartitions: 1, ReplicationFactor: 1})
	expect(kerr.InvalidTopicException, "partition 3", asked{Topic: "t-partition-3", NumPartitions: 1, ReplicationFactor: 1})
	expect(kerr.InvalidTopicException, "own logs", asked{Topic: "__consumer_offsets", NumPartitions: 1, ReplicationFactor: 1})
	expect(kerr.InvalidPartitions, "at least 1", asked{Topic: "t", ReplicationFactor: 1})
	expect(kerr.InvalidPartitions, "10000", asked{Topic: "t", NumPartitions: 1 << 30, ReplicationFactor: 1})
	expect(kerr.InvalidReplicationFactor, "at least 1", asked{Topic: "t", NumPartitions: 1})
	expect(kerr.InvalidReplicaAssignment, "not supported", asked{Topic: "t", ReplicaAssignment: []kmsg.CreateTopicsRequestTopicReplicaAssignment{{Replicas: []int32{1}}}})
	expect(kerr.InvalidRequest, "more than once", with("flush.ms", new("5")), with("flush.ms", new("5")))
	expect(kerr.InvalidConfig, "no.such", with("no.such", new("1")))
	expect(kerr.InvalidConfig, "retention.ms", with("retention.ms", new("-2")))
	expect(kerr.InvalidConfig, "retention.ms", with("retention.ms", nil))
	expect(kerr.InvalidConfig, "cleanup.policy", with("cleanup.policy", new("")))
	expect(kerr.InvalidConfig, "LogAppendTime", with("message.timestamp.type", new("LogAppendTime")))
	r.must(r.first.Catalog.SetReadOnly(t.Context(), true))
	expect(kerr.PolicyViolation, "read-only", with("retention.ms", new("1")))
	r.Store.SetDown(true)
	expect(kerr.RequestTimedOut, "try again", with("flush.ms", new("5")))
	r.Store.SetDown(false)

	if kvs, _, err := r.Store.List(t.Context(), "catalog/topics/"); err != nil || len(kvs) > 0 {
		t.Errorf("got %v, %v", kvs, err)
	}
}
