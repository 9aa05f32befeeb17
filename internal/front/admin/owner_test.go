package admin_test

import (
	"net/url"
	"sync"
	"sync/atomic"
	"testing"

	client "github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"

	"geminga/internal/cluster/broker"
	"geminga/internal/front/fronttest"
	"geminga/test/harness"
)

func TestRoutesOfOneTopicRedirectToItsOwner(t *testing.T) {
	r := start(t, fronttest.Options{})
	r.call(204, "PUT", r.b.WebURL+ordersPath, "")
	for _, route := range []struct {
		method, path string
		status       int
	}{
		{"PUT", "/subscription/s%2Bt%252Fu", 204}, {"GET", "/stats", 200}, {"GET", "/internalStats", 200},
		{"GET", "/lastMessageId", 200}, {"GET", "/subscriptions", 200}, {"DELETE", "/subscription/s%2Bt%252Fu", 204},
	} {
		_, location := r.call(307, route.method, r.b.WebURL+ordersPath+route.path+"?x=1", "")
		equal(t, "location", location, r.a.WebURL+ordersPath+route.path+"?authoritative=true&x=1")
		r.call(route.status, route.method, location, "")
	}

	topic, err := utils.GetTopicName(orders.String())
	r.ok(err)
	r.ok(r.admin(r.b).Subscriptions().Create(*topic, "s", utils.Earliest))
	subscriptions, err := r.admin(r.c).Subscriptions().List(*topic)
	r.ok(err)
	equal(t, "subscriptions", subscriptions, []string{"s"})
}

func TestRedirectedClientIsNotRedirectedAgain(t *testing.T) {
	r := start(t, fronttest.Options{})
	r.call(204, "PUT", r.a.WebURL+ordersPath, "")
	// The owner believes that it is b, and b knows better.
	r.a.OnLookup(func(o *broker.Owner) { o.Address, o.Self = r.b.Address, false })
	_, location := r.call(307, "PUT", r.a.WebURL+ordersPath+"/subscription/s", "")
	r.call(204, "PUT", location, "")
	r.call(409, "PUT", location, "")
	r.call(200, "GET", r.b.WebURL+ordersPath+"/lastMessageId?authoritative=true", "")
	r.call(200, "GET", r.b.WebURL+ordersPath+"/internalStats?authoritative=true", "")

	// With both wrong, nobody relays for a relay.
	r.b.OnLookup(func(o *broker.Owner) { o.Address = r.c.Address })
	r.c.OnLookup(func(o *broker.Owner) { o.Address = r.b.Address })
	r.call(503, "GET", r.b.WebURL+ordersPath+"/stats?authoritative=true", "")
}

func TestRoutesOfAPartitionedTopicReachEveryOwner(t *testing.T) {
	r := start(t, fronttest.Options{})
	const count, subscription = 6, "s t/u"
	topic := topicNamed("a b+c%")
	path := "/admin/v2/persistent/public/default/" + url.QueryEscape(topic.Local)
	subscriptionPath := path + "/subscription/" + url.PathEscape(url.QueryEscape(subscription))
	r.call(204, "PUT", r.a.WebURL+path+"/partitions", "6")
	for i := range count {
		r.Move(topic.Partition(i), r.Nodes[i%3])
	}
	c := harness.NewClient(t, client.ClientOptions{URL: r.a.ServiceURL})
	producer, err := c.CreateProducer(client.ProducerOptions{Topic: topic.String(), Name: "p", DisableBatching: true})
	r.ok(err)
	for range 2 * count {
		_, err := producer.Send(t.Context(), &client.ProducerMessage{Payload: []byte("m")})
		r.ok(err)
	}
	r.call(204, "PUT", r.b.WebURL+subscriptionPath, `{"ledgerId": -1, "entryId": -1, "batchIndex": -1, "batchSize": 0}`)
	r.call(409, "PUT", r.c.WebURL+subscriptionPath, "")
	equal(t, "subscriptions", get[[]string](r, r.c.WebURL+path+"/subscriptions"), []string{subscription})

	var consumers []client.Consumer
	for range 2 {
		consumer, err := c.Subscribe(client.ConsumerOptions{Topic: topic.String(), SubscriptionName: subscription, Type: client.Shared, Name: "twin"})
		r.ok(err)
		consumers = append(consumers, consumer)
	}
	stats := get[utils.PartitionedTopicStats](r, r.b.WebURL+path+"/partitioned-stats")
	sub := stats.Subscriptions[subscription]
	equal(t, "partitions, publishers, consumers and backlog",
		[]int{len(stats.Partitions), len(stats.Publishers), len(sub.Consumers), int(sub.MsgBacklog)}, []int{count, 1, 2, 2 * count})

	r.call(412, "DELETE", r.a.WebURL+subscriptionPath, "")
	for _, consumer := range consumers {
		consumer.Close()
	}
	r.call(204, "DELETE", r.a.WebURL+subscriptionPath, "")
	r.call(404, "DELETE", r.b.WebURL+subscriptionPath, "")
}

func TestGatheringFollowsPartitionsThatMove(t *testing.T) {
	r := start(t, fronttest.Options{})
	r.call(204, "PUT", r.a.WebURL+ordersPath+"/partitions", "1")
	r.Move(orders.Partition(0), r.a)
	var lookups atomic.Int64
	var moving sync.Mutex
	r.a.OnLookup(func(*broker.Owner) {
		moving.Lock()
		defer moving.Unlock()
		if n := lookups.Add(1); n < 3 {
			r.Move(orders.Partition(0), r.Nodes[n])
		}
	})
	r.call(204, "PUT", r.a.WebURL+ordersPath+"/subscription/s", "")
	equal(t, "subscriptions", get[[]string](r, r.c.WebURL+ordersPath+"-partition-0/subscriptions"), []string{"s"})
}

func TestLookupNamesTheOwnerWhateverHostWasAsked(t *testing.T) {
	r := start(t, fronttest.Options{Listeners: true})
	const path, outside = "/lookup/v2/topic/persistent/public/default/orders", fronttest.Listener
	for _, n := range r.Nodes {
		owner := get[map[string]string](r, n.WebURL+path)
		equal(t, "owner", []string{owner["brokerUrl"], owner["httpUrl"]}, []string{r.a.ServiceURL, r.a.WebURL})
		equal(t, "by query", get[map[string]string](r, n.WebURL+path+"?listenerName="+outside)["brokerUrl"], r.a.Listeners[outside])
		equal(t, "by header", get[map[string]string](r, n.WebURL+path, "X-Pulsar-ListenerName", outside)["brokerUrl"], r.a.Listeners[outside])
		r.call(412, "GET", n.WebURL+path+"?listenerName=other", "")
	}
}

func TestLoadedTopicIsFoundAndDescribedWhileTheStoreIsAway(t *testing.T) {
	r := start(t, fronttest.Options{})
	r.call(204, "PUT", r.b.WebURL+ordersPath+"/partitions", "4")
	r.call(204, "PUT", r.b.WebURL+ordersPath+"/subscription/s", "")
	r.call(200, "GET", r.b.WebURL+ordersPath+"/partitioned-stats", "")
	r.Store.SetDown(true)
	equal(t, "count", get[map[string]int](r, r.b.WebURL+ordersPath+"/partitions")["partitions"], 4)
	r.call(200, "GET", r.b.WebURL+"/lookup/v2/topic/persistent/public/default/orders-partition-3", "")
	r.call(200, "GET", r.b.WebURL+ordersPath+"/partitioned-stats", "")
	r.call(503, "PUT", r.b.WebURL+ordersPath+"/subscription/other", "")
	r.call(503, "GET", r.b.WebURL+ordersPath+"-unknown/stats", "")
}
