//go:build clients

package console_test

import (
	"fmt"
	"net/url"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
)

func TestSubscriptionsSayWhyTheyAreStuck(t *testing.T) {
	ns := newSpace(t, standalone.Get(t), "stalled")
	ns.put("orders", "/partitions", "2")
	for _, name := range []string{"archive", "__proto__"} {
		ns.put("orders", "/subscription/"+name, "")
	}
	ns.fill("orders-partition-1", 30)
	ns.put("orders", "/subscription/search", "")
	ns.subscribe("orders", "billing", pulsar.ConsumerOptions{Name: markupName, Type: pulsar.Shared, ReceiverQueueSize: 2})

	p := ns.open("orders", "/subscriptions")
	p.seeRow("Subscriptions", "archive", "30", "Stuck", "No consumer is connected. On partition 1.")
	p.seeRow("Subscriptions", "__proto__", "30")
	p.seeRow("Subscriptions", "search", "0", "Caught up")
	p.seeRow("Subscriptions", "billing", "Shared", markupName+" has a full queue, and asks for no more. On partition 1.")
	p.inspect("subscriptions")

	// A consumer that has just been sent something is not stuck yet.
	p.eval(`{ const now = Date.now; Date.now = () => now() + 60_000; }`, nil)
	p.click("billing")
	p.see("Stuck", "Its application is slow, or has stopped receiving.")
	p.seeRow("Consumers", markupName)
	p.inspect("subscription")
	p.visit(ns.page("orders", "/subscriptions/constructor"))
	p.see("No such subscription")

	ns.subscribe("reminders", "mail", pulsar.ConsumerOptions{Type: pulsar.Shared})
	due := time.Now().Add(time.Hour)
	ns.send(ns.producer("reminders", pulsar.ProducerOptions{}), pulsar.ProducerMessage{Payload: []byte("later"), DeliverAt: due})
	p.visit(ns.page("reminders", "/subscriptions"))
	p.seeRow("Subscriptions", "mail", "Waiting", "The rest is delayed, and the next is due at "+due.Format(time.DateTime)+".")
}

func TestAConsumerSeesEachMoveOfItsSubscription(t *testing.T) {
	const subscription = markupName + "/.."
	ns := newSpace(t, standalone.Get(t), "moved")
	ids := ns.fill("orders", 5)
	consumer := ns.subscribe("orders", subscription, pulsar.ConsumerOptions{})
	for range ids {
		if err := consumer.Ack(ns.receive(consumer)); err != nil {
			t.Fatal(err)
		}
	}
	p := ns.open("orders", "/subscriptions/"+url.PathEscape(subscription))
	p.see("Caught up")

	p.click("Reset")
	p.fill("Go on from", "A message")
	p.fill("Message id", "9223372036854775806:0")
	p.click("Reset")
	p.see("There is no message 9223372036854775806:0 in orders")
	p.inspect("reset")
	p.fill("Message id", ids[3]+":-1")
	p.confirm("Reset")
	if got := string(ns.receive(consumer).Payload()); got != "m3" {
		t.Fatalf("the attached consumer got %q, want m3", got)
	}
	consumer.Close()

	p.resetTo("The end")
	p.seeFigure("Backlog", "0")
	p.resetTo("The start")
	ns.expectNext("orders", subscription, "m0")

	p.click("Skip")
	p.fill("Entries", "2")
	p.confirm("Skip")
	ns.expectNext("orders", subscription, "m2")

	p.click("Clear backlog")
	p.confirm("Clear")
	p.seeFigure("Backlog", "0")

	p.click("Delete subscription")
	p.inspect("subscription-delete")
	p.confirm("Delete")
	p.see("No subscriptions")
}

func TestAResetCoversAllPartitionsOrOneMessageOfABatch(t *testing.T) {
	ns := newSpace(t, standalone.Get(t), "reset")
	ns.put("orders", "/partitions", "2")
	ns.put("orders", "/subscription/%2E%2E", "")
	ns.fill("orders-partition-0", 2)
	batch := ns.sendBatch("orders-partition-1", "b0", "b1", "b2")

	p := ns.open("orders", "/subscriptions/..")
	p.seeFigure("Backlog", "5")
	p.resetTo("The end")
	p.seeFigure("Backlog", "0")

	p.click("Reset")
	p.fill("Go on from", "A message")
	p.fill("Partition", "0")
	p.fill("Message id", batch+":2")
	p.click("Reset")
	p.see("There is no message " + batch + ":2 in orders-partition-0")
	p.fill("Partition", "1")
	p.confirm("Reset")
	p.seeFigure("Backlog", "1")

	// Clients print the partition in the third place.
	p.click("Reset")
	p.fill("Go on from", "A message")
	p.fill("Partition", "1")
	p.fill("Message id", batch+":1")
	p.click("Reset")
	p.see("1 could be the partition or an index")
	p.fill("Message id", batch+":1:0")
	p.confirm("Reset")
	p.seeFigure("Backlog", "3")

	p.resetTo("The start")
	p.seeFigure("Backlog", "5")

	for _, step := range []struct {
		from    time.Duration
		backlog string
	}{{time.Minute, "0"}, {-time.Minute, "5"}} {
		p.click("Reset")
		p.fill("Go on from", "A time")
		p.fill("Local time", time.Now().Add(step.from).Format("2006-01-02T15:04:05"))
		p.confirm("Reset")
		p.seeFigure("Backlog", step.backlog)
	}
}

func (p *tab) resetTo(position string) {
	p.t.Helper()
	p.click("Reset")
	p.fill("Go on from", position)
	p.confirm("Reset")
}

// sendBatch stores payloads as one entry, and returns its id.
func (ns space) sendBatch(local string, payloads ...string) string {
	ns.t.Helper()
	producer := ns.producer(local, pulsar.ProducerOptions{BatchingMaxMessages: 1000, BatchingMaxPublishDelay: time.Hour})
	defer producer.Close()
	for _, payload := range payloads {
		producer.SendAsync(ns.t.Context(), &pulsar.ProducerMessage{Payload: []byte(payload)}, nil)
	}
	if err := producer.FlushWithCtx(ns.t.Context()); err != nil {
		ns.t.Fatal(err)
	}
	reader := ns.subscribe(local, "probe", pulsar.ConsumerOptions{SubscriptionMode: pulsar.NonDurable})
	defer reader.Close()
	id := ns.receive(reader).ID()
	return fmt.Sprintf("%d:%d", id.LedgerID(), id.EntryID())
}
