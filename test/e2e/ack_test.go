package e2e

import (
	"math"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/internal/base/wire/pulsarwire/pulsarpb"
)

// expectRemaining checks what a new consumer gets, before and after an unload.
func (f *fixture) expectRemaining(options pulsar.ConsumerOptions, numbers ...int) {
	f.Helper()
	for range 2 {
		c := f.subscribe(options)
		f.expectOnly(c, numbers...)
		c.Close()
		f.unload()
	}
}

func TestIndividualAcksLeaveGaps(t *testing.T) {
	f := onSharedServer(t)
	c := f.subscribe(pulsar.ConsumerOptions{})
	f.publish(span(0, 6)...)
	got := f.expect(c, span(0, 6)...)
	for _, n := range []int{4, 0, 2, 2} {
		f.ok(c.Ack(got[n]))
	}
	f.awaitBacklog(3)
	c.Close()
	f.expectRemaining(pulsar.ConsumerOptions{}, 1, 3, 5)
}

func TestCumulativeAckCoversAllBefore(t *testing.T) {
	f := onSharedServer(t)
	c := f.subscribe(pulsar.ConsumerOptions{})
	f.publish(span(0, 8)...)
	got := f.expect(c, span(0, 8)...)
	f.ok(c.Ack(got[6]))
	f.ok(c.AckCumulative(got[4]))
	_ = c.AckCumulative(got[1]) // Refused or not, it must not move the cursor back.
	f.awaitBacklog(2)
	c.Close()
	f.expectRemaining(pulsar.ConsumerOptions{}, 5, 7)
}

func TestAcksInsideABatch(t *testing.T) {
	f := onSharedServer(t)
	options := pulsar.ConsumerOptions{Type: pulsar.Shared, EnableBatchIndexAcknowledgment: true}
	c := f.subscribe(options)
	// The batch spans three words of the ack set.
	f.publishBatches(130, span(0, 130)...)
	var done []pulsar.Message
	for n, m := range f.expect(c, span(0, 130)...) {
		if n != 3 && n != 64 && n != 129 {
			done = append(done, m)
		}
	}
	f.ack(c, done...)
	c.Close()
	f.expectRemaining(options, 3, 64, 129)

	c = f.subscribe(options)
	f.ack(c, f.expect(c, 3, 64, 129)...)
	f.awaitBacklog(0)
}

func TestAckSetsAreIntersected(t *testing.T) {
	f := onSharedServer(t)
	batch := positionOf(f.publishBatches(4, 0, 1, 2, 3)[0])
	r := f.rawConsumer(f.subscribeCommand(pulsarpb.CommandSubscribe_Shared))
	r.Send(flow(100))
	f.expectEntry(r, batch)
	ackAllBut := func(unacked int64) {
		id := batch.wire()
		id.AckSet = []int64{unacked}
		f.rawAck(r, pulsarpb.CommandAck_Individual, id)
	}
	ackAllBut(0b1110)
	ackAllBut(0b1011)
	r.Send(&pulsarpb.CommandRedeliverUnacknowledgedMessages{ConsumerId: new(rawID)})
	equal(t, "ack set", f.expectEntry(r, batch).AckSet, []int64{0b1010})
	ackAllBut(0b0101)
	f.awaitBacklog(0)
}

func TestCumulativeAckInsideABatch(t *testing.T) {
	f := onSharedServer(t)
	options := pulsar.ConsumerOptions{EnableBatchIndexAcknowledgment: true}
	c := f.subscribe(options)
	f.publishBatches(5, span(0, 15)...)
	f.ok(c.AckCumulative(f.expect(c, span(0, 15)...)[7]))
	c.Close()
	f.expectRemaining(options, span(8, 15)...)
}

func TestCumulativeAckOnSharedIsIgnored(t *testing.T) {
	f := onSharedServer(t)
	ids := f.publish(0, 1, 2)
	r := f.rawConsumer(f.subscribeCommand(pulsarpb.CommandSubscribe_Shared))
	f.rawAck(r, pulsarpb.CommandAck_Cumulative, positionOf(ids[1]).wire())
	f.expectOnly(f.subscribe(pulsar.ConsumerOptions{Type: pulsar.Shared}), 0, 1, 2)
}

func TestAckOfAMessageNotYetPublishedLosesNothing(t *testing.T) {
	f := onSharedServer(t)
	p := f.producer(pulsar.ProducerOptions{})
	last := positionOf(f.sendNumbers(p, 0)[0])
	r := f.rawConsumer(f.subscribeCommand(pulsarpb.CommandSubscribe_Exclusive))
	for kind, id := range map[pulsarpb.CommandAck_AckType]position{
		pulsarpb.CommandAck_Individual: {last.ledger, last.entry + 1},
		pulsarpb.CommandAck_Cumulative: {math.MaxInt64, math.MaxInt64},
	} {
		r.Send(&pulsarpb.CommandAck{
			ConsumerId: new(rawID), AckType: &kind, MessageId: []*pulsarpb.MessageIdData{id.wire()}, RequestId: new(uint64(2)),
		})
		r.Expect(pulsarpb.BaseCommand_ACK_RESPONSE)
	}
	r.Close()
	f.awaitConsumers(0)

	f.sendNumbers(p, 1, 2)
	c := f.subscribe(pulsar.ConsumerOptions{})
	// The cumulative ack may fairly have covered what existed at the time.
	first := numberOf(f.receive(c, 1)[0])
	if first > 1 {
		t.Fatalf("the first message is %d", first)
	}
	f.expect(c, span(first+1, 3)...)
}

func TestUnsubscribeForgetsTheSubscription(t *testing.T) {
	f := onSharedServer(t)
	f.createSubscription("other")
	c := f.subscribe(pulsar.ConsumerOptions{})
	f.publish(0, 1)
	f.ack(c, f.expect(c, 0, 1)...)
	f.ok(c.Unsubscribe())
	f.unload()
	equal(t, "subscriptions", f.subscriptions(), []string{"other"})
	f.expect(f.subscribe(pulsar.ConsumerOptions{}), 0, 1)
}

func TestUnsubscribeWithOthersAttachedNeedsForce(t *testing.T) {
	f := onSharedServer(t)
	c := f.subscribe(pulsar.ConsumerOptions{Type: pulsar.Shared})
	other := f.rawConsumer(f.subscribeCommand(pulsarpb.CommandSubscribe_Shared))
	f.refused(c.Unsubscribe(), "MetadataError")
	equal(t, "subscriptions", f.subscriptions(), []string{subscription})

	f.ok(c.UnsubscribeForce())
	other.Expect(pulsarpb.BaseCommand_CLOSE_CONSUMER)
	equal(t, "subscriptions", f.subscriptions(), nil)
}
