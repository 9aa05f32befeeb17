package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"geminga/internal/app/perf"
)

const (
	kafkaSetupTimeout = 5 * time.Minute
	// kafkaTopicsAtOnce keeps a request within what Kafka's controller takes in one step.
	kafkaTopicsAtOnce = 500
	// A group's members learn of a rebalance from their heartbeats, which are 3 s apart by default.
	kafkaSharedHeartbeat = 250 * time.Millisecond
)

// kafkaDriver drives any server of Kafka's protocol through franz-go, which by
// default is idempotent, waits for all replicas, and commits offsets every 5 s.
// A subscription is a group, and a topic has a partition for each of its consumers.
// Topics stay behind, since deleting them would be work in the next one's window.
type kafkaDriver struct {
	addr string
	cfg  perf.Config

	created bool
	// end is where the topics ended before this load. Only a topic of one partition is used twice.
	end     int64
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

// connect opens a client, which Close closes.
func (d *kafkaDriver) connect(options ...kgo.Opt) (*kgo.Client, error) {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(d.addr))...)
	if err == nil {
		d.clients = append(d.clients, client)
	}
	return client, err
}

// create makes the topics on its first call. It returns when every partition
// answers, as a client that finds one missing waits for seconds.
func (d *kafkaDriver) create(ctx context.Context, topics []string) error {
	if d.created {
		return nil
	}
	d.created = true
	ctx, cancel := context.WithTimeout(ctx, kafkaSetupTimeout)
	defer cancel()
	admin, err := kadm.NewOptClient(kgo.SeedBrokers(d.addr), kgo.MetadataMinAge(10*time.Millisecond), kgo.RequestTimeoutOverhead(time.Minute))
	if err != nil {
		return err
	}
	defer admin.Close()
	for some := range slices.Chunk(topics, kafkaTopicsAtOnce) {
		created, err := admin.CreateTopics(ctx, int32(d.cfg.Consumers), -1, nil, some...)
		if err = cmp.Or(err, created.Error()); err == nil || errors.Is(err, kerr.TopicAlreadyExists) {
			err = d.awaitPartitions(ctx, admin, some)
		}
		if err != nil {
			return fmt.Errorf("create %q: %w", d.cfg.Topic, err)
		}
	}
	return nil
}

func (d *kafkaDriver) awaitPartitions(ctx context.Context, admin *kadm.Client, topics []string) error {
	for {
		ends, err := admin.ListEndOffsets(ctx, topics...)
		if err = cmp.Or(err, ends.Error()); err == nil {
			ends.Each(func(end kadm.ListedOffset) { d.end = max(d.end, end.Offset) })
		}
		if err == nil || sleep(ctx, 20*time.Millisecond) != nil {
			return err
		}
	}
}

func (d *kafkaDriver) Subscribe(ctx context.Context, topics []string, subscription string, deliver func([]byte)) error {
	if err := d.create(ctx, topics); err != nil {
		return err
	}
	options := []kgo.Opt{kgo.ConsumerGroup(subscription), kgo.ConsumeTopics(topics...)}
	if d.end > 0 && !d.cfg.FromStart {
		// Asking for the end once the group has formed would race with the first message.
		options = append(options, kgo.ConsumeResetOffset(kgo.NewOffset().At(d.end)))
	}
	if d.cfg.Consumers > 1 {
		options = append(options, kgo.HeartbeatInterval(kafkaSharedHeartbeat))
	}
	joined := make(chan struct{})
	announce := sync.OnceFunc(func() { close(joined) })
	client, err := d.connect(append(options,
		kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, assigned map[string][]int32) {
			if len(assigned) > 0 {
				announce()
			}
		}))...)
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
	if err := d.create(ctx, topics); err != nil {
		return nil, err
	}
	if err := d.awaitGroups(ctx); err != nil {
		return nil, err
	}
	// The client counts a record as buffered until after its receipt, so it gets room to spare.
	options := []kgo.Opt{kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.MaxBufferedRecords(2*d.cfg.InFlight + 1), kgo.ProducerLinger(0)}
	if d.cfg.BatchBytes > 0 {
		options = append(options, kgo.ProducerBatchMaxBytes(int32(d.cfg.BatchBytes)), kgo.ProducerLinger(d.cfg.BatchDelay))
	}
	client, err := d.connect(options...)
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
