package kafka_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"geminga/internal/front/fronttest"
	"geminga/test/harness"
)

// crossing is a stock client of each protocol, and a topic of their own.
type crossing struct {
	*testing.T
	ctx    context.Context
	node   *fronttest.Node
	pulsar pulsar.Client
	topic  string
}

func TestEachProtocolReadsWhatTheOtherWrote(t *testing.T) {
	t.Parallel()
	node := fronttest.Start(t, fronttest.Options{Brokers: 2}).Nodes[0]
	client := harness.NewClient(t, pulsar.ClientOptions{URL: node.ServiceURL})
	for what, test := range map[string]func(crossing){
		"records-plain":        func(c crossing) { c.recordsReachPulsar(0) },
		"records-partitioned":  func(c crossing) { c.recordsReachPulsar(3) },
		"messages-plain":       func(c crossing) { c.messagesReachKafka(0) },
		"messages-partitioned": func(c crossing) { c.messagesReachKafka(3) },
		"types":                crossing.everySubscriptionTypeDrains,
		"positions":            crossing.positionsLieWithinBatches,
		"large":                crossing.largeEntriesKeepTheirOrder,
		"compacted":            crossing.compactionServesBoth,
	} {
		t.Run(what, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
			defer cancel()
			test(crossing{t, ctx, node, client, what})
		})
	}
}

func (c crossing) ok(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c crossing) expect(got, want []string) {
	c.Helper()
	if !slices.Equal(got, want) {
		c.Fatalf("got  %q\nwant %q", got, want)
	}
}

func (c crossing) admin(method, path, body string) (http.Header, string) {
	c.Helper()
	req, err := http.NewRequestWithContext(c.ctx, method, c.node.WebURL+"/admin/v2/persistent/public/default/"+c.topic+path, strings.NewReader(body))
	c.ok(err)
	req.Header.Set("Content-Type", "application/json")
	resp, err := http.DefaultClient.Do(req)
	c.ok(err)
	defer func() { _ = resp.Body.Close() }()
	answer, err := io.ReadAll(resp.Body)
	if c.ok(err); resp.StatusCode >= http.StatusMultipleChoices {
		c.Fatalf("%s %s: %s, %s", method, path, resp.Status, answer)
	}
	return resp.Header, string(answer)
}

func (c crossing) await(what string, reached func() bool) {
	c.Helper()
	for ; !reached(); time.Sleep(5 * time.Millisecond) {
		if c.ctx.Err() != nil {
			c.Fatal("gave up waiting for ", what)
		}
	}
}

// create makes the topic, which a subscription keeps whole.
func (c crossing) create(partitions int) {
	if partitions == 0 {
		c.admin(http.MethodPut, "", "")
	} else {
		c.admin(http.MethodPut, "/partitions", fmt.Sprint(partitions))
	}
	c.subscribe("keeper", pulsar.Exclusive).Close()
}

func (c crossing) kafka(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(c.node.KafkaAddr), kgo.DefaultProduceTopic(c.topic), kgo.MetadataMinAge(10*time.Millisecond))...)
	c.ok(err)
	c.Cleanup(client.Close)
	return client
}

// produce sends one batch to each partition that the records go to.
func (c crossing) produce(codec kgo.CompressionCodec, records ...*kgo.Record) {
	c.Helper()
	client := c.kafka(kgo.ManualFlushing(), kgo.ProducerBatchCompression(codec), kgo.ProducerBatchMaxBytes(16<<20))
	sent := kgo.AbortingFirstErrPromise(client)
	for _, r := range records {
		client.Produce(c.ctx, r, sent.Promise())
	}
	c.ok(client.Flush(c.ctx))
	c.ok(sent.Err())
}

func (c crossing) fetch(count int) (records []*kgo.Record) {
	c.Helper()
	for client := c.kafka(kgo.ConsumeTopics(c.topic)); len(records) < count; {
		fetches := client.PollFetches(c.ctx)
		c.ok(fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}

func (c crossing) subscribe(name string, kind pulsar.SubscriptionType) pulsar.Consumer {
	c.Helper()
	consumer, err := c.pulsar.Subscribe(pulsar.ConsumerOptions{
		Topic: c.topic, SubscriptionName: name, Type: kind, SubscriptionInitialPosition: pulsar.SubscriptionPositionEarliest,
		ReceiverQueueSize: 4, AckGroupingOptions: &pulsar.AckGroupingOptions{MaxSize: 1},
	})
	c.ok(err)
	c.Cleanup(consumer.Close)
	return consumer
}

func (c crossing) receive(consumer pulsar.Consumer) pulsar.Message {
	c.Helper()
	m, err := consumer.Receive(c.ctx)
	c.ok(err)
	return m
}

func (c crossing) producer(opts pulsar.ProducerOptions) pulsar.Producer {
	opts.Topic = c.topic
	producer, err := c.pulsar.CreateProducer(opts)
	c.ok(err)
	c.Cleanup(producer.Close)
	return producer
}

// readAll returns what a reader gets, as key=value.
func (c crossing) readAll(opts pulsar.ReaderOptions) (pairs []string) {
	c.Helper()
	opts.Topic = c.topic
	reader, err := c.pulsar.CreateReader(opts)
	c.ok(err)
	defer reader.Close()
	for reader.HasNext() {
		m, err := reader.Next(c.ctx)
		c.ok(err)
		pairs = append(pairs, m.Key()+"="+string(m.Payload()))
	}
	return pairs
}

func crossedLine(key string, value []byte, at time.Time, properties map[string]string) string {
	return fmt.Sprintf("%q=%#v at %d with %q", key, value, at.UnixMilli(), properties)
}

func (c crossing) recordsReachPulsar(partitions int) {
	c.create(partitions)
	var want, got []string
	for i, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		at, value := time.UnixMilli(1_600_000_000_000+int64(i)), bytes.Repeat([]byte{byte(i)}, 500)
		c.produce(codec,
			&kgo.Record{Key: []byte("text"), Value: value, Timestamp: at, Headers: []kgo.RecordHeader{{Key: "h", Value: []byte("é")}}},
			&kgo.Record{Key: []byte{0xff, 0}, Value: []byte{}, Timestamp: at.Add(time.Second)},
			&kgo.Record{Key: []byte("gone"), Timestamp: at.Add(-time.Second)})
		want = append(want, crossedLine("text", value, at, map[string]string{"h": "é"}),
			crossedLine(base64.StdEncoding.EncodeToString([]byte{0xff, 0}), []byte{}, at.Add(time.Second), nil), crossedLine("gone", nil, at.Add(-time.Second), nil))
	}
	for consumer := c.subscribe("s", pulsar.Exclusive); len(got) < len(want); {
		m := c.receive(consumer)
		got = append(got, crossedLine(m.Key(), m.Payload(), m.EventTime(), m.Properties()))
	}
	if partitions > 0 {
		slices.Sort(got)
		slices.Sort(want)
	}
	c.expect(got, want)
}

func (c crossing) messagesReachKafka(partitions int) {
	c.create(partitions)
	var want, got []string
	for i, codec := range []pulsar.CompressionType{pulsar.NoCompression, pulsar.LZ4, pulsar.ZLib, pulsar.ZSTD, pulsar.SNAPPY} {
		producer := c.producer(pulsar.ProducerOptions{CompressionType: codec, DisableBatching: i%2 == partitions%2, BatchingMaxPublishDelay: time.Hour})
		at := time.UnixMilli(1_600_000_000_000 + int64(i))
		for _, m := range []*pulsar.ProducerMessage{
			{Key: "text", Payload: []byte("value"), EventTime: at, Properties: map[string]string{"p": "é", "q": ""}},
			{Payload: []byte{}, EventTime: at.Add(time.Second)},
			{Key: "gone", EventTime: at.Add(-time.Second)},
		} {
			want = append(want, crossedLine(m.Key, m.Payload, m.EventTime, m.Properties))
			producer.SendAsync(c.ctx, m, func(pulsar.MessageID, *pulsar.ProducerMessage, error) {})
		}
		c.ok(producer.FlushWithCtx(c.ctx))
	}
	next := map[int32]int64{}
	for _, r := range c.fetch(len(want)) {
		headers := map[string]string{}
		for _, h := range r.Headers {
			headers[h.Key] = string(h.Value)
		}
		if got = append(got, crossedLine(string(r.Key), r.Value, r.Timestamp, headers)); r.Offset != next[r.Partition] {
			c.Fatalf("offset %d comes in place of %d", r.Offset, next[r.Partition])
		}
		next[r.Partition]++
	}
	if partitions > 0 {
		slices.Sort(got)
		slices.Sort(want)
	}
	c.expect(got, want)
}

func crossedRecords(pairs ...string) (records []*kgo.Record) {
	for _, pair := range pairs {
		key, value, live := strings.Cut(pair, "=")
		if records = append(records, &kgo.Record{Key: []byte(key)}); live {
			records[len(records)-1].Value = []byte(value)
		}
	}
	return records
}

func (c crossing) everySubscriptionTypeDrains() {
	c.create(0)
	var want []string
	for i := range 30 {
		want = append(want, fmt.Sprint(i%7, "=", i))
	}
	for batch := range slices.Chunk(want, 10) { // Each is larger than a consumer's queue.
		c.produce(kgo.SnappyCompression(), crossedRecords(batch...)...)
	}
	consumers := map[string]pulsar.Consumer{}
	for name, kind := range map[string]pulsar.SubscriptionType{"e": pulsar.Exclusive, "f": pulsar.Failover, "s": pulsar.Shared, "k": pulsar.KeyShared} {
		consumers[name] = c.subscribe(name, kind)
	}
	c.admin(http.MethodDelete, "/subscription/keeper", "")
	for consumer := range maps.Values(consumers) {
		var got []string
		for range want {
			m := c.receive(consumer)
			got = append(got, m.Key()+"="+string(m.Payload()))
			c.ok(consumer.Ack(m))
		}
		c.expect(got, want)
	}
	c.await("empty backlogs", func() bool {
		_, stats := c.admin(http.MethodGet, "/stats", "")
		return strings.Count(stats, `"msgBacklog":0,`) == len(consumers)
	})
}

func (c crossing) positionsLieWithinBatches() {
	c.create(0)
	at := time.UnixMilli(1_600_000_000_000)
	for i, pairs := range [][]string{{"a=1", "b=1", "c=1"}, {"a=2", "b=2"}} {
		records := crossedRecords(pairs...)
		for _, r := range records {
			r.Timestamp = at.Add(time.Duration(i) * time.Minute)
		}
		c.produce(kgo.NoCompression(), records...)
	}
	consumer := c.subscribe("s", pulsar.Exclusive)
	c.receive(consumer)
	second := c.receive(consumer)
	c.expect(c.readAll(pulsar.ReaderOptions{StartMessageID: second.ID()}), []string{"c=1", "a=2", "b=2"})

	c.ok(consumer.SeekByTime(at.Add(time.Second)))
	_, sought := c.admin(http.MethodGet, "/subscription/s/position/1", "")
	if !strings.HasSuffix(sought, "2") {
		c.Fatalf("a seek by time leads to %q", sought)
	}
	if !second.PublishTime().Equal(at) {
		c.Fatalf("it was published at %v, want %v", second.PublishTime(), at)
	}
	byID := fmt.Sprintf("/ledger/%d/entry/%d", second.ID().LedgerID(), second.ID().EntryID())
	for _, path := range []string{byID, "/subscription/keeper/position/1", "/examinemessage?initialPosition=earliest&messagePosition=1"} {
		if header, body := c.admin(http.MethodGet, path, ""); header.Get("X-Pulsar-producer-name") != "kafka" || !strings.Contains(body, "\x12\x01a") {
			c.Fatalf("%s gives %v, %q", path, header, body)
		}
	}
}

// A batch that opens to more than a frame may hold goes between others, of both protocols.
func (c crossing) largeEntriesKeepTheirOrder() {
	c.create(0)
	producer := c.producer(pulsar.ProducerOptions{DisableBatching: true})
	sizes := []int{2000, 10, 3, 6 << 20, 5000, 20, 7}
	for i, size := range sizes {
		if value := bytes.Repeat([]byte{byte(i)}, size); i%2 == 1 {
			c.produce(kgo.Lz4Compression(), &kgo.Record{Value: value})
		} else {
			_, err := producer.Send(c.ctx, &pulsar.ProducerMessage{Payload: value})
			c.ok(err)
		}
	}
	consumer, err := c.pulsar.Subscribe(pulsar.ConsumerOptions{Topic: c.topic, SubscriptionName: "keeper"})
	c.ok(err)
	defer consumer.Close()
	for i, size := range sizes {
		if m := c.receive(consumer); !bytes.Equal(m.Payload(), bytes.Repeat([]byte{byte(i)}, size)) {
			c.Fatalf("message %d has %d bytes", i, len(m.Payload()))
		}
	}
}

func (c crossing) compactionServesBoth() {
	_, err := kadm.NewClient(c.kafka()).CreateTopic(c.ctx, 1, -1, map[string]*string{"cleanup.policy": new("compact")}, c.topic)
	c.ok(err)
	c.produce(kgo.ZstdCompression(), crossedRecords("a=1", "b=1", "c=1", "empty=")...)
	producer := c.producer(pulsar.ProducerOptions{BatchingMaxPublishDelay: time.Hour})
	for _, key := range []string{"d", "c"} {
		producer.SendAsync(c.ctx, &pulsar.ProducerMessage{Key: key, Payload: []byte("2")}, func(pulsar.MessageID, *pulsar.ProducerMessage, error) {})
	}
	c.ok(producer.FlushWithCtx(c.ctx))
	c.produce(kgo.NoCompression(), crossedRecords("d=3", "b")...)
	c.produce(kgo.NoCompression(), crossedRecords("never")...)

	c.admin(http.MethodPut, "-partition-0/compaction", "")
	c.await("compaction", func() bool {
		_, status := c.admin(http.MethodGet, "-partition-0/compaction", "")
		return strings.Contains(status, "SUCCESS")
	})
	var got []string
	for _, r := range c.fetch(6) {
		got = append(got, fmt.Sprintf("%d %s=%s %t", r.Offset, r.Key, r.Value, r.Value == nil))
	}
	c.expect(got, []string{"0 a=1 false", "3 empty= false", "5 c=2 false", "6 d=3 false", "7 b= true", "8 never= true"})
	c.expect(c.readAll(pulsar.ReaderOptions{StartMessageID: pulsar.EarliestMessageID(), ReadCompacted: true}), []string{"a=1", "empty=", "c=2", "d=3"})
}
