package cli

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/crypto"

	"geminga/internal/base/wire/pulsarwire"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/test/harness"
)

// deadLetters is a topic and its dead-letter topic on the shared server.
type deadLetters struct {
	origin, dead user
	server       *harness.Server
	client       pulsar.Client
}

func newDeadLetters(t *testing.T) deadLetters {
	u := newUser(t)
	return deadLetters{u, user{t, u.url, u.topic + "-billing-DLQ"}, shared.Get(t), harness.NewClient(t, pulsar.ClientOptions{URL: u.url})}
}

func (d deadLetters) replay(args ...string) *command {
	return launch(d.dead.t, "", append([]string{"replay", d.dead.topic, "--admin-url", d.server.HTTPURL}, args...)...)
}

func (d deadLetters) create(topic, suffix, body string) {
	d.server.MustDo(d.dead.t, http.MethodPut, "/admin/v2/persistent/public/default/"+topic+suffix, body)
}

func (d deadLetters) subscribe(options pulsar.ConsumerOptions) pulsar.Consumer {
	options.SubscriptionInitialPosition = pulsar.SubscriptionPositionEarliest
	consumer, err := d.client.Subscribe(options)
	must(d.dead.t, err)
	return consumer
}

// bury sends messages as the Java client does: its REAL_TOPIC names no partition.
func (d deadLetters) bury(options pulsar.ProducerOptions, messages ...*pulsar.ProducerMessage) {
	t := d.dead.t
	options.Topic = d.dead.topic
	producer, err := d.client.CreateProducer(options)
	must(t, err)
	defer producer.Close()
	for _, m := range messages {
		if m.Properties == nil {
			m.Properties = map[string]string{"REAL_TOPIC": "persistent://public/default/" + d.origin.topic}
		}
		producer.SendAsync(t.Context(), m, nil)
	}
	must(t, producer.FlushWithCtx(t.Context()))
}

func nextMessage(t *testing.T, consumer pulsar.Consumer) pulsar.Message {
	t.Helper()
	select {
	case received := <-consumer.Chan():
		return received.Message
	case <-time.After(harness.Patience):
		t.Fatal("no message came")
		return nil
	}
}

func numbered(n int) (messages []*pulsar.ProducerMessage) {
	for i := range n {
		messages = append(messages, &pulsar.ProducerMessage{Payload: fmt.Append(nil, i)})
	}
	return messages
}

func TestReplayReturnsWhatAClientGaveUpOn(t *testing.T) {
	d := newDeadLetters(t)
	d.create(d.origin.topic, "/partitions", "3")
	schema := pulsar.NewAvroSchema(`{"type":"record","name":"Order","fields":[{"name":"total","type":"int"}]}`, nil)
	billing := d.subscribe(pulsar.ConsumerOptions{
		Topic: d.origin.topic, SubscriptionName: "billing", Type: pulsar.Shared, Schema: schema, RetryEnable: true,
		DLQ: &pulsar.DLQPolicy{MaxDeliveries: 1, DeadLetterTopic: d.dead.topic},
	})
	watching := d.subscribe(pulsar.ConsumerOptions{Topic: d.dead.topic, SubscriptionName: "watch"})
	producer, err := d.client.CreateProducer(pulsar.ProducerOptions{Topic: d.origin.topic, Schema: schema})
	must(t, err)
	_, err = producer.Send(t.Context(), &pulsar.ProducerMessage{
		Value: map[string]any{"total": 12}, Key: "k", OrderingKey: "o", EventTime: time.UnixMilli(12345), Properties: map[string]string{"a": "b"},
	})
	must(t, err)
	first := nextMessage(t, billing)
	billing.ReconsumeLater(first, 0)
	billing.ReconsumeLater(nextMessage(t, billing), 0)
	nextMessage(t, watching)

	d.replay("-s", "watch").exits(4, "stop the consumer")
	d.replay().succeeds().prints("Replayed 1 message to persistent://public/default/" + d.origin.topic + ".\n").notes("Every subscription")
	again := nextMessage(t, billing)
	summary := func(m pulsar.Message) string {
		return fmt.Sprintf("%s %q %q %q %v %v %q %q", m.Topic(), m.Payload(), m.Key(), m.OrderingKey(), m.EventTime(), m.SchemaVersion(), m.Properties()["a"], m.Properties()["RECONSUMETIMES"])
	}
	if summary(again) != summary(first) || again.Properties()["ORIGIN_MESSAGE_ID"] == "" {
		t.Errorf("got %s with %v, want %s", summary(again), again.Properties(), summary(first))
	}
	d.replay().succeeds().shows("nothing to replay")
}

func TestReplayKeepsEachMessagesSchemaAndShape(t *testing.T) {
	d := newDeadLetters(t)
	namespace := "public/" + rand.Text()
	d.server.MustDo(t, http.MethodPut, "/admin/v2/namespaces/"+namespace, `{"schema_compatibility_strategy":"ALWAYS_COMPATIBLE"}`)
	d.origin.topic, d.dead.topic = namespace+"/orders", namespace+"/dead"
	consumer := d.subscribe(pulsar.ConsumerOptions{Topic: d.origin.topic, SubscriptionName: "s"})
	from := map[string]string{"REAL_TOPIC": d.origin.topic}
	large := bytes.Repeat([]byte("large!"), 1<<20)
	d.bury(pulsar.ProducerOptions{Schema: pulsar.NewStringSchema(nil)}, &pulsar.ProducerMessage{Value: "text", Properties: from})
	d.bury(pulsar.ProducerOptions{Schema: pulsar.NewInt8Schema(nil)}, &pulsar.ProducerMessage{Value: int8(7), Properties: from})
	d.bury(pulsar.ProducerOptions{}, &pulsar.ProducerMessage{Properties: from}, &pulsar.ProducerMessage{Payload: []byte{}, Properties: from})
	d.bury(pulsar.ProducerOptions{DisableBatching: true, EnableChunking: true}, &pulsar.ProducerMessage{Payload: large, Properties: from})

	d.replay().succeeds().shows("Replayed 5 messages")
	for i, want := range []string{"4 false [0 0 0 0 0 0 0 0]", "1 false [0 0 0 0 0 0 0 1]", "0 true []", "0 false []", "6291456 false []"} {
		m := nextMessage(t, consumer)
		if got := fmt.Sprintf("%d %t %v", len(m.Payload()), m.IsNullValue(), m.SchemaVersion()); got != want {
			t.Errorf("message %d is %s, want %s", i, got, want)
		}
	}
	d.replay("--dry-run").succeeds().shows("nothing to replay")
}

// The Go client can neither name this topic nor set a binary key.
func TestReplayKeepsABinaryKeyFromJavasTopicForAPartition(t *testing.T) {
	d := newDeadLetters(t)
	d.dead.topic = d.origin.topic + "-partition-3-billing-DLQ"
	d.create(d.origin.topic, "", "")
	const prefix = "persistent://public/default/"
	raw := d.server.Raw(t)
	raw.Send(&pb.CommandProducer{Topic: new(prefix + d.dead.topic), ProducerId: new(uint64(1)), RequestId: new(uint64(1))})
	raw.Expect(pb.BaseCommand_PRODUCER_SUCCESS)
	raw.Write(harness.Frame(&pb.CommandSend{ProducerId: new(uint64(1)), SequenceId: new(uint64(0))}, harness.Body(&pb.MessageMetadata{
		ProducerName: new("java"), SequenceId: new(uint64(0)), PublishTime: new(uint64(time.Now().UnixMilli())),
		PartitionKey: new("/w=="), PartitionKeyB64Encoded: new(true),
		Properties: []*pb.KeyValue{{Key: new("REAL_TOPIC"), Value: new(prefix + d.origin.topic)}},
	}, []byte("dead"))))
	raw.Expect(pb.BaseCommand_SEND_RECEIPT)

	d.replay().succeeds().shows("^Replayed 1 message")
	raw.Send(&pb.CommandSubscribe{
		Topic: new(prefix + d.origin.topic), Subscription: new("s"), SubType: pb.CommandSubscribe_Exclusive.Enum(),
		InitialPosition: pb.CommandSubscribe_Earliest.Enum(), ConsumerId: new(uint64(1)), RequestId: new(uint64(2)),
	})
	raw.Expect(pb.BaseCommand_SUCCESS)
	raw.Send(&pb.CommandFlow{ConsumerId: new(uint64(1)), MessagePermits: new(uint32(1))})
	checked, _, err := pulsarwire.OpenBody(raw.Expect(pb.BaseCommand_MESSAGE).Body)
	must(t, err)
	var got pulsarwire.Metadata
	if must(t, got.Scan(checked)); string(got.PartitionKey) != "/w==" || !got.KeyIsBase64 {
		t.Errorf("the copy has %+v", got)
	}
}

func TestReplayDryRunLimitAndTo(t *testing.T) {
	d := newDeadLetters(t)
	d.replay().exits(3, d.dead.topic)
	d.create(d.origin.topic, "/subscription/s", "")
	d.bury(pulsar.ProducerOptions{BatchingMaxPublishDelay: time.Hour}, numbered(5)...)

	d.replay("--dry-run").succeeds().shows("^Would replay 5 messages")
	if _, body := request(t, http.MethodGet, d.server.HTTPURL+"/admin/v2/persistent/public/default/"+d.dead.topic+"/subscriptions", ""); strings.Contains(body, "replay") {
		t.Errorf("a dry run left the subscriptions %s", body)
	}
	d.replay("--limit", "2").succeeds().shows("^Replayed 2 messages")
	d.replay("--dry-run", "--json").succeeds().shows(`"dryRun":true,"replayed":3,`)
	other := user{t, d.dead.url, d.origin.topic + "-other"}
	d.replay("--to", other.topic).exits(3, other.topic)
	d.replay("--to", d.dead.topic).exits(2, "is the topic that is replayed")
	d.create(other.topic, "/subscription/s", "")
	d.replay("--to", other.topic, "-n", "1").succeeds()
	d.replay().succeeds()
	// A new subscription would send everything once more.
	d.replay("-s", "misspelt").exits(3, "misspelt").prints("")
	other.run("consume", "-s", "s", "-n", "1").prints("2\n")
	d.origin.run("consume", "-s", "s", "-n", "4").prints("0\n1\n3\n4\n")
}

func TestReplayFollowsNoPropertyElsewhereUnasked(t *testing.T) {
	d := newDeadLetters(t)
	namespace := "public/" + rand.Text()
	d.server.MustDo(t, http.MethodPut, "/admin/v2/namespaces/"+namespace, "")
	foreign := user{t, d.dead.url, namespace + "/payments"}
	foreign.run("produce", "own")
	d.create(d.origin.topic, "", "")
	messages := numbered(7)
	for i, origin := range []string{foreign.topic, "", "a/b", d.dead.topic, "..", "__change_events"} {
		messages[i].Properties = map[string]string{"REAL_TOPIC": origin}
	}
	d.bury(pulsar.ProducerOptions{DisableBatching: true}, messages...)

	d.replay().exits(1, "6 messages cannot be replayed").shows("^Replayed 1 message").
		shows("(?s)--allow-namespace " + namespace + ".*no REAL_TOPIC.*not a topic's name.*that is replayed.*does not exist.*system topic")
	foreign.run("produce", "still own")
	// The topic's last message is acknowledged by now, so only the backlog tells the end.
	d.replay("--allow-namespace", namespace).exits(1, "5 messages cannot").shows("^Replayed 1 message to persistent://" + foreign.topic)
	foreign.run("consume", "-n", "3").prints("own\nstill own\n0\n")
}

func TestReplayStopsAtTheEndThatItFound(t *testing.T) {
	d := newDeadLetters(t)
	d.create(d.dead.topic, "/partitions", "2")
	d.create(d.origin.topic, "/partitions", "5")
	failing := d.subscribe(pulsar.ConsumerOptions{Topic: d.origin.topic, SubscriptionName: "billing"})
	messages := numbered(600)
	for i, m := range messages {
		m.Key = []string{"é", "f"}[i%2] // Java hashes these to 233 and 102.
	}
	d.bury(pulsar.ProducerOptions{}, messages...)
	producer, err := d.client.CreateProducer(pulsar.ProducerOptions{Topic: d.dead.topic, DisableBatching: true})
	must(t, err)

	replaying := d.replay()
	for range messages {
		m := nextMessage(t, failing)
		if want := map[string]string{"é": "-partition-3", "f": "-partition-2"}[m.Key()]; !strings.HasSuffix(m.Topic(), want) {
			t.Fatalf("key %q went to %s", m.Key(), m.Topic())
		}
		producer.SendAsync(t.Context(), &pulsar.ProducerMessage{Payload: m.Payload(), Properties: m.Properties()}, nil)
	}
	replaying.succeeds().shows("^Replayed 600 messages")
}

func TestReplayLosesNothingWhenKilledOrRefused(t *testing.T) {
	d := newDeadLetters(t)
	const total = 3000
	consumer := d.subscribe(pulsar.ConsumerOptions{Topic: d.origin.topic, SubscriptionName: "billing"})
	d.bury(pulsar.ProducerOptions{}, numbered(total)...)
	ended := d.origin.topic + "-ended"
	d.create(ended, "", "")
	d.server.MustDo(t, http.MethodPost, "/admin/v2/persistent/public/default/"+ended+"/terminate", "")
	d.replay("--to", ended).exits(4, ended)

	killed := d.replay()
	seen := map[string]bool{string(nextMessage(t, consumer).Payload()): true}
	_ = killed.cmd.Process.Kill() // It may have finished.
	_ = killed.cmd.Wait()
	// The server may take a moment to see that the subscription is free.
	harness.Eventually(t, func() error { return d.replay().cmd.Wait() })
	for len(seen) < total {
		seen[string(nextMessage(t, consumer).Payload())] = true
	}
}

func TestReplayLeavesWhatNoCopyCanBeMadeOf(t *testing.T) {
	d := newDeadLetters(t)
	d.create(d.origin.topic, "/subscription/s", "")
	d.create(d.dead.topic, "/subscription/replay", "")
	d.server.MustDo(t, http.MethodPost, "/admin/v2/persistent/public/default/"+d.origin.topic+"/maxMessageSize", "1000")
	key, err := rsa.GenerateKey(rand.Reader, 1024)
	must(t, err)
	public, err := x509.MarshalPKIXPublicKey(&key.PublicKey)
	must(t, err)
	path := writeFile(t, filepath.Join(t.TempDir(), "key.pem"), string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: public})))
	encryption := &pulsar.ProducerEncryptionInfo{KeyReader: crypto.NewFileKeyReader(path, ""), Keys: []string{"key"}}
	noise := make([]byte, 6<<20)
	_, _ = rand.Read(noise) // It never fails.

	d.bury(pulsar.ProducerOptions{Encryption: encryption, BatchingMaxPublishDelay: time.Hour}, numbered(3)...)
	d.bury(pulsar.ProducerOptions{DisableBatching: true, EnableChunking: true}, &pulsar.ProducerMessage{Payload: noise})
	d.bury(pulsar.ProducerOptions{BatchingMaxPublishDelay: time.Hour}, append(numbered(2), &pulsar.ProducerMessage{Payload: noise[:2000]})...)
	d.bury(pulsar.ProducerOptions{}, &pulsar.ProducerMessage{Payload: []byte("last")})

	const reasons = "Left 3 messages.*encrypted.*\nLeft 1 message.*even compressed.*\nLeft 1 message.*its topic's maxMessageSize"
	d.replay().exits(1, "5 messages cannot be replayed").shows("^Replayed 3 messages").shows(reasons)
	d.replay().exits(1, "5 messages cannot be replayed").shows("^" + reasons)
	d.origin.run("produce", "own")
	d.origin.run("consume", "-s", "s", "-n", "4").prints("0\n1\nlast\nown\n")
}
