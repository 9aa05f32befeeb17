package protonative

import (
	"errors"
	"fmt"
	"math"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
	pb "google.golang.org/protobuf/types/descriptorpb"

	"geminga/internal/topics/schema/jsontext"
)

// maxFields bounds those of a payload, since each takes far more memory than its two bytes.
const maxFields = 1 << 17

var errMalformed = errors.New("it is not in Protobuf's encoding")

// WriteJSON writes a message of the root type, until the writer is full. Fields have the
// names of the definition, and come in the order of the bytes. Those that it lacks are left out.
func (s *Schema) WriteJSON(w *jsontext.Writer, message []byte) error {
	return (&messageReader{Schema: s, w: w}).message(s.messages[s.root], message, 0)
}

type messageReader struct {
	*Schema
	w      *jsontext.Writer
	fields int
}

// wireValue is a number, or for protowire.BytesType some bytes.
type wireValue struct {
	kind   protowire.Type
	number uint64
	bytes  []byte
}

func cutValue(kind protowire.Type, field protowire.Number, data []byte) (v wireValue, rest []byte, _ error) {
	var size int
	switch v.kind = kind; kind {
	case protowire.VarintType:
		v.number, size = protowire.ConsumeVarint(data)
	case protowire.Fixed64Type:
		v.number, size = protowire.ConsumeFixed64(data)
	case protowire.Fixed32Type:
		var n uint32
		n, size = protowire.ConsumeFixed32(data)
		v.number = uint64(n)
	case protowire.BytesType:
		v.bytes, size = protowire.ConsumeBytes(data)
	default:
		return v, nil, fmt.Errorf("field %d has the wire type %d, which is a group's or nothing's", field, kind)
	}
	if size < 0 {
		return v, nil, errMalformed
	}
	return v, data[size:], nil
}

// gather is needed because the values of one field may lie apart.
func (r *messageReader) gather(m *pb.DescriptorProto, data []byte) (order []*pb.FieldDescriptorProto, values map[int32][]wireValue, err error) {
	values = map[int32][]wireValue{}
	for len(data) > 0 {
		if r.fields++; r.fields > maxFields {
			return nil, nil, fmt.Errorf("it has more than %d fields", maxFields)
		}
		number, kind, size := protowire.ConsumeTag(data)
		if size < 0 {
			return nil, nil, errMalformed
		}
		var v wireValue
		if v, data, err = cutValue(kind, number, data[size:]); err != nil {
			return nil, nil, err
		}
		if f := numbered(m, int32(number)); f != nil {
			if values[f.GetNumber()] == nil {
				order = append(order, f)
			}
			values[f.GetNumber()] = append(values[f.GetNumber()], v)
		}
	}
	return order, values, nil
}

func (r *messageReader) message(m *pb.DescriptorProto, data []byte, depth int) error {
	if depth > jsontext.MaxDepth {
		return jsontext.ErrTooDeep
	}
	order, values, err := r.gather(m, data)
	r.w.Raw("{")
	for i := 0; i < len(order) && err == nil && !r.w.Full(); i++ {
		f, own := order[i], values[order[i].GetNumber()]
		switch r.w.Key(f.GetName(), i == 0); {
		case f.GetLabel() != pb.FieldDescriptorProto_LABEL_REPEATED:
			err = r.value(f, own[len(own)-1], depth)
		case r.messages[f.GetTypeName()].GetOptions().GetMapEntry():
			err = r.entries(r.messages[f.GetTypeName()], own, depth)
		default:
			err = r.list(f, own, depth)
		}
	}
	r.w.Raw("}")
	return err
}

func (r *messageReader) list(f *pb.FieldDescriptorProto, values []wireValue, depth int) (err error) {
	first, kind := true, wireType(f)
	element := func(v wireValue) error {
		r.w.Element(first)
		first = false
		return r.value(f, v, depth)
	}
	r.w.Raw("[")
	for i := 0; i < len(values) && err == nil && !r.w.Full(); i++ {
		v := values[i]
		if v.kind != protowire.BytesType || kind == protowire.BytesType {
			err = element(v)
			continue
		}
		for packed := v.bytes; len(packed) > 0 && err == nil && !r.w.Full(); {
			if v, packed, err = cutValue(kind, protowire.Number(f.GetNumber()), packed); err == nil {
				err = element(v)
			}
		}
	}
	r.w.Raw("]")
	return err
}

// entries writes a map as an object.
func (r *messageReader) entries(entry *pb.DescriptorProto, values []wireValue, depth int) error {
	keyField, valueField := numbered(entry, 1), numbered(entry, 2)
	if keyField == nil || valueField == nil {
		return fmt.Errorf("the definition of the map %.200s lacks a key or a value", entry.GetName())
	}
	r.w.Raw("{")
	for i := 0; i < len(values) && !r.w.Full(); i++ {
		_, sides, err := r.gather(entry, values[i].bytes)
		if err != nil {
			return err
		}
		side := func(f *pb.FieldDescriptorProto) wireValue {
			if own := sides[f.GetNumber()]; len(own) > 0 {
				return own[len(own)-1]
			}
			return wireValue{kind: wireType(f)}
		}
		quote := `"`
		if wireType(keyField) == protowire.BytesType {
			quote = ""
		}
		r.w.Element(i == 0)
		r.w.Raw(quote)
		err = r.value(keyField, side(keyField), depth)
		if r.w.Raw(quote + ":"); err == nil {
			err = r.value(valueField, side(valueField), depth)
		}
		if err != nil {
			return err
		}
	}
	r.w.Raw("}")
	return nil
}

func wireType(f *pb.FieldDescriptorProto) protowire.Type {
	switch f.GetType() {
	case pb.FieldDescriptorProto_TYPE_DOUBLE, pb.FieldDescriptorProto_TYPE_FIXED64, pb.FieldDescriptorProto_TYPE_SFIXED64:
		return protowire.Fixed64Type
	case pb.FieldDescriptorProto_TYPE_FLOAT, pb.FieldDescriptorProto_TYPE_FIXED32, pb.FieldDescriptorProto_TYPE_SFIXED32:
		return protowire.Fixed32Type
	case pb.FieldDescriptorProto_TYPE_STRING, pb.FieldDescriptorProto_TYPE_BYTES, pb.FieldDescriptorProto_TYPE_MESSAGE:
		return protowire.BytesType
	default:
		return protowire.VarintType
	}
}

func (r *messageReader) value(f *pb.FieldDescriptorProto, v wireValue, depth int) error {
	if v.kind != wireType(f) {
		return fmt.Errorf("the field %.200s does not have the type of its definition", f.GetName())
	}
	switch w := r.w; f.GetType() {
	case pb.FieldDescriptorProto_TYPE_MESSAGE:
		if m := r.messages[f.GetTypeName()]; m != nil {
			return r.message(m, v.bytes, depth+1)
		}
		w.Base64(v.bytes) // A client may leave out a file that its own imports.
	case pb.FieldDescriptorProto_TYPE_BYTES:
		w.Base64(v.bytes)
	case pb.FieldDescriptorProto_TYPE_STRING:
		w.StringBytes(v.bytes)
	case pb.FieldDescriptorProto_TYPE_BOOL:
		w.Raw(strconv.FormatBool(v.number != 0))
	case pb.FieldDescriptorProto_TYPE_DOUBLE:
		w.Float(math.Float64frombits(v.number), 64)
	case pb.FieldDescriptorProto_TYPE_FLOAT:
		w.Float(float64(math.Float32frombits(uint32(v.number))), 32)
	case pb.FieldDescriptorProto_TYPE_SINT32, pb.FieldDescriptorProto_TYPE_SINT64:
		w.Int(protowire.DecodeZigZag(v.number))
	case pb.FieldDescriptorProto_TYPE_INT32, pb.FieldDescriptorProto_TYPE_SFIXED32:
		w.Int(int64(int32(v.number)))
	case pb.FieldDescriptorProto_TYPE_INT64, pb.FieldDescriptorProto_TYPE_SFIXED64:
		w.Int(int64(v.number))
	case pb.FieldDescriptorProto_TYPE_ENUM:
		if symbol, known := r.enums[f.GetTypeName()][int32(v.number)]; known {
			w.String(symbol)
		} else {
			w.Int(int64(int32(v.number)))
		}
	default:
		w.Raw(strconv.FormatUint(v.number, 10))
	}
	return nil
}
