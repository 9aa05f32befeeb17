package entry_test

import (
	"encoding/hex"
	"errors"
	"testing"

	"geminga/internal/base/entry"
	"geminga/internal/base/entry/entrytest"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
)

func TestHeaderKeepsItsStoredForm(t *testing.T) {
	e := entrytest.New("x", &pb.MessageMetadata{NumMessagesInBatch: new(int32(3)), DeliverAtTime: new(int64(9))})
	e.Stamp(0x10, 0x20, 0x30)
	const want = "0101" + "0030" + "00000003" + "0000000000000010" + "0000000000000020" + "0000000000000030" + "0e01"
	if got := hex.EncodeToString(e[:entry.HeaderSize+2]); got != want {
		t.Fatalf("got  %s\nwant %s", got, want)
	}
	if e.Messages() != 3 || e.Index() != 0x10 || e.BrokerTime() != 0x20 || e.ProducerTime() != 0x30 || e.DeliverAt() != 9 {
		t.Fatalf("the header reads back wrong")
	}
}

func TestUnknownFormsAreRefused(t *testing.T) {
	for what, spoil := range map[string]func(entry.Entry) []byte{
		"version": func(e entry.Entry) []byte { e[0] = 2; return e },
		"format":  func(e entry.Entry) []byte { e[1] = 9; return e },
		"length":  func(e entry.Entry) []byte { return e[:entry.HeaderSize-1] },
	} {
		if _, err := entry.Parse(spoil(entrytest.New("x", nil))); !errors.Is(err, entry.ErrUnreadable) {
			t.Errorf("a wrong %s gave %v", what, err)
		}
	}
}

func TestKeyIsChosenAsPulsarChoosesIt(t *testing.T) {
	for want, metadata := range map[string]*pb.MessageMetadata{
		"order": {OrderingKey: []byte("order"), PartitionKey: new("key")},
		"key":   {PartitionKey: new("key")},
		"":      {PartitionKey: new("")},
		"hello": {PartitionKey: new("aGVsbG8="), PartitionKeyB64Encoded: new(true)},
		"!!":    {PartitionKey: new("!!"), PartitionKeyB64Encoded: new(true)},
		"p-7":   {SequenceId: new(uint64(7))},
	} {
		if got := string(entrytest.New("x", metadata).AppendKey(nil)); got != want {
			t.Errorf("got key %q, want %q", got, want)
		}
	}
}
