package main

import (
	"context"
	"errors"

	"geminga/internal/storage/objstore"
	"geminga/internal/storage/tier"
)

// A layerReader reads an offloaded ledger as a broker does, with no protocol or client
// after it. Those share the cores here, and may cost more than the store.
type layerReader struct {
	store   objstore.Store
	key     string
	summary tier.Summary
}

// find takes the largest object for the ledger's.
func (l *layerReader) find(ctx context.Context) error {
	var largest objstore.Object
	err := objstore.Walk(ctx, l.store, "", func(o objstore.Object) error {
		if o.Size > largest.Size {
			largest = o
		}
		return nil
	})
	if err != nil {
		return err
	}
	body, err := l.store.Get(ctx, largest.Key, 0, objstore.ToEnd)
	if err != nil {
		return err
	}
	l.key = largest.Key
	l.summary, err = tier.Verify(body)
	return errors.Join(err, body.Close())
}

func (l *layerReader) read(ctx context.Context) error {
	cache := tier.NewCache(0)
	defer cache.Close()
	reader := cache.Reader(l.store, l.summary.At(l.key))
	for next := l.summary.First; next <= l.summary.Last; {
		entries, err := reader.Read(ctx, next, l.summary.Last, 1<<20)
		if err != nil {
			return err
		}
		next += int64(len(entries))
	}
	return nil
}
