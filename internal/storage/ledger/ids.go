package ledger

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"

	"geminga/internal/base/meta"
	"geminga/internal/storage/ledger/ledgerpb"
)

const firstID = 1

// IDBound returns a number above every ledger id that the cluster has issued.
// A bookie that holds a higher id is newer than the metadata, or foreign to it.
func IDBound(ctx context.Context, store meta.Store) (int64, error) {
	bound, _, err := loadCounter(ctx, store)
	if err != nil {
		return 0, fmt.Errorf("read the ledger counter: %w", err)
	}
	return bound, nil
}

func loadCounter(ctx context.Context, store meta.Store) (bound int64, rev meta.Revision, err error) {
	kv, err := store.Get(ctx, counterKey)
	if err != nil || !kv.Exists() {
		return firstID, 0, err
	}
	var counter ledgerpb.Counter
	if err := meta.Decode(kv, &counter); err != nil {
		return 0, 0, err
	}
	if counter.GetBound() < firstID {
		return 0, 0, fmt.Errorf("%w: %q has the bound %d", meta.ErrBadRecord, kv.Key, counter.GetBound())
	}
	return counter.GetBound(), kv.Revision, nil
}

// idSource hands out ids from blocks that it reserves in the stored counter.
type idSource struct {
	store meta.Store
	block int64

	// turn guards the block in hand. It is not a mutex, since it is held across I/O.
	turn        chan struct{}
	next, limit int64

	// outage is the last failure of the store. All who were waiting share it,
	// or the last in line would sit through a timeout for each of the others (P6).
	outage atomic.Pointer[error]
}

func newIDSource(store meta.Store, block int64) *idSource {
	return &idSource{store: store, block: block, turn: make(chan struct{}, 1)}
}

func (s *idSource) take(ctx context.Context, above int64) (int64, error) {
	earlier := s.outage.Load()
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	if s.next == s.limit || above >= s.limit-1 {
		if outage := s.outage.Load(); outage != earlier {
			return 0, *outage
		}
		if err := s.reserve(ctx, above); err != nil {
			if errors.Is(err, meta.ErrUnavailable) && ctx.Err() == nil {
				s.outage.Store(&err)
			}
			return 0, err
		}
	}
	id := max(s.next, above+1)
	s.next = id + 1
	return id, nil
}

// reserve abandons a block whose write has an unknown outcome. Reading it back
// would not help, since another client may have written the same bound.
func (s *idSource) reserve(ctx context.Context, above int64) error {
	for unknown := 0; ; {
		bound, rev, err := loadCounter(ctx, s.store)
		if err != nil {
			return err
		}
		used := max(bound-1, above)
		if used >= math.MaxInt64-s.block {
			return fmt.Errorf("no ledger ids are left above %d", used)
		}
		limit := used + 1 + s.block
		_, err = s.store.Commit(ctx, meta.Txn{
			If:   []meta.Cond{meta.Unchanged(counterKey, rev)},
			Then: []meta.Op{meta.Put(counterKey, meta.Encode(&ledgerpb.Counter{Bound: limit}))},
		})
		if err == nil {
			s.next, s.limit = used+1, limit
			return nil
		}
		if !errors.Is(err, meta.ErrConflict) {
			if unknown++; unknown == writeAttempts {
				return err
			}
		}
	}
}
