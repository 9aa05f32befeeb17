// Package upgrade opens data directories that earlier versions wrote. Those in
// testdata are never written again, and every later version must open them all.
//
// To add one, give what is new a row in contents with the next number, raise
// fixtures to that, and run
//
//	go test ./test/upgrade -run TestWriteFixture -write NUMBER
package upgrade

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/test/harness"
)

// fixtures is the highest number in testdata. The first is of format level 1.
const fixtures = 3

var write = flag.Int("write", 0, "the number of the fixture to write")

var usual = append(harness.Set("journalMaxSizeMB", "1"), harness.Set("kafkaNamespace", namespace)...)

func archiveOf(number int) string { return fmt.Sprintf("testdata/%d.tar.gz", number) }

func TestWriteFixture(t *testing.T) {
	if *write == 0 {
		t.Skip("no -write")
	}
	if _, err := os.Stat(archiveOf(*write)); err == nil {
		t.Fatalf("%s exists, and must stay as it is", archiveOf(*write))
	}
	s := attach(t, harness.Start(t, usual, harness.Set("flushInterval", "3600000")))
	for _, journalOnly := range []bool{false, true} {
		s.client.Close()
		s.Restart(t) // It moves what the journal has to the entry logs.
		s = attach(t, s.Server)
		for _, c := range contents {
			if c.since <= *write && c.journalOnly == journalOnly {
				c.write(s.at(t, c.name))
			}
		}
	}
	s.Kill(t)
	s.ok(pack(s.DataDir, archiveOf(*write)))
}

func TestEveryFixtureOpens(t *testing.T) {
	for number := 1; number <= fixtures; number++ {
		t.Run(fmt.Sprint(number), func(t *testing.T) {
			t.Parallel()
			// At the first level this setting must wait, like a policy.
			s := open(t, number, harness.Set("brokerDeduplicationEnabled", fmt.Sprint(number == 1)))
			for _, c := range contents {
				if c.since <= number {
					t.Run(c.name, func(t *testing.T) { c.check(s.at(t, c.name)) })
				}
			}
			s.Run(t, "doctor").Succeeds()
			if finish := map[int]func(server){1: finishUpgrade, 2: finishKafkaUpgrade}[number]; finish != nil {
				t.Run("is upgraded when told", func(t *testing.T) { finish(s.at(t, "new")) })
			}
		})
	}
}

// server is a running server, as one part of a test uses it.
type server struct {
	*harness.Server
	t      *testing.T
	client pulsar.Client
	// topic is the part's own, and path its place in the admin API.
	topic, path string
}

const (
	namespace     = "acme/orders"
	namespacePath = "/admin/v2/namespaces/" + namespace
	subscription  = "sub"
)

func open(t *testing.T, number int, options ...harness.Option) server {
	dir := t.TempDir()
	if err := unpack(archiveOf(number), dir); err != nil {
		t.Fatal(err)
	}
	return attach(t, harness.Start(t, append(options, harness.Args("--data-dir", dir), usual)...))
}

func attach(t *testing.T, s *harness.Server) server {
	return server{Server: s, t: t, client: s.Client(t)}
}

func (s server) at(t *testing.T, topic string) server {
	s.t, s.topic, s.path = t, "persistent://"+namespace+"/"+topic, "/admin/v2/persistent/"+namespace+"/"+topic
	return s
}

func (s server) ok(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s server) equal(got, want any) {
	s.t.Helper()
	if !reflect.DeepEqual(got, want) {
		s.t.Fatalf("got %v, want %v", got, want)
	}
}

func (s server) do(method, path, body string) string {
	s.t.Helper()
	return s.MustDo(s.t, method, path, body)
}

func (s server) has(text string, parts ...string) {
	s.t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			s.t.Fatalf("%q lacks %q", text, part)
		}
	}
}

func (s server) shows(path string, parts ...string) {
	s.t.Helper()
	s.has(s.do(http.MethodGet, path, ""), parts...)
}

func (s server) producer(options pulsar.ProducerOptions) pulsar.Producer {
	s.t.Helper()
	options.Topic, options.DisableBatching = s.topic, options.BatchingMaxMessages == 0
	p, err := s.client.CreateProducer(options)
	s.ok(err)
	return p
}

func (s server) sendMessage(p pulsar.Producer, m pulsar.ProducerMessage) {
	s.t.Helper()
	_, err := p.Send(s.t.Context(), &m)
	s.ok(err)
}

// send sends each letter as a message, with its lower case as the key.
func (s server) send(letters string) {
	s.t.Helper()
	p := s.producer(pulsar.ProducerOptions{})
	defer p.Close()
	for letter := range strings.SplitSeq(letters, "") {
		s.sendMessage(p, pulsar.ProducerMessage{Key: strings.ToLower(letter), Payload: []byte(letter)})
	}
}

func (s server) subscribe(options pulsar.ConsumerOptions) pulsar.Consumer {
	s.t.Helper()
	options.Topic, options.SubscriptionInitialPosition = s.topic, pulsar.SubscriptionPositionEarliest
	options.AckWithResponse, options.EnableBatchIndexAcknowledgment = true, true
	if options.SubscriptionName == "" {
		options.SubscriptionName = subscription
	}
	c, err := s.client.Subscribe(options)
	s.ok(err)
	return c
}

// keep sends messages that a subscription holds.
func (s server) keep(letters string) {
	s.t.Helper()
	s.subscribe(pulsar.ConsumerOptions{}).Close()
	s.send(letters)
}

// take returns the payloads of n messages, and acknowledges those in acked.
func (s server) take(options pulsar.ConsumerOptions, n int, acked string) (payloads string) {
	s.t.Helper()
	c := s.subscribe(options)
	defer c.Close()
	ctx, cancel := context.WithTimeout(s.t.Context(), harness.Patience)
	defer cancel()
	for range n {
		m, err := c.Receive(ctx)
		s.ok(err)
		if payloads += string(m.Payload()); strings.Contains(acked, string(m.Payload())) {
			s.ok(c.Ack(m))
		}
	}
	return payloads
}

// holds expects a subscription's backlog, and that the topic takes a further message.
func (s server) holds(options pulsar.ConsumerOptions, want string) {
	s.t.Helper()
	s.send(".")
	s.equal(s.take(options, len(want)+1, ""), want+".")
}
