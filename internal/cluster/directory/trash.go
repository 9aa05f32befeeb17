package directory

import (
	"context"

	"geminga/internal/base/meta"
	"geminga/internal/cluster/directory/directorypb"
	"geminga/internal/topics/catalog"
)

// Disown is Erase for a namespace that goes to the trash. Its last epoch stays on
// record, so that none is given out twice.
func Disown(namespace catalog.ID) meta.Txn {
	return meta.Txn{Then: []meta.Op{meta.DeletePrefix(bundlesOf(namespace))}}
}

// Revive returns the part of a namespace's restore that fails every change of owner
// which was planned before its deletion.
func Revive(ctx context.Context, store meta.Store, namespace catalog.ID) (meta.Txn, error) {
	key := epochKey(namespace)
	kv, err := store.Get(ctx, key)
	if !kv.Exists() {
		kv.Value = meta.Encode(&directorypb.Epoch{})
	}
	return meta.Txn{If: []meta.Cond{meta.Unchanged(key, kv.Revision)}, Then: []meta.Op{meta.Put(key, kv.Value)}}, err
}

// LastEpoch returns the last epoch given out in a namespace, or 0 once that is purged.
func LastEpoch(ctx context.Context, store meta.Store, namespace catalog.ID) (int32, error) {
	var record directorypb.Epoch
	kv, err := store.Get(ctx, epochKey(namespace))
	if err == nil && kv.Exists() {
		err = meta.Decode(kv, &record)
	}
	return record.GetLast(), err
}
