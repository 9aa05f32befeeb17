package repair

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"geminga/internal/base/meta"
	"geminga/internal/base/removal"
	"geminga/internal/base/sleep"
	"geminga/internal/base/wire/bookiewire"
)

const (
	// earlySweep is the longest wait after a failed sweep, and after the first,
	// which can overtake a deletion that has given up on the bookie.
	earlySweep = 30 * time.Second
	// concurrentDeletes lets tombstones share their syncs.
	concurrentDeletes = 32
)

// LocalBookie is what a sweep needs of the bookie in its own process.
type LocalBookie interface {
	ID() bookiewire.BookieID
	Ledgers(ctx context.Context) ([]int64, error)
	Delete(ctx context.Context, ledger int64) error
	// Drop frees a ledger's entries, unless some were added since Mark returned mark.
	Mark() uint64
	Drop(ctx context.Context, ledger int64, mark uint64) (dropped bool, err error)
}

func sweepUntil(ctx context.Context, opts Options) {
	for first := true; ; first = false {
		pause, err := opts.SweepInterval, sweep(ctx, opts)
		if err != nil && ctx.Err() == nil && !errors.Is(err, removal.ErrFrozen) {
			opts.Logger.Warn("cannot sweep the bookie; it keeps everything", "error", err)
		}
		if first || err != nil {
			pause = min(pause, earlySweep)
		}
		if !sleep.For(ctx, pause) {
			return
		}
	}
}

// sweep frees the ledgers that were deleted, released or moved while the bookie was away.
// It looks at the bookie first and the store second, so whatever the store has
// not heard of cannot be new.
func sweep(ctx context.Context, opts Options) error {
	mark := opts.Local.Mark()
	held, err := opts.Local.Ledgers(ctx)
	if err != nil || len(held) == 0 {
		return err
	}
	if err := removal.Allowed(ctx, opts.Store); err != nil {
		return err
	}
	disposal, err := opts.Ledgers.Disposable(ctx, opts.Local.ID(), held)
	if err != nil || len(disposal.Deleted)+len(disposal.Surplus) == 0 {
		return err
	}
	cluster, err := meta.EnsureCluster(ctx, opts.Store)
	if err != nil {
		return err
	}
	if cluster.String() != opts.ClusterID {
		return fmt.Errorf("the metadata store now belongs to cluster %s, and the bookie to %s; restore the cluster's own metadata", cluster, opts.ClusterID)
	}

	err = discard(ctx, opts.Store, disposal.Deleted, concurrentDeletes, func(id int64) error { return opts.Local.Delete(ctx, id) })
	if err != nil {
		return err
	}
	err = discard(ctx, opts.Store, disposal.Surplus, 1, func(id int64) error {
		_, err := opts.Local.Drop(ctx, id, mark)
		return err
	})
	if err != nil {
		return err
	}
	opts.Logger.Info("swept the bookie", "deletedLedgers", len(disposal.Deleted), "movedLedgers", len(disposal.Surplus))
	return nil
}

// discard asks before every few ledgers, so that a freeze stops a sweep that is under way.
func discard(ctx context.Context, store meta.Store, ledgers []int64, atOnce int, free func(id int64) error) error {
	for batch := range slices.Chunk(ledgers, concurrentDeletes) {
		if err := removal.Allowed(ctx, store); err != nil {
			return err
		}
		var freeing errgroup.Group
		freeing.SetLimit(atOnce)
		for _, id := range batch {
			freeing.Go(func() error { return free(id) })
		}
		if err := freeing.Wait(); err != nil {
			return err
		}
	}
	return nil
}
