package harness

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"geminga/internal/base/wire/pulsarwire"
	"geminga/internal/base/wire/pulsarwire/pulsarpb"
)

// Frame encodes a whole frame around the content of a command, such as a
// *pulsarpb.CommandFlow, and a body that may be nil.
func Frame(content proto.Message, body []byte) []byte {
	cmd := new(pulsarpb.BaseCommand)
	fields := cmd.ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		if field := fields.Get(i); field.Message() == content.ProtoReflect().Descriptor() {
			cmd.Type = pulsarpb.BaseCommand_Type(field.Number()).Enum()
			cmd.ProtoReflect().Set(field, protoreflect.ValueOfMessage(content.ProtoReflect()))
			return Sized(Sized(marshal(cmd)), body)
		}
	}
	panic(fmt.Sprintf("%T is not the content of a command", content))
}

// Body encodes the body of a SEND, with its checksum.
func Body(metadata *pulsarpb.MessageMetadata, payload []byte) []byte {
	checked := append(Sized(marshal(metadata)), payload...)
	body := binary.BigEndian.AppendUint16(nil, pulsarwire.ChecksumMagic)
	body = binary.BigEndian.AppendUint32(body, crc32.Checksum(checked, crc32.MakeTable(crc32.Castagnoli)))
	return append(body, checked...)
}

// Sized joins parts behind their total size.
func Sized(parts ...[]byte) []byte {
	joined := slices.Concat(parts...)
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(joined))), joined...)
}

// marshal allows missing fields, so that tests can send what clients would not.
func marshal(m proto.Message) []byte {
	b, err := proto.MarshalOptions{AllowPartial: true}.Marshal(m)
	if err != nil {
		panic(err)
	}
	return b
}
