package perf

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"golang.org/x/sync/errgroup"

	"geminga/internal/app/pulsarclient"
)

const (
	// Closing may take closeTimeout, and closeTimeEach for each topic.
	closeTimeout, closeTimeEach = 5 * time.Second, 10 * time.Millisecond
	// attachAtOnce bounds the topics that are being attached to. With thousands
	// at once, the last would time out in the server's queue.
	attachAtOnce = 200
	// From manyTopics on, what the client keeps for each topic would be most of
	// the load, so it gets queues of shortQueue and no timer to group acknowledgements.
	manyTopics, shortQueue = 1000, 64
)

// pulsarDriver drives any Pulsar server through the stock Go client.
type pulsarDriver struct {
	url              string
	cfg              Config
	subscriptionType pulsar.SubscriptionType

	clients       []pulsar.Client
	producers     []pulsar.Producer
	subscriptions map[topicSubscription][]pulsar.Consumer
	closing       chan struct{}
	receiving     sync.WaitGroup
}

type topicSubscription struct{ topic, name string }

// NewPulsarDriver returns a driver for one run of cfg against the server at url.
func NewPulsarDriver(url string, cfg Config) (Driver, error) {
	subscriptionType, err := pulsarclient.ParseSubscriptionType(cfg.SubscriptionType)
	if err != nil {
		return nil, err
	}
	if subscriptionType == pulsar.Exclusive && cfg.Consumers > 1 {
		return nil, errors.New("an exclusive subscription takes one consumer; choose another type, or more subscriptions")
	}
	return &pulsarDriver{
		url: url, cfg: cfg, subscriptionType: subscriptionType,
		subscriptions: make(map[topicSubscription][]pulsar.Consumer), closing: make(chan struct{}),
	}, nil
}

// connect opens a client, because the users of one client share its connection.
func (d *pulsarDriver) connect(ctx context.Context, topic string) (pulsar.Client, error) {
	client, err := d.cfg.Credentials.Connect(ctx, d.url, topic)
	if err == nil {
		d.clients = append(d.clients, client)
	}
	return client, err
}

func (d *pulsarDriver) Subscribe(ctx context.Context, topics []string, subscription string, deliver func([]byte)) error {
	client, err := d.connect(ctx, topics[0])
	if err != nil {
		return err
	}
	// The default channel holds ten, which costs a goroutine switch every few messages.
	messages := make(chan pulsar.ConsumerMessage, 256)
	d.receiving.Go(func() {
		for {
			select {
			case m := <-messages:
				deliver(m.Payload())
				_ = m.Ack(m.Message) // It is only queued, and fails only once the consumer is closed.
			case <-d.closing:
				return
			}
		}
	})
	// The client's consumer of several topics would not create them, and would attach to all at once.
	consumers, err := attachEach(ctx, "subscribe to", topics, func(topic string) (pulsar.Consumer, error) {
		return client.Subscribe(d.consumerOptions(topic, subscription, messages))
	})
	for i, consumer := range consumers {
		if key := (topicSubscription{topics[i], subscription}); consumer != nil {
			d.subscriptions[key] = append(d.subscriptions[key], consumer)
		}
	}
	return err
}

// attachEach opens something on each topic. After a failure, it returns those that it has.
func attachEach[T any](ctx context.Context, action string, topics []string, open func(topic string) (T, error)) ([]T, error) {
	attached := make([]T, len(topics))
	attaching, ctx := errgroup.WithContext(ctx)
	attaching.SetLimit(attachAtOnce)
	for i, topic := range topics {
		attaching.Go(func() error {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			opened, err := pulsarclient.Await(ctx, func() (T, error) { return open(topic) })
			if err != nil {
				return fmt.Errorf("%s %q: %w", action, topic, err)
			}
			attached[i] = opened
			return nil
		})
	}
	return attached, attaching.Wait()
}

func (d *pulsarDriver) consumerOptions(topic, subscription string, messages chan pulsar.ConsumerMessage) pulsar.ConsumerOptions {
	options := pulsar.ConsumerOptions{Topic: topic, SubscriptionName: subscription, Type: d.subscriptionType, MessageChannel: messages}
	if d.cfg.FromStart {
		options.SubscriptionInitialPosition = pulsar.SubscriptionPositionEarliest
	}
	if d.cfg.Topics >= manyTopics {
		options.ReceiverQueueSize, options.AckGroupingOptions = shortQueue, &pulsar.AckGroupingOptions{MaxSize: 1}
	}
	return options
}

func (d *pulsarDriver) NewProducer(ctx context.Context, topics []string, receipt func([]byte, error)) (Send, error) {
	client, err := d.connect(ctx, topics[0])
	if err != nil {
		return nil, err
	}
	producers, err := attachEach(ctx, "open a producer on", topics, func(topic string) (pulsar.Producer, error) {
		return client.CreateProducer(d.producerOptions(topic))
	})
	if err != nil {
		return nil, err
	}
	d.producers = append(d.producers, producers...)
	confirmed := func(_ pulsar.MessageID, m *pulsar.ProducerMessage, err error) { receipt(m.Payload, err) }
	return func(ctx context.Context, topic int, key string, payload []byte) {
		producers[topic].SendAsync(ctx, &pulsar.ProducerMessage{Key: key, Payload: payload}, confirmed)
	}, nil
}

func (d *pulsarDriver) producerOptions(topic string) pulsar.ProducerOptions {
	options := pulsar.ProducerOptions{
		Topic:                   topic,
		MaxPendingMessages:      d.cfg.InFlight,
		DisableBatching:         d.cfg.BatchBytes == 0,
		BatchingMaxSize:         uint(d.cfg.BatchBytes),
		BatchingMaxMessages:     uint(d.cfg.InFlight),
		BatchingMaxPublishDelay: d.cfg.BatchDelay,
	}
	if d.cfg.Topics >= manyTopics {
		options.MaxPendingMessages = min(d.cfg.InFlight, shortQueue)
	}
	if d.subscriptionType == pulsar.KeyShared {
		// A batch goes whole to one consumer, so it must hold one key.
		options.BatcherBuilderType = pulsar.KeyBasedBatchBuilder
	}
	return options
}

func (d *pulsarDriver) Close() error {
	close(d.closing)
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout+time.Duration(d.cfg.Topics)*closeTimeEach)
	defer cancel()
	_, err := pulsarclient.Await(ctx, func() (struct{}, error) {
		d.receiving.Wait()
		return struct{}{}, d.unsubscribe()
	})
	if d.cfg.Topics >= manyTopics {
		d.closeProducers(ctx)
	}
	var closing sync.WaitGroup
	for _, client := range d.clients {
		closing.Go(func() { pulsarclient.Close(client) })
	}
	closing.Wait()
	if err != nil {
		return fmt.Errorf("remove this run's subscriptions: %w; delete those named perf-* on %q, or they will retain messages",
			err, d.cfg.Topic)
	}
	return nil
}

// closeProducers closes many at a time, where their client would take one after another.
func (d *pulsarDriver) closeProducers(ctx context.Context) {
	// If the server does not answer in time, closing the client releases the rest.
	_, _ = pulsarclient.Await(ctx, func() (struct{}, error) {
		var closing errgroup.Group
		closing.SetLimit(attachAtOnce)
		for _, p := range d.producers {
			closing.Go(func() error { p.Close(); return nil })
		}
		return struct{}{}, closing.Wait()
	})
}

// unsubscribe removes every subscription that is not to be kept, which only its last consumer may do.
func (d *pulsarDriver) unsubscribe() error {
	var removing errgroup.Group
	removing.SetLimit(attachAtOnce)
	for _, consumers := range d.subscriptions {
		removing.Go(func() error {
			for _, other := range consumers[1:] {
				other.Close()
			}
			defer consumers[0].Close()
			if d.cfg.KeepSubscriptions {
				return nil
			}
			return consumers[0].Unsubscribe()
		})
	}
	return removing.Wait()
}
