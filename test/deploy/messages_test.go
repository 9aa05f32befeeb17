//go:build clients && linux

package deploy

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

// topicCount is enough for every broker to own one.
const topicCount = 6

// A client writes by Kafka's protocol and reads by Pulsar's, so both must name addresses that it can reach.
type client struct {
	t     *testing.T
	kafka []kgo.Opt
	// geminga runs the binary where the client is, and flags tell it where Pulsar's protocol is.
	geminga func(args ...string) (string, error)
	flags   []string
	prefix  string
	sent    []string
}

// exchange sends a message to each of the client's topics, and reads all that it ever sent.
func (c *client) exchange(message string) {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	producer, err := kgo.NewClient(append(slices.Clone(c.kafka), kgo.AllowAutoTopicCreation(), kgo.MetadataMinAge(retryInterval))...)
	check(c.t, err)
	defer producer.Close()
	var records []*kgo.Record
	for i := range topicCount {
		records = append(records, &kgo.Record{Topic: fmt.Sprint(c.prefix, "topic", i), Value: []byte(message)})
	}
	check(c.t, producer.ProduceSync(ctx, records...).FirstErr())

	c.sent = append(c.sent, message)
	for _, record := range records {
		got, err := c.geminga(append([]string{"consume", record.Topic, "--count", fmt.Sprint(len(c.sent))}, c.flags...)...)
		check(c.t, err)
		if want := strings.Join(c.sent, "\n") + "\n"; got != want {
			c.t.Fatalf("%s has %q, want %q", record.Topic, got, want)
		}
	}
}

// newHostClient knows no container's name, and uses the default ports of this machine.
func (n *network) newHostClient() *client {
	return &client{t: n.t, prefix: "host-", kafka: []kgo.Opt{kgo.SeedBrokers("127.0.0.1:9092")}, geminga: func(args ...string) (string, error) {
		cmd := exec.Command(n.binary, args...)
		cmd.Env = []string{}
		return output(cmd)
	}}
}

// newClient is another container of the network.
func (n *network) newClient(pulsarURL, kafkaAddress string) (*client, *container) {
	c := n.add("client")
	return &client{
		t: n.t, geminga: c.geminga, flags: []string{"--url", pulsarURL},
		kafka: []kgo.Opt{kgo.SeedBrokers(kafkaAddress), kgo.Dialer(n.dial)},
	}, c
}
