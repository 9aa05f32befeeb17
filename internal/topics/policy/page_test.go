package policy

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"
)

var update = flag.Bool("update", false, "rewrite the table in docs/policies.md")

const tableHead = "| Policy | Under a namespace | Under a topic | Value | Default |\n| --- | --- | --- | --- | --- |\n"

func TestThePageListsEveryPolicy(t *testing.T) {
	const path = "../../../docs/policies.md"
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	want, _, _ := strings.Cut(string(page), tableHead)
	want += tableHead
	for _, d := range Descriptions {
		about := strings.ToUpper(d.About[:1]) + d.About[1:]
		if d.Inert != "" {
			about += " (no effect)"
		}
		query := ""
		if d.Key != "" && d.Key != ByCluster {
			query = "?backlogQuotaType=" + d.Key
		}
		want += fmt.Sprintf("| %s | %s | %s | %s | %s |\n", about, code(query, d.Namespace), code(query, d.Topic), shape(d.Kind.Field()), code("", d.Settings...))
	}
	if *update {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if string(page) != want {
		t.Fatalf("%s is stale; run go test ./internal/topics/policy -update", path)
	}
}

func code(suffix string, texts ...string) string {
	if len(texts) == 0 || texts[0] == "" {
		return ""
	}
	return "`" + strings.Join(texts, "`, `") + suffix + "`"
}

func shape(field protoreflect.FieldDescriptor) string {
	if field.Message() == nil {
		return map[string]string{"bool": "boolean", "string": "text", "int32": "number", "int64": "number"}[fmt.Sprintf("%T", field.Default().Interface())]
	}
	members := field.Message().Fields()
	switch first := members.Get(0); {
	case first.IsList():
		return "list"
	case first.IsMap() && first.MapValue().Message() == nil:
		return "object of texts"
	case first.IsMap():
		return shape(first.MapValue())
	}
	var names []string
	for i := range members.Len() {
		if name := members.Get(i).JSONName(); name != "-" {
			names = append(names, name)
		}
	}
	return code("", names...)
}
