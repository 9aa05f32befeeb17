//go:build clients

package console_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"geminga/test/harness"
)

func newKafkaClient(t *testing.T, s *harness.Server, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(s.KafkaAddr()))...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return client
}

func TestKafkaGroupsShowLagAndWhyTheyAreStuck(t *testing.T) {
	const topic, abandoned = "payments", markupName + "/.."
	s := standalone.Get(t)
	p := open(t, s.HTTPURL, "#/topics")
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	producer := newKafkaClient(t, s, kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0))
	admin := kadm.NewClient(producer)
	_, err := admin.CreateTopic(ctx, 2, 1, nil, topic)
	p.must(err)
	for i := range 10 {
		p.must(producer.ProduceSync(ctx, &kgo.Record{
			Topic: topic, Partition: int32(min(i/7, 1)), Value: fmt.Append(nil, "r", i),
			Headers: []kgo.RecordHeader{{Key: "trace", Value: []byte{0xff, 0}}},
		}).FirstErr())
	}
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, 2, -1)
	offsets.AddOffset(topic, 1, 3, -1)
	p.must(admin.CommitAllOffsets(ctx, abandoned, offsets))

	member := newKafkaClient(t, s, kgo.ClientID(markupName), kgo.ConsumerGroup("ledger"), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit())
	for read := 0; read < 10; {
		fetches := member.PollFetches(ctx)
		p.must(fetches.Err())
		read += fetches.NumRecords()
	}
	p.must(member.CommitUncommittedOffsets(ctx))

	p.click("Kafka groups")
	p.seeRow("Kafka groups", abandoned, topic, "5", "Empty", "No members")
	p.seeRow("Kafka groups", "ledger", "1", "0", "Stable")
	p.inspect("groups")
	p.fill("Search groups", "onerror")
	p.see("1–1 of 1")
	p.click(abandoned)
	p.until("why it is stuck", `/member/.test(document.querySelector("main .notice.bad li")?.textContent)`)
	p.seeRow("Partitions", topic, "0", "2", "7", "5", "No members")
	p.inspect("group-stuck")

	p.click(topic)
	p.click("Messages")
	p.seeValues("r0", "r6", 7)
	p.openMessage(0)
	p.seeFigure("trace", "hex ff 00")
	p.click("Subscriptions")
	p.click("ledger")
	p.seeRow("Members", markupName, "2")
	p.seeRow("Partitions", "1", "3", markupName)
	p.inspect("group")
}
