package pulsar_test

import (
	"testing"

	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/front/fronttest"
)

// A closed producer keeps nothing but its id, which must be enough for a late send and for a reuse.
func TestASendAfterACloseIsDiscarded(t *testing.T) {
	r := start(t, fronttest.Options{})
	raw := r.dial(r.a.ServiceURL)
	produce(raw, producerCommand())
	raw.Write(sendFrame(0))
	r.expectOnlyReceipts(raw, 0)
	raw.Write(sendFrame(1))
	r.expectOnlyReceipts(raw)

	produce(raw, producerCommand())
	raw.Write(sendFrame(2))
	equal(t, "the next entry", raw.Expect(pb.BaseCommand_SEND_RECEIPT).SendReceipt.GetMessageId().GetEntryId(), 1)
}
