package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"geminga/internal/app/cli/policytext"
	"geminga/internal/base/name"
	"geminga/internal/topics/schema"
)

const schemaFileHelp = "The file is an Avro definition, or Pulsar's form: {\"type\", \"schema\", \"properties\"}, in which the schema may be " +
	"JSON or a text that holds it. A bare definition is of type AVRO unless --type says otherwise. A type such as STRING needs no file."

// maxSchemaFileSize has room for the largest schema when it is indented, escaped or in UTF-16.
const maxSchemaFileSize = 8 * schema.MaxBytes

// definedTypes are those that say nothing without a definition.
var definedTypes = []string{"AVRO", "JSON", "PROTOBUF", "PROTOBUF_NATIVE", "KEY_VALUE"}

// schemaUpload is the body of Pulsar's routes.
type schemaUpload struct {
	Type       string            `json:"type"`
	Schema     string            `json:"schema"`
	Properties map[string]string `json:"properties"`
}

type schemaFlags struct {
	file, kind string
	properties []string
}

func newSchemaFileCommand(cmd *cobra.Command, run func(*action, name.Topic, schemaUpload) error) *cobra.Command {
	var flags schemaFlags
	cmd.Long = cmd.Short + ".\n\n" + schemaFileHelp
	newAction(cmd, onSchemaTopic(func(a *action, t name.Topic) error {
		s, err := flags.load(cmd.InOrStdin())
		if err != nil {
			return withExit(exitUsage, err)
		}
		return run(a, t, s)
	}))
	cmd.Flags().StringVarP(&flags.file, "filename", "f", "", "the `FILE` with the schema; - is standard input")
	cmd.Flags().StringVarP(&flags.kind, "type", "t", "", "its `TYPE`, such as AVRO, JSON, PROTOBUF_NATIVE or STRING")
	cmd.Flags().StringArrayVar(&flags.properties, "property", nil, "a property of the schema as `KEY=VALUE`; may be repeated")
	return cmd
}

func (f schemaFlags) load(stdin io.Reader) (s schemaUpload, err error) {
	kind := strings.ToUpper(f.kind)
	if f.file == "" && (kind == "" || slices.Contains(definedTypes, kind)) {
		return s, errors.New("name the schema's file with --filename")
	}
	if f.file != "" {
		text, err := readSchemaFile(f.file, stdin)
		if err == nil {
			s, err = parseSchemaFile(text)
		}
		if err != nil {
			return s, fmt.Errorf("cannot use the schema in %q: %w", f.file, err)
		}
	}
	switch {
	case s.Type == "" && f.file != "" && kind != "" && !slices.Contains(definedTypes, kind):
		return s, fmt.Errorf("a definition is of one of the types %s, not %.40q", strings.Join(definedTypes, ", "), f.kind)
	case s.Type != "" && kind != "" && s.Type != kind:
		return s, fmt.Errorf("the file says that the type is %s, and --type that it is %.40q", s.Type, f.kind)
	}
	properties, err := policytext.Pairs(f.properties)
	if err != nil {
		return s, fmt.Errorf("--property %w", err)
	}
	all := map[string]string{}
	maps.Copy(all, s.Properties)
	maps.Copy(all, properties)
	return schemaUpload{cmp.Or(s.Type, kind, "AVRO"), s.Schema, all}, nil
}

// readSchemaFile returns UTF-8. It guesses at no encoding, since a wrong guess would change a default value.
func readSchemaFile(path string, from io.Reader) ([]byte, error) {
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, errors.Unwrap(err)
		}
		defer func() { _ = file.Close() }()
		from = file
	}
	raw, err := io.ReadAll(io.LimitReader(from, maxSchemaFileSize+1))
	if err != nil {
		return nil, err
	}
	if len(raw) > maxSchemaFileSize {
		return nil, fmt.Errorf("the file is larger than %d MiB, and a schema has at most %d KiB", maxSchemaFileSize>>20, schema.MaxBytes>>10)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	if err != nil || !utf8.Valid(text) || bytes.ContainsRune(text, 0) {
		return nil, errors.New("it is not text in UTF-8; save it so")
	}
	return text, nil
}

// parseSchemaFile leaves the type empty for a bare definition.
func parseSchemaFile(text []byte) (s schemaUpload, _ error) {
	var whole json.RawMessage
	if err := json.Unmarshal(text, &whole); err != nil {
		return s, explainSchemaJSON(text, err)
	}
	var members map[string]json.RawMessage
	_ = json.Unmarshal(whole, &members)                                         // A definition need not be an object,
	_ = json.Unmarshal(members["type"], &s.Type)                                // nor its type a text.
	if inner := members["schemaInfo"]; inner != nil && members["type"] == nil { // As pulsar-admin prints it.
		members = nil
		_ = json.Unmarshal(inner, &members)
		_ = json.Unmarshal(members["type"], &s.Type)
	}
	definition := members["schema"]
	if definition == nil {
		definition = members["data"] // As schemas get --json has it.
	}
	// Avro's own types are in lower case, and Pulsar's in upper.
	if _, err := schema.ParseType(s.Type); err != nil && (definition == nil || members["name"] != nil && members["fields"] != nil) {
		return schemaUpload{Schema: compactJSON(whole)}, nil
	}
	if s.Type = strings.ToUpper(s.Type); s.Type == "" {
		return s, errors.New(`it has a "schema" and no "type"; add one, such as "AVRO"`)
	}
	if definition != nil && json.Unmarshal(definition, &s.Schema) != nil {
		s.Schema = compactJSON(definition)
	}
	if s.Schema == "" && slices.Contains(definedTypes, s.Type) {
		return s, fmt.Errorf(`a schema of type %s needs its definition in "schema"`, s.Type)
	}
	if members["properties"] != nil && json.Unmarshal(members["properties"], &s.Properties) != nil {
		return s, errors.New(`its "properties" must be an object of texts, so put each value in quotes`)
	}
	return s, nil
}

// compactJSON keeps layout from counting against a schema's limit.
func compactJSON(document json.RawMessage) string {
	var compact bytes.Buffer
	_ = json.Compact(&compact, document) // It has been parsed.
	return compact.String()
}

func explainSchemaJSON(text []byte, err error) error {
	syntax, malformed := errors.AsType[*json.SyntaxError](err)
	switch {
	case len(bytes.TrimSpace(text)) == 0:
		return errors.New("it is empty")
	case !malformed:
		return err
	}
	line := 1 + bytes.Count(text[:max(syntax.Offset-1, 0)], []byte("\n"))
	return fmt.Errorf("line %d: %w; it must be plain JSON, with no comments, and not Avro IDL or a .proto file", line, err)
}
