package openapi

import (
	"cmp"
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
)

// schemaOf describes what encoding/json makes of values like the sample. The
// members of a map[string]any are taken from the sample itself.
func schemaOf(sample any) object {
	members, ok := sample.(map[string]any)
	if !ok {
		return schemaOfType(reflect.TypeOf(sample), nil)
	}
	properties := object{}
	for name, member := range members {
		properties[name] = schemaOf(member)
	}
	return object{"type": "object", "properties": properties}
}

// schemaOfType leaves a type open if it encodes itself, or lies within itself.
func schemaOfType(t reflect.Type, within []reflect.Type) object {
	switch {
	case t == nil || slices.Contains(within, t):
		return object{}
	case t.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		return object{"type": "string"}
	case t.Implements(reflect.TypeFor[json.Marshaler]()):
		return object{}
	}
	within = append(slices.Clip(within), t)
	switch kind := t.Kind(); {
	case kind == reflect.Pointer:
		return schemaOfType(t.Elem(), within)
	case kind == reflect.Bool:
		return object{"type": "boolean"}
	case reflect.Int <= kind && kind <= reflect.Uint64:
		return object{"type": "integer"}
	case kind == reflect.Float32, kind == reflect.Float64:
		return object{"type": "number"}
	case kind == reflect.String, kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		return object{"type": "string"}
	case kind == reflect.Slice, kind == reflect.Array:
		return object{"type": "array", "items": schemaOfType(t.Elem(), within)}
	case kind == reflect.Map:
		return object{"type": "object", "additionalProperties": schemaOfType(t.Elem(), within)}
	case kind == reflect.Struct:
		return object{"type": "object", "properties": propertiesOf(t, within)}
	}
	return object{}
}

func propertiesOf(t reflect.Type, within []reflect.Type) object {
	properties := object{}
	for _, field := range reflect.VisibleFields(t) {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		if field.IsExported() && name != "-" && (name != "" || !field.Anonymous) {
			sent := field.Type
			if slices.Contains(strings.Split(options, ","), "string") {
				sent = reflect.TypeFor[string]()
			}
			properties[cmp.Or(name, field.Name)] = schemaOfType(sent, within)
		}
	}
	return properties
}
