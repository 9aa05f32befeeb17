package catalog

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"geminga/internal/base/bundle"
	"geminga/internal/base/meta"
	"geminga/internal/base/name"
	"geminga/internal/topics/access"
	"geminga/internal/topics/catalog/catalogpb"
	"geminga/internal/topics/policy"
)

// decode turns a key of the catalog into an ID, Tenant, Namespace, Topic,
// Deletion, *policy.Overrides, *access.Grants or *catalogpb.Hidden. Other keys
// matter only by their presence.
func decode(kv meta.KV) (any, error) {
	switch {
	case strings.HasPrefix(kv.Key, namesPrefix):
		return decodeAs(kv, &catalogpb.Link{}, func(r *catalogpb.Link) (ID, error) { return idFromBytes(r.GetId()) })
	case strings.HasPrefix(kv.Key, tenantPrefix):
		return decodeAs(kv, &catalogpb.Tenant{}, tenantFromRecord)
	case strings.HasPrefix(kv.Key, namespacePrefix):
		return decodeAs(kv, &catalogpb.Namespace{}, namespaceFromRecord)
	case strings.HasPrefix(kv.Key, topicPrefix):
		return decodeAs(kv, &catalogpb.Topic{}, topicFromRecord)
	case strings.HasPrefix(kv.Key, deletionPrefix):
		return decodeAs(kv, &catalogpb.Deletion{}, deletionFromRecord)
	case strings.HasPrefix(kv.Key, policyPrefix):
		return decodeAs(kv, &policy.Overrides{}, overridesFromRecord)
	case strings.HasPrefix(kv.Key, grantPrefix):
		return decodeAs(kv, &access.Grants{}, grantsFromRecord)
	case strings.HasPrefix(kv.Key, hiddenPrefix):
		return decodeAs(kv, &catalogpb.Hidden{}, func(r *catalogpb.Hidden) (*catalogpb.Hidden, error) { return r, nil })
	}
	return struct{}{}, nil
}

func decodeAs[R proto.Message, T any](kv meta.KV, record R, convert func(R) (T, error)) (any, error) {
	if err := meta.Decode(kv, record); err != nil {
		return nil, err
	}
	value, err := convert(record)
	if err != nil {
		// The cause stays text: a bad stored name is not the caller's bad name.
		return nil, fmt.Errorf("%w: %q: %s", meta.ErrBadRecord, kv.Key, err.Error())
	}
	return value, nil
}

func link(key string, id ID) meta.Op { return meta.Put(key, meta.Encode(&catalogpb.Link{Id: id[:]})) }

// now returns the time as precisely as a record keeps it.
func now() time.Time { return time.UnixMilli(time.Now().UnixMilli()) }

func (t Tenant) record() *catalogpb.Tenant {
	return &catalogpb.Tenant{
		Id:              t.ID[:],
		Name:            t.Name,
		CreatedUnixMs:   t.Created.UnixMilli(),
		AdminRoles:      t.AdminRoles,
		AllowedClusters: t.AllowedClusters,
	}
}

func tenantFromRecord(r *catalogpb.Tenant) (Tenant, error) {
	id, err := idFromBytes(r.GetId())
	return Tenant{
		ID:         id,
		Name:       r.GetName(),
		Created:    time.UnixMilli(r.GetCreatedUnixMs()),
		TenantSpec: TenantSpec{AdminRoles: r.GetAdminRoles(), AllowedClusters: r.GetAllowedClusters()},
	}, err
}

func (n Namespace) record() *catalogpb.Namespace {
	return &catalogpb.Namespace{
		Id:            n.ID[:],
		TenantId:      n.TenantID[:],
		Name:          n.Name.String(),
		CreatedUnixMs: n.Created.UnixMilli(),
		Boundaries:    n.Bundles.Boundaries(),
	}
}

func namespaceFromRecord(r *catalogpb.Namespace) (Namespace, error) {
	n := Namespace{Created: time.UnixMilli(r.GetCreatedUnixMs())}
	var errs [4]error
	n.ID, errs[0] = idFromBytes(r.GetId())
	n.TenantID, errs[1] = idFromBytes(r.GetTenantId())
	n.Name, errs[2] = name.ParseNamespace(r.GetName())
	n.Bundles, errs[3] = bundle.FromBoundaries(r.GetBoundaries())
	return n, errors.Join(errs[:]...)
}

func (t Topic) record() *catalogpb.Topic {
	r := &catalogpb.Topic{
		Id:             t.ID[:],
		NamespaceId:    t.NamespaceID[:],
		Name:           t.Name.String(),
		CreatedUnixMs:  t.Created.UnixMilli(),
		Properties:     t.Properties,
		RestoredUnixMs: t.restoredMs(),
		EpochBase:      t.EpochBase,
		LedgerFloor:    t.LedgerFloor,
		Layout:         &catalogpb.Topic_Partitions{Partitions: uint32(t.Partitions)},
	}
	if g := t.Growth; g.Original > 0 {
		r.Growth = &catalogpb.Growth{Original: uint32(g.Original), Before: uint32(g.Before), UnixMs: g.Time.UnixMilli()}
	}
	return r
}

func topicFromRecord(r *catalogpb.Topic) (Topic, error) {
	if r.GetLayout() == nil {
		return Topic{}, errors.New("the topic has an unknown layout; run a newer geminga")
	}
	t := Topic{
		Created:     time.UnixMilli(r.GetCreatedUnixMs()),
		EpochBase:   r.GetEpochBase(),
		LedgerFloor: r.GetLedgerFloor(),
		TopicSpec:   TopicSpec{Partitions: int(r.GetPartitions()), Properties: r.GetProperties()},
	}
	if g := r.GetGrowth(); g.GetOriginal() > 0 {
		t.Growth = Growth{Original: int(g.GetOriginal()), Before: int(g.GetBefore()), Time: time.UnixMilli(g.GetUnixMs())}
	}
	if ms := r.GetRestoredUnixMs(); ms != 0 {
		t.Restored = time.UnixMilli(ms)
	}
	var errs [3]error
	t.ID, errs[0] = idFromBytes(r.GetId())
	t.NamespaceID, errs[1] = idFromBytes(r.GetNamespaceId())
	t.Name, errs[2] = name.ParseStoredTopic(r.GetName())
	return t, errors.Join(errs[:]...)
}

func (d Deletion) record() *catalogpb.Deletion {
	return &catalogpb.Deletion{Topic: d.Topic.record(), DeletedUnixMs: d.Deleted.UnixMilli()}
}

func deletionFromRecord(r *catalogpb.Deletion) (Deletion, error) {
	t, err := topicFromRecord(r.GetTopic())
	return Deletion{Topic: t, Deleted: time.UnixMilli(r.GetDeletedUnixMs())}, err
}
