package e2e

import (
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/test/harness"
)

func (f *fixture) reader(start pulsar.MessageID, inclusive bool) pulsar.Reader {
	f.Helper()
	r, err := f.client.CreateReader(pulsar.ReaderOptions{Topic: f.topic, StartMessageID: start, StartMessageIDInclusive: inclusive})
	f.ok(err)
	return r
}

// read expects the given numbers in order, and then the end of the topic.
func (f *fixture) read(r pulsar.Reader, numbers ...int) {
	f.Helper()
	for _, n := range numbers {
		equal(f, "HasNext", r.HasNext(), true)
		equal(f, "message", numberOf(f.take(r.Next, 1)[0]), n)
	}
	equal(f, "HasNext at the end", r.HasNext(), false)
}

func TestReaderStartsWhereItIsTold(t *testing.T) {
	t.Parallel()
	for name, batch := range map[string]uint{"single": 0, "batched": 4} {
		t.Run(name, func(t *testing.T) {
			f := onSharedServer(t)
			ids := f.publishBatches(batch, span(0, 12)...)
			f.read(f.reader(pulsar.EarliestMessageID(), false), span(0, 12)...)
			f.read(f.reader(ids[5], false), span(6, 12)...)
			f.read(f.reader(ids[5], true), span(5, 12)...)
			f.read(f.reader(ids[11], false))

			latest := f.reader(pulsar.LatestMessageID(), false)
			f.publish(12)
			equal(t, "from the latest", numbersOf(f.take(latest.Next, 1)), []int{12})
		})
	}
}

func TestReaderCanStartAtTheLastMessage(t *testing.T) {
	f := onSharedServer(t)
	f.publish(0, 1, 2)
	f.read(f.reader(pulsar.LatestMessageID(), true), 2)
}

func TestReaderOfAnEmptyTopicWaits(t *testing.T) {
	f := onSharedServer(t)
	r := f.reader(pulsar.EarliestMessageID(), false)
	f.read(r)
	f.publish(0)
	f.read(r, 0)
}

func TestReaderLeavesNoSubscription(t *testing.T) {
	f := onSharedServer(t)
	f.reader(pulsar.EarliestMessageID(), false).Close()
	harness.Eventually(t, func() error { return differs("subscriptions", len(f.stats().Subscriptions), 0) })
}

func TestReaderMayNotTakeADurableSubscriptionsName(t *testing.T) {
	f := onSharedServer(t)
	f.createSubscription(subscription)
	_, err := f.trySubscribe(pulsar.ConsumerOptions{SubscriptionMode: pulsar.NonDurable})
	f.refused(err, "NotAllowedError")
}

func TestLastMessageID(t *testing.T) {
	f := onSharedServer(t)
	f.createSubscription(subscription)
	expectLast := func(want position, batchIndex int32) {
		t.Helper()
		r := f.rawConsumer(f.subscribeCommand(pulsarpb.CommandSubscribe_Shared))
		defer r.Close()
		r.Send(&pulsarpb.CommandGetLastMessageId{ConsumerId: new(rawID), RequestId: new(uint64(2))})
		got := r.Expect(pulsarpb.BaseCommand_GET_LAST_MESSAGE_ID_RESPONSE).GetLastMessageIdResponse
		equal(t, "position", wirePosition(got.LastMessageId), want)
		equal(t, "batch index", got.LastMessageId.GetBatchIndex(), batchIndex)
		equal(t, "has the mark-delete position", got.ConsumerMarkDeletePosition != nil, true)
	}
	expectLast(position{-1, -1}, -1)
	expectLast(positionOf(f.publish(0)[0]), -1)
	batch := positionOf(f.publishBatches(3, 1, 2, 3)[0])
	expectLast(batch, 2)

	// The entry is then in a closed ledger, followed by an empty one.
	f.unload()
	f.producer(pulsar.ProducerOptions{})
	expectLast(batch, 2)
}

func TestSeekByIDForgetsLaterAcks(t *testing.T) {
	f := onSharedServer(t)
	c := f.subscribe(pulsar.ConsumerOptions{StartMessageIDInclusive: true})
	ids := f.publish(span(0, 10)...)
	f.ack(c, f.expect(c, span(0, 10)...)...)

	f.ok(c.Seek(ids[6]))
	f.expect(c, span(6, 10)...)
	c.Close()
	f.expectRemaining(pulsar.ConsumerOptions{}, span(6, 10)...)
}

func TestSeekClosesEveryConsumerBeforeItSucceeds(t *testing.T) {
	f := onSharedServer(t)
	ids := f.publish(span(0, 5)...)
	subscribe := f.subscribeCommand(pulsarpb.CommandSubscribe_Shared)
	seeker, other := f.rawConsumer(subscribe), f.rawConsumer(subscribe)
	seeker.Send(&pulsarpb.CommandSeek{ConsumerId: new(rawID), RequestId: new(uint64(2)), MessageId: positionOf(ids[3]).wire()})
	seeker.Expect(pulsarpb.BaseCommand_CLOSE_CONSUMER)
	seeker.Expect(pulsarpb.BaseCommand_SUCCESS)
	other.Expect(pulsarpb.BaseCommand_CLOSE_CONSUMER)
	f.expectOnly(f.subscribe(pulsar.ConsumerOptions{Type: pulsar.Shared}), 3, 4)
}

// publishAt publishes message n with the time n minutes after the one returned.
func (f *fixture) publishAt(count int) time.Time {
	f.Helper()
	start, r := time.Now().Add(-time.Hour), f.rawProducer()
	for n := range count {
		metadata := metadataFor(n)
		metadata.PublishTime = new(uint64(start.Add(time.Duration(n) * time.Minute).UnixMilli()))
		r.Write(harness.Frame(sendCommand(n), harness.Body(metadata, numbered(n).Payload)))
		r.Expect(pulsarpb.BaseCommand_SEND_RECEIPT)
	}
	return start
}

func TestSeekByTime(t *testing.T) {
	f := onSharedServer(t)
	c := f.subscribe(pulsar.ConsumerOptions{})
	start := f.publishAt(10)
	f.expect(c, span(0, 10)...)
	for _, seek := range []struct {
		after time.Duration
		first int
	}{{7 * time.Minute, 7}, {150 * time.Second, 3}, {-time.Hour, 0}} {
		f.ok(c.SeekByTime(start.Add(seek.after)))
		f.expect(c, span(seek.first, 10)...)
	}
	f.ok(c.SeekByTime(start.Add(30 * time.Minute)))
	f.publish(10)
	f.expect(c, 10)
}

func TestReaderSeeks(t *testing.T) {
	f := onSharedServer(t)
	start := f.publishAt(10)
	r := f.reader(pulsar.EarliestMessageID(), true)
	all := f.take(r.Next, 10)
	f.ok(r.Seek(all[8].ID()))
	equal(t, "after a seek by id", numbersOf(f.take(r.Next, 2)), span(8, 10))

	// The Go client drops whatever lies before the last id that it sought or read.
	r = f.reader(pulsar.EarliestMessageID(), true)
	f.ok(r.SeekByTime(start.Add(4 * time.Minute)))
	f.read(r, span(4, 10)...)
}
