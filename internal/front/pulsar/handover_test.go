package pulsar_test

import (
	"errors"
	"io"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	client "github.com/apache/pulsar-client-go/pulsar"

	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/cluster/broker"
	"geminga/internal/front/fronttest"
	"geminga/test/harness"
)

func TestMovesAndShutdownsDoubleNoSend(t *testing.T) {
	r := start(t, fronttest.Options{Brokers: 3})
	last := r.Nodes[2]
	c := r.client(last)
	// Without batching, the client has a data race of its own when it reconnects.
	producer, err := c.CreateProducer(client.ProducerOptions{Topic: orders.String(), BatchingMaxMessages: 2, MaxPendingMessages: 100})
	r.ok(err)
	var lookups, confirmed atomic.Int64
	last.OnLookup(func(*broker.Owner) { lookups.Add(1) })

	var stop atomic.Bool
	var sending sync.WaitGroup
	sent := 0
	sending.Go(func() {
		for ; !stop.Load(); sent++ {
			producer.SendAsync(t.Context(), &client.ProducerMessage{Payload: []byte(strconv.Itoa(sent))}, func(_ client.MessageID, _ *client.ProducerMessage, err error) {
				if confirmed.Add(1); err != nil && t.Context().Err() == nil {
					t.Error(err)
				}
			})
			if sent%20 == 0 {
				time.Sleep(time.Millisecond)
			}
		}
	})
	defer sending.Wait()
	defer stop.Store(true)
	for _, step := range []func(){
		func() { r.Move(orders, r.b) }, func() { r.Move(orders, last) }, func() { r.Move(orders, r.a) }, r.a.Stop, r.b.Stop,
	} {
		step()
		goal := confirmed.Load() + 300
		harness.Eventually(t, func() error {
			if confirmed.Load() < goal {
				return errors.New("sends have stalled")
			}
			return nil
		})
	}
	stop.Store(true)
	sending.Wait()
	_, err = producer.Send(t.Context(), &client.ProducerMessage{Payload: []byte(strconv.Itoa(sent))})
	r.ok(err)
	equal(t, "lookups", lookups.Load(), 0)

	consumer, err := c.Subscribe(client.ConsumerOptions{Topic: orders.String(), SubscriptionName: "s", SubscriptionInitialPosition: client.SubscriptionPositionEarliest})
	r.ok(err)
	for i := range sent + 1 {
		equal(t, "message", r.receive(consumer), strconv.Itoa(i))
	}
}

func TestClientThatWritesThroughAShutdownReadsItsReceiptsAndThenTheClose(t *testing.T) {
	r := start(t, fronttest.Options{})
	raw := r.dial(r.a.ServiceURL)
	produce(raw, producerCommand())
	raw.Write(sendFrame(0))
	raw.Expect(pb.BaseCommand_SEND_RECEIPT)
	var stopping sync.WaitGroup
	defer stopping.Wait()
	stopping.Go(r.a.Stop)
	// It reads nothing until well after the broker has left. A reset would fail a write.
	for sequence, left := 1, 0; left < 50; sequence++ {
		raw.Write(sendFrame(sequence))
		raw.Send(&pb.CommandPing{})
		if _, err := r.a.Broker.Lookup(t.Context(), orders); errors.Is(err, broker.ErrClosed) {
			left++
		}
		time.Sleep(time.Millisecond)
	}
	receipts, next := int64(1), ""
	got, err := raw.Read()
	for ; err == nil; got, err = raw.Read() {
		if got.SendReceipt != nil {
			equal(t, "the close before a receipt", next, "")
			receipts++
		}
		next += got.CloseProducer.GetAssignedBrokerServiceUrl()
	}
	raw.Close()
	equal(t, "the end", err, io.EOF)
	equal(t, "the next broker", next, r.b.ServiceURL)
	loaded, err := r.b.Broker.Topic(t.Context(), orders, false)
	r.ok(err)
	stats, err := loaded.Stats()
	r.ok(err)
	equal(t, "stored", stats.Segments[0].Entries, receipts)
}

func TestAttachAtAFormerOwnerIsRefusedInWordsThatKeepTheConnection(t *testing.T) {
	r := start(t, fronttest.Options{})
	raw := r.dial(r.b.ServiceURL)
	raw.Send(producerCommand())
	raw.Send(subscribeCommand())
	for range 2 {
		refusal := raw.Expect(pb.BaseCommand_ERROR).Error
		equal(t, "code", refusal.GetError(), pb.ServerError_ServiceNotReady)
		equal(t, refusal.GetMessage(), strings.Contains(refusal.GetMessage(), "is being unloaded"), true)
	}
	equal(t, "owner", lookup(raw, orders.String(), "").GetBrokerServiceUrl(), r.a.ServiceURL)
}

func TestGoClientsFirstAttachSurvivesAMoveAfterItsLookup(t *testing.T) {
	r := start(t, fronttest.Options{})
	c := r.client(r.a)
	moveAfterLookup := func(to *fronttest.Node) {
		move := sync.OnceFunc(func() { r.Move(orders, to) })
		r.a.OnLookup(func(*broker.Owner) { move() })
	}
	moveAfterLookup(r.b)
	consumer, err := c.Subscribe(client.ConsumerOptions{Topic: orders.String(), SubscriptionName: "s"})
	r.ok(err)
	moveAfterLookup(r.a)
	producer, err := c.CreateProducer(client.ProducerOptions{Topic: orders.String(), Name: "p"})
	r.ok(err)
	_, err = producer.Send(t.Context(), &client.ProducerMessage{Payload: []byte("first")})
	r.ok(err)
	equal(t, "message", r.receive(consumer), "first")

	// The owner's refusal reaches the client too.
	r.a.OnLookup(func(o *broker.Owner) { o.Address = r.b.Address })
	_, err = c.CreateProducer(client.ProducerOptions{Topic: orders.String(), Name: "p"})
	if err == nil || !strings.Contains(err.Error(), "ProducerBusy") {
		t.Fatalf("got %v for a name that is taken", err)
	}
}

func TestConsumerThatIsSentOnHasItsSubscriptionAlreadyAndIsNotSentOnAgain(t *testing.T) {
	r := start(t, fronttest.Options{})
	raw := harness.Dial(t, strings.TrimPrefix(r.b.ServiceURL, "pulsar://"))
	raw.Send(&pb.CommandConnect{ClientVersion: new("Pulsar-Go-v0.20.0")})
	raw.Expect(pb.BaseCommand_CONNECTED)
	subscribe(raw, subscribeCommand())
	raw.Send(&pb.CommandFlow{ConsumerId: new(id), MessagePermits: new(uint32(1))})
	equal(t, "next", raw.Expect(pb.BaseCommand_CLOSE_CONSUMER).CloseConsumer.GetAssignedBrokerServiceUrl(), r.a.ServiceURL)
	raw.Send(subscribeCommand())
	raw.Expect(pb.BaseCommand_ERROR)

	owner := r.dial(r.a.ServiceURL)
	produce(owner, producerCommand())
	owner.Write(sendFrame(0))
	owner.Expect(pb.BaseCommand_SEND_RECEIPT)
	subscribe(owner, subscribeCommand())
	owner.Send(&pb.CommandFlow{ConsumerId: new(id), MessagePermits: new(uint32(1))})
	owner.Expect(pb.BaseCommand_MESSAGE)
}

func TestProducerThatReconnectsTwiceHasItsReceiptsFirst(t *testing.T) {
	r := start(t, fronttest.Options{})
	raw, again := r.dial(r.a.ServiceURL), producerCommand()
	produce(raw, producerCommand())
	again.Epoch = new(uint64(1))
	// The Go client's request can overtake sends that it queued earlier.
	raw.Write(sendFrame(0))
	raw.Send(again)
	raw.Write(sendFrame(1))
	raw.Expect(pb.BaseCommand_SEND_RECEIPT)
	raw.Expect(pb.BaseCommand_SEND_RECEIPT)
	raw.Expect(pb.BaseCommand_PRODUCER_SUCCESS)
}

func TestConsumerThatReconnectsTwiceGetsAgainWhatItThrewAway(t *testing.T) {
	r := start(t, fronttest.Options{})
	sender, raw := r.dial(r.a.ServiceURL), r.dial(r.a.ServiceURL)
	subscribe(raw, subscribeCommand())
	produce(sender, producerCommand())
	sender.Write(sendFrame(0))
	for range 2 {
		raw.Send(&pb.CommandFlow{ConsumerId: new(id), MessagePermits: new(uint32(1))})
		equal(t, "entry", raw.Expect(pb.BaseCommand_MESSAGE).Message.MessageId.GetEntryId(), 0)
		subscribe(raw, subscribeCommand())
	}
}

func TestBrokersMakeUpDifferentProducerNames(t *testing.T) {
	r := start(t, fronttest.Options{})
	first := produce(r.dial(r.a.ServiceURL), producerCommand()).GetProducerName()
	r.Move(orders, r.b)
	if second := produce(r.dial(r.b.ServiceURL), producerCommand()).GetProducerName(); first == second {
		t.Fatalf("both are %q", first)
	}
}
