package pulsarpb

import (
	"slices"
	"strings"
	"testing"

	_ "github.com/apache/pulsar-client-go/pulsar" // Registers its own definitions.
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

// newerThanClient lists what Pulsar 4 has and the Go client does not.
var newerThanClient = []string{
	"CommandConnect.proxy_version",
	"CommandGetOrCreateSchema.producerName",
	"CommandGetTopicsOfNamespace.properties",
	"CommandPartitionedTopicMetadata.metadata_auto_creation_enabled",
	"FeatureFlags.supports_get_partitioned_metadata_without_auto_creation",
	"FeatureFlags.supports_repl_dedup_by_lid_and_eid",
	"FeatureFlags.supports_topic_watcher_reconcile",
	"MessageMetadata.compacted_batch_indexes",
	"MessageMetadata.schema_id",
	"Schema.AutoConsume",
	"Schema.External",
	"v21",
}

func TestDefinitionsAgreeWithTheStockClient(t *testing.T) {
	compared := 0
	protoregistry.GlobalFiles.RangeFilesByPackage("geminga.pulsar", func(file protoreflect.FileDescriptor) bool {
		compareEnums(t, file.Enums())
		for i := range file.Messages().Len() {
			message := file.Messages().Get(i)
			compareEnums(t, message.Enums())
			for j := range message.Fields().Len() {
				compareField(t, message.Fields().Get(j))
				compared++
			}
		}
		return true
	})
	if compared == 0 {
		t.Fatal("found no fields to compare")
	}
}

func compareField(t *testing.T, ours protoreflect.FieldDescriptor) {
	theirs, ok := counterpart(t, ours).(protoreflect.FieldDescriptor)
	if !ok {
		return
	}
	same := ours.Number() == theirs.Number() && ours.Kind() == theirs.Kind() &&
		ours.Cardinality() == theirs.Cardinality() && ours.Default().Equal(theirs.Default())
	if same && ours.Message() != nil {
		same = ours.Message().Name() == theirs.Message().Name()
	}
	if same && ours.Enum() != nil {
		same = ours.Enum().Name() == theirs.Enum().Name()
	}
	if !same {
		t.Errorf("ours is %v, but the client's is %v", ours, theirs)
	}
}

func compareEnums(t *testing.T, enums protoreflect.EnumDescriptors) {
	for i := range enums.Len() {
		values := enums.Get(i).Values()
		for j := range values.Len() {
			ours := values.Get(j)
			if theirs, ok := counterpart(t, ours).(protoreflect.EnumValueDescriptor); ok && ours.Number() != theirs.Number() {
				t.Errorf("%s is %d, but %d in the client", ours.FullName(), ours.Number(), theirs.Number())
			}
		}
	}
}

func counterpart(t *testing.T, ours protoreflect.Descriptor) protoreflect.Descriptor {
	name := strings.TrimPrefix(string(ours.FullName()), "geminga.pulsar.")
	theirs, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName("pulsar.proto." + name))
	if err != nil && !slices.Contains(newerThanClient, name) {
		t.Errorf("the client has no %s", name)
	}
	return theirs
}
