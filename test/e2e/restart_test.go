package e2e

import (
	"bytes"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/test/harness"
)

func TestCleanStopKeepsAcksThatHadNoReceipt(t *testing.T) {
	f := onOwnServer(t)
	ids := f.publish(span(0, 6)...)
	r := f.rawConsumer(f.subscribeCommand(pulsarpb.CommandSubscribe_Shared))
	r.Send(&pulsarpb.CommandAck{
		ConsumerId: new(rawID), AckType: pulsarpb.CommandAck_Individual.Enum(),
		MessageId: []*pulsarpb.MessageIdData{positionOf(ids[0]).wire(), positionOf(ids[2]).wire(), positionOf(ids[5]).wire()},
	})
	f.awaitBacklog(3)
	f.restart() // The consumer is still attached.
	f.expectOnly(f.subscribe(pulsar.ConsumerOptions{}), 1, 3, 4)
}

func TestKillKeepsTheCatalog(t *testing.T) {
	f := onOwnServer(t)
	namespace := f.useOwnNamespace()
	f.createTopic(3)
	f.createSubscription(subscription)
	f.ok(f.subscribe(pulsar.ConsumerOptions{SubscriptionName: "gone"}).Unsubscribe())
	p := f.producer(pulsar.ProducerOptions{Schema: pulsar.NewStringSchema(nil)})
	f.sendNumbers(p, span(0, 9)...)
	p.Close()

	f.server.Kill(t)
	f.restart()
	partitioned, _ := f.listTopics(namespace)
	equal(t, "partitioned topics", partitioned, []string{f.topic})
	equal(t, "subscriptions", f.subscriptions(), []string{subscription})
	_, err := f.tryProducer(pulsar.ProducerOptions{Schema: orderSchema("int")})
	f.refused(err, "IncompatibleSchema")
	f.expectOnly(f.subscribe(pulsar.ConsumerOptions{}), span(0, 9)...)
}

func TestGeneratedProducerNamesAreNotReusedAfterAKill(t *testing.T) {
	f := onOwnServer(t)
	seen := map[string]bool{}
	for range 2 {
		for range 3 {
			p := f.producer(pulsar.ProducerOptions{})
			if seen[p.Name()] {
				t.Fatalf("%s was given out twice", p.Name())
			}
			seen[p.Name()] = true
			p.Close()
		}
		f.server.Kill(t)
		f.restart()
	}
}

func TestAttachedClientsCarryOnAcrossRestarts(t *testing.T) {
	f := onOwnServer(t)
	relay := f.throughRelay()
	c, p := f.subscribe(pulsar.ConsumerOptions{}), f.lastingProducer(pulsar.ProducerOptions{})
	for n, end := range []func(testing.TB){f.server.Stop, f.server.Kill} {
		f.sendNumbers(p, n)
		f.ack(c, f.expect(c, n)...)
		relay.Retarget("")
		end(t)
		f.server.Restart(t)
		relay.Retarget(f.server.PulsarAddr())
	}
	f.sendNumbers(p, 2)
	f.expect(c, 2)
}

func TestEveryGapBetweenAcksSurvives(t *testing.T) {
	f := onOwnServer(t, harness.Set("maxUnackedMessagesPerConsumer", "0"), harness.Set("maxUnackedMessagesPerSubscription", "0"))
	total := scaled(50_000, 1_000_000)
	unloaded := pulsar.ConsumerOptions{Type: pulsar.Shared}
	f.createSubscription(subscription)
	f.createSubscription("killed")
	ids := f.publish(span(0, total)...)
	var odd []int
	for n := 1; n < total; n += 2 {
		odd = append(odd, n)
	}
	expectOdd := func(name string) {
		t.Helper()
		c := f.subscribe(pulsar.ConsumerOptions{Type: pulsar.Shared, SubscriptionName: name})
		f.expectOnly(c, odd...)
		c.Close()
	}

	c := f.subscribe(unloaded)
	var even []pulsar.Message
	for _, m := range f.receive(c, total) {
		if numberOf(m)%2 == 0 {
			even = append(even, m)
		}
	}
	f.ack(c, even...)
	c.Close()
	f.unload()
	expectOdd(subscription)

	// For these acks there is no close or unload: only the receipts (P3).
	subscribe := f.subscribeCommand(pulsarpb.CommandSubscribe_Shared)
	subscribe.Subscription = new("killed")
	r := f.rawConsumer(subscribe)
	for first := 0; first < total; first += 2000 {
		ack := &pulsarpb.CommandAck{ConsumerId: new(rawID), AckType: pulsarpb.CommandAck_Individual.Enum(), RequestId: new(uint64(first))}
		for n := first; n < first+2000; n += 2 {
			ack.MessageId = append(ack.MessageId, positionOf(ids[n]).wire())
		}
		r.Send(ack)
		equal(t, "error", r.Expect(pulsarpb.BaseCommand_ACK_RESPONSE).AckResponse.Error, nil)
	}
	f.server.Kill(t)
	f.restart()
	expectOdd(subscription)
	expectOdd("killed")
}

// crashPayload is message n: its number, and up to 20 kB that depend on it.
func crashPayload(n int) []byte {
	return append([]byte(strconv.Itoa(n)+" "), noise(n, n*n*7919%20_000)...)
}

// publishUntilKilled keeps sends in flight, from number first on, and kills
// the server after some receipts. It notes every receipt that was sent, and
// returns the first number that it did not use.
func (f *fixture) publishUntilKilled(first, receipts int, confirmed map[int]position) (next int) {
	f.Helper()
	const inFlight = 50
	r := f.rawProducer()
	defer r.Close()
	note := func(got harness.Received) {
		if receipt := got.SendReceipt; receipt != nil {
			confirmed[int(receipt.GetSequenceId())] = wirePosition(receipt.MessageId)
		}
	}
	for next = first; next < first+receipts+inFlight; next++ {
		if next >= first+inFlight {
			note(r.Expect(pulsarpb.BaseCommand_SEND_RECEIPT))
		}
		r.Write(sendFrame(next, crashPayload(next)))
	}
	f.server.Kill(f)
	for _, got := range r.ExpectClosed() {
		note(got)
	}
	return next
}

func TestConfirmedMessagesSurviveRepeatedKills(t *testing.T) {
	// Small ledgers let some kills land in a rollover.
	f := withRollover(t, harness.Set("managedLedgerMaxEntriesPerLedger", "100"))
	f.createSubscription(subscription)
	seed := rand.Uint64()
	t.Logf("seed %d", seed)
	random := rand.New(rand.NewPCG(seed, 0))

	confirmed, next := map[int]position{}, 0
	for round := range 20 {
		next = f.publishUntilKilled(next, random.IntN(300), confirmed)
		f.restart(harness.Args("--advertise", []string{"localhost", "127.0.0.1"}[round%2]))
	}
	confirmed[next] = positionOf(f.send(f.producer(pulsar.ProducerOptions{}), &pulsar.ProducerMessage{Payload: crashPayload(next)})[0])

	// A message with no receipt may be there too, but whole and in its place.
	c := f.subscribe(pulsar.ConsumerOptions{})
	for last, lastAt := -1, (position{-1, -1}); last < next; {
		m := f.receive(c, 1)[0]
		number, _, _ := bytes.Cut(m.Payload(), []byte(" "))
		n, err := strconv.Atoi(string(number))
		f.ok(err)
		at := positionOf(m.ID())
		if n <= last || !lastAt.before(at) {
			t.Fatalf("message %d at %v follows %d at %v", n, at, last, lastAt)
		}
		if !bytes.Equal(m.Payload(), crashPayload(n)) {
			t.Fatalf("message %d at %v has changed", n, at)
		}
		if want, ok := confirmed[n]; ok {
			equal(t, "id of message "+string(number), at, want)
			delete(confirmed, n)
		}
		last, lastAt = n, at
	}
	equal(t, "confirmed messages that are lost", confirmed, map[int]position{})
}
