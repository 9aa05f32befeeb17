package e2e

import (
	"bytes"
	"encoding/binary"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"google.golang.org/protobuf/encoding/protowire"

	"geminga/internal/base/wire/pulsarwire"
	"geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/test/harness"
)

// bystander attaches a good client to the topic. The function that it returns
// checks that the client still works, and that nothing else was published.
func (f *fixture) bystander() (carriesOn func()) {
	f.Helper()
	c, p := f.subscribe(pulsar.ConsumerOptions{SubscriptionName: "bystander"}), f.producer(pulsar.ProducerOptions{})
	next := 1000
	return func() {
		f.Helper()
		next++
		f.sendNumbers(p, next)
		f.ack(c, f.expect(c, next)...)
	}
}

func frameSize(n uint32) []byte { return binary.BigEndian.AppendUint32(nil, n) }

func TestBadFrameClosesOnlyItsConnection(t *testing.T) {
	t.Parallel()
	stranger := sendCommand(0)
	stranger.ProducerId = new(uint64(99))
	for name, frame := range map[string][]byte{
		"noise":                   harness.Sized(harness.Sized(noise(1, 100))),
		"empty frame":             frameSize(0),
		"empty command":           harness.Sized(harness.Sized()),
		"command past the frame":  harness.Sized(frameSize(100), []byte{8, 18}),
		"one byte over the limit": frameSize(maxMessageSize + pulsarwire.FramePadding + 1),
		"4 GiB":                   frameSize(math.MaxUint32),
		"missing fields":          harness.Frame(&pulsarpb.CommandSubscribe{}, nil),
		"send without fields":     harness.Frame(&pulsarpb.CommandSend{}, harness.Body(metadataFor(0), nil)),
		"send without a body":     harness.Frame(sendCommand(0), nil),
		"unknown producer":        harness.Frame(stranger, harness.Body(metadataFor(0), nil)),
		"metadata past the frame": harness.Frame(sendCommand(0), frameSize(100)),
		"second handshake":        harness.Frame(&pulsarpb.CommandConnect{ClientVersion: new("again")}, nil),
	} {
		t.Run(name, func(t *testing.T) {
			f := onSharedServer(t)
			carriesOn := f.bystander()
			r := f.rawProducer()
			r.Write(frame)
			r.ExpectClosed()
			carriesOn()
		})
	}
}

func TestConnectionMustOpenWithAHandshake(t *testing.T) {
	f := onSharedServer(t)
	carriesOn := f.bystander()
	for _, opening := range [][]byte{
		[]byte("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"),
		slices.Concat([]byte{0x16, 0x03, 0x01, 0x02, 0x00}, noise(1, 512)), // TLS.
		harness.Frame(f.subscribeCommand(pulsarpb.CommandSubscribe_Exclusive), nil),
	} {
		r := harness.Dial(t, f.server.PulsarAddr())
		r.Write(opening)
		r.ExpectClosed()
		carriesOn()
	}
	equal(t, "subscriptions", f.subscriptions(), []string{"bystander"})
}

func TestTruncatedFrameIsNotStored(t *testing.T) {
	f := onSharedServer(t)
	carriesOn := f.bystander()
	frame := numberedFrame(0)
	for _, length := range []int{2, 6, len(frame) - 1} {
		r := f.rawProducer()
		r.Write(frame[:length])
		carriesOn()
		f.ok(r.Conn.CloseWrite())
		r.ExpectClosed()
		carriesOn()
	}
}

func TestFrameMayArriveByteByByte(t *testing.T) {
	f := onSharedServer(t)
	r := f.rawProducer()
	for _, b := range numberedFrame(7) {
		r.Write([]byte{b})
		time.Sleep(time.Millisecond) // Lets each byte be read by itself.
	}
	r.Expect(pulsarpb.BaseCommand_SEND_RECEIPT)
	f.expect(f.subscribe(pulsar.ConsumerOptions{}), 7)
}

func TestBadChecksumIsReportedAndEndsTheConnection(t *testing.T) {
	f := onSharedServer(t)
	c, r := f.subscribe(pulsar.ConsumerOptions{}), f.rawProducer()
	r.Write(numberedFrame(0))
	r.Expect(pulsarpb.BaseCommand_SEND_RECEIPT)

	corrupt := numberedFrame(1)
	corrupt[len(corrupt)-1] ^= 0x40
	// Storing the next message would put it ahead of the resent one.
	r.Write(append(corrupt, numberedFrame(2)...))
	got := r.Expect(pulsarpb.BaseCommand_SEND_ERROR).SendError
	equal(t, "error", got.GetError(), pulsarpb.ServerError_ChecksumError)
	equal(t, "sequence id", got.GetSequenceId(), 1)
	equal(t, "frames before the close", len(r.ExpectClosed()), 0)

	f.publish(3)
	f.expect(c, 0, 3)
}

func TestMetadataThatWouldBreakConsumersIsNotStored(t *testing.T) {
	f := onSharedServer(t)
	carriesOn := f.bystander()
	for name, spoil := range map[string]func(*pulsarpb.MessageMetadata){
		"no publish time":        func(m *pulsarpb.MessageMetadata) { m.PublishTime = nil },
		"empty batch":            func(m *pulsarpb.MessageMetadata) { m.NumMessagesInBatch = new(int32(0)) },
		"enormous batch":         func(m *pulsarpb.MessageMetadata) { m.NumMessagesInBatch = new(int32(math.MaxInt32)) },
		"property with no value": func(m *pulsarpb.MessageMetadata) { m.Properties = []*pulsarpb.KeyValue{{Key: new("k")}} },
	} {
		metadata := metadataFor(0)
		spoil(metadata)
		r := f.rawProducer()
		r.Write(harness.Frame(sendCommand(0), harness.Body(metadata, []byte("0"))))
		if got, err := r.Read(); err == nil && got.SendError == nil {
			t.Fatalf("%s: got %v", name, got.BaseCommand)
		}
		carriesOn()
	}
	equal(t, "entries", f.internalStats().NumberOfEntries, 4)
}

func TestCommandsForAnUnknownConsumerAreHarmless(t *testing.T) {
	f := onSharedServer(t)
	r := f.server.Raw(t)
	r.Send(flow(1))
	r.Send(&pulsarpb.CommandAck{ConsumerId: new(rawID), AckType: pulsarpb.CommandAck_Individual.Enum()})
	r.Send(&pulsarpb.CommandRedeliverUnacknowledgedMessages{ConsumerId: new(rawID)})
	r.Send(&pulsarpb.CommandCloseConsumer{ConsumerId: new(rawID), RequestId: new(uint64(1))})
	r.Expect(pulsarpb.BaseCommand_SUCCESS)
	r.Send(&pulsarpb.CommandSeek{ConsumerId: new(rawID), RequestId: new(uint64(2)), MessagePublishTime: new(uint64(0))})
	equal(t, "error", r.Expect(pulsarpb.BaseCommand_ERROR).Error.GetError(), pulsarpb.ServerError_MetadataError)
}

func TestConsumerThatNeverReadsIsSentABoundedAmount(t *testing.T) {
	f := onSharedServer(t)
	stuck := f.rawConsumer(f.subscribeCommand(pulsarpb.CommandSubscribe_Exclusive))
	f.ok(stuck.Conn.SetReadBuffer(64 << 10))
	stuck.Send(flow(math.MaxInt32))

	const megabytes = 64
	c, p := f.subscribe(pulsar.ConsumerOptions{SubscriptionName: "good"}), f.producer(pulsar.ProducerOptions{})
	payload := noise(1, 1<<20)
	for range megabytes {
		f.send(p, &pulsar.ProducerMessage{Payload: payload})
		f.receive(c, 1)
	}
	stats := f.stats().Subscriptions[subscription]
	equal(t, "backlog", stats.MsgBacklog, megabytes)
	if stats.MsgOutCounter > megabytes/2 {
		t.Fatalf("%d MiB are queued for a client that reads nothing", stats.MsgOutCounter)
	}
}

func TestClientThatNeverReadsRepliesIsStopped(t *testing.T) {
	f := onSharedServer(t)
	carriesOn := f.bystander()
	r := f.server.Raw(t)
	f.ok(r.Conn.SetReadBuffer(64 << 10))
	request := harness.Frame(&pulsarpb.CommandGetLastMessageId{ConsumerId: new(rawID), RequestId: new(uint64(1))}, nil)
	requests := bytes.Repeat(request, (256<<10)/len(request))
	// The write fails once the server stops reading, or closes the connection.
	for sent := 0; r.TryWrite(requests, time.Second) == nil; sent += len(requests) {
		if sent > 64<<20 {
			t.Fatalf("the server took %d bytes of requests whose replies nobody reads", sent)
		}
	}
	carriesOn()
}

func TestPaddingInASendIsNotKeptWithItsMessage(t *testing.T) {
	f := onOwnServer(t)
	r := f.rawProducer()
	const sends, padding = 64, 4 << 20
	for n := range sends {
		command := sendCommand(n)
		command.ProtoReflect().SetUnknown(protowire.AppendBytes(protowire.AppendTag(nil, 999, protowire.BytesType), make([]byte, padding)))
		r.Write(harness.Frame(command, harness.Body(metadataFor(n), []byte("0"))))
		r.Expect(pulsarpb.BaseCommand_SEND_RECEIPT)
	}
	_, rest, _ := strings.Cut(f.server.MustDo(t, http.MethodGet, "/metrics", ""), "\ngo_memstats_heap_inuse_bytes ")
	heap, err := strconv.ParseFloat(rest[:strings.IndexByte(rest, '\n')], 64)
	f.ok(err)
	if heap > sends*padding/2 {
		t.Fatalf("the heap holds %.0f bytes", heap)
	}
}

func TestStalledLargeFramesDoNotStarveProducers(t *testing.T) {
	f := onOwnServer(t, harness.Set("maxMessagePublishBufferSizeInMB", "16"))
	carriesOn := f.bystander()
	// Together these announce far more than the publish buffer holds.
	opening := sendFrame(0, make([]byte, 4<<20))[:1000]
	var stalled []*harness.Raw
	for range 10 {
		r := f.rawProducer()
		r.Write(opening)
		stalled = append(stalled, r)
	}
	carriesOn()
	f.send(f.producer(pulsar.ProducerOptions{}), &pulsar.ProducerMessage{Payload: noise(1, 1<<20)})
	for _, r := range stalled {
		r.Close()
	}
}
