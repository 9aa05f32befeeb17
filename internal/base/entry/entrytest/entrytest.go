// Package entrytest builds entries for tests, as a Pulsar connection would.
package entrytest

import (
	"encoding/binary"
	"fmt"

	"google.golang.org/protobuf/proto"

	"geminga/internal/base/entry"
	"geminga/internal/base/wire/pulsarwire"
	"geminga/internal/base/wire/pulsarwire/pulsarpb"
)

// New returns an entry with the payload and metadata. Required fields that the
// metadata lacks are filled in, and it may be nil.
func New(payload string, metadata *pulsarpb.MessageMetadata) entry.Entry {
	full := &pulsarpb.MessageMetadata{ProducerName: new("p"), SequenceId: new(uint64(0)), PublishTime: new(uint64(1))}
	proto.Merge(full, metadata)
	encoded, err := proto.Marshal(full)
	check(err)
	body := append(binary.BigEndian.AppendUint32(nil, uint32(len(encoded))), encoded...)
	checked, crc, err := pulsarwire.OpenBody(append(body, payload...))
	check(err)
	var scanned pulsarwire.Metadata
	check(scanned.Scan(checked))
	return entry.FromPulsar(make([]byte, entry.PulsarSize(checked)), checked, crc, &scanned)
}

// Payload returns the payload of an entry. It panics if the checksum is wrong.
func Payload(e entry.Entry) string {
	checked, _, err := pulsarwire.OpenBody(e.Body())
	check(err)
	return string(checked[4+binary.BigEndian.Uint32(checked):])
}

func check(err error) {
	if err != nil {
		panic(fmt.Sprintf("entrytest: %v", err))
	}
}
