package ledger

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"geminga/internal/base/meta"
	"geminga/internal/base/wire/bookiewire"
)

// Disposal is the ledgers that a bookie holds and need not.
type Disposal struct {
	// Deleted ledgers are gone for good, or released to their objects.
	Deleted []int64
	// Surplus ledgers have moved to other bookies. A repair may bring one back,
	// so the bookie must keep any that it has been sent entries of since it
	// listed them.
	Surplus []int64
}

// Disposable sorts the ledgers that a bookie held before the call. A record is
// stored before its ledger's first entry, so one that is missing afterwards was
// deleted. The listing only finds candidates; each is proved by a read of its
// own, and any error spares them all (P4).
func (c *Client) Disposable(ctx context.Context, bookie bookiewire.BookieID, held []int64) (Disposal, error) {
	d, err := c.disposable(ctx, bookie, held)
	if err != nil {
		return Disposal{}, fmt.Errorf("find the ledgers that bookie %s need not hold: %w", bookie, err)
	}
	return d, nil
}

func (c *Client) disposable(ctx context.Context, bookie bookiewire.BookieID, held []int64) (d Disposal, err error) {
	listed, err := c.List(ctx)
	if err != nil {
		return d, err
	}
	named := map[int64]bool{}
	for _, l := range listed {
		named[l.ID] = l.Err != nil || slices.Contains(l.Bookies, bookie)
	}
	var released []int64 // A release is final, so no restore can put one in doubt.
	for _, id := range held {
		if named[id] {
			continue
		}
		// The lock is read first, since it goes when the record names its newcomer.
		lock, err := c.store.Get(ctx, ledgerKey(lockPrefix, id))
		if err != nil {
			return d, err
		}
		switch rec, err := c.load(ctx, id); {
		case errors.Is(err, ErrNotFound):
			d.Deleted = append(d.Deleted, id)
		case err != nil:
			return d, err
		case rec.released():
			released = append(released, id)
		case rec.state == stateClosed && !lock.Exists() && !slices.Contains(rec.bookies(), bookie):
			d.Surplus = append(d.Surplus, id)
		}
	}

	// Last, so as to notice a restore that happened meanwhile.
	counter, err := loadCounter(ctx, c.store)
	if err != nil {
		return d, err
	}
	if len(held) > 0 && slices.Max(held) >= counter.bound {
		return d, fmt.Errorf("%w: the bookie holds ledger %d, and the metadata knows none from %d on, so it is older than the bookie; "+
			"restore the current metadata", meta.ErrBadRecord, slices.Max(held), counter.bound)
	}
	doubtful := func(id int64) bool { return id < counter.restoredBelow }
	return Disposal{Deleted: append(slices.DeleteFunc(d.Deleted, doubtful), released...), Surplus: slices.DeleteFunc(d.Surplus, doubtful)}, nil
}
