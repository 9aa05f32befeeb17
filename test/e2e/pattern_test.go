package e2e

import (
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/internal/base/wire/pulsarwire/pulsarpb"
)

func TestPatternSubscriptionFollowsMatchingTopics(t *testing.T) {
	f := onSharedServer(t)
	prefix := "persistent://" + f.useOwnNamespace() + "/"
	f.topic = prefix + "other"
	f.publish(99)
	f.topic = prefix + "orders-plain"
	f.publish(0)
	f.topic = prefix + "orders-split"
	f.createTopic(2)
	f.publish(1, 2)

	c := f.subscribe(pulsar.ConsumerOptions{TopicsPattern: prefix + "orders-.*", AutoDiscoveryPeriod: 100 * time.Millisecond})
	f.expectOnly(c, 0, 1, 2)
	f.topic = prefix + "orders-new"
	f.publish(3)
	f.expectOnly(c, 3)
}

func TestTopicListNamesEachPartition(t *testing.T) {
	f := onSharedServer(t)
	namespace := f.useOwnNamespace()
	f.createTopic(2)
	r := f.server.Raw(t)
	r.Send(&pulsarpb.CommandGetTopicsOfNamespace{RequestId: new(uint64(1)), Namespace: &namespace})
	got := r.Expect(pulsarpb.BaseCommand_GET_TOPICS_OF_NAMESPACE_RESPONSE).GetTopicsOfNamespaceResponse
	equal(t, "topics", sorted(got.Topics), []string{f.topic + "-partition-0", f.topic + "-partition-1"})
}
