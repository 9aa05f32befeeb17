package pulsarwire

import (
	"bytes"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"geminga/internal/base/wire/pulsarwire/pulsarpb"
)

func TestPeekCommandInAnyOrder(t *testing.T) {
	content := slices.Concat(number(1, 7), number(2, 100))
	typ, flow, other := number(1, 11), nested(11, content), nested(18)
	for _, order := range [][][]byte{{typ, flow}, {flow, typ}, {other, flow, typ}, {typ, flow, other}} {
		got, inner, err := PeekCommand(slices.Concat(order...))
		if err != nil || got != pulsarpb.BaseCommand_FLOW || !bytes.Equal(inner, content) {
			t.Errorf("%x: got %v, %x, %v", order, got, inner, err)
		}
	}
}

func TestPeekCommandRefusesMalformedInput(t *testing.T) {
	for name, b := range map[string][]byte{
		"no type":            nested(11),
		"content twice":      slices.Concat(number(1, 11), nested(11), nested(11)),
		"number for content": slices.Concat(number(1, 11), number(11, 1)),
		"trailing garbage":   slices.Concat(number(1, 11), nested(11), []byte{0xff}),
	} {
		t.Run(name, func(t *testing.T) {
			_, _, err := PeekCommand(b)
			wantMalformed(t, err)
		})
	}
}

func TestDecodeCommandLeavesUnknownTypesToTheCaller(t *testing.T) {
	cmd, err := DecodeCommand(slices.Concat(number(1, 70), nested(70, number(1, 1))))
	if err != nil || cmd.GetType() != 70 {
		t.Fatalf("got %v, %v", cmd, err)
	}
}

func TestDecodeCommandRefusesCheaply(t *testing.T) {
	id := slices.Concat(number(1, 1), number(2, 1))
	deep := id
	for range MaxCommandDepth {
		deep = slices.Concat(id, nested(7, deep))
	}
	seek := func(id ...[]byte) []byte {
		return slices.Concat(number(1, 28), nested(28, number(1, 1), number(2, 1), nested(3, id...)))
	}
	if _, err := DecodeCommand(seek(id)); err != nil {
		t.Fatal(err)
	}
	for name, b := range map[string][]byte{
		"no content":       number(1, 28),
		"no request id":    slices.Concat(number(1, 28), nested(28, number(1, 1))),
		"deep nesting":     seek(deep),
		"long packed list": seek(id, nested(5, make([]byte, 1<<20))),
		"many properties":  slices.Concat(number(1, 23), nested(23, bytes.Repeat(nested(8), 1<<19))),
	} {
		t.Run(name, func(t *testing.T) {
			var err error
			if n := allocatedBy(func() { _, err = DecodeCommand(b) }); n > 1<<20 {
				t.Errorf("allocated %d bytes", n)
			}
			wantMalformed(t, err)
		})
	}
}

func FuzzCommand(f *testing.F) {
	f.Add(AppendSendReceipt(nil, 1, 2, 3, 4, 5)[sizeLen:])
	f.Add(sized(number(1, 10), nested(10, ackOf(2, number(5, 1)))))
	f.Add(sized(nested(18), number(1, 18)))
	f.Fuzz(func(t *testing.T, frame []byte) {
		command, _, err := SplitFrame(frame)
		if err != nil {
			wantMalformed(t, err)
			return
		}
		typ, inner, peekErr := PeekCommand(command)
		cmd, err := DecodeCommand(command)
		if err != nil || peekErr != nil {
			return
		}
		if typ != cmd.GetType() {
			t.Fatalf("peeked %v, decoded %v", typ, cmd.GetType())
		}
		if typ == pulsarpb.BaseCommand_ACK {
			ack := new(pulsarpb.CommandAck)
			if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(inner, ack); err != nil || !proto.Equal(ack, cmd.Ack) {
				t.Fatalf("peeked %v, %v; decoded %v", ack, err, cmd.Ack)
			}
		}
	})
}
