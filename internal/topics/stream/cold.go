package stream

import (
	"context"

	"geminga/internal/storage/ledger"
)

// reserve waits until a read of some cost may be under way. If a read under the returned
// context turns to an object store, it moves to the bound of such reads first, so that a
// store which hangs takes nothing from the readers of bookies.
func (m *Memory) reserve(ctx context.Context, cost int64) (_ context.Context, release func(), _ error) {
	if err := m.reads.Acquire(ctx, cost); err != nil {
		return nil, nil, err
	}
	held := m.reads
	release = func() {
		if held != nil {
			held.Release(cost)
			held = nil
		}
	}
	return ledger.WithColdHook(ctx, func(ctx context.Context) error {
		if held == m.coldReads {
			return nil
		}
		release()
		err := m.coldReads.Acquire(ctx, cost)
		if err == nil {
			held = m.coldReads
		}
		return err
	}), release, nil
}
