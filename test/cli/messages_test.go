package cli

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/test/harness"
)

func decode[T any](t *testing.T, c *command) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(c.stdout.String()), &value); err != nil {
		t.Fatalf("%v in %q", err, &c.stdout)
	}
	return value
}

func TestProduceFirstConsumeSecond(t *testing.T) {
	u := newUser(t)
	u.run("produce", "hello", "two words").prints("").notes("Produced 2 messages")
	u.run("consume", "--count", "2").prints("hello\ntwo words\n")
	// Without a subscription, looking consumes nothing.
	u.run("consume", "--count", "2").prints("hello\ntwo words\n")
}

func TestLinesPassThroughPipesUnchangedAndInOrder(t *testing.T) {
	u := newUser(t)
	var lines strings.Builder
	lines.WriteString("\n\x1b[31m\xff\n" + strings.Repeat("long", 100_000) + "\n")
	for i := range 2497 {
		fmt.Fprintln(&lines, i)
	}
	u.start(lines.String(), "produce").succeeds().notes("Produced 2500 messages")
	u.run("consume", "-n", "2500").prints(lines.String())
}

func TestJSONCarriesIDKeyPropertiesAndBytes(t *testing.T) {
	type message struct {
		ID, Key       string
		Properties    map[string]string
		Payload       *string
		PayloadBase64 []byte
	}
	u := newUser(t)
	receipt := decode[message](t, u.run("produce", "--json", "-k", "k", "-p", "a=b=c,d", "text"))
	u.run("produce", "\xff\xfe")

	got := decode[message](t, u.run("consume", "-s", "s", "-n", "1", "--json"))
	if got.ID != receipt.ID || got.Key != "k" || got.Properties["a"] != "b=c,d" || *got.Payload != "text" {
		t.Errorf("got %+v after receipt %q", got, receipt.ID)
	}
	got = decode[message](t, u.run("consume", "-s", "s", "-n", "1", "--json"))
	if got.Payload != nil || string(got.PayloadBase64) != "\xff\xfe" {
		t.Errorf("got %+v, want the bytes in base64", got)
	}
}

func TestSubscriptionResumesInsideABatch(t *testing.T) {
	u := newUser(t)
	producer, err := harness.NewClient(t, pulsar.ClientOptions{URL: u.url}).
		CreateProducer(pulsar.ProducerOptions{Topic: u.topic, BatchingMaxPublishDelay: time.Hour})
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{"a", "b", "c"} {
		producer.SendAsync(t.Context(), &pulsar.ProducerMessage{Payload: []byte(text)}, nil)
	}
	if err := producer.FlushWithCtx(t.Context()); err != nil {
		t.Fatal(err)
	}
	u.run("consume", "-s", "s", "-n", "1").prints("a\n")
	u.run("consume", "-s", "s", "-n", "2").prints("b\nc\n")
}

func TestPartitionedTopicThroughHTTPLookup(t *testing.T) {
	u := newUser(t)
	server := shared.Get(t)
	server.MustDo(t, http.MethodPut, "/admin/v2/persistent/public/default/"+u.topic+"/partitions", "3")
	u.url = server.HTTPURL
	u.run("produce", "x", "x", "x", "x").notes("Produced 4 messages")
	u.run("consume", "-n", "4").prints("x\nx\nx\nx\n")
}

func TestSilenceIsExplained(t *testing.T) {
	u := newUser(t)
	u.run("consume", "--timeout", "100ms").prints("").notes("is empty. By default a topic keeps a message only until")
	u.run("produce", "old")
	u.run("consume", "--timeout", "100ms", "--from", "latest").prints("").notes("--from latest skips")
	u.run("consume", "-s", "s", "-n", "1").prints("old\n")
	u.start("", "consume", "-s", "s", "-n", "1", "--timeout", "100ms").
		fails("received 0 of 1 message").notes("acknowledged")
}

func TestConsumeWaitsUntilInterruptedAndKeepsItsAcknowledgements(t *testing.T) {
	u := newUser(t)
	waiting := u.start("", "consume", "-s", "s").notes("No messages yet")
	u.start("", "consume", "-s", "s").fails("--type shared")
	u.run("produce", "first")
	harness.Eventually(t, func() error {
		if waiting.stdout.String() == "" {
			return fmt.Errorf("nothing printed; notes: %s", &waiting.stderr)
		}
		return nil
	})
	waiting.interrupt().succeeds().prints("first\n")
	u.run("produce", "second")
	u.run("consume", "-s", "s", "-n", "1").prints("second\n")
}

func TestOversizedMessageStopsTheInputAndSaysHowFarItGot(t *testing.T) {
	u := newUser(t)
	u.start("a\n"+strings.Repeat("x", 6<<20)+"\nb\n", "produce").
		fails("message 2: larger than the server's maxMessageSize").notes("1 message confirmed")
	u.run("produce", "c")
	u.run("consume", "-n", "2").prints("a\nc\n")
}

func TestBadArgumentsAreOneLine(t *testing.T) {
	u := newUser(t)
	u.start("", "produce", "-p", "nameless").fails("NAME=VALUE")
	u.start("", "produce", "--url", "127.0.0.1").fails("not a service URL")
	u.start("", "consume", "--type", "fair").fails("choose exclusive")
	u.start("", "consume", "--from", "middle").fails("choose earliest or latest")
	u.start("", "perf", "--size", "1").fails("size is 1")
	u.topic = "no-such-tenant/ns/topic"
	u.start("", "produce", "x").fails(u.topic)
}

func TestUnreachableServerIsOneLine(t *testing.T) {
	t.Parallel()
	// This listener never accepts, so the kernel connects clients to silence.
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	u := user{t, "pulsar://" + listener.Addr().String(), "topic"}
	u.start("", "produce", "x").fails("gave no Pulsar answer")
	if err := listener.Close(); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"produce", "consume", "perf"} {
		c := u.start("", name).fails("cannot reach " + u.url).prints("")
		if got := c.stderr.String(); strings.Count(got, "\n") != 1 {
			t.Errorf("%s wrote more than its error: %q", name, got)
		}
	}
}

func TestConsumeSaysWhenTheServerIsLost(t *testing.T) {
	t.Parallel()
	server := harness.Start(t)
	waiting := user{t, server.PulsarURL, "topic"}.start("", "consume").notes("No messages yet")
	server.Kill(t)
	waiting.notes("Lost the connection").interrupt().succeeds()
}
