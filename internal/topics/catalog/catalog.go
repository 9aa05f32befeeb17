// Package catalog records which tenants, namespaces and topics exist, and the
// policies and grants that they set.
//
// Invariants:
//   - An id never stands for anything else. A name is one key that points to
//     an id, and the two are written and removed together.
//   - A child exists only while its parent does: each change is one transaction
//     that checks again what it relies on.
//   - "Not found" is said only after the cache has caught up with the store.
//     While the store is away, the answer is meta.ErrUnavailable.
//   - No topic is named like a partition, so a name has at most one meaning.
//   - A deleted topic is in the trash, or else has an intent on record until all it
//     left behind is gone. Only from the trash or a backup does an id come back.
//   - While a backup is restored into a namespace, no name in it resolves or can be taken.
//   - No tenant, namespace, policy or grant changes while the catalog is read-only.
//
// A write that fails with meta.ErrUnavailable may have happened, or may yet.
// Records share their slices and maps with the cache, and must not be changed.
package catalog

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"geminga/internal/base/meta"
	"geminga/internal/base/name"
)

var (
	// ErrTenantNotFound means that there is no such tenant.
	ErrTenantNotFound = errors.New("tenant not found")
	// ErrNamespaceNotFound means that there is no such namespace. If its tenant
	// is missing too, the error also matches ErrTenantNotFound.
	ErrNamespaceNotFound = errors.New("namespace not found")
	// ErrTopicNotFound means that the namespace exists and has no such topic.
	ErrTopicNotFound = errors.New("topic not found")
	// ErrExists means that the name is taken.
	ErrExists = errors.New("already exists")
	// ErrNotEmpty means that a tenant has namespaces, or a namespace topics.
	ErrNotEmpty = errors.New("not empty")
	// ErrPartitionName means that a topic cannot be created under a name that
	// ends in "-partition-N".
	ErrPartitionName = errors.New("name is reserved for partitions")
	// ErrInvalid means that a spec is past a limit or malformed. A bad name is
	// name.ErrInvalid.
	ErrInvalid = errors.New("invalid value")
	// ErrUnsupported means that the topic's domain is not supported.
	ErrUnsupported = errors.New("not supported")
)

// Options configures a Catalog. The zero value is ready for use.
type Options struct {
	Logger *slog.Logger
}

// Catalog reads from a watched cache and writes to the store. A read sees
// every write that this Catalog has confirmed, as long as the store answers.
// It is safe for concurrent use.
type Catalog struct {
	store    meta.Store
	cache    *meta.Cache[any]
	catchUps catchUps
	feeds    feeds
	limits   *limits
	indexer  indexer
}

// New starts loading the catalog and returns at once. Reads wait for the load.
func New(backend meta.Backend, opts Options) *Catalog {
	return &Catalog{
		store: backend, cache: meta.NewCache(backend, rootPrefix, decode, opts.Logger),
		catchUps: catchUps{turn: make(chan struct{}, 1)}, feeds: feeds{all: map[name.Namespace]*feed{}}, limits: newLimits(),
	}
}

// Close stops following the store.
func (c *Catalog) Close() { c.cache.Close() }

// Barrier waits until the cache shows every write that finished before the
// call, on any node.
func (c *Catalog) Barrier(ctx context.Context) error { return c.cache.Barrier(ctx) }

// Changed returns a channel that is closed at the next change to the catalog.
// Take it before reading, so that no change is missed.
func (c *Catalog) Changed() <-chan struct{} { return c.cache.Changed() }

// readCached runs a query on the cache as it is.
func readCached[T any](c *Catalog, query func(view) (T, error)) (result T, err error) {
	err = c.cache.Read(func(v *meta.View[any]) error {
		result, err = query(view{records: v})
		return err
	})
	return result, err
}

// readFresh runs a query on a cache that has caught up with the store.
func readFresh[T any](ctx context.Context, c *Catalog, query func(view) (T, error)) (T, error) {
	if err := c.cache.Barrier(ctx); err != nil {
		var none T
		return none, fmt.Errorf("read the catalog: %w", err)
	}
	return readCached(c, query)
}

// readHit trusts the cache for a hit, and asks again, fresh, after a miss.
func readHit[T any](ctx context.Context, c *Catalog, query func(view) (T, error)) (T, error) {
	if result, err := readCached(c, query); err == nil {
		return result, nil
	}
	return readFresh(ctx, c, query)
}

// Each conflict means that another writer made progress, so it may be retried
// more often than a silence, which costs a whole timeout.
const (
	maxConflicts = 16
	maxSilences  = 2
)

// errDone is returned by a plan that finds its work already done.
var errDone = errors.New("done")

// update commits the transaction that plan makes from a fresh view. After a
// conflict or an unanswered commit it plans again, and that is how a plan reads
// back: it recognises its own earlier attempt, and returns errDone.
func (c *Catalog) update(ctx context.Context, plan func(view) (meta.Txn, error)) error {
	return c.updateAfter(ctx, func(context.Context) error { return nil }, plan)
}

// updateAfter is update for a plan that needs more than the cache has. read comes
// before each plan.
func (c *Catalog) updateAfter(ctx context.Context, read func(context.Context) error, plan func(view) (meta.Txn, error)) error {
	var commitErr error
	for conflicts, silences := 0, 0; ; {
		if err := read(ctx); err != nil {
			return fmt.Errorf("read the catalog: %w", err)
		}
		txn, err := readFresh(ctx, c, func(v view) (meta.Txn, error) {
			v.unsure = silences > 0
			return plan(v)
		})
		switch {
		case errors.Is(err, errDone):
			return nil
		case err != nil:
			return err
		case conflicts == maxConflicts || silences == maxSilences:
			return fmt.Errorf("write the catalog: %w", commitErr)
		}
		var revision meta.Revision
		switch revision, commitErr = c.store.Commit(ctx, txn); {
		case commitErr == nil:
			// The write stands even if the cache cannot follow; hits may be stale.
			_ = c.cache.WaitFor(ctx, revision)
			return nil
		case errors.Is(commitErr, meta.ErrConflict):
			conflicts++
		case errors.Is(commitErr, meta.ErrUnavailable):
			silences++
		default:
			return fmt.Errorf("write the catalog: %w", commitErr)
		}
	}
}

// attempts holds the records that one creation has tried to write. Each try has
// an id of its own, so that one which lands late cannot revive a deleted id.
type attempts[T any] map[ID]T

// outcome says what it means that the name is taken by id.
func (a attempts[T]) outcome(id ID, kind, label string) (T, error) {
	record, ours := a[id]
	if ours {
		return record, errDone
	}
	return record, fmt.Errorf("%s %q %w", kind, label, ErrExists)
}
