package tier

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/twmb/franz-go/pkg/kgo"

	"geminga/test/harness"
)

// The topics of the disaster. Each message holds its number, counted from 0.
const (
	disasterOrders = "orders" // Deduplicated, with a schema and subscriptions.
	disasterTable  = "table"  // Compacted.
	disasterEvents = "events" // Kafka's, with a group.

	disasterKeys = 5
	disasterPace = 10 * time.Millisecond
)

var disasterSubscriptions = map[string]pulsar.SubscriptionType{
	"cumulative": pulsar.Exclusive, "failover": pulsar.Failover, "shared": pulsar.Shared, "keyed": pulsar.KeyShared,
}

// disasterFacts is what clients have been told.
type disasterFacts struct {
	ids   map[string][]pulsar.MessageID // By topic and number.
	acked map[string][]int              // By subscription.
	// Kafka's offsets are the messages' numbers.
	produced, committed int64
}

// disasterLoad ends no request halfway, so once it has stopped, its facts are all that happened.
type disasterLoad struct {
	t       *testing.T
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup

	mu   sync.Mutex
	told disasterFacts
}

func (l *disasterLoad) note(change func(*disasterFacts)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change(&l.told)
}

// facts shares its slices, which are only appended to.
func (l *disasterLoad) facts() (f disasterFacts) {
	l.note(func(told *disasterFacts) {
		f = disasterFacts{maps.Clone(told.ids), maps.Clone(told.acked), told.produced, told.committed}
	})
	return f
}

func (l *disasterLoad) stop() disasterFacts {
	l.cancel()
	l.workers.Wait()
	return l.facts()
}

// repeat runs a step until the load stops, and then closes its client.
func (l *disasterLoad) repeat(what string, pause time.Duration, closeClient func(), step func(ctx context.Context, n int) error) {
	l.workers.Go(func() {
		defer closeClient()
		for n := 0; l.ctx.Err() == nil; n++ {
			ctx, cancel := context.WithTimeout(context.Background(), harness.Patience)
			err := step(ctx, n)
			if cancel(); err != nil {
				l.t.Errorf("%s, step %d: %v", what, n, err)
				return
			}
			time.Sleep(pause)
		}
	})
}

// advance waits until every client has done some more.
func (l *disasterLoad) advance(by int) {
	l.t.Helper()
	counts := func() []int {
		f := l.facts()
		all := []int{len(f.ids[disasterOrders]), len(f.ids[disasterTable]), int(f.produced), int(f.committed)}
		for _, name := range slices.Sorted(maps.Keys(disasterSubscriptions)) {
			all = append(all, len(f.acked[name]))
		}
		return all
	}
	from := counts()
	harness.Eventually(l.t, func() error {
		now := counts()
		for i := range now {
			if now[i] < from[i]+by {
				return fmt.Errorf("the load has only gone from %v to %v", from, now)
			}
		}
		return nil
	})
}

func startDisasterLoad(t *testing.T, client pulsar.Client, kafkaAddr string) *disasterLoad {
	l := &disasterLoad{t: t, told: disasterFacts{ids: map[string][]pulsar.MessageID{}, acked: map[string][]int{}}}
	l.ctx, l.cancel = context.WithCancel(t.Context())
	defer t.Cleanup(func() { l.stop() }) // Before the clients' own.
	for name := range disasterSubscriptions {
		l.consume(disasterConsumer(t, client, name))
	}
	for _, topic := range []string{disasterOrders, disasterTable} {
		producer := disasterProducer(t, client, topic)
		l.repeat("send to "+topic, disasterPace, producer.Close, func(ctx context.Context, n int) error {
			id, err := producer.Send(ctx, disasterMessage(n))
			if err == nil {
				l.note(func(f *disasterFacts) { f.ids[topic] = append(f.ids[topic], id) })
			}
			return err
		})
	}
	producer := disasterKafka(t, kafkaAddr)
	l.repeat("produce", disasterPace, producer.Close, func(ctx context.Context, n int) error {
		record, err := producer.ProduceSync(ctx, kgo.StringRecord(strconv.Itoa(n))).First()
		if err == nil {
			l.note(func(f *disasterFacts) { f.produced = record.Offset + 1 })
		}
		return err
	})
	member := disasterMember(t, kafkaAddr)
	l.repeat("commit", disasterPace, member.Close, func(ctx context.Context, _ int) error {
		records := member.PollFetches(l.ctx).Records()
		if len(records) == 0 {
			return nil
		}
		err := member.CommitRecords(ctx, records...)
		if err == nil {
			l.note(func(f *disasterFacts) { f.committed = records[len(records)-1].Offset + 1 })
		}
		return err
	})
	return l
}

// consume leaves every third message unacknowledged, or only the last few if it acknowledges cumulatively.
func (l *disasterLoad) consume(c pulsar.Consumer) {
	name := c.Subscription()
	l.repeat("consume "+name, 0, c.Close, func(context.Context, int) error {
		m, err := c.Receive(l.ctx)
		if l.ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		n, err := strconv.Atoi(string(m.Payload()))
		switch {
		case err != nil:
		case name == "cumulative" && n%3 == 0:
			if err = c.AckCumulative(m); err == nil {
				l.note(func(f *disasterFacts) {
					for next := len(f.acked[name]); next <= n; next++ {
						f.acked[name] = append(f.acked[name], next)
					}
				})
			}
		case name != "cumulative" && n%3 != 0:
			if err = c.Ack(m); err == nil {
				l.note(func(f *disasterFacts) { f.acked[name] = append(f.acked[name], n) })
			}
		}
		return err
	})
}

func disasterMessage(n int) *pulsar.ProducerMessage {
	return &pulsar.ProducerMessage{Value: strconv.Itoa(n), Key: strconv.Itoa(n % disasterKeys), SequenceID: new(int64(n))}
}

func disasterProducer(t *testing.T, client pulsar.Client, topic string) pulsar.Producer {
	t.Helper()
	producer, err := client.CreateProducer(pulsar.ProducerOptions{Topic: topic, Name: "writer", Schema: pulsar.NewStringSchema(nil), DisableBatching: true})
	if err != nil {
		t.Fatal(err)
	}
	return producer
}

func disasterConsumer(t *testing.T, client pulsar.Client, name string) pulsar.Consumer {
	t.Helper()
	consumer, err := client.Subscribe(pulsar.ConsumerOptions{
		Topic: disasterOrders, SubscriptionName: name, Type: disasterSubscriptions[name], AckWithResponse: true,
	})
	if err != nil {
		t.Fatal(err)
	}
	return consumer
}

func disasterKafka(t *testing.T, address string, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append(options,
		kgo.SeedBrokers(address), kgo.DefaultProduceTopic(disasterEvents), kgo.ProducerLinger(0), kgo.MetadataMinAge(100*time.Millisecond))...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return client
}

// disasterMember is impatient, since a restored group waits that long for the members that it had.
func disasterMember(t *testing.T, address string) *kgo.Client {
	t.Helper()
	return disasterKafka(t, address, kgo.ConsumerGroup("billing"), kgo.ConsumeTopics(disasterEvents), kgo.DisableAutoCommit(),
		kgo.RebalanceTimeout(time.Second))
}
