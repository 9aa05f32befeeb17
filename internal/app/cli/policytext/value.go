package policytext

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"geminga/internal/topics/policy"
)

// decode keeps numbers exact, and gives the zero value for JSON of another shape.
func decode[T any](document json.RawMessage) (value T) {
	decoder := json.NewDecoder(bytes.NewReader(document))
	decoder.UseNumber()
	_ = decoder.Decode(&value) // No document is no value.
	return value
}

// Format writes a value in Pulsar's JSON as it would be typed.
func (p Policy) Format(document json.RawMessage) string {
	var words []string
	switch {
	case document == nil:
	case p.shape == scalar:
		return p.fields[0].format(decode[any](document))
	case p.shape == list:
		return strings.Join(decode[[]string](document), ",")
	case p.shape == pairs:
		values := decode[map[string]string](document)
		for _, key := range slices.Sorted(maps.Keys(values)) {
			words = append(words, key+"="+values[key])
		}
	default:
		members := decode[map[string]any](document)
		for _, f := range p.fields {
			if value, present := members[f.JSONName()]; present {
				words = append(words, f.name+"="+f.format(value))
			}
		}
	}
	return strings.Join(words, " ")
}

// Parse returns what to send as JSON for some typed words. The fields of an object
// that they leave out keep the values that they have in base.
func (p Policy) Parse(words []string, base json.RawMessage) (value any, err error) {
	switch {
	case p.shape == object:
		value, err = p.parseObject(words, base)
	case p.shape == pairs:
		value, err = Pairs(words)
	case p.shape == list:
		value, err = parseList(words)
	case len(words) != 1:
		err = fmt.Errorf("it takes one value, %s", p.Syntax())
	default:
		value, err = p.fields[0].parse(words[0], false)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", p.Name, err)
	}
	return value, nil
}

// Pairs reads words of the form KEY=VALUE.
func Pairs(words []string) (map[string]string, error) {
	values := make(map[string]string, len(words))
	for _, word := range words {
		key, value, whole := strings.Cut(word, "=")
		if !whole || key == "" {
			return nil, fmt.Errorf("%.60q is not of the form KEY=VALUE", word)
		}
		values[key] = value
	}
	return values, nil
}

func parseList(words []string) ([]string, error) {
	names := strings.FieldsFunc(strings.Join(words, ","), func(r rune) bool { return r == ',' || r == ' ' })
	if len(names) == 0 {
		return nil, fmt.Errorf("%.60q names nothing", words)
	}
	return names, nil
}

func (p Policy) parseObject(words []string, base json.RawMessage) (map[string]any, error) {
	members, given := map[string]any{}, map[string]bool{}
	maps.Copy(members, decode[map[string]any](base))
	for i, word := range words {
		key, text, named := strings.Cut(word, "=")
		if !named && i == 0 && !p.ByField() {
			key, text = p.fields[0].name, word
		}
		at := slices.IndexFunc(p.fields, func(f field) bool { return fold(key) == fold(f.name) || fold(key) == fold(f.JSONName()) })
		if at < 0 || !named && key == word {
			return nil, fmt.Errorf("%.60q is none of %s", word, p.Syntax())
		}
		f := p.fields[at]
		if given[f.name] {
			return nil, fmt.Errorf("%s is given twice", f.name)
		}
		if given[f.name] = true; text == "" && f.HasPresence() {
			delete(members, f.JSONName())
			continue
		}
		var err error
		if members[f.JSONName()], err = f.parse(text, named && fold(key) == fold(f.JSONName())); err != nil {
			return nil, fmt.Errorf("%s: %w", f.name, err)
		}
	}
	p.complete(members, given)
	return members, nil
}

// complete changes a field that was left out, if its old value would contradict one that was given.
func (p Policy) complete(members map[string]any, given map[string]bool) {
	isZero := func(f field) bool { return members[f.JSONName()] == nil || fmt.Sprint(members[f.JSONName()]) == "0" }
	switch p.Kind {
	case policy.RetentionKind:
		// A limit of 0 keeps nothing whatever the other is, so both are 0 or neither.
		for i, f := range p.fields {
			switch other := p.fields[1-i]; {
			case given[f.name] || !given[other.name]:
			case isZero(other):
				members[f.JSONName()] = 0
			case isZero(f):
				members[f.JSONName()] = -1
			}
		}
	case policy.AutoTopicCreation:
		const kind, partitions = "topicType", "defaultNumPartitions"
		if !given["type"] && members[partitions] != nil {
			members[kind] = "partitioned"
		} else if !given["partitions"] && members[kind] != "partitioned" {
			delete(members, partitions)
		}
	}
}
