package e2e

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"
	"golang.org/x/sync/errgroup"

	"geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/test/harness"
)

func TestPermitsCountMessagesAndMayGoNegative(t *testing.T) {
	t.Parallel()
	for _, kind := range []pulsarpb.CommandSubscribe_SubType{
		pulsarpb.CommandSubscribe_Exclusive, pulsarpb.CommandSubscribe_Shared, pulsarpb.CommandSubscribe_Key_Shared,
	} {
		t.Run(kind.String(), func(t *testing.T) {
			f := onSharedServer(t)
			ids := f.publishBatches(10, span(0, 30)...)
			r := f.rawConsumer(f.subscribeCommand(kind))
			r.Send(flow(1))
			f.expectEntry(r, positionOf(ids[0]))
			r.Send(flow(9)) // Only pays off the first batch.
			r.ExpectSilence(quiet)
			r.Send(flow(11))
			f.expectEntry(r, positionOf(ids[10]))
			f.expectEntry(r, positionOf(ids[20]))
		})
	}
}

func TestQueueSmallerThanABatchDoesNotStall(t *testing.T) {
	f := onSharedServer(t)
	f.publishBatches(50, span(0, 500)...)
	f.expect(f.subscribe(pulsar.ConsumerOptions{Type: pulsar.Shared, ReceiverQueueSize: 1}), span(0, 500)...)
}

func TestZeroQueueConsumersGetOnlyWhatTheyAskFor(t *testing.T) {
	f := onSharedServer(t)
	options := pulsar.ConsumerOptions{Type: pulsar.Shared, EnableZeroQueueConsumer: true}
	a, b := f.subscribe(options), f.subscribe(options)
	f.publish(span(0, 5)...)
	f.expect(a, 0)
	f.expect(b, 1, 2)
	f.expect(a, 3)
	f.awaitSubscription(func(s utils.SubscriptionStats) error { return differs("unacknowledged", s.UnAckedMessages, 4) })
}

func TestConsumerAtItsUnackedLimitWaitsForAcks(t *testing.T) {
	f := onOwnServer(t, harness.Set("maxUnackedMessagesPerConsumer", "10"))
	f.publish(span(0, 100)...)
	c := f.subscribe(pulsar.ConsumerOptions{Type: pulsar.Shared})
	held := f.expectOnly(c, span(0, 10)...)
	f.awaitSubscription(func(s utils.SubscriptionStats) error {
		return differs("blocked", s.Consumers[0].BlockedConsumerOnUnAckedMsgs, true)
	})
	f.ack(c, held...)
	f.expectOnly(c, span(10, 20)...)

	// The limit is each consumer's own, and does not apply to Exclusive.
	f.expectOnly(f.subscribe(pulsar.ConsumerOptions{Type: pulsar.Shared}), span(20, 30)...)
	f.expect(f.subscribe(pulsar.ConsumerOptions{SubscriptionName: "exclusive"}), span(0, 100)...)
}

func TestSubscriptionAtItsUnackedLimitWaitsForAcks(t *testing.T) {
	f := onOwnServer(t, harness.Set("maxUnackedMessagesPerSubscription", "20"))
	f.publish(span(0, 100)...)
	first := f.subscribe(pulsar.ConsumerOptions{Type: pulsar.Shared})
	f.expectOnly(first, span(0, 20)...)
	second := f.subscribe(pulsar.ConsumerOptions{Type: pulsar.Shared})
	f.expectNothing(second)

	// What a leaver held no longer counts, or nobody could ever ack it.
	first.Close()
	f.ack(second, f.expectOnly(second, span(0, 20)...)...)
	f.expectOnly(second, span(20, 40)...)
}

// churn is the state of Shared consumers that nack and reconnect.
type churn struct {
	nacked, acked []atomic.Bool
	distinct      atomic.Int64
}

func (ch *churn) work(ctx context.Context, c pulsar.Consumer, count int) error {
	defer c.Close()
	for range count {
		m, err := c.Receive(ctx)
		if err != nil {
			return nil // The test is over.
		}
		n := numberOf(m)
		if n%20 == 0 && !ch.nacked[n].Swap(true) {
			c.Nack(m)
			continue
		}
		// Repeats are acked too: a nack brings back its whole batch.
		if err := c.Ack(m); err != nil {
			return err
		}
		if !ch.acked[n].Swap(true) {
			ch.distinct.Add(1)
		}
	}
	return nil
}

func settled(s utils.SubscriptionStats) error {
	err := errors.Join(differs("backlog", s.MsgBacklog, 0), differs("unacknowledged", s.UnAckedMessages, 0))
	for _, c := range s.Consumers {
		if c.BlockedConsumerOnUnAckedMsgs || c.UnAckedMessages != 0 {
			err = errors.Join(err, fmt.Errorf("consumer %+v", c))
		}
	}
	return err
}

func TestUnackedCountsSettleAfterNacksAndReconnects(t *testing.T) {
	f := onOwnServer(t, harness.Set("maxUnackedMessagesPerConsumer", "10"))
	const partitions, consumers = 30, 5
	total := scaled(20_000, 100_000)
	f.createTopic(partitions)
	f.createSubscription(subscription)
	f.publishBatches(8, span(0, total)...)

	ch := &churn{nacked: make([]atomic.Bool, total), acked: make([]atomic.Bool, total)}
	ctx, stop := context.WithCancel(t.Context())
	var group errgroup.Group
	defer func() {
		stop()
		f.ok(group.Wait())
	}()
	for seat := range uint64(consumers) {
		group.Go(func() error {
			random := rand.New(rand.NewPCG(seat, 0))
			for ctx.Err() == nil {
				c, err := f.trySubscribe(pulsar.ConsumerOptions{
					Type: pulsar.Shared, AckGroupingOptions: &pulsar.AckGroupingOptions{MaxSize: 100, MaxTime: 10 * time.Millisecond},
				})
				if err != nil {
					return err
				}
				if err := ch.work(ctx, c, 500+random.IntN(2000)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	for goal := 1000; goal <= total; goal += 1000 {
		harness.Eventually(t, func() error { return differs("acknowledged", min(int(ch.distinct.Load()), goal), goal) })
	}
	harness.Eventually(t, func() error {
		stats, err := f.admin.Topics().GetPartitionedStats(f.topicName(), true)
		f.ok(err)
		equal(t, "partitions", len(stats.Partitions), partitions)
		for _, partition := range stats.Partitions {
			err = errors.Join(err, settled(partition.Subscriptions[subscription]))
		}
		return err
	})
}
