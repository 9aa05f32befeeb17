package main

import (
	"context"
	"fmt"
	"hash/maphash"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"geminga/internal/app/perf"
)

const (
	natsTimeout = time.Minute
	// A consumer asks for as many messages as Pulsar's client does, and for fewer
	// bytes than would have the server cut it off as slow.
	natsPullMessages, natsPullBytes = 1000, 16 << 20
)

// natsDriver drives JetStream as its users would. A load has one stream on disk, with a
// subject for each topic, and a subscription is a durable pull consumer that acknowledges
// each message. Keys are hashed to a subject for each consumer, which keeps their order.
type natsDriver struct {
	url string
	cfg perf.Config

	conns []*nats.Conn
	// admin is the client that created the stream.
	admin jetstream.JetStream
	// members counts the consumers of each subscription.
	members    map[string]int
	consuming  []jetstream.ConsumeContext
	closing    chan struct{}
	confirming sync.WaitGroup
}

func natsDriverAt(port string) driverMaker {
	return func(cfg perf.Config) (perf.Driver, error) {
		return &natsDriver{url: "nats://127.0.0.1:" + port, cfg: cfg, members: map[string]int{}, closing: make(chan struct{})}, nil
	}
}

// subject leaves out the parts that the load does not vary, as a stream does work for each subject.
func (d *natsDriver) subject(topic, shard string) string {
	if d.cfg.Consumers == 1 {
		return d.cfg.Topic + "." + topic
	}
	return d.cfg.Topic + "." + topic + "." + shard
}

// connect opens a client, once the stream exists.
func (d *natsDriver) connect(ctx context.Context) (jetstream.JetStream, error) {
	conn, err := nats.Connect(d.url, nats.NoReconnect(), nats.Timeout(natsTimeout))
	if err != nil {
		return nil, err
	}
	d.conns = append(d.conns, conn)
	// The client counts a message as pending until after its receipt, so it gets room to spare.
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(natsTimeout),
		jetstream.WithPublishAsyncMaxPending(2*d.cfg.InFlight+1))
	if err != nil || d.admin != nil {
		return js, err
	}
	stream := jetstream.StreamConfig{Name: d.cfg.Topic, Subjects: []string{d.cfg.Topic + ".>"}, Storage: jetstream.FileStorage}
	if _, err := js.CreateStream(ctx, stream); err != nil {
		return nil, fmt.Errorf("create the stream %q: %w", d.cfg.Topic, err)
	}
	d.admin = js
	return js, nil
}

func (d *natsDriver) Subscribe(ctx context.Context, _ []string, subscription string, deliver func([]byte)) error {
	js, err := d.connect(ctx)
	if err != nil {
		return err
	}
	shard := strconv.Itoa(d.members[subscription])
	d.members[subscription]++
	// The load bounds what is unacknowledged, and a redelivery would be counted twice.
	settings := jetstream.ConsumerConfig{
		Durable: subscription + "-" + shard, DeliverPolicy: jetstream.DeliverNewPolicy,
		AckPolicy: jetstream.AckExplicitPolicy, MaxAckPending: -1, AckWait: time.Hour,
	}
	if d.cfg.FromStart {
		settings.DeliverPolicy = jetstream.DeliverAllPolicy
	}
	if d.cfg.Consumers > 1 {
		settings.FilterSubject = d.subject("*", shard)
	}
	consumer, err := js.CreateConsumer(ctx, d.cfg.Topic, settings)
	if err != nil {
		return fmt.Errorf("create a consumer on %q: %w", d.cfg.Topic, err)
	}
	consuming, err := consumer.Consume(func(m jetstream.Msg) {
		deliver(m.Data())
		_ = m.Ack() // It is only buffered, and fails only once the connection is closed.
	}, jetstream.PullMaxMessagesWithBytesLimit(natsPullMessages, natsPullBytes))
	if err == nil {
		d.consuming = append(d.consuming, consuming)
	}
	return err
}

// NewProducer never batches, since the client cannot. It does share writes to its socket.
func (d *natsDriver) NewProducer(ctx context.Context, topics []string, receipt func([]byte, error)) (perf.Send, error) {
	js, err := d.connect(ctx)
	if err != nil {
		return nil, err
	}
	shards := d.cfg.Consumers
	var subjects []string
	for _, topic := range topics {
		for shard := range shards {
			subjects = append(subjects, d.subject(topic, strconv.Itoa(shard)))
		}
	}
	pending := make(chan jetstream.PubAckFuture, d.cfg.InFlight)
	d.confirming.Go(func() { d.confirm(pending, receipt) })
	return func(_ context.Context, topic int, key string, payload []byte) {
		shard := int(maphash.String(natsKeySeed, key) % uint64(shards))
		if future, err := js.PublishAsync(subjects[topic*shards+shard], payload); err != nil {
			receipt(payload, err)
		} else {
			pending <- future
		}
	}, nil
}

var natsKeySeed = maphash.MakeSeed()

func (d *natsDriver) confirm(pending <-chan jetstream.PubAckFuture, receipt func([]byte, error)) {
	for {
		var future jetstream.PubAckFuture
		select {
		case future = <-pending:
		case <-d.closing:
			return
		}
		select {
		case <-future.Ok():
			receipt(future.Msg().Data, nil)
		case err := <-future.Err():
			receipt(future.Msg().Data, err)
		case <-d.closing:
			return
		}
	}
}

func (d *natsDriver) Close() (err error) {
	close(d.closing)
	d.confirming.Wait()
	for _, consuming := range d.consuming {
		consuming.Stop()
	}
	if d.admin != nil && !d.cfg.KeepSubscriptions {
		err = d.admin.DeleteStream(context.Background(), d.cfg.Topic)
	}
	for _, conn := range d.conns {
		conn.Close()
	}
	return err
}
