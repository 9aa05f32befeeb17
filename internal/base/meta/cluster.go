package meta

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"

	"geminga/internal/base/meta/metapb"
)

// ClusterKey holds the cluster's id. Its value never changes.
const ClusterKey = "cluster"

// ClusterID tells one cluster's metadata from another's, so that a disk is
// never judged by records that do not describe it.
type ClusterID [16]byte

// String returns 32 hexadecimal digits.
func (id ClusterID) String() string { return hex.EncodeToString(id[:]) }

// EnsureCluster returns the cluster's id, and creates it in a store that has
// none. Nodes that race all get the same one.
func EnsureCluster(ctx context.Context, store Store) (ClusterID, error) {
	kv, err := store.Get(ctx, ClusterKey)
	if err != nil {
		return ClusterID{}, fmt.Errorf("read the cluster id: %w", err)
	}
	if !kv.Exists() {
		if kv, err = createCluster(ctx, store); err != nil {
			return ClusterID{}, fmt.Errorf("create the cluster id: %w", err)
		}
	}
	var record metapb.Cluster
	if err := Decode(kv, &record); err != nil {
		return ClusterID{}, err
	}
	if len(record.GetId()) != len(ClusterID{}) {
		return ClusterID{}, fmt.Errorf("%w: %q has an id of %d bytes", ErrBadRecord, kv.Key, len(record.GetId()))
	}
	return ClusterID(record.GetId()), nil
}

// createCluster returns the record that won, whoever wrote it.
func createCluster(ctx context.Context, store Store) (KV, error) {
	var id ClusterID
	_, _ = rand.Read(id[:]) // It never fails.
	_, commitErr := store.Commit(ctx, Txn{
		If:   []Cond{Absent(ClusterKey)},
		Then: []Op{Put(ClusterKey, Encode(&metapb.Cluster{Id: id[:]}))},
	})
	kv, err := store.Get(ctx, ClusterKey)
	if kv.Exists() {
		return kv, nil
	}
	return kv, errors.Join(commitErr, err)
}
