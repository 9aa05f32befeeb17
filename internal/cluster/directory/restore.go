package directory

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"golang.org/x/sync/errgroup"

	"geminga/internal/base/meta"
	"geminga/internal/cluster/directory/directorypb"
	"geminga/internal/topics/catalog"
)

const (
	// restoreGap is more epochs than a namespace can have given out since any backup.
	restoreGap = 1 << 20
	// highestLeap leaves room for a topic's base, which is added to its bundle's epoch.
	highestLeap = math.MaxInt32 / 4
	// leapsAtOnce bounds the namespaces that are worked on together.
	leapsAtOnce = 16
)

// AfterRestore prepares a store that may have lost its latest writes. It puts all epochs
// above those that were lost, since Kafka's clients ignore a leader whose epoch is lower
// than one that they have seen. Owners stay. It can be repeated.
func AfterRestore(ctx context.Context, store meta.Store) error {
	namespaces, err := catalog.ReadNamespaceIDs(ctx, store)
	if err == nil {
		leaps, ctx := errgroup.WithContext(ctx)
		leaps.SetLimit(leapsAtOnce)
		for _, id := range namespaces {
			leaps.Go(func() error {
				for {
					// A conflict is a change of owner by a broker that already runs.
					if err := leap(ctx, store, id); !errors.Is(err, meta.ErrConflict) {
						return err
					}
				}
			})
		}
		err = leaps.Wait()
	}
	if err != nil {
		return fmt.Errorf("advance the bundles' epochs: %w", err)
	}
	return nil
}

// leap passes over what it cannot read, which must not stand in the way of a recovery.
func leap(ctx context.Context, store meta.Store, namespace catalog.ID) error {
	var record directorypb.Epoch
	last, err := store.Get(ctx, epochKey(namespace))
	if err != nil {
		return err
	}
	if unreadable := last.Exists() && meta.Decode(last, &record) != nil; unreadable || record.GetLast() > highestLeap {
		return nil
	}
	kvs, _, err := store.List(ctx, bundlesOf(namespace))
	if err != nil {
		return err
	}
	// The counter goes first, so that it is never below an ownership.
	epoch := record.GetLast() + restoreGap
	counter := meta.Put(epochKey(namespace), meta.Encode(&directorypb.Epoch{Last: epoch}))
	commit := func(ops ...meta.Op) (err error) {
		last.Revision, err = store.Commit(ctx, meta.Txn{If: []meta.Cond{meta.Unchanged(epochKey(namespace), last.Revision)}, Then: ops})
		return err
	}
	if len(kvs) == 0 {
		return commit(counter)
	}
	for some := range slices.Chunk(kvs, MaxChanges) {
		ops := []meta.Op{counter}
		for _, kv := range some {
			if o, err := decodeOwnership(kv); err == nil {
				o.Epoch = epoch
				ops = append(ops, o.put())
			}
		}
		if err := commit(ops...); err != nil {
			return err
		}
	}
	return nil
}
