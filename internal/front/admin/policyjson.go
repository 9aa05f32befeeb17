package admin

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"geminga/internal/base/config"
	"geminga/internal/topics/policy"
)

// policyForm turns one policy to and from Pulsar's JSON, by the type of its field in
// the overrides. A message that only wraps a list or a map stands for that.
type policyForm struct{ policy.Description }

func formOf(kind policy.Kind) policyForm { return policyForm{kind.Description()} }

// wrapped returns the list or map that a field stands for, or nil.
func wrapped(field protoreflect.FieldDescriptor) protoreflect.FieldDescriptor {
	if m := field.Message(); m != nil && m.Fields().Len() == 1 && m.Fields().Get(0).Cardinality() == protoreflect.Repeated {
		return m.Fields().Get(0)
	}
	return nil
}

func isNull(document json.RawMessage) bool { return document == nil || string(document) == "null" }

// parse sets the policy in o. An empty list or map sets nothing.
func (f policyForm) parse(document json.RawMessage, o *policy.Overrides) error {
	field, m := f.Kind.Field(), o.ProtoReflect()
	var err error
	switch inner := wrapped(field); {
	case inner != nil:
		holder := m.Mutable(field).Message()
		if err = parseTexts(document, holder.Mutable(inner)); !holder.Has(inner) {
			m.Clear(field)
		}
	case field.Message() != nil:
		err = f.parseObject(document, m.Mutable(field).Message())
	case f.Kind != policy.SchemaCompatibility || string(document) != strconv.Quote(policy.UndefinedCompatibility):
		err = f.parseScalar("The policy", document, m, field)
	}
	return err
}

func parseTexts(document json.RawMessage, into protoreflect.Value) error {
	if list, isList := into.Interface().(protoreflect.List); isList {
		var texts []string
		err := unmarshal("The policy", document, &texts)
		seen := map[string]bool{}
		for _, text := range texts {
			if !seen[text] {
				seen[text] = true
				list.Append(protoreflect.ValueOfString(text))
			}
		}
		return err
	}
	var texts map[string]string
	err := unmarshal("The policy", document, &texts)
	for key, text := range texts {
		into.Map().Set(protoreflect.ValueOfString(key).MapKey(), protoreflect.ValueOfString(text))
	}
	return err
}

func (f policyForm) parseObject(document json.RawMessage, m protoreflect.Message) error {
	var members map[string]json.RawMessage
	if err := unmarshal("The policy", document, &members); err != nil {
		return err
	}
	for alias, usual := range f.Aliases {
		if value, given := members[alias]; given && isNull(members[usual]) {
			members[usual] = value
		}
		delete(members, alias)
	}
	for _, field := range fieldsOf(m.Descriptor()) {
		if value := members[field.JSONName()]; !isNull(value) {
			if err := f.parseScalar("The field "+field.JSONName(), value, m, field); err != nil {
				return err
			}
		}
		delete(members, field.JSONName())
	}
	others, err := splitObject(members, nil)
	if err != nil {
		return err
	}
	for _, key := range config.OffloadCredentials {
		if !isEmpty(others[key]) {
			return fail(http.StatusBadRequest, "A policy must hold no credentials; leave out %s, since %s", key, config.CredentialsRemedy)
		}
	}
	return others.without(f.Harmless).refuseUnlessEmpty("The policy's field")
}

// parseScalar takes numbers and booleans in quotes too, as Pulsar does.
func (f policyForm) parseScalar(what string, document json.RawMessage, m protoreflect.Message, field protoreflect.FieldDescriptor) error {
	var value any
	decoder := json.NewDecoder(bytes.NewReader(document))
	if decoder.UseNumber(); !json.Valid(document) || decoder.Decode(&value) != nil {
		return fail(http.StatusBadRequest, "%s is not valid JSON", what)
	}
	text, quoted := value.(string)
	if !quoted {
		text = string(document)
	}
	var parsed any
	var ok bool
	var wanted string
	switch words, worded := f.Words[field.JSONName()]; field.Default().Interface().(type) {
	case bool:
		if !worded {
			words = [2]string{"false", "true"}
		}
		parsed, ok, wanted = text == words[1], slices.Contains(words[:], text), words[0]+" or "+words[1]
	case string:
		parsed, ok, wanted = text, quoted, "a text"
	case float64:
		n, err := strconv.ParseFloat(text, 64)
		parsed, ok, wanted = n, err == nil && !math.IsNaN(n) && !math.IsInf(n, 0), "a number"
	case int32:
		n, whole := parseWhole(text)
		parsed, ok, wanted = int32(n), whole && int64(int32(n)) == n, "a whole number of 32 bits"
	case int64:
		parsed, ok = parseWhole(text)
		wanted = "a whole number of 64 bits"
	}
	if !ok {
		return fail(http.StatusBadRequest, "%s must be %s, not %.40q", what, wanted, text)
	}
	m.Set(field, protoreflect.ValueOf(parsed))
	return nil
}

// parseWhole also takes 1000.0 and 1e3, from clients that have only floating point.
func parseWhole(text string) (n int64, ok bool) {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return n, true
	}
	f, err := strconv.ParseFloat(text, 64)
	return int64(f), err == nil && f == math.Trunc(f) && math.Abs(f) <= 1<<53
}

// describe returns the policy as o sets it.
func (f policyForm) describe(o *policy.Overrides) any {
	field := f.Kind.Field()
	value := o.ProtoReflect().Get(field)
	switch inner := wrapped(field); {
	case inner != nil && inner.IsList():
		list := value.Message().Get(inner).List()
		texts := make([]string, list.Len())
		for i := range texts {
			texts[i] = list.Get(i).String()
		}
		return texts
	case inner != nil:
		texts := map[string]string{}
		value.Message().Get(inner).Map().Range(func(key protoreflect.MapKey, text protoreflect.Value) bool {
			texts[key.String()] = text.String()
			return true
		})
		return texts
	case field.Message() == nil:
		return value.Interface()
	}
	object := map[string]any{}
	for _, member := range fieldsOf(field.Message()) {
		if !member.HasPresence() || value.Message().Has(member) {
			object[member.JSONName()] = f.describeMember(member, value.Message().Get(member))
		}
	}
	return object
}

func (f policyForm) describeMember(member protoreflect.FieldDescriptor, value protoreflect.Value) any {
	switch words, worded := f.Words[member.JSONName()]; {
	case member.JSONName() == "s3ManagedLedgerOffloadServiceEndpoint" && strings.Contains(value.String(), "@"):
		return config.Secret(value.String()).String() // Earlier versions stored a URL with a password.
	case !worded:
		return value.Interface()
	case value.Bool():
		return words[1]
	default:
		return words[0]
	}
}

// sample returns a value whose Go type has the shape of the policy's JSON.
func (f policyForm) sample() any {
	field := f.Kind.Field()
	if field.Message() == nil || wrapped(field) != nil {
		return f.describe(nil)
	}
	var members []reflect.StructField
	for _, member := range fieldsOf(field.Message()) {
		members = append(members, jsonField(len(members), member.JSONName(), f.describeMember(member, member.Default())))
	}
	return reflect.Zero(reflect.StructOf(members)).Interface()
}

func jsonField(index int, name string, sample any) reflect.StructField {
	return reflect.StructField{Name: fmt.Sprint("F", index), Type: reflect.TypeOf(sample), Tag: reflect.StructTag("json:" + strconv.Quote(name))}
}

// fieldsOf leaves out those that no client may see or set.
func fieldsOf(m protoreflect.MessageDescriptor) (all []protoreflect.FieldDescriptor) {
	for i := range m.Fields().Len() {
		if field := m.Fields().Get(i); field.JSONName() != "-" {
			all = append(all, field)
		}
	}
	return all
}
