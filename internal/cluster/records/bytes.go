package records

import (
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"geminga/internal/base/meta"
	"geminga/internal/topics/access/accesspb"
	"geminga/internal/topics/catalog/catalogpb"
	"geminga/internal/topics/cursor/cursorpb"
	"geminga/internal/topics/dedup/deduppb"
	"geminga/internal/topics/delay/delaypb"
	"geminga/internal/topics/policy/policypb"
	"geminga/internal/topics/schema/schemapb"
	"geminga/internal/topics/sequence/sequencepb"
	"geminga/internal/topics/statelog/statepb"
)

// textFields have the type bytes only because their text need not be UTF-8.
var textFields = []protoreflect.FullName{
	"geminga.meta.Leader.name", "geminga.meta.Leader.candidate", "geminga.dedup.Mark.name", "geminga.repair.LostLedger.owner",
	"geminga.ledger.Ledger.owner", "geminga.ledger.Ledger.primary_groups", "geminga.ledger.Ledger.secondary_groups",
	"geminga.schema.Schema.name", "geminga.schema.Schema.data", "geminga.schema.Property.key", "geminga.schema.Property.value",
	"geminga.trashed.Entry.who", "geminga.trashed.Entry.subscription",
}

var chunkTypes = map[statepb.Kind]proto.Message{
	statepb.Kind_KIND_CURSOR:    &cursorpb.Acks{},
	statepb.Kind_KIND_DEDUP:     &deduppb.Marks{},
	statepb.Kind_KIND_DELAYS:    &delaypb.Blocks{},
	statepb.Kind_KIND_SEQUENCES: &sequencepb.Producers{},
}

// renderBytes gives only the size of bytes that it knows nothing about.
func renderBytes(within proto.Message, field protoreflect.FieldDescriptor, value []byte) any {
	name := string(field.Name())
	switch m := within.(type) {
	case *statepb.Section:
		if chunkType := chunkTypes[m.GetKind()]; chunkType != nil {
			if chunk := chunkType.ProtoReflect().New(); proto.Unmarshal(value, chunk.Interface()) == nil {
				return render(chunk)
			}
		}
	case *catalogpb.Contents:
		if record := recordWithin(name, value); record != nil {
			return render(record.ProtoReflect())
		}
	case *schemapb.Property:
		if name == "value" && namesSecret(string(m.GetKey())) {
			return hidden
		}
	}
	switch {
	case name == "id" || strings.HasSuffix(name, "_id") || name == "fingerprint":
		return hex.EncodeToString(value)
	case field.FullName() == "geminga.roster.Bookie.cookie":
		return cookieWithoutSalt(string(value))
	case slices.Contains(textFields, field.FullName()) && utf8.Valid(value):
		return withoutPasswords(string(value))
	}
	return sizeOf(value)
}

func sizeOf(value []byte) string { return fmt.Sprintf("(%d bytes)", len(value)) }

// recordWithin decodes a field of a trashed item's contents, or returns nil.
func recordWithin(field string, value []byte) proto.Message {
	is := func(record proto.Message) bool { return meta.Decode(meta.KV{Value: value}, record) == nil }
	var (
		policies  policypb.Overrides
		grants    accesspb.Grants
		topic     catalogpb.Topic
		namespace catalogpb.Namespace
		tenant    catalogpb.Tenant
	)
	switch {
	case strings.HasSuffix(field, "policies") && is(&policies):
		return &policies
	case field == "grants" && is(&grants):
		return &grants
	case field != "record":
	// Only the form of its name says which of these it is.
	case is(&topic) && strings.Contains(topic.GetName(), "://"):
		return &topic
	case is(&namespace) && namespace.GetName() != "":
		return &namespace
	case is(&tenant):
		return &tenant
	}
	return nil
}
