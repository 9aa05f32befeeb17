package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"geminga/internal/app/perf"
)

const kafkaSetupTimeout = time.Minute

// kafkaDriver drives any server of Kafka's protocol through franz-go, which by
// default is idempotent, waits for all replicas, and commits offsets every 5 s.
// A subscription is a group, and a topic has a partition for each of its consumers.
// Topics stay behind, since deleting them would be work in the next one's window.
type kafkaDriver struct {
	addr string
	cfg  perf.Config

	created bool
	clients []*kgo.Client
	// joined has a channel for each consumer, which closes when it has partitions.
	joined    []chan struct{}
	receiving sync.WaitGroup
}

func kafkaDriverAt(port string) driverMaker {
	return func(cfg perf.Config) (perf.Driver, error) {
		return &kafkaDriver{addr: "127.0.0.1:" + port, cfg: cfg}, nil
	}
}

func pingKafka(ctx context.Context, addr string) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(addr))
	if err != nil {
		return err
	}
	defer client.Close()
	return client.Ping(ctx)
}

// connect opens a client, once the topics exist.
func (d *kafkaDriver) connect(ctx context.Context, topics []string, options ...kgo.Opt) (*kgo.Client, error) {
	if !d.created {
		if err := d.create(ctx, topics); err != nil {
			return nil, fmt.Errorf("create %q: %w", d.cfg.Topic, err)
		}
		d.created = true
	}
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(d.addr))...)
	if err == nil {
		d.clients = append(d.clients, client)
	}
	return client, err
}

// create returns when every partition answers, as a client that finds one missing waits for seconds.
func (d *kafkaDriver) create(ctx context.Context, topics []string) error {
	ctx, cancel := context.WithTimeout(ctx, kafkaSetupTimeout)
	defer cancel()
	admin, err := kadm.NewOptClient(kgo.SeedBrokers(d.addr), kgo.MetadataMinAge(10*time.Millisecond))
	if err != nil {
		return err
	}
	defer admin.Close()
	created, err := admin.CreateTopics(ctx, int32(d.cfg.Consumers), -1, nil, topics...)
	if err := cmp.Or(err, created.Error()); err != nil {
		return err
	}
	for {
		ends, err := admin.ListEndOffsets(ctx, topics...)
		if err = cmp.Or(err, ends.Error()); err == nil || sleep(ctx, 20*time.Millisecond) != nil {
			return err
		}
	}
}

func (d *kafkaDriver) Subscribe(ctx context.Context, topics []string, subscription string, deliver func([]byte)) error {
	joined := make(chan struct{})
	announce := sync.OnceFunc(func() { close(joined) })
	client, err := d.connect(ctx, topics, kgo.ConsumerGroup(subscription), kgo.ConsumeTopics(topics...),
		kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, assigned map[string][]int32) {
			if len(assigned) > 0 {
				announce()
			}
		}))
	if err != nil {
		return err
	}
	d.joined = append(d.joined, joined)
	d.receiving.Go(func() {
		for {
			fetches := client.PollFetches(context.Background())
			if fetches.IsClientClosed() {
				return
			}
			// What an error holds back fails the run as undelivered.
			fetches.EachError(func(topic string, _ int32, err error) { logf("fetch from %q: %v", topic, err) })
			fetches.EachRecord(func(r *kgo.Record) { deliver(r.Value) })
		}
	})
	return nil
}

// awaitGroups is apart from Subscribe so that all groups form at once.
func (d *kafkaDriver) awaitGroups(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, kafkaSetupTimeout, errors.New("a consumer got no partition"))
	defer cancel()
	for _, joined := range d.joined {
		select {
		case <-joined:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// NewProducer cannot turn batching off: with no linger, a batch is whatever is waiting.
func (d *kafkaDriver) NewProducer(ctx context.Context, topics []string, receipt func([]byte, error)) (perf.Send, error) {
	if err := d.awaitGroups(ctx); err != nil {
		return nil, err
	}
	// The client counts a record as buffered until after its receipt, so it gets room to spare.
	options := []kgo.Opt{kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.MaxBufferedRecords(2*d.cfg.InFlight + 1), kgo.ProducerLinger(0)}
	if d.cfg.BatchBytes > 0 {
		options = append(options, kgo.ProducerBatchMaxBytes(int32(d.cfg.BatchBytes)), kgo.ProducerLinger(d.cfg.BatchDelay))
	}
	client, err := d.connect(ctx, topics, options...)
	if err != nil {
		return nil, err
	}
	if _, _, err := client.ProducerID(ctx); err != nil {
		return nil, fmt.Errorf("get a producer id: %w", err)
	}
	confirmed := func(r *kgo.Record, err error) { receipt(r.Value, err) }
	return func(ctx context.Context, topic int, key string, payload []byte) {
		record := &kgo.Record{Topic: topics[topic], Value: payload}
		if key != "" {
			record.Key = []byte(key)
		}
		client.Produce(ctx, record, confirmed)
	}, nil
}

func (d *kafkaDriver) Close() error {
	var closing sync.WaitGroup
	for _, client := range d.clients {
		closing.Go(client.Close)
	}
	closing.Wait()
	d.receiving.Wait()
	return nil
}
