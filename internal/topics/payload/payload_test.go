package payload

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"strings"
	"testing"

	"github.com/hamba/avro/v2"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/known/structpb"

	"geminga/internal/topics/schema"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func typed(kind, definition string) schema.Schema {
	return schema.Schema{Type: must(schema.ParseType(kind)), Data: []byte(definition)}
}

func native(root proto.Message) schema.Schema {
	d := root.ProtoReflect().Descriptor()
	files := &descriptorpb.FileDescriptorSet{File: []*descriptorpb.FileDescriptorProto{protodesc.ToFileDescriptorProto(d.ParentFile())}}
	return typed("PROTOBUF_NATIVE", string(must(json.Marshal(map[string]any{
		"fileDescriptorSet": must(proto.Marshal(files)), "rootMessageTypeName": d.FullName(), "rootFileDescriptorName": d.ParentFile().Path(),
	}))))
}

func pair(encoding string) schema.Schema {
	s := typed("KEY_VALUE", string(schema.JoinPair([2][]byte{nil, []byte(`"long"`)})))
	s.Properties = map[string]string{"key.schema.type": "INT16", "value.schema.type": "AVRO", "kv.encoding.type": encoding}
	return s
}

const (
	everyAvroType = `{"type": "record", "name": "R", "fields": [
		{"name": "b", "type": "boolean"}, {"name": "f", "type": "float"}, {"name": "d", "type": "double"}, {"name": "y", "type": "bytes"},
		{"name": "x", "type": {"type": "fixed", "name": "X", "size": 1}}, {"name": "e", "type": {"type": "enum", "name": "E", "symbols": ["A", "B"]}},
		{"name": "u", "type": ["null", "string"]}, {"name": "a", "type": {"type": "array", "items": "int"}}, {"name": "m", "type": {"type": "map", "values": "long"}}]}`
	chain = `{"type": "record", "name": "L", "fields": [{"name": "next", "type": ["null", "L"]}]}`
	nulls = `{"type": "array", "items": "null"}`
)

type example struct {
	schema schema.Schema
	data   string
	// want is the text, or the start of it before "…", or a part of the problem after "!".
	want string
}

func examples() []example {
	datum := must(avro.Marshal(avro.MustParse(everyAvroType), map[string]any{
		"b": true, "f": float32(0.1), "d": -2.5, "y": []byte{1}, "x": [1]byte{2}, "e": "B", "u": "\"é", "a": []int{1, -2}, "m": map[string]int64{"k": 3},
	}))
	structure := must(proto.Marshal(must(structpb.NewStruct(map[string]any{"k": []any{nil, 1.5, "s", true}}))))
	location := must(proto.Marshal(&descriptorpb.SourceCodeInfo_Location{Path: []int32{1, -2}, LeadingComments: new("c")}))
	var nested []byte
	for range 200 {
		nested = protowire.AppendBytes(protowire.AppendTag(nil, 3, protowire.BytesType), nested)
	}
	return []example{
		{typed("BYTES", ""), "text\n", "text\n"},
		{typed("BYTES", ""), "\x1b[2J", "G1sySg=="},
		{typed("BYTES", ""), "x" + strings.Repeat("é", 2000), "xéé…"},
		{typed("STRING", ""), "a\x00", "a\x00"},
		{typed("STRING", ""), "\xff", "!not UTF-8"},
		{typed("JSON", ""), `{"n": 12345678901234567890}`, `{"n": 12345678901234567890}`},
		{typed("JSON", ""), strings.Repeat("[", 1<<20), "!not JSON"},
		{typed("BOOLEAN", ""), "\x01", "true"},
		{typed("INT8", ""), "\xff", "-1"},
		{typed("INT32", ""), "\xff\xff\xfe\x00", "-512"},
		{typed("INT64", ""), "\x01", "!1 bytes, not 8"},
		{typed("FLOAT", ""), "\xbf\xc0\x00\x00", "-1.5"},
		{typed("DOUBLE", ""), "\x7f\xf0\x00\x00\x00\x00\x00\x00", `"+Inf"`},
		{typed("TIMESTAMP", ""), "\x00\x00\x00\x00\x00\x00\x03\xe9", `"1970-01-01T00:00:01.001Z"`},
		{typed("INSTANT", ""), "\x00\x00\x00\x00\x00\x00\x00\x02\x00\x00\x00\x05", `"1970-01-01T00:00:02.000000005Z"`},
		{typed("LOCAL_DATE", ""), "\x00\x00\x00\x00\x00\x00\x00\x1f", `"1970-02-01"`},
		{typed("PROTOBUF", ""), "x", "!does not decode the type PROTOBUF"},
		{typed("AVRO", everyAvroType), string(datum), `{"b":true,"f":0.1,"d":-2.5,"y":"AQ==","x":"Ag==","e":"B","u":"\"é","a":[1,-2],"m":{"k":3}}`},
		{typed("AVRO", everyAvroType), string(datum[:len(datum)-1]), "!ends too soon"},
		{typed("AVRO", everyAvroType), string(datum) + "x", "!1 bytes are left over"},
		{typed("AVRO", chain), "\x02\x00", `{"next":{"next":null}}`},
		{typed("AVRO", chain), "\x04", "!no choice 2"},
		{typed("AVRO", chain), strings.Repeat("\x02", 1<<20), "!nested more than"},
		{typed("AVRO", nulls), string(binary.AppendVarint(nil, 1<<62)), "[null,null,…"},
		{typed("AVRO", `"string"`), string(binary.AppendVarint(nil, 1<<62)), "!ends too soon"},
		{native(&structpb.Struct{}), string(structure),
			`{"fields":{"k":{"list_value":{"values":[{"null_value":"NULL_VALUE"},{"number_value":1.5},{"string_value":"s"},{"bool_value":true}]}}}}`},
		{native(&descriptorpb.SourceCodeInfo_Location{}), string(location) + "\x08\x07\x78\x01", `{"path":[1,-2,7],"leading_comments":"c"}`},
		{native(&descriptorpb.SourceCodeInfo_Location{}), "\x18\x01", "!does not have the type"},
		{native(&descriptorpb.SourceCodeInfo_Location{}), strings.Repeat("\x08\x01", 1<<18), "!more than 131072 fields"},
		{native(&descriptorpb.DescriptorProto{}), string(nested), "!nested more than"},
		{pair("INLINE"), "\x00\x00\x00\x02\x01\x00\x00\x00\x00\x01\x06", `{"key":256,"value":3}`},
		{pair("INLINE"), "\xff\xff\xff\xff\xff\xff\xff\xff", `{"key":null,"value":null}`},
		{pair("INLINE"), "\x7f\xff\xff\xff", "!in its key, it ends too soon"},
		{pair("SEPARATED"), "\x06", "3"},
	}
}

const limit = 2000

func TestPayloadsAreShownByTheirSchemas(t *testing.T) {
	for i, e := range examples() {
		got := New(e.schema).Value([]byte(e.data), limit)
		problem, fails := strings.CutPrefix(e.want, "!")
		start, truncated := strings.CutSuffix(e.want, "…")
		switch {
		case len(got.Text) > limit || got.Size != len(e.data) || fails != (got.Problem != ""):
		case fails && strings.Contains(got.Problem, problem) && got.Schema == "":
			continue
		case truncated && got.Truncated && strings.HasPrefix(got.Text, start), got.Text == e.want && !got.Truncated:
			continue
		}
		t.Errorf("example %d: got %.300v, want %q", i, got, e.want)
	}
	if got := New(pair("SEPARATED")).Key([]byte{1, 0}, limit); got.Text != "256" || got.Schema != "INT16" {
		t.Errorf("a separated key is %+v", got)
	}
}

func FuzzValue(f *testing.F) {
	var decoders []*Decoder
	for i, e := range examples() {
		decoders = append(decoders, New(e.schema))
		f.Add(uint8(i), []byte(e.data[:min(len(e.data), 500)]))
	}
	f.Fuzz(func(t *testing.T, which uint8, data []byte) {
		before := bytes.Clone(data)
		got := decoders[int(which)%len(decoders)].Value(data, limit)
		if len(got.Text) > limit || !bytes.Equal(data, before) || got.Encoding == JSON && !got.Truncated && !json.Valid([]byte(got.Text)) {
			t.Fatalf("got %+v", got)
		}
	})
}
