package pulsarwire

import (
	"encoding/binary"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"pgregory.net/rapid"
)

// drawEncoded returns a valid encoding of a random message of m's type, in
// forms that the generated code reads but never writes: fields shuffled, lists
// packed, and unknown fields mixed in.
func drawEncoded(t *rapid.T, m proto.Message) []byte {
	return drawMessage(t, m.ProtoReflect().Descriptor(), 0)
}

func drawMessage(t *rapid.T, desc protoreflect.MessageDescriptor, depth int) []byte {
	var parts [][]byte
	for i := range desc.Fields().Len() {
		field := desc.Fields().Get(i)
		count := 1
		switch {
		case field.Message() != nil && depth > 2:
			count = 0
		case field.IsList():
			count = rapid.IntRange(0, 3).Draw(t, "elements")
		case field.Cardinality() == protoreflect.Optional:
			count = rapid.IntRange(0, 1).Draw(t, "present")
		}
		for range count {
			parts = append(parts, drawField(t, field, depth))
		}
	}
	if rapid.Bool().Draw(t, "unknown fields") {
		parts = append(parts, number(900, 1), nested(901, []byte("new")),
			protowire.AppendFixed32(protowire.AppendTag(nil, 902, protowire.Fixed32Type), 1),
			protowire.AppendFixed64(protowire.AppendTag(nil, 903, protowire.Fixed64Type), 1))
	}
	return slices.Concat(rapid.Permutation(parts).Draw(t, "order")...)
}

func drawField(t *rapid.T, field protoreflect.FieldDescriptor, depth int) []byte {
	num, label := field.Number(), string(field.Name())
	switch field.Kind() {
	case protoreflect.MessageKind:
		return nested(num, drawMessage(t, field.Message(), depth+1))
	case protoreflect.StringKind, protoreflect.BytesKind:
		return nested(num, rapid.SliceOfN(rapid.Byte(), 0, 200).Draw(t, label))
	case protoreflect.EnumKind:
		values := field.Enum().Values()
		return number(num, uint64(values.Get(rapid.IntRange(0, values.Len()-1).Draw(t, label)).Number()))
	case protoreflect.BoolKind:
		return number(num, rapid.Uint64Range(0, 1).Draw(t, label))
	case protoreflect.Int32Kind, protoreflect.Uint32Kind:
		return number(num, uint64(rapid.Int32Range(1, MaxBatchMessages).Draw(t, label)))
	}
	if field.IsList() && rapid.Bool().Draw(t, "packed") {
		var packed []byte
		for _, v := range rapid.SliceOf(rapid.Uint64()).Draw(t, label) {
			packed = protowire.AppendVarint(packed, v)
		}
		return nested(num, packed)
	}
	return number(num, rapid.Uint64().Draw(t, label))
}

func number(num protowire.Number, v uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(nil, num, protowire.VarintType), v)
}

func nested(num protowire.Number, parts ...[]byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, num, protowire.BytesType), slices.Concat(parts...))
}

func sized(parts ...[]byte) []byte {
	b := slices.Concat(parts...)
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(b))), b...)
}
