// Package directory keeps the cluster's records of its brokers, its leader, and
// who owns each bundle. Every broker follows them in one watched cache.
//
// Invariants:
//   - A namespace's ownership records never overlap, and each is for a range of
//     its present ring. Every change to either writes the namespace's epoch
//     record, on the condition that it is unchanged.
//   - A hash's epoch rises whenever its owner changes. A split changes neither.
//     A store that is restored from a backup has lower ones until AfterRestore.
//   - Ownership has no lease. It changes only when someone writes it (P6).
//   - A presence says that a broker lately reached the store. Its absence proves
//     nothing about the broker.
//   - A name belongs to the process that joined under it last.
package directory

import (
	"context"
	"log/slog"
	"sync"

	"geminga/internal/base/bundle"
	"geminga/internal/base/meta"
	"geminga/internal/topics/catalog"
)

// Directory shows the records as they last were while the store is away, with
// what peers have said since. It is safe for concurrent use.
type Directory struct {
	store meta.Backend
	cache *meta.Cache[any]
	log   *slog.Logger
	// heard says that there is new hearsay.
	heard chan struct{}

	mu      sync.Mutex
	hearsay map[catalog.ID]map[bundle.Range]Handover
}

// Open starts loading the directory and returns at once.
func Open(store meta.Backend, log *slog.Logger) *Directory {
	return &Directory{
		store: store, cache: meta.NewCache(store, prefix, decode, log), log: log,
		heard: make(chan struct{}, 1), hearsay: map[catalog.ID]map[bundle.Range]Handover{},
	}
}

// Close stops following the store.
func (d *Directory) Close() { d.cache.Close() }

// Changed returns a channel that is closed at the next change to the records.
// Take it before reading.
func (d *Directory) Changed() <-chan struct{} { return d.cache.Changed() }

// Barrier waits until the directory shows every write that finished before the call.
func (d *Directory) Barrier(ctx context.Context) error { return d.cache.Barrier(ctx) }

// Loads rises whenever the store may have been restored from a backup.
func (d *Directory) Loads() uint64 { return d.cache.Loads() }

// WaitFor waits until the directory shows a revision.
func (d *Directory) WaitFor(ctx context.Context, revision meta.Revision) error {
	return d.cache.WaitFor(ctx, revision)
}

func read[T any](d *Directory, query func(view) (T, error)) (result T, err error) {
	err = d.cache.Read(func(v *meta.View[any]) error {
		result, err = query(view{v})
		return err
	})
	return result, err
}

// commit returns once the directory shows the write, if it can.
func (d *Directory) commit(ctx context.Context, txn meta.Txn) (meta.Revision, error) {
	revision, err := d.store.Commit(ctx, txn)
	if err == nil {
		_ = d.cache.WaitFor(ctx, revision) // The write stands regardless.
	}
	return revision, err
}
