//go:build !race

// The race detector has pools drop some of what they are given.

package pulsar

import (
	"io"
	"testing"

	"geminga/internal/base/entry"
	"geminga/internal/base/wire/pulsarwire"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/test/harness"
)

// The test stands in for the topic.
func TestSendsAndTheirReceiptsAllocateOnlyTheEntries(t *testing.T) {
	metadata := &pb.MessageMetadata{ProducerName: new("p"), SequenceId: new(uint64(1)), PublishTime: new(uint64(1))}
	frame := harness.Frame(&pb.CommandSend{ProducerId: new(uint64(1)), SequenceId: metadata.SequenceId}, harness.Body(metadata, []byte("x")))
	for _, length := range []int{1, 20} {
		c, client := bareConn(t, bareServer())
		p := &producer{conn: c, id: 1}
		c.producers[p.id] = p
		var sends, receipts []byte
		for range length {
			sends, receipts = append(sends, frame...), pulsarwire.AppendSendReceipt(receipts, p.id, 1, noHighest, 0, 0)
		}
		ids := make([]entry.ID, length)
		allocs := testing.AllocsPerRun(200, func() {
			_, err := client.Write(sends)
			succeeds(t, err)
			for len(c.run.sends) < length {
				if frame, ok, _ := c.in.next(); ok {
					succeeds(t, c.handle(frame))
				} else {
					succeeds(t, c.in.fill())
				}
			}
			size, _ := measure(c.run.sends)
			newPublication(p, c.run.sends, 1, c.run.memory(size), p.server.limits.Storing, 0).Done(ids, nil)
			c.run.sends = c.run.sends[:0]
			_, err = io.ReadFull(client, receipts)
			succeeds(t, err)
		})
		// The other starts the courier, and is shared by all that it writes for.
		if allocs > 2 {
			t.Errorf("a run of %d sends took %v allocations, want at most 2", length, allocs)
		}
	}
}
