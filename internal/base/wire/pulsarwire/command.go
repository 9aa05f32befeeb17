package pulsarwire

import (
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"geminga/internal/base/wire/pulsarwire/pulsarpb"
)

// Limits on what DecodeCommand accepts. Two bytes on the wire can become a
// hundred in memory, so a limit on the frame's size is not enough.
const (
	// MaxCommandValues caps the fields and list elements at all levels.
	MaxCommandValues = 1 << 15

	// MaxCommandDepth caps the nesting of messages.
	MaxCommandDepth = 8
)

const typeField = 1 // Of BaseCommand.

// PeekCommand returns a command's type and the encoded sub-message of that
// type, which aliases command and is nil if absent. The type may be one that
// pulsarpb does not know. It does not allocate.
func PeekCommand(command []byte) (typ pulsarpb.BaseCommand_Type, inner []byte, err error) {
	f := fields{rest: command}
	for f.next() {
		if f.num == typeField {
			typ = pulsarpb.BaseCommand_Type(f.varint())
		}
	}
	if err := f.finish("command", typeField); err != nil {
		return 0, nil, err
	}
	for f = (fields{rest: command}); f.next(); {
		if f.num != protowire.Number(typ) {
			continue
		}
		if inner != nil {
			// Protobuf would merge the two, which one slice cannot express.
			f.fail("occurs twice")
		}
		inner = f.bytes()
	}
	if err := f.finish("command"); err != nil {
		return 0, nil, err
	}
	return typ, inner, nil
}

// DecodeCommand decodes any command with the generated code. If its type is
// known, and is not PING or PONG, the sub-message of that type is not nil.
//
// The result aliases nothing. It holds a copy of the command's bytes, and at
// most MaxCommandValues values of a few hundred bytes at worst.
func DecodeCommand(command []byte) (*pulsarpb.BaseCommand, error) {
	cmd := new(pulsarpb.BaseCommand)
	msg := cmd.ProtoReflect()
	budget := MaxCommandValues
	if err := countValues(command, msg.Descriptor(), 1, &budget); err != nil {
		return nil, err
	}
	if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(command, cmd); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	typ := cmd.GetType()
	if typ == pulsarpb.BaseCommand_PING || typ == pulsarpb.BaseCommand_PONG {
		return cmd, nil
	}
	if content := msg.Descriptor().Fields().ByNumber(protowire.Number(typ)); content != nil && !msg.Has(content) {
		return nil, fmt.Errorf("%w: %v has no content", ErrMalformed, typ)
	}
	return cmd, nil
}

// countValues takes one from budget for each value that decoding b would make.
func countValues(b []byte, desc protoreflect.MessageDescriptor, depth int, budget *int) error {
	if depth > MaxCommandDepth {
		return fmt.Errorf("%w: the command is nested more than %d deep", ErrMalformed, MaxCommandDepth)
	}
	f := fields{rest: b}
	for f.next() {
		*budget--
		switch field := desc.Fields().ByNumber(f.num); {
		case field == nil:
		case field.Message() != nil:
			if err := countValues(f.bytes(), field.Message(), depth+1, budget); err != nil {
				return err
			}
		case field.IsList() && field.Kind() != protoreflect.StringKind && f.typ == protowire.BytesType:
			f.eachVarint(func(uint64) { *budget-- })
		}
		if *budget < 0 {
			return fmt.Errorf("%w: the command holds more than %d values", ErrMalformed, MaxCommandValues)
		}
	}
	return f.finish(string(desc.Name()))
}
