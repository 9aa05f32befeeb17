package cli

import (
	"strconv"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func TestSchemaFilesInEachForm(t *testing.T) {
	const definition = `{"type":"record","name":"Order","fields":[{"name":"city","type":"string","default":"Zürich"}]}`
	load := func(text, kind string) (schemaUpload, error) {
		return schemaFlags{file: "-", kind: kind}.load(strings.NewReader(text))
	}
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(definition)
	for _, text := range []string{
		definition,
		"\ufeff" + strings.ReplaceAll(definition, ",", ",\r\n\t") + "\r\n",
		wide,
		`{"type": "AVRO", "schema": ` + strconv.Quote(definition) + `, "properties": {}}`,
		`{"type": "avro", "schema": ` + definition + `, "properties": null}`,
		`{"version": 0, "schemaInfo": {"name": "orders", "schema": ` + definition + `, "type": "AVRO", "properties": {}}}`,
		`{"version": 3, "type": "AVRO", "timestamp": 1, "data": ` + strconv.Quote(definition) + `}`,
	} {
		if got, err := load(text, ""); err != nil || got.Type != "AVRO" || got.Schema != definition {
			t.Errorf("%q: got %+v, %v", text, got, err)
		}
	}
	for _, c := range []struct{ text, kind, want string }{
		{" \n", "", "empty"},
		{"{\n// why\n}", "", "line 2"},
		{strings.ReplaceAll(definition, "ü", "\xfc"), "", "UTF-8"},
		{strings.Repeat(" ", maxSchemaFileSize+1), "", "larger than"},
		{`{"schema": ` + strconv.Quote(definition) + `}`, "", `no "type"`},
		{`{"type": "STRING", "properties": {"a": 1}}`, "", "in quotes"},
		{`{"type": "AVRO", "shema": ""}`, "", "needs its definition"},
		{`{"type": "STRING"}`, "avro", "the file says"},
		{definition, "STRING", "a definition is of one of the types"},
	} {
		if _, err := load(c.text, c.kind); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.60q: got %v, want %q", c.text, err, c.want)
		}
	}
}
