package e2e

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/test/harness"
)

type published struct {
	MessagePublishResults []struct {
		MessageID, ErrorMsg string
		ErrorCode           int
	}
	SchemaVersion int
}

func (f *fixture) post(suffix, body string) (answer published) {
	f.Helper()
	f.ok(json.Unmarshal([]byte(f.server.MustDo(f, "POST", "/topics/"+f.webPath()+suffix, body)), &answer))
	return answer
}

func (f *fixture) refusedOverREST(method, suffix, body string, want ...string) {
	f.Helper()
	status, answer := f.server.Do(f, method, "/topics/"+f.webPath()+suffix, body)
	mentions(f, fmt.Sprint(status, " ", answer), want...)
}

// lines returns a stream that ends by itself.
func (f *fixture) lines(method, suffix string) (messages []webMessage) {
	f.Helper()
	for line := range strings.Lines(f.server.MustDo(f, method, "/topics/"+f.webPath()+suffix, "")) {
		var m webMessage
		f.ok(json.Unmarshal([]byte(line), &m))
		messages = append(messages, m)
	}
	return messages
}

func TestRESTProducerReachesAStockConsumer(t *testing.T) {
	f := onSharedServer(t)
	f.server.MustDo(t, "POST", "/admin/v2/namespaces/"+f.useOwnNamespace()+"/deduplication", "true")
	f.createTopic(2)
	c := f.subscribe(pulsar.ConsumerOptions{})
	answer := f.post("/partitions/1", `{"messages": [{"payload": "0", "key": "k", "properties": {"a": "b"}, "eventTime": 1603045262772}]}`)
	m := f.expect(c, 0)[0]
	equal(t, "message", []any{m.Key(), m.Properties(), m.EventTime().UnixMilli(), positionOf(m.ID()).String() + ":1", -1},
		[]any{"k", map[string]string{"a": "b"}, int64(1603045262772), answer.MessagePublishResults[0].MessageID, answer.SchemaVersion})

	// Only a request that names its producer and numbers its messages is a repeat.
	named := `{"producerName": "p", "messages": [{"payload": "1", "sequenceId": 0}, {"payload": "2", "sequenceId": 1}]}`
	f.post("/partitions/1", "\ufeff"+named)
	equal(t, "a repeat's id", f.post("/partitions/1", named).MessagePublishResults[1].MessageID, "-1:-1:1")
	for range 2 {
		f.post("/partitions/1", `{"payloadEncoding": "base64", "messages": [{"payload": "Mw==", "sequenceId": 0}, {"payload": "NA==", "sequenceId": 0}]}`)
	}
	f.expect(c, 1, 2, 3, 4, 3, 4)

	for body, want := range map[string]string{
		``: "JSON object is needed",
		"{\"messages\": [{\"payload\": \"\xe9\"}]}":             "not UTF-8",
		`{"messages": []}`:                                      "list the messages",
		`{"messages": 1}`:                                       "must be a list",
		`{"messages": [{"payload": "a"}]} {}`:                   "text after",
		`{"messages": [{"paylod": "a"}]}`:                       "paylod",
		`{"messages": [{"deliverAt": "x"}]}`:                    "deliverAt",
		`{"messages": [{}, {"eventTime": "x"}]}`:                "messages[1]: eventTime",
		`{"messages": [{}], "valueSchema": "x"}`:                "valueSchema",
		`{"messages": [{}` + strings.Repeat(",{}", 1000) + `]}`: "1000 items",
	} {
		f.refusedOverREST("POST", "", body, "400", want)
	}
	var properties []string
	for i := range 40 {
		properties = append(properties, fmt.Sprintf(`"%d": 1`, i))
	}
	crowded := strings.Repeat(`{"properties": {`+strings.Join(properties, ",")+`}},`, 999)
	f.refusedOverREST("POST", "", `{"messages": [`+crowded+`{}]}`, "400", "32768 properties")
	f.refusedOverREST("POST", "/partitions/2", `{"messages": [{}]}`, "404")
	f.refusedOverREST("POST", "/partitions/-1", `{"messages": [{}]}`, "400")
	f.refusedOverREST("GET", "", "", "405")

	f.server.MustDo(t, "POST", f.topicPath()+"/maxMessageSize", "1024")
	results := f.post("/partitions/0", fmt.Sprintf(`{"messages": [{"payload": %q}, {"payload": "5"}]}`, strings.Repeat("x", 2000))).MessagePublishResults
	equal(t, "error codes", []int{results[0].ErrorCode, results[1].ErrorCode}, []int{2, 0})
	mentions(t, results[0].ErrorMsg, "maxMessageSize")
	f.expect(c, 5)
}

func TestRESTProducerEncodesBySchema(t *testing.T) {
	const definition = `{"type": "record", "name": "Order", "fields": [{"name": "id", "type": "long"}, {"name": "note", "type": ["null", "string"]},
		{"name": "tags", "type": {"type": "array", "items": "string"}}, {"name": "sizes", "type": {"type": "map", "values": "double"}}]}`
	type order struct {
		ID    int64              `avro:"id"`
		Note  *string            `avro:"note"`
		Tags  []string           `avro:"tags"`
		Sizes map[string]float64 `avro:"sizes"`
	}
	f := onSharedServer(t)
	f.createSubscription(subscription)
	valueSchema := fmt.Sprintf(`{"type": "AVRO", "schema": %q}`, base64.StdEncoding.EncodeToString([]byte(definition)))
	value := func(note string) string {
		return fmt.Sprintf(`"messages": [{"payload": %q}]}`, `{"id": -70000, "note": `+note+`, "tags": ["a", "b"], "sizes": {"x": 1.5}}`)
	}
	equal(t, "version", f.post("", fmt.Sprintf(`{"valueSchema": %q, `, valueSchema)+value(`{"string": "hi"}`)).SchemaVersion, 0)
	f.post("", `{"schemaVersion": 0, `+value(`"hi"`))
	f.post("", `{`+value(`"hi"`))
	for _, m := range f.receive(f.subscribe(pulsar.ConsumerOptions{Schema: pulsar.NewAvroSchema(definition, nil)}), 3) {
		var got order
		f.ok(m.GetSchemaValue(&got))
		equal(t, "order", got, order{-70000, new("hi"), []string{"a", "b"}, map[string]float64{"x": 1.5}})
	}
	f.refusedOverREST("POST", "", `{`+value(`3`), "400", "field note")
	f.refusedOverREST("POST", "", `{"schemaVersion": 9, `+value(`null`), "404")
	f.refusedOverREST("POST", "", `{"valueSchema": "{\"type\": \"STRING\"}", "messages": [{"payload": "a"}]}`, "409")

	f.topic += "-pairs"
	f.createSubscription(subscription)
	f.post("", `{"keySchema": "{\"type\": \"STRING\"}", "valueSchema": "{\"type\": \"INT16\"}", "messages": [{"key": "k", "payload": 258}]}`)
	m := f.lines("GET", "/messages?messageId=earliest&maxMessages=1")[0]
	equal(t, "pair", []any{m.Key, m.Payload}, []any{"aw==", []byte{1, 2}})
}

func TestRESTConsumerAcknowledgesOnlyWhenAsked(t *testing.T) {
	f := onSharedServer(t)
	f.createTopic(1)
	f.createSubscription(subscription)
	f.publishBatches(3, span(0, 6)...)
	const path = "/subscription/" + subscription
	got := f.lines("POST", path+"/receive?acknowledge=manual&maxMessages=2")
	equal(t, "messages", webNumbers(got), []int{0, 1})
	f.server.MustDo(t, "POST", "/topics/"+f.webPath()+path+"/acknowledge", fmt.Sprintf(`{"messageIds": [%q]}`, got[1].MessageID))
	equal(t, "messages", webNumbers(f.lines("POST", path+"/receive?acknowledge=auto&maxMessages=3")), []int{0, 2, 3})
	equal(t, "messages", webNumbers(f.lines("POST", path+"/receive?acknowledge=auto&maxMessages=2")), []int{4, 5})
	equal(t, "messages", webNumbers(f.lines("POST", path+"/receive?acknowledge=auto&waitMillis=50")), nil)

	f.refusedOverREST("POST", path+"/receive", "", "400", "acknowledge=manual")
	f.refusedOverREST("POST", path+"/acknowledge", `{"messageIds": ["x"]}`, "400", "not a message id")
	f.refusedOverREST("GET", "/messages", "", "400", "earliest")
	f.topic += "-partition-0"
	equal(t, "messages", webNumbers(f.lines("GET", "/messages?maxMessages=4&messageId="+url.QueryEscape(got[1].MessageID))), span(2, 6))

	// A stream with no limit lasts until its client leaves.
	response, err := (&http.Client{Timeout: harness.Patience}).Post(f.server.HTTPURL+"/topics/"+f.webPath()+path+"/receive?acknowledge=manual", "", nil)
	f.ok(err)
	f.publish(6)
	var m webMessage
	f.ok(json.NewDecoder(response.Body).Decode(&m))
	f.server.MustDo(t, "POST", "/topics/"+f.webPath()+path+"/acknowledge", fmt.Sprintf(`{"messageIds": [%q]}`, m.MessageID))
	f.awaitBacklog(0)
	f.ok(response.Body.Close())
	f.awaitConsumers(0)
}

func TestRESTReadingAndAcknowledgingCreateNothing(t *testing.T) {
	f := onSharedServer(t)
	namespace := f.useOwnNamespace()
	const acknowledge, ids = "/subscription/mistyped/acknowledge", `{"messageIds": ["CAAQAw=="]}`
	for _, policy := range []string{`"topicType": "non-partitioned"`, `"topicType": "partitioned", "defaultNumPartitions": 2`} {
		f.server.MustDo(t, "POST", "/admin/v2/namespaces/"+namespace+"/autoTopicCreation", `{"allowAutoTopicCreation": true, `+policy+`}`)
		f.refusedOverREST("GET", "/messages?messageId=earliest&waitMillis=1", "", "404")
		f.refusedOverREST("POST", acknowledge, ids, "404")
		equal(t, "topics", strings.TrimSpace(f.server.MustDo(t, "GET", "/admin/v2/persistent/"+namespace, "")), "[]")
	}
	f.server.MustDo(t, "PUT", f.topicPath(), "")
	f.refusedOverREST("POST", acknowledge, ids, "404", "mistyped")
	equal(t, "subscriptions", len(f.stats().Subscriptions), 0)
}

func TestRESTAcknowledgingLeavesAFailoverConsumerActive(t *testing.T) {
	f := onSharedServer(t)
	f.createTopic(2)
	c := f.socket("consumer", "subscriptionType=Failover&consumerName=z")
	for partition := range 2 {
		path := fmt.Sprint("/partitions/", partition)
		f.post(path, `{"messages": [{"payload": "0"}, {"payload": "1"}]}`)
		ids := fmt.Sprintf(`{"messageIds": [%q]}`, c.expect(0, 1)[0].MessageID)
		f.server.MustDo(t, "POST", "/topics/"+f.webPath()+"/subscription/"+subscription+"/acknowledge?subscriptionType=Failover", ids)
		f.post(path, `{"messages": [{"payload": "2"}]}`)
		c.expect(2)
	}
}
