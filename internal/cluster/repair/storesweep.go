package repair

import (
	"context"
	"errors"
	"time"

	"geminga/internal/base/removal"
	"geminga/internal/base/sleep"
)

// storeSweepInterval is the time between sweeps of the object stores, which list every object.
const storeSweepInterval = 6 * time.Hour

// sweepStoresUntil runs beside the auditor, so that a store which is away delays no repair.
// Its first sweep comes early, or a cluster whose auditor often changes would have none.
func sweepStoresUntil(ctx context.Context, opts Options) {
	for pause := min(opts.SweepInterval, storeSweepInterval); ; {
		if !sleep.For(ctx, pause) {
			return
		}
		removed, err := opts.Ledgers.SweepStores(ctx)
		if removed > 0 {
			opts.Logger.Info("swept the object stores", "removed", removed)
		}
		if pause = storeSweepInterval; err == nil {
			continue
		}
		pause = min(opts.AuditInterval, storeSweepInterval)
		if ctx.Err() == nil && !errors.Is(err, removal.ErrFrozen) {
			opts.Logger.Warn("cannot sweep an object store; it keeps everything", "error", err, "retry_in", pause)
		}
	}
}
