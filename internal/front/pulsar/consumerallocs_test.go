package pulsar_test

import (
	"bufio"
	"encoding/binary"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/front/fronttest"
	"geminga/test/harness"
)

// The count is the whole process's, so this test does not run in parallel, and one good round is enough.
func TestFlowMessageAndAckAllocateNothingForEachMessage(t *testing.T) {
	const rounds, messages = 40, 500
	// They are for the commands and the write of the cursor. The race detector
	// has pools drop a quarter of what they are given.
	most := uint64(55)
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		most = messages / 2
	}
	cluster := fronttest.Start(t, fronttest.Options{Brokers: 1})
	r := &rig{T: t, Cluster: cluster, a: cluster.Nodes[0]}
	producer := r.dial(r.a.ServiceURL)
	produce(producer, producerCommand())
	for _, kind := range []pb.CommandSubscribe_SubType{pb.CommandSubscribe_Exclusive, pb.CommandSubscribe_Shared, pb.CommandSubscribe_Key_Shared} {
		consumer, cmd := r.dial(r.a.ServiceURL), subscribeCommand()
		cmd.Subscription, cmd.SubType = new(kind.String()), kind.Enum()
		subscribe(consumer, cmd)
		in := bufio.NewReader(consumer.Conn)
		skip := func(frames int) {
			for range frames {
				size, err := in.Peek(4)
				if err == nil {
					_, err = in.Discard(4 + int(binary.BigEndian.Uint32(size)))
				}
				if err != nil {
					t.Fatal(err)
				}
			}
		}
		var counts []uint64
		for len(counts) == 0 || len(counts) < rounds && slices.Min(counts) > most {
			var sends []byte
			for i := range messages {
				sends = append(sends, sendFrame(i)...)
			}
			producer.Write(sends)
			ack := &pb.CommandAck{ConsumerId: new(id), RequestId: new(id), AckType: pb.CommandAck_Individual.Enum()}
			for range messages {
				ack.MessageId = append(ack.MessageId, producer.Expect(pb.BaseCommand_SEND_RECEIPT).SendReceipt.MessageId)
			}
			rand.Shuffle(messages, func(i, j int) { ack.MessageId[i], ack.MessageId[j] = ack.MessageId[j], ack.MessageId[i] })
			flowFrame, ackFrame := harness.Frame(&pb.CommandFlow{ConsumerId: new(id), MessagePermits: new(uint32(messages))}, nil), harness.Frame(ack, nil)
			r.ok(consumer.Conn.SetReadDeadline(time.Now().Add(harness.Patience)))

			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			consumer.Write(flowFrame)
			skip(messages)
			consumer.Write(ackFrame)
			skip(1)
			runtime.ReadMemStats(&after)
			counts = append(counts, after.Mallocs-before.Mallocs)
		}
		t.Logf("%s: %v", kind, counts)
		if slices.Min(counts) > most {
			t.Errorf("%s: %d messages took %v allocations, want at most %d", kind, messages, counts, most)
		}
	}
}
