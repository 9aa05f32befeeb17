package schema

import (
	"encoding/hex"
	"strings"
	"testing"
)

func TestTextIsEncodedAsJavaClientsWriteIt(t *testing.T) {
	const (
		choice = `["null", "int", "long", {"type": "enum", "name": "a.E", "symbols": ["X", "Y"]}, {"type": "fixed", "name": "F", "size": 1}]`
		chain  = `{"type": "record", "name": "R", "fields": [{"name": "f", "type": "float"}, {"name": "next", "type": ["null", "R"]}]}`
	)
	for _, c := range []struct{ typ, definition, text, want string }{
		{"BYTES", "", "é", "c3a9"},
		{"BOOLEAN", "", "true", "01"},
		{"INT8", "", "-1", "ff"},
		{"INT8", "", "128", "is no INT8"},
		{"INT32", "", "258", "00000102"},
		{"FLOAT", "", "1.5", "3fc00000"},
		{"INSTANT", "", "1970-01-01T00:00:01.000000002Z", "000000000000000100000002"},
		{"LOCAL_DATE", "", "1969-12-31", "ffffffffffffffff"},
		{"LOCAL_TIME", "", "00:00:01", "000000003b9aca00"},
		{"LOCAL_DATE_TIME", "", "1970-01-03T00:00:01", "0000000000000002000000003b9aca00"},
		{"JSON", chain, `{ "f": 1 }`, hex.EncodeToString([]byte(`{"f":1}`))},
		{"JSON", chain, `{`, "unexpected end"},
		{"PROTOBUF", chain, `{}`, "cannot be given as text"},
		{"AVRO", choice, `null`, "00"},
		{"AVRO", choice, `-1`, "0201"},
		{"AVRO", choice, `2147483648`, "048080808010"},
		{"AVRO", choice, `{"long": 1}`, "0402"},
		{"AVRO", choice, `{"a.E": "Y"}`, "0602"},
		{"AVRO", choice, `{"F": "\u00ff"}`, "08ff"},
		{"AVRO", choice, `{"F": "ab"}`, "no fixed F"},
		{"AVRO", choice, `true`, "no branch"},
		{"AVRO", `{"type": "array", "items": "boolean"}`, `[]`, "00"},
		{"AVRO", chain, `{"f": 1.5, "next": {"f": "-Infinity", "next": null}}`, "0000c03f02000080ff00"},
		{"AVRO", chain, `{"f": 1, "next": {"R": {"f": 1}}}`, "field next.next: it is missing"},
		{"AVRO", chain, `{"g": 1}`, `has no field "g"`},
		{"AVRO", chain, strings.Repeat("[", 2000) + strings.Repeat("]", 2000), "nested"},
	} {
		typ, err := ParseType(c.typ)
		if err != nil {
			t.Fatal(err)
		}
		var encoded []byte
		encode, err := NewEncoder(Schema{Type: typ, Data: []byte(c.definition)})
		if err == nil {
			encoded, err = encode(c.text)
		}
		if err == nil && hex.EncodeToString(encoded) != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s %.60s: got %x, %v; want %s", c.typ, c.text, encoded, err, c.want)
		}
	}
}
