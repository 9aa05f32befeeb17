// Package avro parses Avro definitions, says whether one can read what another
// wrote, and shows a datum as JSON. It does no I/O, and keeps nothing between calls.
//
// It follows Avro's Java library as Pulsar uses it, since that decides what
// applications send. The Go libraries refuse some of it: defaults that do not
// fit their type, a $ in a name, any text as a namespace, and a renamed record.
package avro

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// maxNameBytes bounds the full names of a definition together. Each repeats its
// namespace, so they can be far longer than the text.
const maxNameBytes = 4 << 20

type kind string

const (
	null    kind = "null"
	boolean kind = "boolean"
	integer kind = "int"
	long    kind = "long"
	float   kind = "float"
	double  kind = "double"
	bytes   kind = "bytes"
	text    kind = "string"
	record  kind = "record"
	enum    kind = "enum"
	fixed   kind = "fixed"
	array   kind = "array"
	mapping kind = "map"
	union   kind = "union"
)

var primitives = []kind{null, boolean, integer, long, float, double, bytes, text}

// Schema is a parsed definition.
type Schema struct {
	root *node
	// parts counts its types, fields, symbols and aliases.
	parts int
	// Canonical is the same for definitions that differ only in layout, in
	// documentation, and in how names are qualified.
	Canonical []byte
}

// node is one type. Named types are shared, so nodes may form cycles.
type node struct {
	kind    kind
	name    string // In full. Only records, enums and fixed types have one.
	aliases []string

	fields      []*field
	fieldByName map[string]*field
	symbols     []string
	hasSymbol   map[string]bool
	hasDefault  bool // Of an enum.
	size        int64
	element     *node // Of an array or a map.
	branches    []*node
	branchByKey map[branchKey]*node
}

// branchKey is what no two branches of a union share.
type branchKey struct {
	kind kind
	name string
}

type field struct {
	name    string
	aliases []string
	typ     *node
	// hasDefault is false for a default that is no value of the type.
	hasDefault bool
}

func (n *node) shortName() string { return n.name[strings.LastIndexByte(n.name, '.')+1:] }

func (n *node) String() string {
	if n.name == "" {
		return string(n.kind)
	}
	return fmt.Sprintf("%s %.200s", n.kind, n.name)
}

type object = map[string]any

type parser struct {
	named     map[string]*node
	parts     int
	nameBytes int
}

// Parse takes JSON that was decoded with json.Number, and changes it. The caller
// bounds its depth.
func Parse(document any) (*Schema, error) {
	p := parser{named: map[string]*node{}}
	root, plain, err := p.parse(document, "")
	if err != nil {
		return nil, err
	}
	canonical, err := json.Marshal(plain)
	return &Schema{root: root, parts: p.parts, Canonical: canonical}, err
}

// parse returns a type, and its definition in canonical form.
func (p *parser) parse(definition any, namespace string) (*node, any, error) {
	p.parts++
	switch d := definition.(type) {
	case string:
		return p.reference(d, namespace)
	case []any:
		n, err := p.union(d, namespace)
		return n, d, err
	case object:
		return p.object(d, namespace)
	}
	return nil, nil, errors.New("a type is missing, or is not a name, a list or an object")
}

func (p *parser) reference(name, namespace string) (*node, any, error) {
	if slices.Contains(primitives, kind(name)) {
		return &node{kind: kind(name)}, name, nil
	}
	full, err := p.qualify(name, namespace)
	if err != nil {
		return nil, nil, err
	}
	for _, candidate := range []string{full, name} {
		if n := p.named[candidate]; n != nil {
			return n, n.name, nil
		}
	}
	return nil, nil, fmt.Errorf("the type %.200q is not defined", name)
}

func (p *parser) qualify(name, namespace string) (string, error) {
	if namespace != "" && !strings.Contains(name, ".") {
		name = namespace + "." + name
	}
	if p.nameBytes += len(name); p.nameBytes > maxNameBytes {
		return "", fmt.Errorf("its full names take more than %d MiB", maxNameBytes>>20)
	}
	return strings.TrimPrefix(name, "."), nil
}

func (p *parser) union(branches []any, namespace string) (*node, error) {
	n := &node{kind: union, branchByKey: map[branchKey]*node{}}
	for i := range branches {
		branch, plain, err := p.parse(branches[i], namespace)
		if err != nil {
			return nil, err
		}
		key := branchKey{branch.kind, branch.name}
		switch {
		case branch.kind == union:
			return nil, errors.New("a union holds another union")
		case n.branchByKey[key] != nil:
			return nil, fmt.Errorf("a union has %s twice", branch)
		}
		branches[i], n.branchByKey[key], n.branches = plain, branch, append(n.branches, branch)
	}
	return n, nil
}

func (p *parser) object(d object, namespace string) (n *node, plain any, err error) {
	typeName, ok := d["type"].(string)
	if !ok {
		return nil, nil, errors.New(`an object needs a "type" that is a string`)
	}
	delete(d, "doc")
	switch n = (&node{kind: kind(typeName)}); n.kind {
	case record, "error":
		n.kind = record
		err = p.record(n, d, namespace)
	case enum:
		err = p.enum(n, d, namespace)
	case fixed:
		err = p.fixed(n, d, namespace)
	case array:
		n.element, d["items"], err = p.parse(d["items"], namespace)
	case mapping:
		n.element, d["values"], err = p.parse(d["values"], namespace)
	default:
		if n, d["type"], err = p.reference(typeName, namespace); len(d) == 1 {
			return n, d["type"], err
		}
	}
	return n, d, err
}

// define gives a type its name, and returns the namespace of what it encloses.
func (p *parser) define(n *node, d object, namespace string) (inner string, err error) {
	if own, ok := d["namespace"].(string); ok {
		namespace = own
	}
	name, _ := d["name"].(string)
	if n.name, err = p.qualify(name, namespace); err != nil {
		return "", err
	}
	switch {
	case !isName(n.shortName()) || slices.Contains(primitives, kind(n.name)):
		return "", fmt.Errorf("%.200q is not a valid name for the %s", name, n.kind)
	case p.named[n.name] != nil:
		return "", fmt.Errorf("the type %.200q is defined twice", n.name)
	}
	p.named[n.name], d["name"] = n, n.name
	delete(d, "namespace")
	inner = n.name[:max(0, strings.LastIndexByte(n.name, '.'))]
	n.aliases, err = p.aliases(d, inner)
	return inner, err
}

func (p *parser) aliases(d object, namespace string) ([]string, error) {
	aliases, ok := stringsOf(d["aliases"])
	if !ok && d["aliases"] != nil {
		return nil, errors.New(`"aliases" is not a list of strings`)
	}
	p.parts += len(aliases)
	for i := range aliases {
		var err error
		if aliases[i], err = p.qualify(aliases[i], namespace); err != nil {
			return nil, err
		}
	}
	slices.Sort(aliases)
	if delete(d, "aliases"); len(aliases) > 0 {
		d["aliases"] = aliases
	}
	return aliases, nil
}

func (p *parser) record(n *node, d object, namespace string) error {
	inner, err := p.define(n, d, namespace)
	if err != nil {
		return err
	}
	fields, ok := d["fields"].([]any)
	if !ok {
		return fmt.Errorf(`%s needs a list of "fields"`, n)
	}
	n.fieldByName = make(map[string]*field)
	for _, definition := range fields {
		members, _ := definition.(object)
		name, _ := members["name"].(string)
		switch {
		case !isName(name):
			return fmt.Errorf("%.200q is not a valid name for a field of %s", name, n)
		case n.fieldByName[name] != nil:
			return fmt.Errorf("%s has the field %.200q twice", n, name)
		}
		f := &field{name: name}
		if err := p.field(f, members, inner); err != nil {
			return within(name, err)
		}
		n.fields, n.fieldByName[name] = append(n.fields, f), f
	}
	return nil
}

func (p *parser) field(f *field, d object, namespace string) (err error) {
	if f.typ, d["type"], err = p.parse(d["type"], namespace); err != nil {
		return err
	}
	if value, given := d["default"]; given {
		f.hasDefault, d["default"] = fits(value, f.typ), plainNumber(value)
	}
	if delete(d, "doc"); d["order"] == "ascending" {
		delete(d, "order")
	}
	f.aliases, err = p.aliases(d, "")
	return err
}

func (p *parser) enum(n *node, d object, namespace string) error {
	if _, err := p.define(n, d, namespace); err != nil {
		return err
	}
	symbols, ok := stringsOf(d["symbols"])
	if !ok {
		return fmt.Errorf(`%s needs a list of strings as its "symbols"`, n)
	}
	p.parts += len(symbols)
	n.symbols, n.hasSymbol = symbols, make(map[string]bool)
	for _, symbol := range symbols {
		if !isName(symbol) || n.hasSymbol[symbol] {
			return fmt.Errorf("the symbol %.200q of %s is repeated, or is not a valid name", symbol, n)
		}
		n.hasSymbol[symbol] = true
	}
	var fallback string
	if fallback, n.hasDefault = d["default"].(string); n.hasDefault && !n.hasSymbol[fallback] {
		return fmt.Errorf("the default %.200q is not a symbol of %s", fallback, n)
	}
	return nil
}

func (p *parser) fixed(n *node, d object, namespace string) (err error) {
	if _, err := p.define(n, d, namespace); err != nil {
		return err
	}
	size, _ := d["size"].(json.Number)
	if n.size, err = size.Int64(); err != nil || n.size < 0 {
		return fmt.Errorf(`%s needs a whole number as its "size"`, n)
	}
	return nil
}

// fits reports whether a default is the right sort of JSON value for a type.
func fits(value any, n *node) bool {
	if n.kind == union {
		return slices.ContainsFunc(n.branches, func(branch *node) bool { return fits(value, branch) })
	}
	var kinds []kind
	switch value := value.(type) {
	case nil:
		kinds = []kind{null}
	case bool:
		kinds = []kind{boolean}
	case json.Number:
		kinds = []kind{integer, long, float, double}
	case string: // "NaN" is one.
		return n.hasSymbol[value] || slices.Contains([]kind{text, bytes, fixed, float, double}, n.kind)
	case []any: // The Go client lists the bytes of a fixed value.
		kinds = []kind{array, fixed}
	case object:
		kinds = []kind{record, mapping}
	}
	return slices.Contains(kinds, n.kind)
}

// plainNumber makes 1.0 and 1 the same. Integers stay as written, since floats
// would make different large ones equal.
func plainNumber(value any) any {
	if number, ok := value.(json.Number); ok && strings.ContainsAny(number.String(), ".eE") {
		if f, err := number.Float64(); err == nil {
			return f
		}
	}
	return value
}

func isName(name string) bool {
	for i, r := range name {
		if !unicode.IsLetter(r) && r != '_' && r != '$' && (i == 0 || !unicode.IsDigit(r)) {
			return false
		}
	}
	return name != ""
}

func stringsOf(value any) ([]string, bool) {
	list, ok := value.([]any)
	all := make([]string, len(list))
	for i := range list {
		if all[i], ok = list[i].(string); !ok {
			return nil, false
		}
	}
	return all, ok
}
