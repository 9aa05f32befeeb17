package monitoring

import (
	"fmt"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/test/harness"
)

func TestSumsAreRightWhateverIsLeftOut(t *testing.T) {
	const large = "persistent://public/other/large"
	for _, c := range []struct {
		name                             string
		options                          []harness.Option
		maxSeries                        int
		omittedNamespaces, omittedTopics float64
		// These are the backlogs that can be found under each label.
		ofDefault, ofOdd, ofLarge float64
	}{
		{"by namespace", nil, 1000, 0, 0, 5, 0, 0},
		{"by topic", []harness.Option{byTopic}, 1000, 0, 0, 5, 3, 1000},
		{"room for one topic", []harness.Option{byTopic}, 100, 0, 2, 5, 0, 1000},
		{"room for one namespace", []harness.Option{byTopic}, 40, 1, 3, 0, 0, 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			server := harness.Start(t, append(c.options, harness.Set("metricsMaxSeries", fmt.Sprint(c.maxSeries)))...)
			must(t, server.Admin(t).Namespaces().CreateNamespace("public/other"))
			client := server.Client(t)
			fill(t, client, oddTopic, 3)
			fill(t, client, "small", 2)
			fill(t, client, large, 1000)

			p := scrape(t, server)
			for what, pair := range map[string][2]float64{
				"the backlog":                 {p.sum("pulsar_msg_backlog"), 1005},
				"the broker's":                {p.sum("pulsar_broker_msg_backlog"), 1005},
				"messages in":                 {p.sum("pulsar_in_messages_total"), 1005},
				"series of those":             {float64(len(p["pulsar_in_messages_total"])), 1},
				"topics":                      {p.sum("pulsar_topics_count"), 3},
				"producers":                   {p.sum("pulsar_producers_count"), 3},
				"consumers":                   {p.sum("pulsar_consumers_count"), 3},
				"subscriptions":               {p.sum("pulsar_subscriptions_count"), 3},
				"bytes":                       {p.sum("pulsar_storage_size"), p.sum("pulsar_broker_storage_size")},
				"bytes of backlog":            {p.sum("pulsar_storage_backlog_size"), p.sum("pulsar_broker_storage_size")},
				"omitted namespaces":          {p.sum("geminga_metrics_omitted_namespaces"), c.omittedNamespaces},
				"omitted topics":              {p.sum("geminga_metrics_omitted_topics"), c.omittedTopics},
				"omitted subscriptions":       {p.sum("geminga_metrics_omitted_subscriptions"), c.omittedTopics},
				"public/other's backlog":      {p.sum("pulsar_msg_backlog", "namespace", "public/other"), 1000},
				"public/default's backlog":    {p.sum("pulsar_msg_backlog", "namespace", "public/default"), c.ofDefault},
				"the large topic's backlog":   {p.sum("pulsar_msg_backlog", "topic", large), c.ofLarge},
				"its messages out":            {p.sum("geminga_topic_out_messages_total", "topic", large), c.ofLarge},
				"the odd topic's backlog":     {p.sum("pulsar_subscription_back_log", "topic", oddTopic, "subscription", oddSubscription), c.ofOdd},
				"what is not acknowledged":    {p.sum("pulsar_subscription_unacked_messages", "topic", oddTopic), c.ofOdd},
				"the bookie's state":          {p.sum("bookie_SERVER_STATUS"), 1},
				"entries that the bookie has": {min(p.sum("bookkeeper_server_ADD_ENTRY_count", "success", "true"), 1005), 1005},
			} {
				if pair[0] != pair[1] {
					t.Errorf("%s: got %v, want %v", what, pair[0], pair[1])
				}
			}
			labelled := 0
			for _, all := range p {
				for _, s := range all {
					if s.labels["namespace"] != "" {
						labelled++
					}
				}
			}
			if labelled > c.maxSeries {
				t.Errorf("%d series have a namespace", labelled)
			}

			producer, err := client.CreateProducer(pulsar.ProducerOptions{Topic: oddTopic})
			must(t, err)
			_, err = producer.Send(t.Context(), &pulsar.ProducerMessage{DeliverAfter: time.Hour})
			must(t, err)
			harness.Eventually(t, func() error {
				if delayed := scrape(t, server).sum("pulsar_subscription_delayed"); delayed != 1 {
					return fmt.Errorf("%v are delayed, want 1", delayed)
				}
				return nil
			})
		})
	}
}
