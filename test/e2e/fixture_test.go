package e2e

import (
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsaradmin"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"

	"geminga/test/harness"
)

const (
	// subscription is the name that helpers use unless told otherwise.
	subscription = "sub"

	// quiet is how long a test listens for what must not come. A slow machine
	// can make such a check miss a bug, but cannot make it fail.
	quiet = 300 * time.Millisecond
)

// fixture is a parallel test with a server, stock clients, and a topic name
// that no other test uses.
type fixture struct {
	*testing.T
	server *harness.Server
	client pulsar.Client
	admin  pulsaradmin.Client
	name   string // Unique, and valid for a tenant, namespace or topic.
	topic  string
}

var (
	fixtures  atomic.Int64
	notInName = regexp.MustCompile(`\W+`)
)

func onSharedServer(t *testing.T) *fixture {
	t.Parallel()
	return newFixture(t, shared.Get(t))
}

func onOwnServer(t *testing.T, options ...harness.Option) *fixture {
	t.Parallel()
	return newFixture(t, harness.Start(t, options...))
}

func newFixture(t *testing.T, s *harness.Server) *fixture {
	name := fmt.Sprintf("%.50s-%d", notInName.ReplaceAllString(t.Name(), "-"), fixtures.Add(1))
	return &fixture{
		T: t, server: s, client: s.Client(t), admin: s.Admin(t),
		name: name, topic: "persistent://public/default/" + name,
	}
}

// restart brings the server back, stopping it first if it is running, and
// replaces the clients.
func (f *fixture) restart(extra ...harness.Option) {
	f.Helper()
	f.client.Close()
	f.server.Restart(f, extra...)
	f.client, f.admin = f.server.Client(f), f.server.Admin(f)
}

func (f *fixture) ok(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// refused expects an error whose text has all the given parts.
func (f *fixture) refused(err error, parts ...string) {
	f.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			f.Fatalf("got error %v, want one with %q", err, part)
		}
	}
}

func differs[T any](what string, got, want T) error {
	if reflect.DeepEqual(got, want) {
		return nil
	}
	return fmt.Errorf("%s: got %.500s, want %.500s", what, fmt.Sprint(got), fmt.Sprint(want))
}

func equal[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if err := differs(what, got, want); err != nil {
		t.Fatal(err)
	}
}

func (f *fixture) topicName() utils.TopicName {
	f.Helper()
	name, err := utils.GetTopicName(f.topic)
	f.ok(err)
	return *name
}

// topicPath is the topic's path in the REST API.
func (f *fixture) topicPath() string {
	return "/admin/v2/" + strings.Replace(f.topic, "://", "/", 1)
}

// createTopic creates the topic, which 0 partitions makes a plain one.
func (f *fixture) createTopic(partitions int) {
	f.Helper()
	f.ok(f.admin.Topics().Create(f.topicName(), partitions))
}

// createSubscription makes a subscription that holds every message.
func (f *fixture) createSubscription(name string) {
	f.Helper()
	f.subscribe(pulsar.ConsumerOptions{SubscriptionName: name}).Close()
}

// useOwnNamespace moves the fixture's topic to a new namespace, and returns it.
func (f *fixture) useOwnNamespace() string {
	f.Helper()
	namespace := "public/" + f.name
	f.ok(f.admin.Namespaces().CreateNamespace(namespace))
	f.topic = "persistent://" + namespace + "/topic"
	return namespace
}

func (f *fixture) unload() {
	f.Helper()
	f.ok(f.admin.Topics().Unload(f.topicName()))
}

func (f *fixture) stats() utils.TopicStats {
	f.Helper()
	stats, err := f.admin.Topics().GetStats(f.topicName())
	f.ok(err)
	return stats
}

func (f *fixture) internalStats() utils.PersistentTopicInternalStats {
	f.Helper()
	stats, err := f.admin.Topics().GetInternalStats(f.topicName())
	f.ok(err)
	return stats
}

// awaitSubscription waits until the statistics of the subscription pass check.
func (f *fixture) awaitSubscription(check func(utils.SubscriptionStats) error) {
	f.Helper()
	harness.Eventually(f, func() error {
		stats, ok := f.stats().Subscriptions[subscription]
		if !ok {
			return fmt.Errorf("no statistics for %q", subscription)
		}
		return check(stats)
	})
}

func (f *fixture) awaitBacklog(entries int64) {
	f.Helper()
	f.awaitSubscription(func(s utils.SubscriptionStats) error { return differs("backlog", s.MsgBacklog, entries) })
}

func (f *fixture) awaitConsumers(n int) {
	f.Helper()
	f.awaitSubscription(func(s utils.SubscriptionStats) error { return differs("consumers", len(s.Consumers), n) })
}

// awaitPermits waits until the server has had a FLOW from every consumer.
func (f *fixture) awaitPermits() {
	f.Helper()
	f.awaitSubscription(func(s utils.SubscriptionStats) error {
		for _, c := range s.Consumers {
			if c.AvailablePermits <= 0 {
				return fmt.Errorf("%s has no permits", c.ConsumerName)
			}
		}
		return nil
	})
}
