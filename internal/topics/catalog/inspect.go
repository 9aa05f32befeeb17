package catalog

import (
	"fmt"
	"strings"

	"geminga/internal/base/meta"
	"geminga/internal/topics/access"
	"geminga/internal/topics/catalog/catalogpb"
	"geminga/internal/topics/policy"
)

// InspectPrefix covers the keys that Inspect takes.
const InspectPrefix = rootPrefix

// Listing is the catalog at one revision, however damaged.
type Listing struct {
	// Objects are the tenants, namespaces and topics. One that is unreadable is there
	// with no Value, so that it does not pass for absent.
	Objects map[ID]Object
	// Deleting has the topics whose remains are being removed.
	Deleting map[ID]bool
	// Restoring has the namespaces that a restore is still filling.
	Restoring map[ID]bool
	// Links are the names, by key. One that is unreadable has the zero id.
	Links    map[string]ID
	Settings []Setting
}

// Object is the record of a tenant, namespace or topic.
type Object struct {
	// Value is a Tenant, Namespace or Topic.
	Value any
	// Kind and Name are for people.
	Kind, Name string
	// Parent is zero for a tenant.
	ID, Parent ID
	// NameKey is where its name should point to it.
	NameKey string
	// Guard holds while the record is as it was read.
	Guard meta.Cond
}

// Relink returns the write that gives the object its name.
func (o Object) Relink() meta.Op { return link(o.NameKey, o.ID) }

// Setting is a record of policies or of grants.
type Setting struct {
	Key      string
	Holder   ID
	Global   bool
	Policies *policy.Overrides
	Grants   *access.Grants
}

// Inspect decodes a listing, and calls unreadable for each record that it cannot.
func Inspect(kvs []meta.KV, unreadable func(key string, err error)) Listing {
	l := Listing{Objects: map[ID]Object{}, Deleting: map[ID]bool{}, Restoring: map[ID]bool{}, Links: map[string]ID{}}
	for _, kv := range kvs {
		if err := l.add(kv); err != nil {
			unreadable(kv.Key, err)
		}
	}
	return l
}

func (l *Listing) add(kv meta.KV) error {
	value, err := decode(kv)
	dir, rest, _ := strings.Cut(strings.TrimPrefix(kv.Key, rootPrefix), "/")
	text, global := strings.CutSuffix(rest, "/global")
	id, _ := ParseID(text) // The zero id is nobody's.
	switch rootPrefix + dir + "/" {
	case namesPrefix:
		l.Links[kv.Key], _ = value.(ID)
	case deletionPrefix:
		l.Deleting[id] = true
	case hiddenPrefix:
		l.Restoring[id] = true
	case policyPrefix, grantPrefix:
		s := Setting{Key: kv.Key, Holder: id, Global: global}
		s.Policies, _ = value.(*policy.Overrides)
		s.Grants, _ = value.(*access.Grants)
		l.Settings = append(l.Settings, s)
	case tenantPrefix, namespacePrefix, topicPrefix:
		o := objectOf(value)
		if err == nil && o.ID != id {
			o, err = Object{}, fmt.Errorf("%w: %q holds the record of %s", meta.ErrBadRecord, kv.Key, o.ID)
		}
		o.ID, o.Kind, o.Guard = id, strings.TrimSuffix(dir, "s"), meta.Unchanged(kv.Key, kv.Revision)
		l.Objects[id] = o
	}
	return err
}

func objectOf(value any) Object {
	switch v := value.(type) {
	case Tenant:
		return Object{Value: v, ID: v.ID, Name: v.Name, NameKey: tenantNameKey(v.Name)}
	case Namespace:
		return Object{Value: v, ID: v.ID, Parent: v.TenantID, Name: v.Name.String(), NameKey: namespaceNameKey(v.TenantID, v.Name)}
	case Topic:
		return Object{Value: v, ID: v.ID, Parent: v.NamespaceID, Name: v.Name.String(), NameKey: topicNameKey(v.NamespaceID, v.Name)}
	}
	return Object{}
}

// ContentsPrefix covers the catalog's records of what is in the trash, each under its id.
const ContentsPrefix = "trash/contents/"

// InspectContents says why a record under ContentsPrefix cannot be read, or returns nil.
func InspectContents(kv meta.KV) error { return meta.Decode(kv, &catalogpb.Contents{}) }
