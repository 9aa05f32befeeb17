package kafka

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/protobuf/types/known/durationpb"

	"geminga/internal/front/view"
	"geminga/test/harness"
)

func values(page view.Messages) string {
	return each(page.Messages, func(m view.Message) string {
		if m.Value == nil {
			return "null"
		}
		return m.Value.Text
	})
}

// producer sends a batch only when it is flushed.
func (v viewed) producer(options pulsar.ProducerOptions) pulsar.Producer {
	options.BatchingMaxPublishDelay = time.Hour
	p, err := v.pulsar.CreateProducer(options)
	v.ok(err)
	v.Cleanup(p.Close)
	return p
}

func (v viewed) sendBatch(p pulsar.Producer, messages ...*pulsar.ProducerMessage) {
	results := make(chan error, len(messages))
	for _, m := range messages {
		p.SendAsync(v.Context(), m, func(_ pulsar.MessageID, _ *pulsar.ProducerMessage, err error) { results <- err })
	}
	v.ok(p.FlushWithCtx(v.Context()))
	for range messages {
		v.ok(<-results)
	}
}

// walk follows the tokens from both ends at each size of page, and expects every message once.
func (v viewed) walk(path, want string, limits ...int) {
	v.Helper()
	for _, limit := range limits {
		sized := fmt.Sprint(path, "?limit=", limit)
		page := askAll[view.Messages](v, "boss", sized+"&from=earliest")
		got := page.Older + values(page)
		for i := 0; !page.AtEnd && i < len(want); i++ {
			page = askAll[view.Messages](v, "boss", sized+"&page="+page.Newer)
			got += " " + values(page)
		}
		v.equal(sized+" forwards", got, want)
		page = askAll[view.Messages](v, "boss", sized)
		got = values(page)
		for i := 0; page.Older != "" && i < len(want); i++ {
			page = askAll[view.Messages](v, "boss", sized+"&page="+page.Older)
			got = values(page) + " " + got
		}
		v.equal(sized+" backwards", got, want)
	}
}

func (v viewed) browse() {
	const path = shopTopics + "mixed/messages"
	read := func(query string) view.Messages { return askAll[view.Messages](v, "boss", path+"?"+query) }
	v.change("PUT", "persistent/acme/shop/mixed", "")
	empty := read("")
	v.equal("an empty topic", empty, view.Messages{Messages: []view.Message{}, Newer: empty.Newer, AtEnd: true})

	batching := v.producer(pulsar.ProducerOptions{Topic: shop + "mixed", Name: "batcher", CompressionType: pulsar.ZSTD})
	v.sendBatch(batching, &pulsar.ProducerMessage{Payload: []byte("a")},
		&pulsar.ProducerMessage{Payload: []byte("b"), Key: "key", Properties: map[string]string{"p": "<q>"}, EventTime: time.UnixMilli(42)},
		&pulsar.ProducerMessage{Payload: []byte("c")})
	v.change("PUT", "persistent/acme/shop/mixed/unload", "") // The rest goes to another ledger.
	v.sendBatch(v.producer(pulsar.ProducerOptions{Topic: shop + "mixed", DisableBatching: true}), &pulsar.ProducerMessage{Payload: []byte("d")})
	later := time.Now().Add(time.Minute)
	lingering := v.kafkaClient(kgo.ManualFlushing())
	for i, value := range [][]byte{[]byte("e"), nil, {0xff, 0}, []byte("héllo")} {
		lingering.Produce(v.Context(), &kgo.Record{
			Topic: "mixed", Value: value, Timestamp: later.Add(time.Duration(i) * time.Second), Headers: []kgo.RecordHeader{{Key: "h", Value: []byte{0}}},
		}, nil)
	}
	v.ok(lingering.Flush(v.Context()))

	const all = "a b c d e null /wA= héllo"
	v.walk(path, all, 1, 3, 8)
	v.equal("what has come since it was empty", values(read("page="+empty.Newer)), all)
	messages := read("").Messages
	b, tombstone := messages[1], messages[5]
	v.equal("a message of a batch", b, view.Message{
		ID: strings.TrimSuffix(messages[0].ID, "0") + "1", Offset: 1, Protocol: "pulsar", Producer: "batcher", SequenceID: messages[0].SequenceID + 1,
		PublishTime: max(b.PublishTime, 1), EventTime: 42, Properties: []view.Property{{Key: "p", Value: "<q>"}},
		Key: &view.Payload{Encoding: "text", Text: "key", Size: 3}, Value: &view.Payload{Encoding: "text", Text: "b", Size: 1},
	})
	v.equal("a record", fmt.Sprint(tombstone.Protocol, tombstone.Offset, tombstone.Key, tombstone.Properties), fmt.Sprint("kafka", 5, nil, []view.Property{{Key: "h", Value: "AA==", Base64: true}}))
	for query, want := range map[string]string{
		"limit=3&from=" + b.ID:                                                "b c d",
		"direction=backward&from=" + b.ID:                                     "a b",
		"limit=2&direction=backward&from=" + messages[3].ID:                   "c d",
		fmt.Sprint("limit=2&time=", tombstone.PublishTime):                    "null /wA=",
		fmt.Sprint("limit=2&direction=backward&time=", tombstone.PublishTime): "d e",
		fmt.Sprint("time=", tombstone.PublishTime+3600_000):                   "",
		"from=latest&direction=forward":                                       "",
		"limit=1&maxBytes=4":                                                  "hél",
		"limit=1&decode=false":                                                "aMOpbGxv",
	} {
		v.equal(query, values(read(query)), want)
	}
	for _, query := range []string{"from=7", "page=7:1:0", "from=latest&time=1", "direction=up", "limit=many"} {
		v.refused("boss", path+"?"+query, http.StatusBadRequest)
	}
	v.refused("boss", shopTopics+"open/messages", http.StatusMethodNotAllowed)
	v.refused("writer", shopTopics+"open-partition-1/messages", http.StatusUnauthorized)
	v.refused("reader", path, http.StatusUnauthorized)
}

func (v viewed) decode() {
	const fields = `{"type": "record", "name": "Order", "fields": [{"name": "id", "type": "long"}`
	const noted = fields + `, {"name": "note", "type": "string", "default": ""}]}`
	for _, version := range []struct {
		definition string
		value      map[string]any
	}{
		{fields + `]}`, map[string]any{"id": int64(1<<62 + 1)}},
		{noted, map[string]any{"id": int64(2), "note": "<b>"}},
	} {
		p := v.producer(pulsar.ProducerOptions{Topic: shop + "typed", Schema: pulsar.NewAvroSchema(version.definition, nil)})
		v.sendBatch(p, &pulsar.ProducerMessage{Value: version.value}, &pulsar.ProducerMessage{Payload: []byte{0xff}})
	}
	unbatched := v.producer(pulsar.ProducerOptions{Topic: shop + "typed", Schema: pulsar.NewAvroSchema(noted, nil), DisableBatching: true})
	v.sendBatch(unbatched, &pulsar.ProducerMessage{Value: map[string]any{"id": int64(3), "note": "no version"}})
	v.ok(v.kafka.ProduceSync(v.Context(), &kgo.Record{Topic: "typed", Value: []byte("\x08\x0akafka")}, &kgo.Record{Topic: "typed", Value: []byte("text")}).FirstErr())
	page := askAll[view.Messages](v, "boss", shopTopics+"typed/messages?from=earliest")
	v.equal("the values", values(page), `{"id":4611686018427387905} /w== {"id":2,"note":"<b>"} /w== {"id":3,"note":"no version"} {"id":4,"note":"kafka"} text`)
	good, bad := page.Messages[2], page.Messages[3].Value
	if *good.SchemaVersion != 1 || good.Value.Schema != "AVRO" || good.Value.Encoding != "json" || !strings.Contains(bad.Problem, "does not fit") {
		v.Fatalf("got %+v, %+v and %+v", good, good.Value, bad)
	}

	native := v.producer(pulsar.ProducerOptions{Topic: shop + "native", Schema: pulsar.NewProtoNativeSchemaWithMessage(&durationpb.Duration{}, nil)})
	v.sendBatch(native, &pulsar.ProducerMessage{Value: &durationpb.Duration{Seconds: -3, Nanos: -4}})
	v.equal("a Protobuf message", values(askAll[view.Messages](v, "boss", shopTopics+"native/messages")), `{"seconds":-3,"nanos":-4}`)
}

// browseCut deletes more of an open ledger than one page would open.
func (v viewed) browseCut() {
	large := v.producer(pulsar.ProducerOptions{Topic: shop + "cut", CompressionType: pulsar.LZ4, DisableBatching: true})
	const deleted = 17
	for range deleted {
		v.sendBatch(large, &pulsar.ProducerMessage{Payload: make([]byte, 4<<20)})
	}
	v.sendBatch(large, &pulsar.ProducerMessage{Payload: []byte("kept")})
	var cut kadm.Offsets
	cut.AddOffset("cut", 0, deleted, -1)
	_, err := kadm.NewClient(v.kafka).DeleteRecords(v.Context(), cut)
	v.ok(err)
	for _, query := range []string{"from=earliest", "time=0", "from=latest"} {
		page := askAll[view.Messages](v, "boss", shopTopics+"cut/messages?"+query)
		v.equal(query, values(page)+page.Older, "kept")
	}
}

// browseCompacted reads survivors whose ledgers are gone, and then the log.
func (v viewed) browseCompacted() {
	_, err := kadm.NewClient(v.kafka).CreateTopic(v.Context(), 1, -1, map[string]*string{"cleanup.policy": new("compact")}, "table")
	v.ok(err)
	put := func(pairs ...string) {
		for _, pair := range pairs {
			v.ok(v.kafka.ProduceSync(v.Context(), &kgo.Record{Topic: "table", Key: []byte(pair[:1]), Value: []byte(pair)}).FirstErr())
		}
	}
	const topic, path = "persistent/acme/shop/table-partition-0/", shopTopics + "table-partition-0/messages"
	put("x1", "y1", "x2", "z1")
	v.change("PUT", topic+"unload", "")
	v.change("PUT", topic+"compaction", "")
	harness.EventuallyEvery(v.T, failoverPoll, func() error {
		v.change("POST", topic+"trim", "")
		if got := values(askOne[view.Messages](v, v.brokers[0], "boss", path)); got != "y1 x2 z1" {
			return fmt.Errorf("the topic shows %s", got)
		}
		return nil
	})
	put("y2")
	v.walk(path, "y1 x2 z1 y2", 2)
}
