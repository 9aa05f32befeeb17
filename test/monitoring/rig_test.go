// Package monitoring checks the real binary's metrics, logs and profiles, and the
// dashboard and alert rules that are shipped for it.
package monitoring

import (
	"fmt"
	"strings"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"geminga/test/harness"
)

// The names need escaping in a label.
const (
	oddTopic        = `persistent://public/default/a "b" \é`
	oddSubscription = `s"} 1 \n`
)

var byTopic = harness.Set("exposeTopicLevelMetricsInPrometheus", "true")

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// page is one scrape. A histogram is there as its buckets, with no values.
type page map[string][]series

type series struct {
	labels map[string]string
	value  float64
}

func scrape(t testing.TB, server *harness.Server) page {
	t.Helper()
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(server.MustDo(t, "GET", "/metrics", "")))
	must(t, err)
	p, seen := page{}, map[string]bool{}
	for name, family := range families {
		for _, m := range family.GetMetric() {
			name, s := name, series{map[string]string{}, m.GetGauge().GetValue() + m.GetCounter().GetValue()}
			for _, label := range m.GetLabel() {
				s.labels[label.GetName()] = label.GetValue()
			}
			if m.GetHistogram() != nil {
				name, s.labels["le"] = name+"_bucket", "+Inf"
			}
			id := fmt.Sprint(name, s.labels)
			if seen[id] {
				t.Fatalf("%s is there twice", id)
			}
			p[name], seen[id] = append(p[name], s), true
		}
	}
	return p
}

// sum adds the series of a name that have some labels, given as names and values in turn.
func (p page) sum(name string, labels ...string) (sum float64) {
next:
	for _, s := range p[name] {
		for i := 0; i < len(labels); i += 2 {
			if s.labels[labels[i]] != labels[i+1] {
				continue next
			}
		}
		sum += s.value
	}
	return sum
}

// fill leaves a topic with a backlog, and a consumer that has it all and acknowledges nothing.
func fill(t testing.TB, client pulsar.Client, topic string, entries int) {
	t.Helper()
	consumer, err := client.Subscribe(pulsar.ConsumerOptions{Topic: topic, SubscriptionName: oddSubscription, Type: pulsar.Shared})
	must(t, err)
	producer, err := client.CreateProducer(pulsar.ProducerOptions{Topic: topic, DisableBatching: true})
	must(t, err)
	for range entries {
		producer.SendAsync(t.Context(), &pulsar.ProducerMessage{Payload: []byte("m")}, func(pulsar.MessageID, *pulsar.ProducerMessage, error) {})
	}
	must(t, producer.FlushWithCtx(t.Context()))
	for range entries {
		_, err := consumer.Receive(t.Context())
		must(t, err)
	}
}

// startBusyNode returns a node that has cause to export every series.
func startBusyNode(t *testing.T) *harness.Server {
	t.Helper()
	c := harness.NewCluster(t, byTopic, harness.Set("loadBalancerIntervalMillis", "100"), harness.Set("managedLedgerDefaultEnsembleSize", "2"),
		harness.Set("managedLedgerDefaultWriteQuorum", "2"))
	n := c.Add("all", "meta,bookie,broker")
	c.Add("other", "bookie")
	c.Start(t)
	fill(t, n.Client(t), oddTopic, 3)

	kafka, err := kgo.NewClient(kgo.SeedBrokers(n.KafkaAddr()), kgo.AllowAutoTopicCreation())
	must(t, err)
	defer kafka.Close()
	must(t, kafka.ProduceSync(t.Context(), &kgo.Record{Topic: "k"}).FirstErr())
	must(t, kadm.NewClient(kafka).CommitAllOffsets(t.Context(), "g", kadm.OffsetsList{{Topic: "k"}}.Offsets()))
	return &n.Server
}
