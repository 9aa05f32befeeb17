package e2e

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"
	"github.com/coder/websocket"

	"geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/test/harness"
)

// webSocket is a client of the WebSocket API.
type webSocket struct {
	*testing.T
	conn *websocket.Conn
}

// webMessage has the fields of all that a server sends on a socket or in a stream.
type webMessage struct {
	MessageID, Key, PublishTime, EventTime, Topic string
	Payload                                       []byte
	Properties                                    map[string]string
	RedeliveryCount                               int
	Result, ErrorMsg, Context, Reason             string
	EncryptionContext                             struct {
		Param []byte
		Keys  map[string]struct{ KeyValue []byte }
	}
	EndOfTopic *bool
}

func webNumbers(messages []webMessage) (numbers []int) {
	for _, m := range messages {
		n, err := strconv.Atoi(string(m.Payload))
		if err != nil {
			n = -1
		}
		numbers = append(numbers, n)
	}
	return numbers
}

// webPath is the topic's part in a messaging route.
func (f *fixture) webPath() string { return strings.Replace(f.topic, "://", "/", 1) }

// tryDial returns a socket, or the status and body of the refusal.
func tryDial(t *testing.T, url string, header http.Header) (*webSocket, string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	conn, response, err := websocket.Dial(ctx, url, &websocket.DialOptions{HTTPHeader: header})
	if err != nil && response == nil {
		t.Fatal(err)
	} else if err != nil {
		body, _ := io.ReadAll(response.Body) // It is in memory.
		return nil, fmt.Sprintf("%d %s", response.StatusCode, body)
	}
	conn.SetReadLimit(-1)
	t.Cleanup(func() { _ = conn.CloseNow() })
	return &webSocket{t, conn}, ""
}

func dialWeb(t *testing.T, url string) *webSocket {
	t.Helper()
	s, refusal := tryDial(t, url, nil)
	if s == nil {
		t.Fatalf("%s: %s", url, refusal)
	}
	return s
}

// socketURL takes producer, consumer or reader.
func (f *fixture) socketURL(kind, query string) string {
	path := f.webPath()
	if kind == "consumer" {
		path += "/" + subscription
	}
	return fmt.Sprintf("%s/ws/v2/%s/%s?%s", f.server.HTTPURL, kind, path, query)
}

func (f *fixture) socket(kind, query string) *webSocket {
	f.Helper()
	return dialWeb(f.T, f.socketURL(kind, query))
}

func mentions(t testing.TB, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("got %.300q, want %q in it", got, part)
		}
	}
}

func (s *webSocket) say(format string, args ...any) {
	s.Helper()
	if err := s.conn.Write(s.Context(), websocket.MessageText, fmt.Appendf(nil, format, args...)); err != nil {
		s.Fatal(err)
	}
}

func (s *webSocket) tryNext() (m webMessage, err error) {
	ctx, cancel := context.WithTimeout(s.Context(), harness.Patience)
	defer cancel()
	_, frame, err := s.conn.Read(ctx)
	if err != nil {
		return m, err
	}
	return m, json.Unmarshal(frame, &m)
}

func (s *webSocket) next() webMessage {
	s.Helper()
	m, err := s.tryNext()
	if err != nil {
		s.Fatal(err)
	}
	return m
}

func (s *webSocket) take(n int) (messages []webMessage) {
	s.Helper()
	for range n {
		messages = append(messages, s.next())
	}
	return messages
}

func (s *webSocket) expect(numbers ...int) []webMessage {
	s.Helper()
	messages := s.take(len(numbers))
	equal(s, "messages", webNumbers(messages), numbers)
	return messages
}

// atEnd also shows that no message was on its way ahead of the answer.
func (s *webSocket) atEnd() bool {
	s.Helper()
	s.say(`{"type": "isEndOfTopic"}`)
	m := s.next()
	if m.EndOfTopic == nil {
		s.Fatalf("got the message %q, want none", m.Payload)
	}
	return *m.EndOfTopic
}

func (s *webSocket) ack(messages ...webMessage) {
	s.Helper()
	for _, m := range messages {
		s.say(`{"messageId": %q}`, m.MessageID)
	}
}

func (s *webSocket) nack(m webMessage) {
	s.Helper()
	s.say(`{"type": "negativeAcknowledge", "messageId": %q}`, m.MessageID)
}

func (s *webSocket) offer(numbers ...int) {
	s.Helper()
	for _, n := range numbers {
		s.say(`{"payload": %q, "key": "k%d", "context": %d}`, base64.StdEncoding.EncodeToString([]byte(strconv.Itoa(n))), n, n)
	}
}

func (s *webSocket) confirmed(n int) []webMessage {
	s.Helper()
	results := s.take(n)
	for _, r := range results {
		if r.Result != "ok" {
			s.Fatalf("a send got %s: %s", r.Result, r.ErrorMsg)
		}
	}
	return results
}

func (s *webSocket) publish(numbers ...int) []webMessage {
	s.Helper()
	s.offer(numbers...)
	return s.confirmed(len(numbers))
}

func (s *webSocket) close() {
	s.Helper()
	if err := s.conn.Close(websocket.StatusNormalClosure, ""); err != nil {
		s.Fatal(err)
	}
}

func (s *webSocket) expectClose(code websocket.StatusCode, reason string) {
	s.Helper()
	m, err := s.tryNext()
	if closed, _ := errors.AsType[websocket.CloseError](err); closed.Code != code || !strings.Contains(closed.Reason, reason) {
		s.Fatalf("got %+v, %v; want a close with %d and %q", m, err, code, reason)
	}
}

func (f *fixture) stockID(m webMessage) pulsar.MessageID {
	f.Helper()
	raw, err := base64.StdEncoding.DecodeString(m.MessageID)
	f.ok(err)
	id, err := pulsar.DeserializeMessageID(raw)
	f.ok(err)
	return id
}

func TestSocketProducerReachesAStockConsumer(t *testing.T) {
	f := onSharedServer(t)
	c, p := f.subscribe(pulsar.ConsumerOptions{}), f.socket("producer", "producerName=page&compressionType=ZSTD")
	p.say(`{"payload": "aGk", "key": "k", "properties": {"a": 1}, "context": 5, "eventTime": "2024-01-02T03:04:05.6Z", "sequenceId": 0, "compressionType": null}`)
	result, m := p.confirmed(1)[0], f.receive(c, 1)[0]
	equal(t, "message", []any{string(m.Payload()), m.Key(), m.Properties(), m.EventTime().UnixMilli(), m.ProducerName(), positionOf(m.ID()), "5"},
		[]any{"hi", "k", map[string]string{"a": "1"}, int64(1704164645600), "page", positionOf(f.stockID(result)), result.Context})
	mentions(t, f.stats().Publishers[0].Address, "127.0.0.1:")

	for frame, want := range map[string][]string{
		`nope`:                                   {"send-error:3"},
		`{"payload": "", "propertes": {}}`:       {"send-error:3", "propertes"},
		`{"payload": {"a": 1}}`:                  {"send-error:3", "must be a string"},
		`{"payload": "", "sequenceId": 4}`:       {"send-error:3", "initialSequenceId"},
		`{"payload": "!", "context": "x"}`:       {"send-error:7 x", "Base64"},
		`{"context": "y"}`:                       {"send-error:7 y", "no payload"},
		`{"payload": "", "eventTime": "soon"}`:   {"send-error:7", "eventTime"},
		`{"payload": "", "encryptionParam": ""}`: {"send-error:7", "encryptionParam"},
	} {
		p.say("%s", frame)
		got := p.next()
		mentions(t, got.Result+" "+got.Context+" "+got.ErrorMsg, want...)
	}

	// A page may send and leave at once.
	p.offer(span(0, 50)...)
	p.close()
	f.expect(c, span(0, 50)...)

	p = f.socket("producer", "")
	_ = p.conn.Write(t.Context(), websocket.MessageText, make([]byte, 1<<20+100)) // The server may hang up first.
	if _, err := p.tryNext(); err == nil {
		t.Error("a frame over the limit got an answer")
	}
}

func TestSocketProducerPutsKeysWhereStockClientsDo(t *testing.T) {
	f := onSharedServer(t)
	f.createTopic(5)
	var messages []*pulsar.ProducerMessage
	for n := range 10 {
		messages = append(messages, &pulsar.ProducerMessage{Key: fmt.Sprint("k", n), Payload: []byte("x")})
	}
	for scheme, stock := range map[string]pulsar.HashingScheme{"JavaStringHash": pulsar.JavaStringHash, "Murmur3_32Hash": pulsar.Murmur3_32Hash} {
		ids := f.send(f.producer(pulsar.ProducerOptions{HashingScheme: stock}), messages...)
		for _, result := range f.socket("producer", "hashingScheme="+scheme).publish(span(0, 10)...) {
			n, err := strconv.Atoi(result.Context)
			f.ok(err)
			equal(t, scheme, f.stockID(result).PartitionIdx(), ids[n].PartitionIdx())
		}
	}
}

func TestSocketProducerObeysPolicies(t *testing.T) {
	f := onSharedServer(t)
	policies := "/admin/v2/namespaces/" + f.useOwnNamespace()
	f.server.MustDo(t, "POST", policies+"/deduplication", "true")
	f.createSubscription(subscription)
	p := f.socket("producer", "producerName=one")
	p.publish(0, 1)
	_, refusal := tryDial(t, f.socketURL("producer", "producerName=one"), nil)
	mentions(t, refusal, "409")
	p.close()
	f.awaitProducersGone()

	p = f.socket("producer", "producerName=one&initialSequenceId=0")
	equal(t, "a repeat's ledger", f.stockID(p.publish(1, 2)[0]).LedgerID(), -1)
	p.offer(span(3, 200)...)
	f.unload()
	p.confirmed(197)
	f.expect(f.subscribe(pulsar.ConsumerOptions{}), span(0, 200)...)

	f.server.MustDo(t, "POST", f.topicPath()+"/terminate", "")
	p.expectClose(4001, "terminated")
}

func (f *fixture) awaitProducersGone() {
	f.Helper()
	harness.Eventually(f, func() error { return differs("producers", len(f.stats().Publishers), 0) })
}

func TestSocketConsumerAcknowledgesSingleMessagesOfBatches(t *testing.T) {
	f := onSharedServer(t)
	c := f.socket("consumer", "receiverQueueSize=3")
	f.sendNumbers(f.producer(pulsar.ProducerOptions{BatchingMaxMessages: 70, CompressionType: pulsar.LZ4}), span(0, 140)...)
	first := c.expect(0, 1, 2)
	equal(t, "the end", c.atEnd(), false)
	c.ack(first[1])
	c.expect(3)
	c.close()
	f.awaitConsumers(0)

	c = f.socket("consumer", "")
	c.ack(c.expect(append([]int{0}, span(2, 140)...)...)...)
	f.awaitBacklog(0)
	f.server.MustDo(t, "POST", f.topicPath()+"/terminate", "")
	harness.Eventually(t, func() error { return differs("the end", c.atEnd(), true) })

	c.say(`{"type": "unsubscribe"}`)
	c.expectClose(websocket.StatusNormalClosure, "")
	equal(t, "subscriptions", len(f.stats().Subscriptions), 0)
}

func TestSocketConsumerPullsFromEveryPartition(t *testing.T) {
	f := onSharedServer(t)
	f.createTopic(3)
	c := f.socket("consumer", "pullMode=true&subscriptionType=Key_Shared")
	f.socket("producer", "").publish(span(0, 20)...)
	c.atEnd()
	c.say(`{"type": "permit", "permitMessages": 4}`)
	got := c.take(4)
	c.atEnd()
	c.say(`{"type": "permit", "permitMessages": 100}`)
	equal(t, "messages", sorted(webNumbers(append(got, c.take(16)...))), span(0, 20))

	other := f.topic + "-other"
	both := dialWeb(t, fmt.Sprintf("%s/ws/v3/consumer/both?topics=%s,%s&subscriptionInitialPosition=Earliest", f.server.HTTPURL, f.topic, other))
	f.sendNumbers(f.producer(pulsar.ProducerOptions{Topic: other}), 20)
	got = both.take(21)
	equal(t, "messages", sorted(webNumbers(got)), span(0, 21))
	for _, m := range got {
		equal(t, "from the other topic", m.Topic == other, string(m.Payload) == "20")
	}
}

func TestSocketConsumerRedeliversAndThenGivesUp(t *testing.T) {
	f := onSharedServer(t)
	letters := f.subscribe(pulsar.ConsumerOptions{Topic: f.topic + "-" + subscription + "-DLQ"})
	c := f.socket("consumer", "subscriptionType=Shared&negativeAckRedeliveryDelay=1&maxRedeliverCount=2")
	id := f.send(f.producer(pulsar.ProducerOptions{}), &pulsar.ProducerMessage{Payload: []byte("7"), Key: "k", Properties: map[string]string{"a": "b"}})[0]
	for count := range 3 {
		m := c.expect(7)[0]
		equal(t, "redeliveries", m.RedeliveryCount, count)
		c.nack(m)
	}
	letter := f.expect(letters, 7)[0]
	equal(t, "key", letter.Key(), "k")
	equal(t, "properties", letter.Properties(), map[string]string{
		"a": "b", "REAL_TOPIC": f.topic, "REAL_SUBSCRIPTION": subscription, "ORIGIN_MESSAGE_ID": positionOf(id).String() + ":-1",
	})
	f.awaitBacklog(0)
	c.close()
	f.awaitConsumers(0)

	c = f.socket("consumer", "ackTimeoutMillis=1")
	f.publish(8)
	c.ack(c.expect(8, 8, 8)[0])
	f.awaitBacklog(0)
}

// The dead letter's receipt must not wait behind messages for which the consumer has no room.
func TestSocketConsumerGivesUpOnAMessageAheadOfABacklog(t *testing.T) {
	f := onSharedServer(t)
	f.createSubscription(subscription)
	p, large := f.producer(pulsar.ProducerOptions{DisableBatching: true}), &pulsar.ProducerMessage{Payload: noise(3, 400<<10)}
	f.send(p, large, large, large, large, large, large)
	c := f.socket("consumer", "subscriptionType=Shared&ackTimeoutMillis=200&maxRedeliverCount=1")
	go func() {
		for _, err := c.tryNext(); err == nil; _, err = c.tryNext() {
			continue
		}
	}()
	f.awaitBacklog(0)
}

func TestSocketConsumerJoinsChunks(t *testing.T) {
	f := onSharedServer(t)
	c, payload := f.socket("consumer", "subscriptionType=Shared&receiverQueueSize=1"), noise(1, 300<<10)
	p := f.producer(pulsar.ProducerOptions{EnableChunking: true, ChunkMaxMessageSize: 50 << 10, CompressionType: pulsar.ZLib})
	_, err := p.Send(t.Context(), &pulsar.ProducerMessage{Payload: payload})
	f.ok(err)
	m := c.next()
	equal(t, "the payload is whole", bytes.Equal(m.Payload, payload), true)
	c.close()
	// The id alone is enough.
	f.server.MustDo(t, "POST", "/topics/"+f.webPath()+"/subscription/"+subscription+"/acknowledge", fmt.Sprintf(`{"messageIds": [%q]}`, m.MessageID))
	f.awaitBacklog(0)
}

func TestSocketReaderKeepsItsPlace(t *testing.T) {
	f := onSharedServer(t)
	f.createSubscription(subscription)
	f.publishBatches(4, span(0, 8)...)
	r := f.socket("reader", "messageId=earliest&receiverQueueSize=2")
	got := r.expect(0, 1)
	r.atEnd()
	late := f.socket("reader", "")
	f.unload()
	f.publish(8)
	late.expect(8)
	for n := 2; n <= 8; n++ {
		r.ack(got[0])
		got = append(got, r.expect(n)...)
	}
	for _, n := range []int{1, 3, 7} {
		f.socket("reader", "messageId="+got[n].MessageID).expect(span(n+1, 9)...)
	}
	f.server.MustDo(t, "POST", f.topicPath()+"/terminate", "")
	harness.Eventually(t, func() error { return differs("the end", late.atEnd(), true) })
}

func TestSocketConsumerSaysWhatToDoWithEncryptedMessages(t *testing.T) {
	f := onSharedServer(t)
	f.createSubscription(subscription)
	metadata := metadataFor(0)
	metadata.EncryptionKeys, metadata.EncryptionParam = []*pulsarpb.EncryptionKeys{{Key: new("k"), Value: []byte("wrapped")}}, []byte("iv")
	raw := f.raw()
	raw.Send(f.producerCommand(""))
	raw.Expect(pulsarpb.BaseCommand_PRODUCER_SUCCESS)
	raw.Write(harness.Frame(sendCommand(0), harness.Body(metadata, []byte("sealed"))))
	raw.Expect(pulsarpb.BaseCommand_SEND_RECEIPT)
	f.publish(1)

	f.socket("consumer", "").expectClose(4008, "cryptoFailureAction")
	m := f.socket("reader", "messageId=earliest&cryptoFailureAction=CONSUME").next()
	equal(t, "message", []string{string(m.Payload), string(m.EncryptionContext.Param), string(m.EncryptionContext.Keys["k"].KeyValue)}, []string{"sealed", "iv", "wrapped"})
	f.socket("consumer", "cryptoFailureAction=DISCARD").expect(1)
	f.awaitBacklog(1)
}

func TestSocketsCarryNonPersistentTopics(t *testing.T) {
	f := onSharedServer(t)
	f.topic = "non-" + f.topic
	c, r := f.socket("consumer", ""), f.socket("reader", "")
	harness.Eventually(t, func() error { // A message would not wait long for their permits.
		for name, s := range f.stats().Subscriptions {
			if len(s.Consumers) != 1 || s.Consumers[0].AvailablePermits == 0 {
				return fmt.Errorf("%s has no permits", name)
			}
		}
		return nil
	})
	f.socket("producer", "").publish(0, 1, 2)
	c.expect(0, 1, 2)
	r.expect(0, 1, 2)
}

func TestSocketsRefuseBadInputByName(t *testing.T) {
	f := onSharedServer(t)
	f.createTopic(2)
	for _, c := range []struct{ url, want string }{
		{f.socketURL("producer", "encryptionKeys=a"), `400 {"reason":"the parameter \"encryptionKeys\" is not supported`},
		{f.socketURL("producer", "batchingEnabled=true"), "batchingEnabled"},
		{f.socketURL("producer", "messageRoutingMode=CustomPartition"), "CustomPartition"},
		{f.socketURL("producer", "sendTimeoutMillis=soon"), "sendTimeoutMillis must be"},
		{f.socketURL("consumer", "subscriptionType=Some"), "Key_Shared"},
		{f.socketURL("consumer", "pullMode=true&pullMode=false"), "twice"},
		{f.socketURL("consumer", "maxRedeliverCount=1"), "Shared"},
		{f.socketURL("consumer", "subscriptionType=Shared&maxRedeliverCount=1&deadLetterTopic=a/b"), "deadLetterTopic"},
		{f.socketURL("reader", "messageId=zzz"), "not a message id"},
		{f.socketURL("reader", "messageId=CAAQAw=="), "one partition"},
		{f.server.HTTPURL + "/ws/v3/consumer/s?topicsPattern=a.*", "topicsPattern"},
		{f.server.HTTPURL + "/ws/v2/reader/persistent/public/absent/t", "404"},
		{f.server.HTTPURL + "/ws/v2/reader/lasting/public/default/t", "400"},
		{f.server.HTTPURL + "/ws/producer/persistent/a/b/c/d", "501"},
		{f.server.HTTPURL + "/ws/v2/producers/persistent/a/b/c", "404"},
	} {
		_, refusal := tryDial(t, c.url, nil)
		mentions(t, refusal, c.want)
	}
	for _, frame := range []string{`nope`, `{"messageId": "!"}`, `{"messageId": "CAAQAw=="}`, `{"type": "permit"}`, `{"type": "seek"}`} {
		c := f.socket("consumer", "subscriptionType=Shared")
		c.say("%s", frame)
		c.expectClose(4003, "")
	}
}

func TestWebClientsAreBoundedAndAStopClosesThem(t *testing.T) {
	f := onOwnServer(t, harness.Set("webMessagingMaxClients", "4"), harness.Set("webSocketPulsarClientMemoryLimitInMB", "8"),
		harness.Set("keepAliveIntervalSeconds", "1"), harness.Set("brokerDeduplicationEnabled", "true"))
	f.createTopic(1)
	stalled, p := f.socket("consumer", ""), f.socket("producer", "")
	r := f.socket("reader", "")
	payload := noise(2, 100<<10)
	frame := fmt.Sprintf(`{"payload": %q}`, base64.StdEncoding.EncodeToString(payload))
	const flood = 150 // More than the sockets' buffers hold.
	for range flood {
		p.say("%s", frame)
		p.confirmed(1)
		equal(t, "the payload is whole", bytes.Equal(r.next().Payload, payload), true)
	}
	f.topic += "-partition-0"
	f.awaitSubscription(func(s utils.SubscriptionStats) error { return differs("backlog", s.MsgBacklog, flood) })
	harness.Eventually(t, func() error {
		return differs("the stalled consumer is cut off", strings.Contains(f.server.Logs(), "cut off a web client"), true)
	})
	_ = stalled.conn.CloseNow()
	f.topic = strings.TrimSuffix(f.topic, "-partition-0")

	// A reader finds new partitions, and misses nothing of them.
	f.server.MustDo(t, "POST", f.topicPath()+"/partitions", "2")
	f.server.MustDo(t, "POST", "/topics/"+f.webPath()+"/partitions/1", `{"messages": [{"payload": "5"}]}`)
	r.expect(5)

	var extra []*webSocket
	harness.Eventually(t, func() error {
		if s, _ := tryDial(t, f.socketURL("reader", ""), nil); s != nil {
			extra = append(extra, s)
		}
		return differs("further sockets", len(extra), 2)
	})
	_, refusal := tryDial(t, f.socketURL("reader", ""), nil)
	mentions(t, refusal, "429", "webMessagingMaxClients")

	f.client.Close()
	f.server.Stop(t)
	for _, s := range append(extra, p, r) {
		s.expectClose(websocket.StatusGoingAway, "stopping")
	}
}

func TestWebClientsShareALimitOnPartitions(t *testing.T) {
	f := onOwnServer(t, harness.Set("webSocketPulsarClientMemoryLimitInMB", "1"))
	f.topic = "non-" + f.topic
	f.createTopic(400)
	first := f.socket("reader", "")
	dialWeb(t, f.server.HTTPURL+"/ws/v3/consumer/s?topics="+strings.Repeat(f.topic+",", 2)+f.topic)
	mentions(t, f.server.MustDo(t, "GET", "/metrics", ""), `geminga_web_clients{cluster="standalone"} 2`)
	_, refusal := tryDial(t, f.socketURL("reader", ""), nil)
	mentions(t, refusal, "429", "webSocketPulsarClientMemoryLimitInMB")
	f.post("", `{"messages": [{}]}`) // A client of few partitions is not held up.

	first.close()
	harness.Eventually(t, func() error {
		_, refusal := tryDial(t, f.socketURL("reader", ""), nil)
		return differs("refusal", refusal, "")
	})
}

func TestAnIdleSocketIsClosed(t *testing.T) {
	f := onOwnServer(t, harness.Set("webSocketSessionIdleTimeoutMillis", "50"))
	f.socket("reader", "").expectClose(websocket.StatusGoingAway, "idle")
}
