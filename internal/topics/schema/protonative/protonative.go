// Package protonative parses Pulsar's PROTOBUF_NATIVE definitions, says whether
// one can read what another wrote, and shows a message as JSON. It does no I/O.
//
// It works on bare descriptors. Linking them would refuse what clients send,
// such as a file that is listed twice, and is not meant for hostile input.
package protonative

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"
	pb "google.golang.org/protobuf/types/descriptorpb"
)

const (
	maxDepth = 100
	// maxNameBytes bounds the full names of messages together. Each repeats its
	// package, so they can be far longer than the definition.
	maxNameBytes = 4 << 20
	// maxSteps bounds a comparison, which recursive messages can make quadratic.
	maxSteps = 1 << 20
)

// Schema is a parsed definition.
type Schema struct {
	root     string // Names are in full, after a dot.
	messages map[string]*pb.DescriptorProto
	// enums has the symbols of each by number.
	enums                map[string]map[int32]string
	nameBytes, enumBytes int
	// Canonical does not depend on the order of files, which the Go client
	// changes from run to run.
	Canonical []byte
}

// Parse takes the JSON text that holds the descriptors.
func Parse(data []byte) (*Schema, error) {
	var definition struct {
		Files    []byte `json:"fileDescriptorSet"`
		Root     string `json:"rootMessageTypeName"`
		RootFile string `json:"rootFileDescriptorName"`
	}
	if json.Unmarshal(data, &definition) != nil {
		return nil, errors.New("it must be a JSON object with a fileDescriptorSet in base64, a rootMessageTypeName and a rootFileDescriptorName")
	}
	var set pb.FileDescriptorSet
	if err := (proto.UnmarshalOptions{RecursionLimit: maxDepth}).Unmarshal(definition.Files, &set); err != nil {
		return nil, fmt.Errorf("its fileDescriptorSet is unreadable: %w", err)
	}
	slices.SortStableFunc(set.File, func(a, b *pb.FileDescriptorProto) int { return cmp.Compare(a.GetName(), b.GetName()) })
	set.File = slices.CompactFunc(set.File, func(a, b *pb.FileDescriptorProto) bool { return a.GetName() == b.GetName() })
	if !slices.ContainsFunc(set.File, func(f *pb.FileDescriptorProto) bool { return f.GetName() == definition.RootFile }) {
		return nil, fmt.Errorf("its fileDescriptorSet lacks the root file %.200q", definition.RootFile)
	}

	s := &Schema{root: "." + definition.Root, messages: map[string]*pb.DescriptorProto{}, enums: map[string]map[int32]string{}}
	for _, file := range set.File {
		file.SourceCodeInfo = nil
		scope := ""
		if file.GetPackage() != "" {
			scope = "." + file.GetPackage()
		}
		if err := s.index(scope, file.MessageType, file.EnumType); err != nil {
			return nil, err
		}
	}
	if s.messages[s.root] == nil {
		return nil, fmt.Errorf("its fileDescriptorSet lacks the root message %.200q", definition.Root)
	}
	var err error
	s.Canonical, err = proto.MarshalOptions{Deterministic: true}.MarshalAppend(fmt.Appendf(nil, "%q", s.root), &set)
	return s, err
}

func (s *Schema) index(scope string, messages []*pb.DescriptorProto, enums []*pb.EnumDescriptorProto) error {
	s.indexEnums(scope, enums)
	for _, m := range messages {
		name := scope + "." + m.GetName()
		if s.nameBytes += len(name); s.nameBytes > maxNameBytes {
			return fmt.Errorf("its full names take more than %d MiB", maxNameBytes>>20)
		}
		s.messages[name] = m
		slices.SortStableFunc(m.Field, func(a, b *pb.FieldDescriptorProto) int { return cmp.Compare(a.GetNumber(), b.GetNumber()) })
		for i, f := range m.Field {
			if i > 0 && f.GetNumber() == m.Field[i-1].GetNumber() {
				return fmt.Errorf("the message %.200s has the field number %d twice", name[1:], f.GetNumber())
			}
			f.JsonName = nil // Only some languages' generators keep it.
		}
		if err := s.index(name, m.NestedType, m.EnumType); err != nil {
			return err
		}
	}
	return nil
}

// indexEnums refuses no definition. The values of an enum that it leaves out are shown as numbers.
func (s *Schema) indexEnums(scope string, enums []*pb.EnumDescriptorProto) {
	for _, e := range enums {
		if s.enumBytes += len(scope) + len(e.GetName()); s.enumBytes > maxNameBytes {
			return
		}
		symbols := map[int32]string{}
		for _, v := range slices.Backward(e.Value) { // The first of some aliases wins.
			symbols[v.GetNumber()] = v.GetName()
		}
		s.enums[scope+"."+e.GetName()] = symbols
	}
}

// CanRead returns why some message that was written with writer cannot be read
// with reader, or nil.
func CanRead(reader, writer *Schema) error {
	if reader.root != writer.root {
		return fmt.Errorf("the root message %.200s cannot be read as %.200s", writer.root[1:], reader.root[1:])
	}
	type pair struct{ reader, writer *pb.DescriptorProto }
	queue := []pair{{reader.messages[reader.root], writer.messages[writer.root]}}
	seen := map[pair]bool{queue[0]: true}
	for steps := 0; len(queue) > 0; queue = queue[1:] {
		both := queue[0]
		if steps += 1 + len(both.reader.Field); steps > maxSteps {
			return errors.New("the definitions are too intricate to compare")
		}
		for _, f := range both.reader.Field {
			written := numbered(both.writer, f.GetNumber())
			if err := canReadField(f, written); err != nil {
				return fmt.Errorf("field %.200s.%.200s, number %d: %w", both.reader.GetName(), f.GetName(), f.GetNumber(), err)
			}
			inner := pair{reader.messages[f.GetTypeName()], writer.messages[written.GetTypeName()]}
			if inner.reader != nil && inner.writer != nil && !seen[inner] {
				seen[inner], queue = true, append(queue, inner)
			}
		}
	}
	return nil
}

func numbered(m *pb.DescriptorProto, number int32) *pb.FieldDescriptorProto {
	i, found := slices.BinarySearchFunc(m.Field, number, func(f *pb.FieldDescriptorProto, n int32) int { return cmp.Compare(f.GetNumber(), n) })
	if !found {
		return nil
	}
	return m.Field[i]
}

type fieldType = pb.FieldDescriptorProto_Type

// interchangeable lists the sets of types that share an encoding.
var interchangeable = [][]fieldType{
	{
		pb.FieldDescriptorProto_TYPE_INT32, pb.FieldDescriptorProto_TYPE_UINT32, pb.FieldDescriptorProto_TYPE_INT64,
		pb.FieldDescriptorProto_TYPE_UINT64, pb.FieldDescriptorProto_TYPE_BOOL, pb.FieldDescriptorProto_TYPE_ENUM,
	},
	{pb.FieldDescriptorProto_TYPE_SINT32, pb.FieldDescriptorProto_TYPE_SINT64},
	{pb.FieldDescriptorProto_TYPE_FIXED32, pb.FieldDescriptorProto_TYPE_SFIXED32},
	{pb.FieldDescriptorProto_TYPE_FIXED64, pb.FieldDescriptorProto_TYPE_SFIXED64},
	{pb.FieldDescriptorProto_TYPE_BYTES, pb.FieldDescriptorProto_TYPE_STRING},
	{pb.FieldDescriptorProto_TYPE_BYTES, pb.FieldDescriptorProto_TYPE_MESSAGE},
}

// canReadField takes nil for a field that the writer lacks.
func canReadField(reader, writer *pb.FieldDescriptorProto) error {
	const required = pb.FieldDescriptorProto_LABEL_REQUIRED
	as, written := reader.GetType(), writer.GetType()
	holdsBoth := func(set []fieldType) bool { return slices.Contains(set, as) && slices.Contains(set, written) }
	switch {
	case reader.GetLabel() == required && writer.GetLabel() != required:
		return errors.New("the reader requires it, and the writer does not")
	case writer != nil && as != written && !slices.ContainsFunc(interchangeable, holdsBoth):
		return fmt.Errorf("%s cannot be read as %s", written, as)
	}
	return nil
}
