package e2e

import (
	"net/http"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/test/harness"
)

func TestShortNamesMeanTheSameTopic(t *testing.T) {
	f := onSharedServer(t)
	f.sendNumbers(f.producer(pulsar.ProducerOptions{Topic: f.name}), 0)
	f.sendNumbers(f.producer(pulsar.ProducerOptions{Topic: "public/default/" + f.name}), 1)
	f.expect(f.subscribe(pulsar.ConsumerOptions{}), 0, 1)
}

func TestAutoCreationOff(t *testing.T) {
	f := onOwnServer(t, harness.Set("allowAutoTopicCreation", "false"), harness.Set("allowAutoSubscriptionCreation", "false"))
	_, err := f.tryProducer(pulsar.ProducerOptions{})
	f.refused(err, "TopicNotFound")
	_, err = f.trySubscribe(pulsar.ConsumerOptions{})
	f.refused(err, "TopicNotFound")
	_, err = f.admin.Topics().Lookup(f.topicName())
	f.wantStatus(err, http.StatusNotFound)

	f.createTopic(0)
	_, err = f.trySubscribe(pulsar.ConsumerOptions{})
	f.refused(err, "SubscriptionNotFound")

	f.server.MustDo(t, http.MethodPut, f.topicPath()+"/subscription/"+subscription, "")
	f.publish(0)
	f.expect(f.subscribe(pulsar.ConsumerOptions{}), 0)
	f.read(f.reader(pulsar.EarliestMessageID(), false), 0)
}

func TestAutoCreationOfPartitionedTopics(t *testing.T) {
	f := onOwnServer(t, harness.Set("allowAutoTopicCreationType", "partitioned"), harness.Set("defaultNumPartitions", "3"))
	f.publish(span(0, 30)...)
	metadata, err := f.admin.Topics().GetMetadata(f.topicName())
	f.ok(err)
	equal(t, "partitions", metadata.Partitions, 3)
	f.expectOnly(f.subscribe(pulsar.ConsumerOptions{}), span(0, 30)...)
}

func TestClientCanForbidAutoCreation(t *testing.T) {
	f := onSharedServer(t)
	r := f.raw()
	r.Send(&pulsarpb.CommandPartitionedTopicMetadata{Topic: &f.topic, RequestId: new(uint64(2)), MetadataAutoCreationEnabled: new(false)})
	got := r.Expect(pulsarpb.BaseCommand_PARTITIONED_METADATA_RESPONSE).PartitionMetadataResponse
	if got.GetResponse() != pulsarpb.CommandPartitionedTopicMetadataResponse_Failed ||
		got.GetError() != pulsarpb.ServerError_TopicNotFound || got.GetMessage() == "" {
		t.Fatalf("got %v", got)
	}

	subscribe := f.subscribeCommand(pulsarpb.CommandSubscribe_Exclusive)
	subscribe.ForceTopicCreation = new(false)
	r.Send(subscribe)
	equal(t, "error", r.Expect(pulsarpb.BaseCommand_ERROR).Error.GetError(), pulsarpb.ServerError_TopicNotFound)

	_, err := f.admin.Topics().GetStats(f.topicName())
	f.wantStatus(err, http.StatusNotFound)
}

func TestMissingNamespaceIsNotCreated(t *testing.T) {
	f := onSharedServer(t)
	_, err := f.tryProducer(pulsar.ProducerOptions{Topic: "persistent://public/" + f.name + "/topic"})
	f.refused(err, "TopicNotFound")
}

func TestPartitionPastTheLastIsNotCreated(t *testing.T) {
	f := onSharedServer(t)
	f.createTopic(2)
	f.sendNumbers(f.producer(pulsar.ProducerOptions{Topic: f.topic + "-partition-1"}), 0)
	_, err := f.tryProducer(pulsar.ProducerOptions{Topic: f.topic + "-partition-2"})
	f.refused(err, "TopicNotFound")
}
