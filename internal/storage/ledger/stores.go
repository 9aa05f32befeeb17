package ledger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"geminga/internal/base/meta"
	"geminga/internal/storage/objstore"
	"geminga/internal/storage/tier"
)

// maxOpenStores bounds the stores that a client keeps. Past it, it starts afresh.
const maxOpenStores = 256

// openStores holds object stores by location.
type openStores struct {
	mu   sync.Mutex
	open map[string]objstore.Store
}

func (c *Client) openStore(location string) (objstore.Store, error) {
	s := &c.stores
	s.mu.Lock()
	defer s.mu.Unlock()
	if store, ok := s.open[location]; ok {
		return store, nil
	}
	store, err := c.opts.OpenStore(location)
	if err != nil {
		return nil, fmt.Errorf("open the object store: %w", err)
	}
	if s.open == nil || len(s.open) == maxOpenStores {
		s.open = map[string]objstore.Store{} // Idle connections time out.
	}
	s.open[location] = store
	return store, nil
}

func (s *openStores) close() {
	s.mu.Lock()
	open := s.open
	s.open = nil
	s.mu.Unlock()
	for _, store := range open {
		store.Close()
	}
}

// reachStore returns a store that has just answered. One that is not there is prepared
// only if no record names it: otherwise it is a disk that is not mounted.
func (c *Client) reachStore(ctx context.Context, location, prefix string) (objstore.Store, error) {
	store, err := c.openStore(location)
	if err != nil {
		return nil, err
	}
	if _, _, err = store.List(ctx, prefix, ""); !errors.Is(err, objstore.ErrNoStore) {
		return store, err
	}
	records, listErr := c.recordsWithStores(ctx)
	if listErr != nil {
		return nil, errors.Join(err, listErr)
	}
	for _, rec := range records {
		if slices.Contains(rec.stores, location) {
			_, _, err = store.List(ctx, prefix, "") // Another offloader may just have prepared it.
			return store, err
		}
	}
	return store, store.Prepare(ctx)
}

// recordsWithStores leaves out the records that cannot be read.
func (c *Client) recordsWithStores(ctx context.Context) (map[int64]record, error) {
	kvs, _, err := c.store.List(ctx, recordPrefix)
	if err != nil {
		return nil, fmt.Errorf("list ledgers: %w", err)
	}
	records := map[int64]record{}
	for _, kv := range kvs {
		id, badKey := ledgerOfKey(recordPrefix, kv.Key)
		if rec, err := decodeRecord(kv); badKey == nil && err == nil && len(rec.stores) > 0 {
			records[id] = rec
		}
	}
	return records, nil
}

// StoreItem is an object or an unfinished upload that is named as one of the cluster's.
type StoreItem struct {
	Ledger     int64
	Key        string
	Size       int64
	Unfinished bool

	store  objstore.Store
	upload objstore.Upload
}

// Name returns its URL.
func (i StoreItem) Name() string { return objstore.Name(i.store, i.Key) }

func (i StoreItem) remove(ctx context.Context) error {
	if i.Unfinished {
		return i.store.Abort(ctx, i.upload)
	}
	return i.store.Delete(ctx, i.Key)
}

// DefaultStore returns the option of that name.
func (c *Client) DefaultStore() string { return c.opts.DefaultStore }

// WalkStore visits all that a store holds of a cluster. It changes nothing.
func (c *Client) WalkStore(ctx context.Context, location string, cluster meta.ClusterID, visit func(StoreItem) error) error {
	return c.walkStore(ctx, location, cluster, ObjectPrefix(cluster), visit)
}

// walkStore visits uploads first, so that one which finishes meanwhile is not missed.
func (c *Client) walkStore(ctx context.Context, location string, cluster meta.ClusterID, prefix string, visit func(StoreItem) error) error {
	store, err := c.openStore(location)
	if err != nil {
		return err
	}
	visitOurs := func(item StoreItem) error {
		id, ours := ledgerOfObject(cluster, item.Key)
		if !ours {
			return nil
		}
		item.Ledger, item.store = id, store
		return visit(item)
	}
	uploads, err := store.Uploads(ctx, prefix)
	if err != nil {
		return err
	}
	for _, upload := range uploads {
		if err := visitOurs(StoreItem{Key: upload.Key, Unfinished: true, upload: upload}); err != nil {
			return err
		}
	}
	return objstore.Walk(ctx, store, prefix, func(o objstore.Object) error { return visitOurs(StoreItem{Key: o.Key, Size: o.Size}) })
}

// CheckObject sees that a ledger's object exists with its size, index and footer. If it
// does not, the error is ErrObjectLost, and names it. It changes nothing.
func (c *Client) CheckObject(ctx context.Context, s Stored) error {
	if s.rec.object == nil {
		return ErrNotOffloaded
	}
	store, err := c.openStore(s.rec.object.store)
	if err != nil {
		return err
	}
	return checkOutline(ctx, store, s.rec.object.ofLedger(s.ID))
}

// checkOutline has a cache of its own, since what the store once held proves nothing.
func checkOutline(ctx context.Context, store objstore.Store, o tier.Object) error {
	found, err := store.Stat(ctx, o.Key)
	if err != nil {
		return asObjectLoss(err)
	}
	if found.Size != o.Size {
		return fmt.Errorf("%w: %s has %d bytes, not the recorded %d", ErrObjectLost, objstore.Name(store, o.Key), found.Size, o.Size)
	}
	fresh := tier.NewCache(0)
	defer fresh.Close()
	_, err = fresh.Reader(store, o).Summary(ctx)
	return asObjectLoss(err)
}

// asObjectLoss marks the errors that waiting will not cure.
func asObjectLoss(err error) error {
	if errors.Is(err, objstore.ErrNotFound) || errors.Is(err, tier.ErrDamaged) {
		return fmt.Errorf("%w: %w", ErrObjectLost, err)
	}
	return err
}
