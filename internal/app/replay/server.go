package replay

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"geminga/internal/app/pulsarclient"
	"geminga/internal/base/entry"
	"geminga/internal/base/name"
	pb "geminga/internal/base/wire/pulsarwire/pulsarpb"
	"geminga/internal/front/admin"
	"geminga/internal/topics/schema"
)

// Errors of Cluster.Get that a replay acts on.
var (
	ErrNotFound = errors.New("not found")
	ErrDenied   = errors.New("denied")
)

// A Cluster is the way to the brokers.
type Cluster struct {
	// Get asks Pulsar's admin API, and decodes the JSON into result.
	Get func(ctx context.Context, path string, result any) error
	// Credentials are for the brokers that its lookups name.
	Credentials pulsarclient.Credentials
}

// server asks the admin API, which unlike a client creates no topic by naming it.
type server struct{ Cluster }

// localPath escapes dots too, or a name such as ".." would lead to another route.
func localPath(t name.Topic) string {
	path := url.PathEscape(t.Namespace.Tenant) + "/" + url.PathEscape(t.Namespace.Name) + "/" + url.QueryEscape(t.Local)
	return strings.ReplaceAll(path, ".", "%2E")
}

func topicPath(t name.Topic) string { return "/admin/v2/" + string(t.Domain) + "/" + localPath(t) }

// partitionsOf returns t alone if it is a plain topic or one partition.
func (s server) partitionsOf(ctx context.Context, t name.Topic) ([]name.Topic, error) {
	base, index := t.SplitPartition()
	var shape struct{ Partitions int }
	if err := s.Get(ctx, topicPath(base)+"/partitions", &shape); err != nil {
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

func (s server) end(ctx context.Context, partition name.Topic) (entry.ID, error) {
	var last struct{ LedgerID, EntryID int64 }
	err := s.Get(ctx, topicPath(partition)+"/lastMessageId", &last)
	return entry.ID{Ledger: last.LedgerID, Entry: last.EntryID}, err
}

// backlog counts entries.
func (s server) backlog(ctx context.Context, partition name.Topic, subscription string) (entries int64, exists bool, err error) {
	var stats struct {
		Subscriptions map[string]struct{ MsgBacklog int64 }
	}
	err = s.Get(ctx, topicPath(partition)+"/stats?getPreciseBacklog=true&excludePublishers=true&excludeConsumers=true", &stats)
	found, exists := stats.Subscriptions[subscription]
	return found.MsgBacklog, exists, err
}

func (s server) schema(ctx context.Context, t name.Topic, version []byte) (*pb.Schema, error) {
	if len(version) != 8 {
		return nil, leftError("the schema version is malformed")
	}
	base, _ := t.SplitPartition()
	number := int64(binary.BigEndian.Uint64(version))
	var stored struct {
		Type, Data string
		Properties map[string]string
	}
	err := s.Get(ctx, fmt.Sprintf("/admin/v2/schemas/%s/schema/%d", localPath(base), number), &stored)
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
		if definition, err = admin.KeyValueData(definition); err != nil {
			return nil, err
		}
	}
	declared := &pb.Schema{Name: &base.Local, Type: pb.Schema_Type(kind).Enum(), SchemaData: definition}
	for key, value := range stored.Properties {
		declared.Properties = append(declared.Properties, &pb.KeyValue{Key: &key, Value: &value})
	}
	return declared, nil
}
