package tier

import (
	"bytes"
	"context"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/test/harness"
)

func TestOddNamesAndMessagesAreRestoredOnlyWhereTheyFit(t *testing.T) {
	t.Parallel()
	const topic, subscription = "ü 日本%2F+&?#x", `s/ü %00 "q"`
	store, source := newDirStore(t), startBackupSource(t)
	subscribe := func(s *harness.Server) pulsar.Consumer {
		c, err := s.Client(t).Subscribe(pulsar.ConsumerOptions{Topic: topic, SubscriptionName: subscription, Type: pulsar.Shared})
		if err != nil {
			t.Fatal(err)
		}
		return c
	}
	send := func(options pulsar.ProducerOptions, size int, delay time.Duration) string {
		options.Topic, options.DisableBatching = topic, true
		p, err := source.client.CreateProducer(options)
		if err != nil {
			t.Fatal(err)
		}
		defer p.Close()
		payload := bytes.Repeat([]byte("x"), size)
		id, err := p.Send(t.Context(), &pulsar.ProducerMessage{Payload: payload, DeliverAfter: delay})
		if err != nil {
			t.Fatal(err)
		}
		return describeBackedUp(id, payload)
	}
	subscribe(source.Server).Close()
	send(pulsar.ProducerOptions{}, 1, time.Hour)
	sent := []string{
		send(pulsar.ProducerOptions{EnableChunking: true, ChunkMaxMessageSize: 100}, 700, 0),
		send(pulsar.ProducerOptions{}, 100_000, 0),
	}
	runBackup(t, source.Server, "create", store.URL)

	target := harness.Start(t, harness.Set("journalMaxSizeMB", "1"), harness.Set("maxMessageSize", "50000"))
	target.Run(t, "backup", "restore", store.URL).Fails("maxMessageSize is 50000")
	target.Restart(t, harness.Set("maxMessageSize", "100000"))
	runBackup(t, target, "restore", store.URL)
	c := subscribe(target)
	defer c.Close()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	for _, want := range sent {
		m, err := c.Receive(ctx)
		if err != nil {
			t.Fatal(err)
		}
		if got := describeBackedUp(m.ID(), m.Payload()); got != want {
			t.Fatalf("got %.40s, want %.40s", got, want)
		}
	}
}
