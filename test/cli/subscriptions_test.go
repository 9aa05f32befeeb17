package cli

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
)

func (o operator) hasBacklog(topic utils.TopicName, subscription string, want int64) {
	o.t.Helper()
	stats, err := o.admin.Topics().GetStats(topic)
	must(o.t, err)
	if sub, exists := stats.Subscriptions[subscription]; !exists || sub.MsgBacklog != want {
		o.t.Fatalf("the subscriptions are %+v; want %s with a backlog of %d", stats.Subscriptions, subscription, want)
	}
}

func TestSubscriptionsByCommand(t *testing.T) {
	o := newOperator(t)
	name, u := o.topic("orders")
	must(t, o.admin.Subscriptions().Create(name, "keeper", utils.Earliest))
	ids := o.sends(pulsar.ProducerOptions{Topic: u.topic}, letters(5)...)
	o.does("subscriptions create", u.topic, "s", "--from", ids[1].String())
	o.hasBacklog(name, "s", 4)

	consumer, err := o.server.Client(t).Subscribe(pulsar.ConsumerOptions{Topic: u.topic, SubscriptionName: "s", Name: "slow", Type: pulsar.Shared, AckWithResponse: true})
	must(t, err)
	for range 4 {
		m, err := consumer.Receive(t.Context())
		if must(t, err); string(m.Payload()) == "c" {
			must(t, consumer.Ack(m))
		}
	}
	o.does("subscriptions list", u.topic).shows(`(?s)\ns +Shared +3 +\d+s +3 +1 +\d+ +slow has not acknowledged.*\nslow +s +127`)
	o.does("subscriptions peek", u.topic, "s").shows(`^ID .*\n.* b\n.* d\n.* e\n$`)
	o.tries("subscriptions peek", u.topic, "typo").exits(3, "no subscription typo")
	o.tries("subscriptions delete", u.topic, "s").exits(4, "--force")
	consumer.Close()

	o.tries("subscriptions clear", u.topic, "s").exits(1, "nothing was changed").notes("backlog of 3 messages")
	for _, step := range []struct {
		line    string
		backlog int64
	}{
		{"reset --to earliest", 5},
		{"skip -n 2 --yes", 3},
		{"expire --older-than 1h --yes", 3},
		{"reset --yes --to " + time.Now().Add(time.Hour).Format(time.RFC3339), 0},
		{"reset-cursor --yes --to 1d", 5},
		{fmt.Sprintf("reset --yes --to %d:3", ids[0].LedgerID()), 2},
		{"clear --yes", 0},
	} {
		o.does("subscriptions "+step.line, u.topic, "s")
		o.hasBacklog(name, "s", step.backlog)
	}
	o.undoes(o.does("subscriptions unsubscribe", u.topic, "s"))

	// A script's unset variable must not widen a request to every subscription.
	o.tries("namespaces clear-backlog --yes --subscription=", o.namespace).exits(2, "subscription")
	o.tries("subscriptions expire --yes --older-than 0", u.topic).exits(2, "--all")
	o.does("namespaces clear-backlog --yes -s s", o.namespace)
	o.hasBacklog(name, "keeper", 5)
	o.does("subscriptions expire --yes --all --older-than 0", u.topic)
	o.hasBacklog(name, "keeper", 0)
}

func TestResetOfAPartitionedTopic(t *testing.T) {
	o := newOperator(t)
	name, u := o.topic("clicks")
	must(t, o.admin.Topics().Create(name, 2))
	must(t, o.admin.Subscriptions().Create(name, "keeper", utils.Earliest))
	must(t, o.admin.Subscriptions().Create(name, "s", utils.Earliest))
	first, zero := o.topic("clicks-partition-0")
	second, one := o.topic("clicks-partition-1")
	o.sends(pulsar.ProducerOptions{Topic: zero.topic}, letters(2)...)
	ids := o.sends(pulsar.ProducerOptions{Topic: one.topic}, letters(3)...)
	ledger := ids[0].LedgerID()

	// This client numbers its only partition 0, where the id lies past the whole backlog.
	o.tries("subscriptions reset --yes --to "+ids[2].String(), u.topic, "s").exits(3, "no message")
	o.tries(fmt.Sprintf("subscriptions reset --yes --to %d:1:7", ledger), one.topic, "s").exits(3, "no message")
	o.hasBacklog(first, "s", 2)
	o.does("subscriptions reset --yes --to "+ids[2].String(), one.topic, "s")
	o.hasBacklog(second, "s", 1)

	o.does("subscriptions reset --yes --to latest", u.topic, "s").shows("from 3 messages to 0 messages")
	o.tries(fmt.Sprintf("subscriptions reset --yes --to %d:1", ledger), u.topic, "s").exits(2, "one partition")
	o.tries(fmt.Sprintf("subscriptions reset --yes --to %d:1:1", ledger), one.topic, "s").exits(2, "could be the partition or an index")
	o.does(fmt.Sprintf("subscriptions reset --yes --to %d:1:1:0", ledger), u.topic, "s")
	o.hasBacklog(first, "s", 0)
	o.hasBacklog(second, "s", 2)

	o.does("subscriptions delete", one.topic, "s").shows("to the trash")
	o.undoes(o.does("subscriptions delete", u.topic, "s"))
	o.hasBacklog(second, "s", 2)
}

func TestSubscriptionThatCreatesItsTopicSaysSo(t *testing.T) {
	o := newOperator(t)
	_, u := o.topic("misspelt")
	o.does("subscriptions create", u.topic, "billing").notes("did not exist")
	if said := o.does("subscriptions create", u.topic, "audit").stderr.String(); said != "" {
		t.Errorf("it noted %q", said)
	}
}

func TestKafkaGroupsByCommand(t *testing.T) {
	o, topic, group := newOperator(t), strings.ToLower(rand.Text()), "a/b &"+rand.Text()
	client, err := kgo.NewClient(kgo.SeedBrokers(o.server.KafkaAddr()), kgo.DefaultProduceTopic(topic))
	must(t, err)
	defer client.Close()
	admin := kadm.NewClient(client)
	_, err = admin.CreateTopic(t.Context(), 1, 1, nil, topic)
	must(t, err)
	must(t, client.ProduceSync(t.Context(), kgo.StringRecord("a"), kgo.StringRecord("b"), kgo.StringRecord("c")).FirstErr())
	must(t, admin.CommitAllOffsets(t.Context(), group, kadm.OffsetsList{{Topic: topic, At: 1, LeaderEpoch: -1}}.Offsets()))

	o.does("groups list --topic", topic).shows(`^GROUP .*\n` + group + ` +Empty +0 +1 +2 +no members\n$`)
	o.does("groups describe", group).shows(`/` + topic + ` +0 +1 +3 +2 `)
	const overAPage = 201
	var commits errgroup.Group
	for i := range overAPage {
		commits.Go(func() error {
			return admin.CommitAllOffsets(t.Context(), fmt.Sprint(group, "+", i), kadm.OffsetsList{{Topic: topic, LeaderEpoch: -1}}.Offsets())
		})
	}
	must(t, commits.Wait())
	if listed := o.does("groups list --search", group+"+").stdout.String(); strings.Count(listed, group) != overAPage {
		t.Errorf("of %d groups, it listed %s", overAPage, listed)
	}
	o.tries("groups describe", group+"x").exits(3, "")
	o.does("policies get", topic, "retention").shows(`Value +time=7d size=unlimited\nFrom +topic \(implied\)\n`)
}
