package catalog

import (
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"geminga/internal/base/meta"
	"geminga/internal/base/name"
)

// view answers questions about the catalog at one revision, with no I/O.
type view struct {
	records *meta.View[any]
	// unsure is set for a plan whose earlier commit went unanswered, and so may
	// be looking at its own work.
	unsure bool
}

// get returns the record at a key, and whether there is one.
func get[T any](v view, key string) (T, bool, error) {
	r, err := v.records.Get(key)
	value, _ := r.Value.(T)
	return value, r.Exists(), err
}

// unchanged holds while the key stays as this view shows it.
func (v view) unchanged(key string) meta.Cond {
	r, _ := v.records.Get(key) // An unreadable record still has a revision.
	return meta.Unchanged(key, r.Revision)
}

// named follows a name to its record.
func named[T any](v view, nameKey string, recordKey func(ID) string) (record T, found bool, err error) {
	id, found, err := get[ID](v, nameKey)
	if err != nil || !found {
		return record, false, err
	}
	record, found, err = get[T](v, recordKey(id))
	if err == nil && !found {
		err = fmt.Errorf("%w: %q points to %q, which is missing", meta.ErrBadRecord, nameKey, recordKey(id))
	}
	return record, found, err
}

// allNamed follows every name under a prefix.
func allNamed[T any](v view, prefix string, recordKey func(ID) string) ([]T, error) {
	links, err := v.records.List(prefix)
	if err != nil {
		return nil, err
	}
	records := make([]T, len(links))
	for i, link := range links {
		if records[i], _, err = named[T](v, link.Key, recordKey); err != nil {
			return nil, err
		}
	}
	return records, nil
}

func (v view) tenant(tenant string) (Tenant, error) {
	t, found, err := named[Tenant](v, tenantNameKey(tenant), tenantKey)
	if err == nil && !found {
		err = fmt.Errorf("%w: %q", ErrTenantNotFound, tenant)
	}
	return t, err
}

func (v view) namespace(n name.Namespace) (Namespace, error) {
	tenant, err := v.tenant(n.Tenant)
	if errors.Is(err, ErrTenantNotFound) {
		err = fmt.Errorf("%w: %q: %w", ErrNamespaceNotFound, n, ErrTenantNotFound)
	}
	if err != nil {
		return Namespace{}, err
	}
	ns, found, err := named[Namespace](v, namespaceNameKey(tenant.ID, n), namespaceKey)
	if err == nil && !found {
		err = fmt.Errorf("%w: %q", ErrNamespaceNotFound, n)
	}
	return ns, err
}

func (v view) topics(n name.Namespace) ([]Topic, error) {
	ns, err := v.namespace(n)
	if err != nil {
		return nil, err
	}
	if v.hides(ns.ID) {
		return nil, nil
	}
	return v.topicsOf(ns.ID)
}

// topicsOf leaves out what no client can name.
func (v view) topicsOf(namespace ID) ([]Topic, error) {
	topics, err := allNamed[Topic](v, topicNames(namespace), topicKey)
	return slices.DeleteFunc(topics, isInternal), err
}

func (v view) resolve(t name.Topic) (Resolved, error) {
	ns, err := v.namespace(t.Namespace)
	if err == nil {
		err = v.checkShown(ns)
	}
	if err != nil {
		return Resolved{}, err
	}
	base, index := t.SplitPartition()
	topic, found, err := named[Topic](v, topicNameKey(ns.ID, base), topicKey)
	switch {
	case err != nil:
		return Resolved{}, err
	case !found:
		return Resolved{Namespace: ns}, fmt.Errorf("%w: %q", ErrTopicNotFound, t)
	case index >= topic.Partitions:
		return Resolved{Namespace: ns},
			fmt.Errorf("%w: %q: %q has %d partitions", ErrTopicNotFound, t, base.Local, topic.Partitions)
	}
	return Resolved{Namespace: ns, Topic: topic, Partition: index}, nil
}

// MaxTextBytes limits a tenant's roles and clusters, and a topic's properties.
// Each string counts one byte more than its length.
const MaxTextBytes = 32 << 10

func checkText(what string, texts []string) error {
	size := 0
	for _, text := range texts {
		if size += len(text) + 1; size > MaxTextBytes {
			return fmt.Errorf("%w: %s must fit in %d bytes", ErrInvalid, what, MaxTextBytes)
		}
		if !utf8.ValidString(text) {
			return fmt.Errorf("%w: %s must be UTF-8", ErrInvalid, what)
		}
	}
	return nil
}
