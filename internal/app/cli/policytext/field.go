package policytext

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"

	"geminga/internal/app/cli/amount"
	"geminga/internal/topics/policy"
)

// A field is one number, boolean or text of a policy.
type field struct {
	protoreflect.FieldDescriptor
	name string
	// unit is nil for all but sizes and spans.
	unit *amount.Unit
	// words stand for false and true in JSON, if it has no boolean there.
	words [2]string
}

// unitWords end the stored names of sizes and spans.
var unitWords = map[string]*amount.Unit{
	"bytes": &amount.Bytes, "megabytes": &amount.Megabytes, "ms": &amount.Milliseconds, "seconds": &amount.Seconds, "minutes": &amount.Minutes,
}

// renamed are the fields whose stored names, less their units, would be empty or the same.
var renamed = map[string]string{
	"Overrides.offload_threshold_bytes": "offload-threshold-size", "Overrides.offload_threshold_seconds": "offload-threshold-time",
	"Overrides.max_message_size": "max-message-size", "Overrides.named_dispatch_rates": "named-dispatch-rate",
	"Offload.threshold_bytes": "threshold-size", "Offload.threshold_seconds": "threshold-time", "Offload.trigger_bytes": "trigger-size",
	"Retention.minutes": "time", "Retention.megabytes": "size", "BacklogQuota.seconds": "time", "BacklogQuota.bytes": "size",
}

func newField(stored protoreflect.FieldDescriptor, form policy.Form) field {
	f := field{FieldDescriptor: stored, words: form.Words[stored.JSONName()]}
	parts := strings.Split(string(stored.Name()), "_")
	switch last := parts[len(parts)-1]; {
	case stored.Name() == protoreflect.Name(policy.MaxMessageSize):
		f.unit = &amount.Bytes
	case unitWords[last] != nil:
		f.unit, parts = unitWords[last], parts[:max(len(parts)-1, 1)]
	}
	f.name = cmp.Or(renamed[f.within()+"."+string(stored.Name())], strings.Join(parts, "-"))
	if strings.Contains(stored.JSONName(), ".") { // Kafka's names are well known.
		f.name = stored.JSONName()
	}
	return f
}

func (f field) within() string { return string(f.Parent().Name()) }

func (f field) isWhole() bool {
	return slices.Contains([]protoreflect.Kind{protoreflect.Int32Kind, protoreflect.Int64Kind, protoreflect.Sint32Kind, protoreflect.Sint64Kind}, f.Kind())
}

// The words for a limit that is turned off. Either may be typed.
const (
	unlimited = "unlimited"
	never     = "never"
)

// off returns the number that turns a limit off, and its word. That is empty if the field is no limit.
func (f field) off() (n int64, word string) {
	ofPolicy := f.within() == "Overrides"
	word = unlimited
	if f.unit != nil && (ofPolicy && f.name != "max-message-size" || f.within() == "Offload") {
		word = never
	}
	switch {
	case f.Kind() == protoreflect.Sint32Kind, f.Kind() == protoreflect.Sint64Kind:
		return -1, word
	case ofPolicy && f.isWhole(), f.name == "max-delay":
		return 0, word
	}
	return 0, ""
}

func (f field) placeholder() string {
	switch {
	case f.unit != nil:
		return f.unit.Placeholder()
	case f.Kind() == protoreflect.BoolKind:
		return "true|false"
	case f.Kind() == protoreflect.StringKind:
		return "TEXT"
	}
	return "N"
}

// parse returns a value for JSON. If the field was given by a name that states its unit,
// as Pulsar's and Kafka's do, a bare number is in that unit.
func (f field) parse(text string, unitStated bool) (any, error) {
	switch f.Kind() {
	case protoreflect.StringKind:
		return text, nil
	case protoreflect.BoolKind:
		return f.parseBool(text)
	case protoreflect.DoubleKind:
		n, err := strconv.ParseFloat(text, 64)
		if err != nil || math.IsNaN(n) || math.IsInf(n, 0) {
			return nil, fmt.Errorf("%.40q is not a number", text)
		}
		return n, nil
	}
	n, err := f.parseWhole(text, unitStated)
	if _, narrow := f.Default().Interface().(int32); err == nil && narrow && int64(int32(n)) != n {
		err = fmt.Errorf("%s is too large", text)
	}
	return n, err
}

func (f field) parseWhole(text string, unitStated bool) (int64, error) {
	off, word := f.off()
	if word != "" && slices.Contains([]string{unlimited, never, "-1"}, strings.ToLower(text)) {
		return off, nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	switch {
	case f.unit != nil && (err != nil || !unitStated):
		n, err = f.unit.Parse(text)
	case err != nil:
		err = fmt.Errorf("%.40q is not a whole number", text)
	}
	if err != nil && word != "" {
		err = fmt.Errorf("%w; for no limit, write %s", err, word)
	}
	return n, err
}

var switchWords = map[string]bool{"true": true, "on": true, "yes": true, "false": false, "off": false, "no": false}

func (f field) parseBool(text string) (any, error) {
	on, known := switchWords[strings.ToLower(text)]
	switch worded := f.words != [2]string{}; {
	case worded && slices.Contains(f.words[:], text):
		return text, nil
	case !known:
		return nil, fmt.Errorf("%.40q is neither true nor false", text)
	case !worded:
		return on, nil
	case on:
		return f.words[1], nil
	}
	return f.words[0], nil
}

// format takes a value as decode gives it.
func (f field) format(value any) string {
	text := fmt.Sprint(value)
	if f.words != [2]string{} {
		return strconv.FormatBool(text == f.words[1])
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || !f.isWhole() {
		return text
	}
	// A rate takes 0 for no limit, as well as -1.
	if off, word := f.off(); word != "" && (n == off || n == 0 && strings.HasSuffix(f.within(), "Rate")) {
		return word
	}
	if f.unit != nil {
		return f.unit.Format(n)
	}
	return text
}
