package catalog

import (
	"context"
	"strings"

	"geminga/internal/base/meta"
	"geminga/internal/topics/policy"
)

// ReadNamespacePolicies returns what a topic's namespace sets. Like ReadTopic, it
// asks the store itself, for a node that keeps no catalog.
func ReadNamespacePolicies(ctx context.Context, store meta.Store, t Topic) (*policy.Overrides, error) {
	overrides := &policy.Overrides{}
	kv, err := store.Get(ctx, policyKey(t.NamespaceID))
	if err == nil && kv.Exists() {
		err = meta.Decode(kv, overrides)
	}
	return overrides, err
}

// ReadNamespaceIDs asks the store itself for the id of every namespace.
func ReadNamespaceIDs(ctx context.Context, store meta.Store) (ids []ID, _ error) {
	kvs, _, err := store.List(ctx, namespacePrefix)
	for _, kv := range kvs {
		if id, err := ParseID(strings.TrimPrefix(kv.Key, namespacePrefix)); err == nil {
			ids = append(ids, id)
		}
	}
	return ids, err
}
