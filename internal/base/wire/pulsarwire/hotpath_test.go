package pulsarwire

import (
	"errors"
	"slices"
	"testing"
)

// hotPaths returns the work that is done for every message.
func hotPaths() map[string]func() error {
	var (
		send      Send
		metadata  Metadata
		flow      Flow
		ack       Ack
		redeliver Redeliver

		pair           = slices.Concat(number(1, 7), number(2, 1000))
		entry          = entryWith(number(11, 10), nested(6, []byte("key")), nested(4, nested(1), nested(2)))
		sendFrame      = append(sized(number(1, 6), nested(6, pair)), withChecksum(entry)...)
		ackInner       = ackOf(10)
		redeliverInner = slices.Concat(number(1, 7), nested(2, pair))
		message        = Message{ConsumerID: 7, Ledger: 300, Entry: 20_000, Partition: -1, AckSet: make([]uint64, 100)}
		buf            = make([]byte, 0, 1024)
	)
	return map[string]func() error{
		"send": func() error {
			command, body, splitErr := SplitFrame(sendFrame)
			_, inner, peekErr := PeekCommand(command)
			checked, _, openErr := OpenBody(body)
			return errors.Join(splitErr, peekErr, openErr, send.Decode(inner), metadata.Scan(checked))
		},
		"flow":         func() error { return flow.Decode(pair) },
		"ack of ten":   func() error { return ack.Decode(ackInner) },
		"redeliver":    func() error { return redeliver.Decode(redeliverInner) },
		"receipt":      func() error { buf = AppendSendReceipt(buf[:0], 7, 1000, 1009, 300, 20_000); return nil },
		"message":      func() error { buf = AppendMessageHeader(buf[:0], &message, 1024); return nil },
		"ack response": func() error { buf = AppendAckResponse(buf[:0], 7, 1000); return nil },
	}
}

func TestHotPathsDoNotAllocate(t *testing.T) {
	for name, run := range hotPaths() {
		var err error
		if n := testing.AllocsPerRun(100, func() { err = run() }); n != 0 || err != nil {
			t.Errorf("%s: %v allocations, error %v", name, n, err)
		}
	}
}

func BenchmarkHotPaths(b *testing.B) {
	for name, run := range hotPaths() {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if err := run(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
