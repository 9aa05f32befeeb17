package e2e

import (
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"

	"geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/test/harness"
)

func TestExclusiveAdmitsOneConsumerAtATime(t *testing.T) {
	f := onSharedServer(t)
	first := f.subscribe(pulsar.ConsumerOptions{})
	_, err := f.server.Client(t).Subscribe(pulsar.ConsumerOptions{Topic: f.topic, SubscriptionName: subscription})
	f.refused(err, "ConsumerBusy")

	f.publish(0, 1, 2)
	f.ack(first, f.expect(first, 0, 1, 2)[0])
	first.Close()
	f.expect(f.subscribe(pulsar.ConsumerOptions{}), 1, 2)
}

func TestSubscriptionChangesTypeOnlyWhenEmpty(t *testing.T) {
	f := onSharedServer(t)
	first := f.subscribe(pulsar.ConsumerOptions{Type: pulsar.Shared})
	_, err := f.trySubscribe(pulsar.ConsumerOptions{Type: pulsar.Failover})
	f.refused(err, "ConsumerBusy")

	f.publish(0, 1)
	f.ack(first, f.expect(first, 0, 1)[1])
	first.Close()
	f.expectOnly(f.subscribe(pulsar.ConsumerOptions{Type: pulsar.Failover}), 0)
}

func TestFailoverHandsOverWhatIsUnacknowledged(t *testing.T) {
	f := onSharedServer(t)
	standby := f.subscribe(pulsar.ConsumerOptions{Type: pulsar.Failover, Name: "standby", PriorityLevel: 1})
	active := f.subscribe(pulsar.ConsumerOptions{Type: pulsar.Failover, Name: "active"})
	f.awaitSubscription(func(s utils.SubscriptionStats) error { return differs("active", s.ActiveConsumerName, "active") })

	f.publish(span(0, 10)...)
	f.ack(active, f.expect(active, span(0, 10)...)[:4]...)
	f.expectNothing(standby)

	active.Close()
	f.publish(10)
	f.expect(standby, span(4, 11)...)
}

func TestFailoverSpreadsPartitionsByName(t *testing.T) {
	f := onSharedServer(t)
	f.createTopic(4)
	b := f.subscribe(pulsar.ConsumerOptions{Type: pulsar.Failover, Name: "b"})
	a := f.subscribe(pulsar.ConsumerOptions{Type: pulsar.Failover, Name: "a"})
	f.sendNumbers(f.producer(pulsar.ProducerOptions{
		MessageRouter: func(m *pulsar.ProducerMessage, _ pulsar.TopicMetadata) int { return int(m.Payload[0] - '0') },
	}), 0, 1, 2, 3)
	f.expectOnly(a, 0, 2)
	f.expectOnly(b, 1, 3)
}

func TestFailoverTellsConsumersWhoIsActive(t *testing.T) {
	f := onSharedServer(t)
	join := func(priority int32) *harness.Raw {
		r := f.raw()
		subscribe := f.subscribeCommand(pulsarpb.CommandSubscribe_Failover)
		subscribe.PriorityLevel = &priority
		r.Send(subscribe)
		return r
	}
	// The notice may come before or after SUCCESS, and may be repeated.
	awaitNotice := func(r *harness.Raw, active bool) {
		t.Helper()
		for {
			if change := r.Next().ActiveConsumerChange; change != nil && change.GetIsActive() == active {
				return
			}
		}
	}
	first := join(0)
	awaitNotice(first, true)
	second := join(1)
	awaitNotice(second, false)
	first.Close()
	awaitNotice(second, true)
}

func TestRedeliveryOnExclusiveRewindsUnderTheNewEpoch(t *testing.T) {
	f := onSharedServer(t)
	ids := f.publish(0, 1, 2)
	subscribe := f.subscribeCommand(pulsarpb.CommandSubscribe_Exclusive)
	subscribe.ConsumerEpoch = new(uint64(4))
	r := f.rawConsumer(subscribe)
	r.Send(flow(100))
	for _, id := range ids {
		equal(t, "epoch", f.expectEntry(r, positionOf(id)).GetConsumerEpoch(), 4)
	}
	f.rawAck(r, pulsarpb.CommandAck_Individual, positionOf(ids[1]).wire())

	// The list of ids is ignored on this type.
	r.Send(&pulsarpb.CommandRedeliverUnacknowledgedMessages{
		ConsumerId: new(rawID), ConsumerEpoch: new(uint64(5)), MessageIds: []*pulsarpb.MessageIdData{positionOf(ids[2]).wire()},
	})
	equal(t, "epoch", f.expectEntry(r, positionOf(ids[0])).GetConsumerEpoch(), 5)
	equal(t, "epoch", f.expectEntry(r, positionOf(ids[2])).GetConsumerEpoch(), 5)
}
