package replay

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/url"

	"github.com/apache/pulsar-client-go/pulsar"

	"geminga/internal/base/name"
	"geminga/internal/front/admin"
	"geminga/internal/topics/schema"
)

// Errors of an Admin that a replay acts on.
var (
	ErrNotFound = errors.New("not found")
	ErrDenied   = errors.New("denied")
)

// Admin gets a path of Pulsar's admin API, and decodes the JSON into result.
type Admin func(ctx context.Context, path string, result any) error

// server asks what the Pulsar client cannot, or could only by creating a topic.
type server struct{ get Admin }

func localPath(t name.Topic) string {
	return url.PathEscape(t.Namespace.Tenant) + "/" + url.PathEscape(t.Namespace.Name) + "/" + url.QueryEscape(t.Local)
}

func topicPath(t name.Topic) string { return "/admin/v2/" + string(t.Domain) + "/" + localPath(t) }

// ServiceURL returns the address of the broker that serves a topic, which must exist.
func ServiceURL(ctx context.Context, admin Admin, t name.Topic, secure bool) (string, error) {
	partitions, err := server{admin}.partitionsOf(ctx, t)
	if err != nil {
		return "", err
	}
	var owner struct{ BrokerURL, BrokerURLTLS string }
	if err := admin(ctx, "/lookup/v2/topic/"+string(t.Domain)+"/"+localPath(partitions[0]), &owner); err != nil {
		return "", err
	}
	switch {
	case !secure && owner.BrokerURL != "":
		return owner.BrokerURL, nil
	case owner.BrokerURLTLS != "":
		return owner.BrokerURLTLS, nil
	}
	return "", errors.New("the admin URL uses TLS, and the topic's broker has no TLS port for messages; give it a brokerServicePortTls")
}

// partitionsOf returns t alone if it is a plain topic or one partition.
func (s server) partitionsOf(ctx context.Context, t name.Topic) ([]name.Topic, error) {
	base, index := t.SplitPartition()
	var shape struct{ Partitions int }
	if err := s.get(ctx, topicPath(base)+"/partitions", &shape); err != nil {
		return nil, err
	}
	if index >= shape.Partitions {
		return nil, fmt.Errorf("partition %d of %s is %w", index, base, ErrNotFound)
	}
	if index >= 0 || shape.Partitions == 0 {
		return []name.Topic{t}, nil
	}
	partitions := make([]name.Topic, shape.Partitions)
	for i := range partitions {
		partitions[i] = t.Partition(i)
	}
	return partitions, nil
}

func (s server) end(ctx context.Context, partition name.Topic) (last position, err error) {
	err = s.get(ctx, topicPath(partition)+"/lastMessageId", &last)
	return last, err
}

// backlog counts entries.
func (s server) backlog(ctx context.Context, partition name.Topic, subscription string) (entries int64, exists bool, err error) {
	var stats struct {
		Subscriptions map[string]struct{ MsgBacklog int64 }
	}
	err = s.get(ctx, topicPath(partition)+"/stats?getPreciseBacklog=true&excludePublishers=true&excludeConsumers=true", &stats)
	found, exists := stats.Subscriptions[subscription]
	return found.MsgBacklog, exists, err
}

// encodedSchema is declared to the server, and never encodes: a payload is sent as it came.
type encodedSchema struct {
	*pulsar.BytesSchema
	info *pulsar.SchemaInfo
}

func (s encodedSchema) GetSchemaInfo() *pulsar.SchemaInfo { return s.info }

func (s server) schema(ctx context.Context, t name.Topic, version []byte) (pulsar.Schema, error) {
	if len(version) != 8 {
		return nil, leftError("the schema version is malformed")
	}
	base, _ := t.SplitPartition()
	number := int64(binary.BigEndian.Uint64(version))
	var stored struct {
		Type, Data string
		Properties map[string]string
	}
	err := s.get(ctx, fmt.Sprintf("/admin/v2/schemas/%s/schema/%d", localPath(base), number), &stored)
	if errors.Is(err, ErrNotFound) {
		return nil, leftf("version %d of the schema is gone", number)
	} else if err != nil {
		return nil, err
	}
	kind, err := schema.ParseType(stored.Type)
	if err != nil {
		return nil, leftf("version %d of the schema: %v", number, err)
	}
	definition := []byte(stored.Data)
	if kind == schema.TypeKeyValue {
		if stored.Properties["kv.encoding.type"] == "SEPARATED" {
			return nil, leftError("a SEPARATED key-value schema has binary keys, which are not supported")
		}
		if definition, err = admin.KeyValueData(definition); err != nil {
			return nil, err
		}
	}
	return encodedSchema{pulsar.NewBytesSchema(nil), &pulsar.SchemaInfo{
		Name: base.Local, Type: pulsar.SchemaType(kind), Schema: string(definition), Properties: stored.Properties,
	}}, nil
}
