package ledger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/wire/bookiewire"
)

// Ledger is a handle on a ledger. It is safe for concurrent use, and holds
// nothing that needs releasing.
type Ledger struct {
	client  *Client
	id      int64
	creator bool
	reserve bool

	record    atomic.Pointer[record]
	confirmed atomic.Int64 // Reads stop here.
	tenure    atomic.Pointer[tenure]
	// shunned is the bookie that last kept a read waiting, or failed it.
	shunned atomic.Pointer[bookiewire.BookieID]
	// bookiesFailed is when the object last served a read that the bookies had failed.
	bookiesFailed atomic.Pointer[time.Time]
}

// tenure is the creator's one chance to write. It is nil until taken.
type tenure struct {
	over bool
	end  End // If over.
}

func (c *Client) handle(id int64, rec record) *Ledger {
	l := &Ledger{client: c, id: id}
	l.record.Store(&rec)
	l.confirmed.Store(rec.confirmed())
	return l
}

// adopt takes a record as the handle's, unless that has a newer one.
func (l *Ledger) adopt(rec record) {
	for {
		held := l.record.Load()
		if held.revision >= rec.revision || l.record.CompareAndSwap(held, &rec) {
			return
		}
	}
}

// ID returns the ledger's id.
func (l *Ledger) ID() int64 { return l.id }

// Owner returns what the ledger was created for.
func (l *Ledger) Owner() string { return l.record.Load().owner }

// Quorums returns how the ledger is replicated, as far as this handle knows.
func (l *Ledger) Quorums() Quorums { return l.record.Load().quorums }

// Closed reports whether this handle knows the ledger to be closed.
func (l *Ledger) Closed() bool { return l.record.Load().state == stateClosed }

// EndForced reports whether the ledger was closed by AcceptLoss, with no proof of
// where it ended. Entries beyond its End may then have been confirmed.
func (l *Ledger) EndForced() bool { return l.record.Load().endForced }

// Fenced reports whether any bookie that answers says that someone has shut the
// ledger's writer out. It does not ask the metadata store.
func (l *Ledger) Fenced(ctx context.Context) bool {
	replies := l.client.poll(ctx, l.record.Load().lastFragment().ensemble, func(ctx context.Context, bookie bookiewire.Bookie) reply {
		holding, err := bookie.List(ctx, bookiewire.List{Ledger: l.id})
		return reply{holding: holding, err: err}
	})
	return slices.ContainsFunc(replies, func(got reply) bool { return got.err == nil && got.holding.Fenced })
}

// End returns the end of a closed ledger. Until Closed, it is that of an empty one.
func (l *Ledger) End() End {
	if !l.Closed() {
		return emptyEnd()
	}
	return l.record.Load().end
}

// Close records where the ledger ends. The end must be what the writer's Seal
// returned, or that of an empty ledger if there was no writer. If a recoverer
// has recorded another end, the error is ErrFenced, and Open tells that end.
// After any other error the ledger may be closed or not, and Close can be
// called again.
func (l *Ledger) Close(ctx context.Context, end End) error {
	if err := l.close(ctx, end); err != nil {
		return fmt.Errorf("close ledger %d: %w", l.id, err)
	}
	return nil
}

func (l *Ledger) close(ctx context.Context, end End) error {
	if l.Closed() && l.End() == end {
		return nil
	}
	if err := l.checkFinal(end); err != nil {
		return err
	}
	rec, err := l.client.update(ctx, l.id, closeAt(end, nil), meta.Txn{})
	if err != nil {
		return err
	}
	if rec.end != end {
		return fmt.Errorf("%w: recovery closed it at %+v, and its writer stopped at %+v", ErrFenced, rec.end, end)
	}
	l.adopt(rec)
	return nil
}

// checkFinal makes sure that exactly end was confirmed, and no more ever will be.
func (l *Ledger) checkFinal(end End) error {
	if !l.creator {
		return errors.New("only its creator knows where it ends; recover it instead")
	}
	l.tenure.CompareAndSwap(nil, &tenure{over: true, end: emptyEnd()})
	switch t := l.tenure.Load(); {
	case !t.over:
		return errors.New("its writer is still active; seal it first")
	case t.end != end:
		return fmt.Errorf("it is confirmed up to %+v, and cannot end at %+v", t.end, end)
	}
	return nil
}
