package upgrade

import (
	"context"
	"fmt"
	"net/http"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"geminga/test/harness"
)

// kafka returns a client of the part's topic, and that topic's name in Kafka's protocol.
func (s server) kafka(options ...kgo.Opt) (*kgo.Client, string) {
	s.t.Helper()
	topic := s.topic[len("persistent://"+namespace+"/"):]
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(s.KafkaAddr()), kgo.DefaultProduceTopic(topic))...)
	s.ok(err)
	s.t.Cleanup(client.Close)
	return client, topic
}

// writeKafka leaves a compacted topic that starts at offset 1, and a group at offset 2.
func writeKafka(s server) {
	ctx := s.t.Context()
	client, topic := s.kafka()
	defer client.Close()
	admin := kadm.NewClient(client)
	_, err := admin.CreateTopic(ctx, 1, 1, map[string]*string{"cleanup.policy": new("compact,delete"), "retention.ms": new("-1")}, topic)
	s.ok(err)
	for _, letter := range []byte("abcd") {
		s.ok(client.ProduceSync(ctx, &kgo.Record{Key: []byte{letter}, Value: []byte{letter}}).FirstErr())
	}
	start, committed := kadm.Offsets{}, kadm.Offsets{}
	start.AddOffset(topic, 0, 1, -1)
	committed.AddOffset(topic, 0, 2, -1)
	deleted, err := admin.DeleteRecords(ctx, start)
	s.ok(err)
	s.ok(deleted.Error())
	s.ok(admin.CommitAllOffsets(ctx, topic+"-readers", committed))
	// On a topic of Pulsar's, the offset is a hold too.
	held := s.at(s.t, topic+"-held")
	held.send("ab")
	committed = kadm.Offsets{}
	committed.AddOffset(topic+"-held", 0, 1, -1)
	s.ok(admin.CommitAllOffsets(ctx, topic+"-readers", committed))
}

func checkKafka(s server) {
	ctx, cancel := context.WithTimeout(s.t.Context(), harness.Patience)
	defer cancel()
	client, topic := s.kafka()
	s.ok(client.ProduceSync(ctx, &kgo.Record{Key: []byte("e"), Value: []byte("e")}).FirstErr())
	starts, err := kadm.NewClient(client).ListStartOffsets(ctx, topic)
	s.ok(err)
	s.equal(starts[topic][0].Offset, int64(1))
	reader, _ := s.kafka(kgo.ConsumerGroup(topic+"-readers"), kgo.ConsumeTopics(topic, topic+"-held"))
	got := map[string]string{}
	for n := 0; n < 4; {
		fetches := reader.PollFetches(ctx)
		s.ok(fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) { got[r.Topic] += fmt.Sprint(r.Offset, string(r.Value)); n++ })
	}
	s.equal(got, map[string]string{topic: "2c3d4e", topic + "-held": "1b"})
}

// finishKafkaUpgrade expects a server of the second level to serve Kafka's readers, and its writers once it is told.
func finishKafkaUpgrade(s server) {
	ctx, cancel := context.WithTimeout(s.t.Context(), harness.Patience)
	defer cancel()
	s.keep("a")
	client, topic := s.kafka()
	client.AddConsumeTopics(topic)
	s.equal(string(client.PollRecords(ctx, 1).Records()[0].Value), "a")
	created, _ := kadm.NewClient(client).CreateTopic(ctx, 1, 1, nil, "made")
	s.has(created.ErrMessage, "needs format level 3", "geminga upgrade finish")
	if err := client.ProduceSync(ctx, kgo.StringRecord("b")).FirstErr(); err == nil || ctx.Err() != nil {
		s.t.Fatalf("a record was not refused: %v", err)
	}
	s.shows(s.path+"/stats", `"msgInCounter":1,`)

	s.Run(s.t, "upgrade", "finish").Succeeds()
	client, _ = s.kafka()
	s.ok(client.ProduceSync(ctx, kgo.StringRecord("b")).FirstErr())
	s.holds(plain, "ab")
	s.do(http.MethodDelete, s.path+"?force=true", "")
}
