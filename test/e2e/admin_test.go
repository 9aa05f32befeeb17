package e2e

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/rest"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"

	"geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/test/harness"
)

// wantStatus expects the admin client's error to have a status and a reason.
func (f *fixture) wantStatus(err error, status int) {
	f.Helper()
	if got, ok := errors.AsType[rest.Error](err); !ok || got.Code != status || got.Reason == "" {
		f.Fatalf("got error %v, want status %d", err, status)
	}
}

func (f *fixture) subscriptions() []string {
	f.Helper()
	names, err := f.admin.Subscriptions().List(f.topicName())
	f.ok(err)
	return sorted(names)
}

func (f *fixture) listTopics(namespace string) (partitioned, plain []string) {
	f.Helper()
	name, err := utils.GetNamespaceName(namespace)
	f.ok(err)
	partitioned, plain, err = f.admin.Topics().List(*name)
	f.ok(err)
	return sorted(partitioned), sorted(plain)
}

func TestDefaultNamespaceHasSixteenBundles(t *testing.T) {
	f := onSharedServer(t)
	policies, err := f.admin.Namespaces().GetPolicies("public/default")
	f.ok(err)
	equal(t, "bundles", policies.Bundles.NumBundles, 16)
}

func TestTenantAndNamespaceLifecycle(t *testing.T) {
	f := onSharedServer(t)
	tenants, namespaces := f.admin.Tenants(), f.admin.Namespaces()
	tenant, namespace := utils.TenantData{Name: f.name, AllowedClusters: []string{"standalone"}}, f.name+"/ns"
	listed := func() bool {
		names, err := tenants.List()
		f.ok(err)
		return slices.Contains(names, f.name)
	}
	f.wantStatus(namespaces.CreateNamespace(namespace), http.StatusNotFound)
	f.ok(tenants.Create(tenant))
	f.wantStatus(tenants.Create(tenant), http.StatusConflict)
	equal(t, "tenant is listed", listed(), true)

	f.ok(namespaces.CreateNamespace(namespace))
	f.wantStatus(namespaces.CreateNamespace(namespace), http.StatusConflict)
	names, err := namespaces.GetNamespaces(f.name)
	f.ok(err)
	equal(t, "namespaces", names, []string{namespace})

	f.topic = "persistent://" + namespace + "/topic"
	f.publish(0)
	f.wantStatus(tenants.Delete(f.name), http.StatusConflict)
	f.wantStatus(namespaces.DeleteNamespace(namespace), http.StatusConflict)

	f.ok(f.admin.Topics().Delete(f.topicName(), false, true))
	f.ok(namespaces.DeleteNamespace(namespace))
	f.ok(tenants.Delete(f.name))
	equal(t, "tenant is listed", listed(), false)
	_, err = f.tryProducer(pulsar.ProducerOptions{})
	f.refused(err, "TopicNotFound")
}

func TestPlainTopicLifecycle(t *testing.T) {
	f := onSharedServer(t)
	namespace, topics := f.useOwnNamespace(), f.admin.Topics()
	f.createTopic(0)
	f.wantStatus(topics.Create(f.topicName(), 0), http.StatusConflict)
	f.wantStatus(topics.Create(f.topicName(), 2), http.StatusConflict)
	_, plain := f.listTopics(namespace)
	equal(t, "topics", plain, []string{f.topic})

	f.createSubscription(subscription)
	f.publish(0)
	producer := f.rawProducer()
	f.wantStatus(topics.Delete(f.topicName(), false, true), http.StatusPreconditionFailed)
	f.ok(topics.Delete(f.topicName(), true, true))
	producer.Expect(pulsarpb.BaseCommand_CLOSE_PRODUCER)
	f.wantStatus(topics.Delete(f.topicName(), false, true), http.StatusNotFound)
	_, plain = f.listTopics(namespace)
	equal(t, "topics", plain, nil)

	// The name now makes a new topic, with nothing of the old one.
	f.publish(1)
	equal(t, "subscriptions", f.subscriptions(), nil)
	f.expectOnly(f.subscribe(pulsar.ConsumerOptions{}), 1)
}

func TestPartitionedTopicLifecycle(t *testing.T) {
	f := onSharedServer(t)
	namespace, topics := f.useOwnNamespace(), f.admin.Topics()
	f.createTopic(2)
	partitioned, plain := f.listTopics(namespace)
	equal(t, "partitioned topics", partitioned, []string{f.topic})
	equal(t, "topics", plain, []string{f.topic + "-partition-0", f.topic + "-partition-1"})

	f.ok(f.admin.Subscriptions().Create(f.topicName(), subscription, utils.Earliest))
	f.publish(span(0, 10)...)
	stats, err := topics.GetPartitionedStats(f.topicName(), true)
	f.ok(err)
	equal(t, "partitions", []int{stats.Metadata.Partitions, len(stats.Partitions)}, []int{2, 2})
	equal(t, "backlog", stats.Subscriptions[subscription].MsgBacklog, 10)
	_, err = topics.GetStats(f.topicName())
	f.wantStatus(err, http.StatusNotFound)

	f.ok(topics.Delete(f.topicName(), false, false))
	partitioned, plain = f.listTopics(namespace)
	equal(t, "topics", slices.Concat(partitioned, plain), nil)
}

func TestSubscriptionLifecycle(t *testing.T) {
	f := onSharedServer(t)
	subscriptions := f.admin.Subscriptions()
	f.publish(0)
	f.ok(subscriptions.Create(f.topicName(), "early", utils.Earliest))
	f.ok(subscriptions.Create(f.topicName(), "late", utils.Latest))
	f.wantStatus(subscriptions.Create(f.topicName(), "late", utils.Latest), http.StatusConflict)
	equal(t, "subscriptions", f.subscriptions(), []string{"early", "late"})

	f.publish(1)
	f.expect(f.subscribe(pulsar.ConsumerOptions{SubscriptionName: "early"}), 0, 1)
	late := f.subscribe(pulsar.ConsumerOptions{SubscriptionName: "late"})
	f.expect(late, 1)

	f.wantStatus(subscriptions.Delete(f.topicName(), "late"), http.StatusPreconditionFailed)
	late.Close()
	f.ok(subscriptions.Delete(f.topicName(), "late"))
	f.wantStatus(subscriptions.Delete(f.topicName(), "late"), http.StatusNotFound)
	equal(t, "subscriptions", f.subscriptions(), []string{"early"})
}

func TestStatsDescribeTheTopic(t *testing.T) {
	f := onSharedServer(t)
	c := f.subscribe(pulsar.ConsumerOptions{Type: pulsar.Shared, Name: "worker", Properties: map[string]string{"zone": "a"}})
	ids := f.sendNumbers(f.producer(pulsar.ProducerOptions{Name: "source", BatchingMaxMessages: 5}), span(0, 20)...)
	f.ack(c, f.expect(c, span(0, 20)...)[:5]...)

	stats := f.stats()
	equal(t, "messages in and out", []int64{stats.MsgCounterIn, stats.MsgCounterOut}, []int64{20, 20})
	if stats.BacklogSize <= 0 || stats.StorageSize < stats.BacklogSize {
		t.Errorf("the backlog is %d bytes of %d stored", stats.BacklogSize, stats.StorageSize)
	}
	equal(t, "producers", len(stats.Publishers), 1)
	if p := stats.Publishers[0]; p.ProducerName != "source" || !strings.Contains(p.Address, "127.0.0.1") || !strings.Contains(p.ClientVersion, "Go") {
		t.Errorf("the producer is %+v", p)
	}
	sub := stats.Subscriptions[subscription]
	equal(t, "type", sub.SubType, "Shared")
	equal(t, "durable", sub.IsDurable, true)
	equal(t, "backlog in entries", sub.MsgBacklog, 3)
	equal(t, "unacknowledged messages", sub.UnAckedMessages, 15)
	equal(t, "consumers", len(sub.Consumers), 1)
	equal(t, "consumer", sub.Consumers[0].ConsumerName, "worker")
	equal(t, "consumer's properties", sub.Consumers[0].Metadata, map[string]string{"zone": "a"})

	internal := f.internalStats()
	equal(t, "entries", internal.NumberOfEntries, 4)
	equal(t, "last entry", internal.LastConfirmedEntry, positionOf(ids[19]).String())
	equal(t, "mark-delete position", internal.Cursors[subscription].MarkDeletePosition, positionOf(ids[0]).String())
}

func TestClientsCarryOnAcrossUnloads(t *testing.T) {
	f := onSharedServer(t)
	c, p := f.subscribe(pulsar.ConsumerOptions{}), f.lastingProducer(pulsar.ProducerOptions{})
	last := position{-1, -1}
	for n := range 3 {
		at := positionOf(f.sendNumbers(p, n)[0])
		if !last.before(at) {
			t.Fatalf("id %v follows %v", at, last)
		}
		last = at
		f.ack(c, f.expect(c, n)...)
		f.unload()
	}
}

func TestUnloadUnderLoadLosesNothing(t *testing.T) {
	f := onSharedServer(t)
	f.createSubscription(subscription)
	p := f.lastingProducer(pulsar.ProducerOptions{})
	const total = 3000
	for n := range total {
		p.SendAsync(t.Context(), numbered(n), func(pulsar.MessageID, *pulsar.ProducerMessage, error) {})
		if n%1000 == 500 {
			f.unload()
		}
	}
	f.sendNumbers(p, total)

	// Without deduplication, a resent message may be stored twice.
	c := f.subscribe(pulsar.ConsumerOptions{})
	for next := 0; next <= total; {
		switch n := numberOf(f.receive(c, 1)[0]); {
		case n > next:
			t.Fatalf("got message %d before %d", n, next)
		case n == next:
			next++
		}
	}
}

func TestReadinessAndMetrics(t *testing.T) {
	f := onSharedServer(t)
	f.server.MustDo(t, http.MethodGet, "/readyz", "")
	f.publish(0)
	harness.Eventually(t, func() error {
		if !strings.Contains(f.server.MustDo(t, http.MethodGet, "/metrics", ""), "\npulsar_in_messages_total{") {
			return errors.New("no count of messages in the metrics")
		}
		return nil
	})
}
