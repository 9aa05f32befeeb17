package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/backoff"
	"github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"geminga/internal/app/pulsarclient"
)

const (
	trafficNamespace   = "public/moving"
	trafficTopic       = trafficNamespace + "/numbers"
	trafficMessageSize = 128

	// flowTimeout outlasts the client's own wait for a silent broker.
	flowTimeout      = 2 * time.Minute
	flowPollInterval = 20 * time.Millisecond
)

// A trafficSpec describes a steady load on one partitioned topic.
type trafficSpec struct {
	partitions, bundles int
	// interval is the time between one producer's messages.
	interval time.Duration
	// keepAlive is zero for the client's default.
	keepAlive time.Duration
}

// traffic is a producer and a durable consumer on each partition, all of one client.
type traffic struct {
	client  pulsar.Client
	diaries []*diary
	// reconnections counts the times that a producer or consumer had to attach
	// again, and backOffs the times that one then failed to, and waited.
	reconnections, backOffs atomic.Int64

	stopSending, stopReceiving context.CancelFunc
	sending, receiving         sync.WaitGroup
}

func partitionName(index int) string {
	return fmt.Sprintf("persistent://%s-partition-%d", trafficTopic, index)
}

// createTrafficTopic adds a subscription that keeps every message for the tally.
func (c *cluster) createTrafficTopic(ctx context.Context, spec trafficSpec) error {
	for _, put := range [][2]string{
		{"namespaces/" + trafficNamespace, fmt.Sprintf(`{"bundles": {"numBundles": %d}}`, spec.bundles)},
		{"persistent/" + trafficTopic + "/partitions", fmt.Sprint(spec.partitions)},
		{"persistent/" + trafficTopic + "/subscription/retain", ""},
	} {
		if err := httpPut(ctx, c.brokers[0].httpURL+"/admin/v2/"+put[0], put[1]); err != nil {
			return err
		}
	}
	return nil
}

// startTraffic returns once every producer and consumer has attached.
func startTraffic(ctx context.Context, serviceURL string, spec trafficSpec) (*traffic, error) {
	client, err := pulsar.NewClient(pulsar.ClientOptions{
		URL: serviceURL, KeepAliveInterval: spec.keepAlive, Logger: log.DefaultNopLogger(),
		MetricsRegisterer: prometheus.NewRegistry(), MetricsCardinality: pulsar.MetricsCardinalityNone,
	})
	if err != nil {
		return nil, err
	}
	t := &traffic{client: client}
	receiveCtx, stopReceiving := context.WithCancel(ctx)
	sendCtx, stopSending := context.WithCancel(ctx)
	t.stopSending, t.stopReceiving = stopSending, stopReceiving
	producers := make([]pulsar.Producer, spec.partitions)
	for i := range producers {
		if producers[i], err = t.attach(receiveCtx, partitionName(i)); err != nil {
			t.close()
			return nil, fmt.Errorf("attach to %s: %w", partitionName(i), err)
		}
	}
	t.sending.Go(func() { t.send(sendCtx, producers, spec.interval) })
	return t, nil
}

func (t *traffic) attach(ctx context.Context, topic string) (pulsar.Producer, error) {
	consumer, err := pulsarclient.Await(ctx, func() (pulsar.Consumer, error) {
		return t.client.Subscribe(pulsar.ConsumerOptions{Topic: topic, SubscriptionName: "bench", BackOffPolicyFunc: t.newBackOff})
	})
	if err != nil {
		return nil, err
	}
	d := &diary{}
	t.diaries = append(t.diaries, d)
	t.receiving.Go(func() {
		for {
			m, err := consumer.Receive(ctx)
			if err != nil {
				return // If that is early, its messages count as lost.
			}
			d.delivered(numberOf(m))
			_ = consumer.Ack(m) // One that fails costs a redelivery.
		}
	})
	return pulsarclient.Await(ctx, func() (pulsar.Producer, error) {
		return t.client.CreateProducer(pulsar.ProducerOptions{
			Topic: topic, DisableBatching: true, BackOffPolicyFunc: t.newBackOff,
			DisableBlockIfQueueFull: true, // One partition must not hold up the others.
		})
	})
}

// newBackOff returns the client's own policy. It asks for one at each reconnection.
func (t *traffic) newBackOff() backoff.Policy {
	t.reconnections.Add(1)
	return countedBackOff{backoff.NewDefaultBackoff(), &t.backOffs}
}

type countedBackOff struct {
	backoff.Policy
	count *atomic.Int64
}

func (b countedBackOff) Next() time.Duration {
	b.count.Add(1)
	return b.Policy.Next()
}

// send does not wait for receipts, so some messages are under way at any move.
func (t *traffic) send(ctx context.Context, producers []pulsar.Producer, interval time.Duration) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		for i, d := range t.diaries {
			number, payload := d.next(), make([]byte, trafficMessageSize)
			binary.BigEndian.PutUint64(payload, uint64(number))
			producers[i].SendAsync(context.WithoutCancel(ctx), &pulsar.ProducerMessage{Payload: payload},
				func(_ pulsar.MessageID, _ *pulsar.ProducerMessage, err error) { d.answered(number, err) })
		}
	}
}

// numberOf returns -1 for a message that is not one of ours.
func numberOf(m pulsar.Message) int {
	if len(m.Payload()) != trafficMessageSize {
		return -1
	}
	return int(binary.BigEndian.Uint64(m.Payload()))
}

// around runs an event. Its stretch lasts until every partition has confirmed and
// delivered a message that was sent afterwards, and for at least a window.
func (t *traffic) around(ctx context.Context, window time.Duration, event func() error) (stretch, error) {
	from := time.Now()
	if err := event(); err != nil {
		return stretch{}, err
	}
	if err := t.awaitEach(ctx, (*diary).flowsAgain); err != nil {
		return stretch{}, err
	}
	if err := sleep(ctx, window-time.Since(from)); err != nil {
		return stretch{}, err
	}
	s := stretch{from, time.Now()}
	// Its last gaps must end before the next event can lengthen them.
	return s, t.awaitEach(ctx, (*diary).flowsAgain)
}

func (t *traffic) awaitEach(ctx context.Context, newTest func(*diary) func() bool) error {
	var waiting []func() bool
	for _, d := range t.diaries {
		waiting = append(waiting, newTest(d))
	}
	for deadline := time.Now().Add(flowTimeout); ; {
		if waiting = slices.DeleteFunc(waiting, func(passes func() bool) bool { return passes() }); len(waiting) == 0 {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("%d partitions confirmed or delivered nothing new for %v", len(waiting), flowTimeout)
		}
		if err := sleep(ctx, flowPollInterval); err != nil {
			return err
		}
	}
}

// finish stops sending, and reads every partition from its start.
func (t *traffic) finish(ctx context.Context) (total tally, _ error) {
	t.stopSending()
	t.sending.Wait()
	if err := t.awaitEach(ctx, func(d *diary) func() bool { return d.drained }); err != nil {
		return total, err
	}
	ctx, cancel := context.WithTimeout(ctx, flowTimeout)
	defer cancel()
	logs := make([][]int, len(t.diaries))
	var reads errgroup.Group
	for i := range logs {
		reads.Go(func() (err error) {
			if logs[i], err = pulsarclient.Await(ctx, func() ([]int, error) { return t.readNumbers(ctx, partitionName(i)) }); err != nil {
				return fmt.Errorf("read %s: %w", partitionName(i), err)
			}
			return nil
		})
	}
	if err := reads.Wait(); err != nil {
		return total, err
	}
	for i, d := range t.diaries {
		d.addTo(&total, logs[i])
	}
	return total, nil
}

func (t *traffic) readNumbers(ctx context.Context, topic string) (numbers []int, _ error) {
	reader, err := t.client.CreateReader(pulsar.ReaderOptions{Topic: topic, StartMessageID: pulsar.EarliestMessageID()})
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	for reader.HasNext() {
		m, err := reader.Next(ctx)
		if err != nil {
			return nil, err
		}
		numbers = append(numbers, numberOf(m))
	}
	return numbers, nil
}

func (t *traffic) close() {
	t.stopSending()
	t.stopReceiving()
	t.sending.Wait()
	t.receiving.Wait()
	pulsarclient.Close(t.client)
}
