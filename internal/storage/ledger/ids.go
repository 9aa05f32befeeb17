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

// restoreGap is more ids than can have been issued since any backup.
const restoreGap = 1 << 32

// counter is the stored source of ids.
type counter struct {
	bound, restoredBelow int64
	revision             meta.Revision
}

func loadCounter(ctx context.Context, store meta.Store) (counter, error) {
	kv, err := store.Get(ctx, counterKey)
	if err != nil || !kv.Exists() {
		return counter{bound: firstID}, err
	}
	var stored ledgerpb.Counter
	if err := meta.Decode(kv, &stored); err != nil {
		return counter{}, err
	}
	if stored.GetBound() < firstID {
		return counter{}, fmt.Errorf("%w: %q has the bound %d", meta.ErrBadRecord, kv.Key, stored.GetBound())
	}
	return counter{bound: stored.GetBound(), restoredBelow: stored.GetRestoredBelow(), revision: kv.Revision}, nil
}

func (c counter) save(ctx context.Context, store meta.Store) error {
	_, err := store.Commit(ctx, meta.Txn{
		If:   []meta.Cond{meta.Unchanged(counterKey, c.revision)},
		Then: []meta.Op{meta.Put(counterKey, meta.Encode(&ledgerpb.Counter{Bound: c.bound, RestoredBelow: c.restoredBelow}))},
	})
	return err
}

// IDBound returns a number above every ledger id that the cluster has issued.
// A bookie that holds a higher id is newer than the metadata, or foreign to it.
func IDBound(ctx context.Context, store meta.Store) (int64, error) {
	c, err := loadCounter(ctx, store)
	if err != nil {
		return 0, fmt.Errorf("read the ledger counter: %w", err)
	}
	return c.bound, nil
}

// AfterRestore prepares a store that may have lost its latest writes, before
// anyone else uses it. No id that the bookies know is issued again, and no bookie
// discards a ledger because the store has forgotten it (P4). It can be repeated.
func AfterRestore(ctx context.Context, store meta.Store) error {
	c, err := loadCounter(ctx, store)
	if err == nil {
		c.bound += restoreGap
		c.restoredBelow = c.bound
		err = c.save(ctx, store)
	}
	if err != nil {
		return fmt.Errorf("advance the ledger counter: %w", err)
	}
	return nil
}

// PredatesRestore reports whether a ledger is older than the store's last restore,
// so that records which were written after its own may be missing.
func (c *Client) PredatesRestore(ctx context.Context, id int64) (bool, error) {
	counter, err := loadCounter(ctx, c.store)
	if err != nil {
		return false, fmt.Errorf("read the ledger counter: %w", err)
	}
	return id < counter.restoredBelow, nil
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
		c, err := loadCounter(ctx, s.store)
		if err != nil {
			return err
		}
		used := max(c.bound-1, above)
		if used >= math.MaxInt64-s.block {
			return fmt.Errorf("no ledger ids are left above %d", used)
		}
		c.bound = used + 1 + s.block
		err = c.save(ctx, s.store)
		if err == nil {
			s.next, s.limit = used+1, c.bound
			return nil
		}
		if !errors.Is(err, meta.ErrConflict) {
			if unknown++; unknown == writeAttempts {
				return err
			}
		}
	}
}
