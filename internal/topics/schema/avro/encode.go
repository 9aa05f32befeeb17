package avro

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
)

// Encode returns the binary form of a value in Avro's JSON encoding, which was decoded
// with json.Number. The caller bounds its depth. A union's value may also stand bare,
// and then takes the first branch of its sort.
func (s *Schema) Encode(value any) ([]byte, error) { return appendValue([]byte{}, s.root, value) }

func appendValue(dst []byte, n *node, value any) ([]byte, error) {
	if n.kind == union {
		return appendUnion(dst, n, value)
	}
	switch v := value.(type) {
	case nil:
		if n.kind == null {
			return dst, nil
		}
	case bool:
		if n.kind == boolean {
			return binary.Append(dst, binary.BigEndian, v)
		}
	case json.Number:
		return appendNumber(dst, n, v.String())
	case string:
		return appendText(dst, n, v)
	case []any:
		if n.kind == array {
			return appendBlock(dst, len(v), func(dst []byte, i int) ([]byte, error) { return appendValue(dst, n.element, v[i]) })
		}
	case object:
		return appendObject(dst, n, v)
	}
	return nil, misfit(n)
}

func misfit(n *node) error { return fmt.Errorf("the value is no %s", n) }

func appendNumber(dst []byte, n *node, number string) ([]byte, error) {
	switch n.kind {
	case integer, long:
		if i, err := strconv.ParseInt(number, 10, 64); err == nil && (n.kind == long || i == int64(int32(i))) {
			return binary.AppendVarint(dst, i), nil
		}
	case float:
		if f, err := strconv.ParseFloat(number, 32); err == nil {
			return binary.LittleEndian.AppendUint32(dst, math.Float32bits(float32(f))), nil
		}
	case double:
		if f, err := strconv.ParseFloat(number, 64); err == nil {
			return binary.LittleEndian.AppendUint64(dst, math.Float64bits(f)), nil
		}
	}
	return nil, misfit(n)
}

func appendSized(dst []byte, s string) []byte {
	return append(binary.AppendVarint(dst, int64(len(s))), s...)
}

func appendText(dst []byte, n *node, s string) ([]byte, error) {
	switch n.kind {
	case text:
		return appendSized(dst, s), nil
	case float, double: // JSON has no number for NaN and the infinities.
		return appendNumber(dst, n, s)
	case enum:
		if n.hasSymbol[s] {
			return binary.AppendVarint(dst, int64(slices.Index(n.symbols, s))), nil
		}
		return nil, fmt.Errorf("%.100q is not a symbol of %s", s, n)
	case bytes, fixed:
		raw := make([]byte, 0, len(s))
		for _, r := range s {
			if r > math.MaxUint8 {
				return nil, errors.New(`bytes are written as the characters \u0000 to \u00ff`)
			}
			raw = append(raw, byte(r))
		}
		if n.kind == bytes {
			return appendSized(dst, string(raw)), nil
		} else if int64(len(raw)) == n.size {
			return append(dst, raw...), nil
		}
	}
	return nil, misfit(n)
}

// appendBlock writes the items of an array or a map.
func appendBlock(dst []byte, count int, item func(dst []byte, i int) ([]byte, error)) (_ []byte, err error) {
	if count > 0 {
		dst = binary.AppendVarint(dst, int64(count))
	}
	for i := 0; i < count && err == nil; i++ {
		dst, err = item(dst, i)
	}
	return append(dst, 0), err
}

func appendObject(dst []byte, n *node, members object) (_ []byte, err error) {
	names := slices.Sorted(maps.Keys(members))
	if n.kind == mapping {
		return appendBlock(dst, len(names), func(dst []byte, i int) ([]byte, error) {
			return appendValue(appendSized(dst, names[i]), n.element, members[names[i]])
		})
	}
	if n.kind != record {
		return nil, misfit(n)
	}
	for _, name := range names {
		if n.fieldByName[name] == nil {
			return nil, fmt.Errorf("%s has no field %.100q", n, name)
		}
	}
	for _, f := range n.fields {
		value, given := members[f.name]
		if !given {
			return nil, within(f.name, errors.New("it is missing"))
		}
		if dst, err = appendValue(dst, f.typ, value); err != nil {
			return nil, within(f.name, err)
		}
	}
	return dst, nil
}

// appendUnion chooses a branch without trying it, so that nested unions take linear time.
func appendUnion(dst []byte, n *node, value any) ([]byte, error) {
	members, _ := value.(object)
	for i, branch := range n.branches {
		label := branch.name
		if label == "" {
			label = string(branch.kind)
		}
		if inner, labelled := members[label]; labelled && len(members) == 1 {
			return appendValue(binary.AppendVarint(dst, int64(i)), branch, inner)
		}
	}
	for i, branch := range n.branches {
		if takesBare(branch, value) {
			return appendValue(binary.AppendVarint(dst, int64(i)), branch, value)
		}
	}
	return nil, errors.New(`the value fits no branch of its union; name one, as in {"string": "text"}`)
}

func takesBare(branch *node, value any) bool {
	switch v := value.(type) {
	case json.Number:
		_, err := appendNumber(nil, branch, v.String())
		return err == nil
	case string:
		return branch.kind == text || branch.kind == bytes || branch.kind == fixed || branch.hasSymbol[v]
	case []any:
		return branch.kind == array
	}
	return fits(value, branch)
}
