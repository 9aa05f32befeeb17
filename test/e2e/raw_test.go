package e2e

import (
	"strconv"
	"time"

	"geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/test/harness"
)

// A raw connection has at most one producer and one consumer, both with id 1.
const rawID uint64 = 1

// raw connects and looks the topic up, as a client must before it attaches.
func (f *fixture) raw() *harness.Raw {
	f.Helper()
	r := f.server.Raw(f)
	r.Send(&pulsarpb.CommandLookupTopic{Topic: &f.topic, RequestId: new(uint64(0))})
	got := r.Expect(pulsarpb.BaseCommand_LOOKUP_RESPONSE).LookupTopicResponse
	equal(f, "lookup", got.GetResponse(), pulsarpb.CommandLookupTopicResponse_Connect)
	return r
}

func (f *fixture) rawProducer() *harness.Raw {
	f.Helper()
	r := f.raw()
	r.Send(&pulsarpb.CommandProducer{Topic: &f.topic, ProducerId: new(rawID), RequestId: new(uint64(1))})
	r.Expect(pulsarpb.BaseCommand_PRODUCER_SUCCESS)
	return r
}

func sendCommand(sequence int) *pulsarpb.CommandSend {
	return &pulsarpb.CommandSend{ProducerId: new(rawID), SequenceId: new(uint64(sequence))}
}

func metadataFor(sequence int) *pulsarpb.MessageMetadata {
	return &pulsarpb.MessageMetadata{
		ProducerName: new("raw"), SequenceId: new(uint64(sequence)), PublishTime: new(uint64(time.Now().UnixMilli())),
	}
}

func sendFrame(sequence int, payload []byte) []byte {
	return harness.Frame(sendCommand(sequence), harness.Body(metadataFor(sequence), payload))
}

func numberedFrame(n int) []byte { return sendFrame(n, []byte(strconv.Itoa(n))) }

func (f *fixture) subscribeCommand(kind pulsarpb.CommandSubscribe_SubType) *pulsarpb.CommandSubscribe {
	return &pulsarpb.CommandSubscribe{
		Topic: &f.topic, Subscription: new(subscription), SubType: &kind,
		ConsumerId: new(rawID), RequestId: new(uint64(1)),
		InitialPosition: pulsarpb.CommandSubscribe_Earliest.Enum(),
	}
}

// rawConsumer subscribes, and grants no permits.
func (f *fixture) rawConsumer(subscribe *pulsarpb.CommandSubscribe) *harness.Raw {
	f.Helper()
	r := f.raw()
	r.Send(subscribe)
	r.Expect(pulsarpb.BaseCommand_SUCCESS)
	return r
}

func flow(permits uint32) *pulsarpb.CommandFlow {
	return &pulsarpb.CommandFlow{ConsumerId: new(rawID), MessagePermits: &permits}
}

func (p position) wire() *pulsarpb.MessageIdData {
	return &pulsarpb.MessageIdData{LedgerId: new(uint64(p.ledger)), EntryId: new(uint64(p.entry))}
}

func wirePosition(id *pulsarpb.MessageIdData) position {
	return position{int64(id.GetLedgerId()), int64(id.GetEntryId())}
}

// rawAck acknowledges one id and waits for a successful receipt.
func (f *fixture) rawAck(r *harness.Raw, kind pulsarpb.CommandAck_AckType, id *pulsarpb.MessageIdData) {
	f.Helper()
	r.Send(&pulsarpb.CommandAck{
		ConsumerId: new(rawID), AckType: &kind, MessageId: []*pulsarpb.MessageIdData{id}, RequestId: new(uint64(77)),
	})
	if got := r.Expect(pulsarpb.BaseCommand_ACK_RESPONSE).AckResponse; got.Error != nil || got.GetRequestId() != 77 {
		f.Fatalf("got the receipt %v", got)
	}
}

// expectEntry reads a MESSAGE that must carry the entry at want.
func (f *fixture) expectEntry(r *harness.Raw, want position) *pulsarpb.CommandMessage {
	f.Helper()
	m := r.Expect(pulsarpb.BaseCommand_MESSAGE).Message
	equal(f, "entry", wirePosition(m.MessageId), want)
	return m
}
