package broker_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/meta/memstore"
	"geminga/internal/cluster/broker"
	"geminga/internal/topics/dispatch"
	"geminga/internal/topics/topic"
)

func TestUnloadFinishesTheSendsUnderWay(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		c, p := r.subscribe("s"), r.producer()
		r.disk.SetFault(slowSyncs(time.Millisecond))
		p.publish(25)
		r.must(r.Unload(t.Context(), topicName))
		receipts := p.take()
		if len(receipts) != 25 || !p.wasDropped() || !c.wasDropped() {
			t.Fatalf("%d receipts, or a client was not told to reconnect", len(receipts))
		}
		r.expect(r.subscribe("s"), receipts)
	})
}

func TestAStoppingBrokerSendsNobodyToItself(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		r.producer()
		r.must(r.Close(t.Context()))
		if _, err := r.Lookup(t.Context(), topicName); !errors.Is(err, broker.ErrClosed) {
			t.Fatalf("got %v", err)
		}
	})
}

func TestOnlyADeadClientLosesItsPlace(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		p, err := r.tryProducer(r.topic(), "p")
		r.must(err)
		c, err := r.trySubscribe(r.topic(), "s", true, dispatch.Exclusive)
		r.must(err)
		for _, dead := range []bool{false, true} {
			p.dead, c.dead = dead, dead
			_, producerErr := r.tryProducer(r.topic(), "p")
			_, consumerErr := r.trySubscribe(r.topic(), "s", true, dispatch.Exclusive)
			if errors.Is(producerErr, topic.ErrProducerBusy) == dead || errors.Is(consumerErr, dispatch.ErrBusy) == dead {
				t.Fatalf("with dead %v, got %v and %v", dead, producerErr, consumerErr)
			}
		}
		if totals := r.Totals(); totals.Producers != 1 || totals.Consumers != 1 {
			t.Fatalf("left with %+v", totals)
		}
	})
}

func TestAFailedLoadIsNotRemembered(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		r.subscribe("s")
		sent := r.producer().publish(15)
		r.restart()
		r.store.SetFault(func(call memstore.Call) memstore.Fault { return memstore.Fault{Drop: call.Writes("ledgers/")} })
		if _, err := r.Topic(t.Context(), topicName, false); !errors.Is(err, meta.ErrUnavailable) {
			t.Fatalf("got %v", err)
		}
		r.store.SetFault(nil)
		r.expect(r.subscribe("s"), sent)
	})
}

func TestDeletionLeavesNothingEvenAcrossACrash(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		r.subscribe("s")
		p := r.producer()
		p.publish(25)
		if err := r.DeleteTopic(t.Context(), topicName, false); !errors.Is(err, topic.ErrInUse) || p.wasDropped() {
			t.Fatalf("deleting a topic in use gave %v", err)
		}
		r.store.SetFault(func(call memstore.Call) memstore.Fault {
			return memstore.Fault{Drop: call.Kind == memstore.List && len(call.Key) > 0 && call.Key[0] == 'p'}
		})
		r.must(r.DeleteTopic(t.Context(), topicName, true))
		r.crash(nil)
		r.store.SetFault(nil)
		if len(r.keys("partitions/")) == 0 {
			t.Fatal("the crash came too late to test anything")
		}
		r.start()
		time.Sleep(time.Minute)
		if left := append(r.keys("partitions/"), r.keys("ledgers/")...); len(left) > 0 || r.bookie.Stats().LiveBytes != 0 {
			t.Fatalf("left %v, and %+v", left, r.bookie.Stats())
		}
		r.expect(r.subscribe("s"), nil)
	})
}

func (r *rig) subscribeWith(spec topic.ConsumerSpec) (c *consumer, err error) {
	c = &consumer{}
	spec.Epoch, spec.Receiver = topic.NoEpoch, &c.client
	if c.Consumer, err = r.topic().Subscribe(r.t.Context(), spec); err == nil {
		c.Flow(1 << 30)
	}
	return c, err
}

func TestStickyConsumerTakesItsRangesBackFromItsDeadConnection(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		sticky := func(start, end int) (*consumer, error) {
			return r.subscribeWith(topic.ConsumerSpec{
				Subscription: topic.SubscriptionSpec{Name: "s", Durable: true},
				Mode:         dispatch.Mode{Type: dispatch.KeyShared, Sticky: true}, Ranges: []dispatch.Range{{Start: start, End: end}},
			})
		}
		other, err := sticky(0, 9)
		r.must(err)
		ghost, err := sticky(10, 19)
		r.must(err)
		if _, err := sticky(10, 19); !errors.Is(err, dispatch.ErrBadRanges) {
			t.Fatalf("taking a live consumer's ranges gave %v", err)
		}
		ghost.dead = true
		if _, err := sticky(10, 19); err != nil || other.wasDropped() {
			t.Fatalf("got %v, or dropped the wrong consumer", err)
		}
	})
}

func TestReaderDoesNotInheritTheCursorOfItsDeadConnection(t *testing.T) {
	run(t, func(_ *testing.T, r *rig) {
		r.start()
		ghost, err := r.trySubscribe(r.topic(), "reader", false, dispatch.Exclusive)
		r.must(err)
		sent := r.producer().publish(3)
		ghost.ack(false, sent...)
		ghost.dead = true
		again, err := r.trySubscribe(r.topic(), "reader", false, dispatch.Exclusive)
		r.must(err)
		r.expect(again, sent)
	})
}

func TestRangesCannotAcknowledgeForADurableSubscription(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		_, err := r.subscribeWith(topic.ConsumerSpec{
			Subscription: topic.SubscriptionSpec{Name: "s", Durable: true}, Ranges: []dispatch.Range{{Start: 0, End: 9}},
		})
		if !errors.Is(err, topic.ErrNotAllowed) {
			t.Fatalf("got %v", err)
		}
	})
}

func TestAcksAreStillSavedAfterAnotherSubscriptionLeavesWithUnsavedOnes(t *testing.T) {
	run(t, func(t *testing.T, r *rig) {
		r.start()
		stays, leaves := r.subscribe("stays"), r.subscribe("leaves")
		sent := r.producer().publish(3)
		r.disk.SetFault(slowSyncs(time.Second))
		stays.ack(true, sent[0])
		synctest.Wait()
		leaves.ack(false, sent[0])
		r.must(leaves.Unsubscribe(t.Context(), false))
		time.Sleep(time.Minute)
		stays.ack(false, sent[1])
		time.Sleep(time.Minute)
		r.disk.SetFault(nil)
		r.restart()
		r.expect(r.subscribe("stays"), sent[2:])
	})
}
