package repair

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"geminga/internal/base/meta"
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
		if err != nil && ctx.Err() == nil {
			opts.Logger.Warn("cannot sweep the bookie; it keeps everything", "error", err)
		}
		if first || err != nil {
			pause = min(pause, earlySweep)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
	}
}

// sweep frees the ledgers that were deleted, or moved, while the bookie was away.
// It looks at the bookie first and the store second, so whatever the store has
// not heard of cannot be new.
func sweep(ctx context.Context, opts Options) error {
	mark := opts.Local.Mark()
	held, err := opts.Local.Ledgers(ctx)
	if err != nil || len(held) == 0 {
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

	var deletes errgroup.Group
	deletes.SetLimit(concurrentDeletes)
	for _, id := range disposal.Deleted {
		deletes.Go(func() error { return opts.Local.Delete(ctx, id) })
	}
	if err := deletes.Wait(); err != nil {
		return err
	}
	for _, id := range disposal.Surplus {
		if _, err := opts.Local.Drop(ctx, id, mark); err != nil {
			return err
		}
	}
	opts.Logger.Info("swept the bookie", "deletedLedgers", len(disposal.Deleted), "movedLedgers", len(disposal.Surplus))
	return nil
}
