package broker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"

	"google.golang.org/protobuf/proto"

	"geminga/internal/base/bundle"
	"geminga/internal/base/meta"
	"geminga/internal/cluster/broker/brokerpb"
	"geminga/internal/topics/catalog"
)

// ErrNotOwner means that another broker owns the topic's bundle.
var ErrNotOwner = errors.New("another broker owns the bundle")

// bundles takes and remembers the ownership of bundles.
type bundles struct {
	store       meta.Store
	broker      string
	incarnation uint64
	taking      chan struct{} // One slot: takers share a namespace's epoch counter.

	mu    sync.Mutex
	owned map[bundleID]ownership
}

type bundleID struct {
	namespace catalog.ID
	span      bundle.Range
}

// ownership is this broker's hold on a bundle, as it last saw it. The guard
// decides whether it still stands.
type ownership struct {
	epoch int32
	guard meta.Cond
}

func newBundles(store meta.Store, broker string, incarnation uint64) *bundles {
	return &bundles{
		store: store, broker: broker, incarnation: incarnation,
		taking: make(chan struct{}, 1), owned: map[bundleID]ownership{},
	}
}

func bundlePrefix(namespace catalog.ID) string { return "bundles/" + namespace.String() + "/" }

// own returns this broker's ownership of a bundle, taking it if it is free.
func (b *bundles) own(ctx context.Context, namespace catalog.Namespace, span bundle.Range) (ownership, error) {
	id := bundleID{namespace.ID, span}
	if held, ok := b.held(id); ok {
		return held, nil
	}
	select {
	case b.taking <- struct{}{}:
		defer func() { <-b.taking }()
	case <-ctx.Done():
		return ownership{}, context.Cause(ctx)
	}
	if held, ok := b.held(id); ok {
		return held, nil
	}
	taken, err := b.take(ctx, namespace, span)
	if err != nil {
		return ownership{}, fmt.Errorf("bundle %s/%s: Failed to acquire ownership: %w", namespace.Name, span, err) // Clients know these words.
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.owned[id] = taken
	return taken, nil
}

func (b *bundles) held(id bundleID) (ownership, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	held, ok := b.owned[id]
	return held, ok
}

// forget drops what is remembered of a namespace, so that it is read again.
func (b *bundles) forget(namespace catalog.ID) {
	b.mu.Lock()
	defer b.mu.Unlock()
	maps.DeleteFunc(b.owned, func(id bundleID, _ ownership) bool { return id.namespace == namespace })
}

// take writes this broker into a bundle's record, under the next epoch. It may
// replace an earlier run of itself: if that still lives, claims and fences stop it.
func (b *bundles) take(ctx context.Context, namespace catalog.Namespace, span bundle.Range) (ownership, error) {
	prefix := bundlePrefix(namespace.ID)
	var owner brokerpb.Ownership
	record, err := b.read(ctx, prefix+span.String(), &owner)
	switch {
	case err != nil:
		return ownership{}, err
	case record.Exists() && owner.GetBroker() != b.broker:
		return ownership{}, fmt.Errorf("%w: %q", ErrNotOwner, owner.GetBroker())
	case record.Exists() && owner.GetIncarnation() == b.incarnation:
		return ownership{owner.GetEpoch(), meta.Unchanged(record.Key, record.Revision)}, nil
	}
	var last brokerpb.Epoch
	counter, err := b.read(ctx, prefix+"epoch", &last)
	if err != nil {
		return ownership{}, err
	}
	epoch := last.GetLast() + 1
	revision, err := b.store.Commit(ctx, meta.Txn{
		If: []meta.Cond{namespace.Guard(), meta.Unchanged(record.Key, record.Revision), meta.Unchanged(counter.Key, counter.Revision)},
		Then: []meta.Op{
			meta.Put(record.Key, meta.Encode(&brokerpb.Ownership{Broker: b.broker, Incarnation: b.incarnation, Epoch: epoch})),
			meta.Put(counter.Key, meta.Encode(&brokerpb.Epoch{Last: epoch})),
		},
	})
	return ownership{epoch, meta.Unchanged(record.Key, revision)}, err
}

// read decodes a record, if it exists.
func (b *bundles) read(ctx context.Context, key string, record proto.Message) (meta.KV, error) {
	kv, err := b.store.Get(ctx, key)
	if kv.Key = key; err == nil && kv.Exists() {
		err = meta.Decode(kv, record)
	}
	return kv, err
}
