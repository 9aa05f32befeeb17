package gemingatest_test

import (
	"context"
	"fmt"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	pulsarlog "github.com/apache/pulsar-client-go/pulsar/log"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"geminga/gemingatest"
)

// must stands for a test's own handling of errors.
func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// In a test, gemingatest.Start(t) takes the place of the first two lines.
func Example_pulsar() {
	server := must(gemingatest.NewServer())
	defer func() { check(server.Close()) }()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	client := must(pulsar.NewClient(pulsar.ClientOptions{URL: server.PulsarURL(), Logger: pulsarlog.DefaultNopLogger()}))
	defer client.Close()
	consumer := must(client.Subscribe(pulsar.ConsumerOptions{Topic: "orders", SubscriptionName: "billing"}))
	producer := must(client.CreateProducer(pulsar.ProducerOptions{Topic: "orders"}))

	must(producer.Send(ctx, &pulsar.ProducerMessage{Payload: []byte("two coffees")}))
	fmt.Println(string(must(consumer.Receive(ctx)).Payload()))
	// Output: two coffees
}

func Example_kafka() {
	server := must(gemingatest.NewServer(
		gemingatest.WithSetting("allowAutoTopicCreationType", "partitioned"), gemingatest.WithSetting("defaultNumPartitions", "3")))
	defer func() { check(server.Close()) }()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	producer := must(kgo.NewClient(kgo.SeedBrokers(server.KafkaAddr()), kgo.AllowAutoTopicCreation()))
	defer producer.Close()
	check(producer.ProduceSync(ctx, &kgo.Record{Topic: "orders", Value: []byte("one tea")}).FirstErr())

	consumer := must(kgo.NewClient(kgo.SeedBrokers(server.KafkaAddr()), kgo.ConsumeTopics("orders"), kgo.ConsumerGroup("billing")))
	defer consumer.Close()
	fetches := consumer.PollFetches(ctx)
	check(fetches.Err())
	fmt.Println(string(fetches.Records()[0].Value))

	topics := must(kadm.NewClient(consumer).ListTopics(ctx, "orders"))
	fmt.Println(len(topics["orders"].Partitions), "partitions")
	// Output:
	// one tea
	// 3 partitions
}

// A message that was confirmed outlives the node that confirmed it.
func ExampleCluster() {
	cluster := must(gemingatest.NewCluster(3))
	defer func() { check(cluster.Close()) }()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	client := must(pulsar.NewClient(pulsar.ClientOptions{URL: cluster.PulsarURL(), Logger: pulsarlog.DefaultNopLogger()}))
	defer client.Close()
	must(client.Subscribe(pulsar.ConsumerOptions{Topic: "orders", SubscriptionName: "billing"})).Close()
	producer := must(client.CreateProducer(pulsar.ProducerOptions{Topic: "orders"}))
	must(producer.Send(ctx, &pulsar.ProducerMessage{Payload: []byte("before")}))

	must(cluster.Owner("orders")).Kill()

	must(producer.Send(ctx, &pulsar.ProducerMessage{Payload: []byte("after")}))
	consumer := must(client.Subscribe(pulsar.ConsumerOptions{Topic: "orders", SubscriptionName: "billing"}))
	for range 2 {
		fmt.Println(string(must(consumer.Receive(ctx)).Payload()))
	}
	// Output:
	// before
	// after
}
