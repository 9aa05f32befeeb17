package e2e

import (
	"bytes"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/test/harness"
)

const maxMessageSize = 5 << 20

func TestMessageArrivesAsItWasSent(t *testing.T) {
	f := onSharedServer(t)
	c := f.subscribe(pulsar.ConsumerOptions{})
	sent := &pulsar.ProducerMessage{
		Payload: noise(1, 1000), Key: "ключ", OrderingKey: "order",
		Properties: map[string]string{"a": "1", "empty": ""}, EventTime: time.UnixMilli(1_700_000_000_000),
	}
	id := f.send(f.producer(pulsar.ProducerOptions{Name: "sender"}), sent)[0]

	got := f.receive(c, 1)[0]
	equal(t, "id", positionOf(got.ID()), positionOf(id))
	equal(t, "payload", got.Payload(), sent.Payload)
	equal(t, "key", got.Key(), sent.Key)
	equal(t, "ordering key", got.OrderingKey(), sent.OrderingKey)
	equal(t, "properties", got.Properties(), sent.Properties)
	equal(t, "event time", got.EventTime().UnixMilli(), sent.EventTime.UnixMilli())
	equal(t, "producer", got.ProducerName(), "sender")
}

func TestEmptyPayloadIsDeliveredByteForByte(t *testing.T) {
	f := onSharedServer(t)
	consumer, producer := f.rawConsumer(f.subscribeCommand(pulsarpb.CommandSubscribe_Exclusive)), f.rawProducer()
	body := harness.Body(metadataFor(0), nil)
	producer.Write(harness.Frame(sendCommand(0), body))
	consumer.Send(flow(1))
	equal(t, "body", consumer.Expect(pulsarpb.BaseCommand_MESSAGE).Body, body)
}

func TestEverySubscriptionGetsEveryMessage(t *testing.T) {
	f := onSharedServer(t)
	tailing := f.subscribe(pulsar.ConsumerOptions{SubscriptionName: "tailing"})
	f.publish(span(0, 3000)...)
	f.ack(tailing, f.expect(tailing, span(0, 3000)...)...)
	f.expect(f.subscribe(pulsar.ConsumerOptions{SubscriptionName: "late"}), span(0, 3000)...)
}

func TestNewSubscriptionStartsAtTheEndByDefault(t *testing.T) {
	f := onSharedServer(t)
	f.publish(0, 1)
	c, err := f.client.Subscribe(pulsar.ConsumerOptions{Topic: f.topic, SubscriptionName: subscription})
	f.ok(err)
	f.publish(2)
	f.expect(c, 2)
}

func TestPartitionedTopicKeepsEachKeyInOrder(t *testing.T) {
	f := onSharedServer(t)
	f.createTopic(4)
	c := f.subscribe(pulsar.ConsumerOptions{})
	var messages []*pulsar.ProducerMessage
	for n := range 400 {
		messages = append(messages, keyed(n, strconv.Itoa(n%20)))
	}
	ids := f.send(f.producer(pulsar.ProducerOptions{BatchingMaxMessages: 7}), messages...)

	byKey, topics := map[string][]int{}, map[string]bool{}
	for _, m := range f.expectOnly(c, span(0, 400)...) {
		equal(t, "topic", m.Topic(), f.topic+"-partition-"+strconv.Itoa(int(ids[numberOf(m)].PartitionIdx())))
		byKey[m.Key()] = append(byKey[m.Key()], numberOf(m))
		topics[m.Topic()] = true
	}
	equal(t, "partitions used", len(topics), 4)
	for key, numbers := range byKey {
		equal(t, "order of key "+key, numbers, sorted(numbers))
	}
}

func TestBatchIsOneEntry(t *testing.T) {
	f := onSharedServer(t)
	c := f.subscribe(pulsar.ConsumerOptions{})
	ids := f.publishBatches(10, span(0, 30)...)
	for n, m := range f.expect(c, span(0, 30)...) {
		equal(t, "entry", positionOf(m.ID()), positionOf(ids[n-n%10]))
		equal(t, "batch index", int(m.ID().BatchIdx()), n%10)
	}
	f.awaitBacklog(3)
}

func TestEveryCompression(t *testing.T) {
	t.Parallel()
	for name, compression := range map[string]pulsar.CompressionType{
		"lz4": pulsar.LZ4, "zlib": pulsar.ZLib, "zstd": pulsar.ZSTD, "snappy": pulsar.SNAPPY,
	} {
		t.Run(name, func(t *testing.T) {
			f := onSharedServer(t)
			c := f.subscribe(pulsar.ConsumerOptions{})
			for _, batch := range []uint{0, 5} {
				var sent []*pulsar.ProducerMessage
				for n := range 10 {
					sent = append(sent, &pulsar.ProducerMessage{Payload: bytes.Repeat(noise(n, 10), 500)})
				}
				f.send(f.producer(pulsar.ProducerOptions{CompressionType: compression, BatchingMaxMessages: batch}), sent...)
				for n, m := range f.receive(c, len(sent)) {
					equal(t, "payload", m.Payload(), sent[n].Payload)
				}
			}
		})
	}
}

func TestReceiptsComeInSendOrderWithRisingIDs(t *testing.T) {
	f := onSharedServer(t)
	r := f.rawProducer()
	const count = 1000
	var frames []byte
	for n := range count {
		send := sendCommand(10 * n)
		send.HighestSequenceId = new(uint64(10*n + 9))
		// Small entries follow large ones, and must not overtake them.
		size := 1
		if n%100 == 0 {
			size = 200_000
		}
		frames = append(frames, harness.Frame(send, harness.Body(metadataFor(10*n), noise(n, size)))...)
	}
	r.Write(frames)

	last := position{-1, -1}
	for n := range uint64(count) {
		receipt := r.Expect(pulsarpb.BaseCommand_SEND_RECEIPT).SendReceipt
		equal(t, "sequence ids", []uint64{receipt.GetSequenceId(), receipt.GetHighestSequenceId()}, []uint64{10 * n, 10*n + 9})
		at := wirePosition(receipt.MessageId)
		if !last.before(at) {
			t.Fatalf("id %v follows %v", at, last)
		}
		last = at
	}
}

func TestLargestMessage(t *testing.T) {
	f := onSharedServer(t)
	c := f.subscribe(pulsar.ConsumerOptions{})
	p := f.producer(pulsar.ProducerOptions{})
	payload := noise(1, maxMessageSize-200) // The client counts metadata too.
	f.send(p, &pulsar.ProducerMessage{Payload: payload}, numbered(1))
	if !bytes.Equal(f.receive(c, 1)[0].Payload(), payload) {
		t.Fatal("the payload changed")
	}
	f.expect(c, 1)
}

func TestChunkedMessagesReachOneConsumerWhole(t *testing.T) {
	t.Parallel()
	for name, kind := range map[string]pulsar.SubscriptionType{"failover": pulsar.Failover, "shared": pulsar.Shared} {
		t.Run(name, func(t *testing.T) {
			f := onSharedServer(t)
			a, b := f.subscribe(pulsar.ConsumerOptions{Type: kind}), f.subscribe(pulsar.ConsumerOptions{Type: kind})
			f.awaitPermits()
			// More chunks than one turn of a Shared subscription's round-robin.
			const count, size = 4, 50_000
			p := f.producer(pulsar.ProducerOptions{EnableChunking: true, ChunkMaxMessageSize: 1000})
			for n := range count {
				_, err := p.Send(t.Context(), &pulsar.ProducerMessage{Key: strconv.Itoa(n), Payload: noise(n, size)})
				f.ok(err)
			}
			toA, toB := f.receiveEither(a, b, count)
			var got []int
			for _, m := range slices.Concat(toA, toB) {
				n, err := strconv.Atoi(m.Key())
				f.ok(err)
				equal(t, "payload", m.Payload(), noise(n, size))
				got = append(got, n)
			}
			equal(t, "messages", sorted(got), span(0, count))
			f.ack(a, toA...)
			f.ack(b, toB...)
			f.awaitBacklog(0)
		})
	}
}

func TestChunkingCarriesMoreThanTheLargestMessage(t *testing.T) {
	f := onSharedServer(t)
	c := f.subscribe(pulsar.ConsumerOptions{})
	payload := noise(1, maxMessageSize+1<<20)
	_, err := f.producer(pulsar.ProducerOptions{EnableChunking: true}).Send(t.Context(), &pulsar.ProducerMessage{Payload: payload})
	f.ok(err)
	if !bytes.Equal(f.receive(c, 1)[0].Payload(), payload) {
		t.Fatal("the payload changed")
	}
}

func TestMessageWithoutChecksumGetsOne(t *testing.T) {
	f := onSharedServer(t)
	r := f.rawProducer()
	const magicAndChecksum = 6
	r.Write(harness.Frame(sendCommand(0), harness.Body(metadataFor(0), []byte("7"))[magicAndChecksum:]))
	r.Expect(pulsarpb.BaseCommand_SEND_RECEIPT)
	// The Go client discards a message that has none.
	f.expect(f.subscribe(pulsar.ConsumerOptions{}), 7)
}

func TestProducerNameIsTakenUntilItsOwnerCloses(t *testing.T) {
	f := onSharedServer(t)
	first := f.producer(pulsar.ProducerOptions{Name: "only"})
	_, err := f.server.Client(t).CreateProducer(pulsar.ProducerOptions{Topic: f.topic, Name: "only"})
	f.refused(err, "ProducerBusy")
	f.sendNumbers(first, 0)
	first.Close()
	f.sendNumbers(f.producer(pulsar.ProducerOptions{Name: "only"}), 1)
}

func TestProducerSuccessHasWhatJavaReads(t *testing.T) {
	f := onSharedServer(t)
	r := f.raw()
	// The second request repeats the first, as a client does after a timeout.
	for request := range uint64(2) {
		r.Send(&pulsarpb.CommandProducer{Topic: &f.topic, ProducerId: new(rawID), RequestId: &request})
		got := r.Expect(pulsarpb.BaseCommand_PRODUCER_SUCCESS).ProducerSuccess
		if got.GetRequestId() != request || got.GetProducerName() == "" || got.GetLastSequenceId() != -1 || got.SchemaVersion == nil {
			t.Fatalf("got %v", got)
		}
	}
	equal(t, "producers", len(f.stats().Publishers), 1)
}
