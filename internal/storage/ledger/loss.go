package ledger

import (
	"context"
	"fmt"
	"math"

	"geminga/internal/base/meta"
	"geminga/internal/base/wire/bookiewire"
)

// LostError says that entries have no copy left, and that an operator has
// accepted their loss. A reader goes on after Through.
type LostError struct{ First, Through int64 }

func (e *LostError) Error() string {
	return fmt.Sprintf("entries %d to %d are lost, and their loss was accepted", e.First, e.Through)
}

// AcceptLoss gives up the entries of a ledger that have no copy within reach, so
// that readers can pass them. If the ledger cannot be recovered, it is closed at
// the last entry of which there is a trace. It reports false, and changes
// nothing, if nothing is lost. A bookie that is down, and not yet Lost, is
// still counted on, and so is an object store that does not answer.
func (c *Client) AcceptLoss(ctx context.Context, id int64) (accepted bool, err error) {
	if accepted, err = c.acceptLoss(ctx, id); err != nil {
		err = fmt.Errorf("accept the loss in ledger %d: %w", id, err)
	}
	return accepted, err
}

func (c *Client) acceptLoss(ctx context.Context, id int64) (bool, error) {
	if rec, err := c.load(ctx, id); err != nil {
		return false, err
	} else if rec.released() {
		return c.acceptObjectLoss(ctx, id, rec)
	}
	f, err := c.audit(ctx, id, math.MaxInt64)
	if err != nil {
		return false, err
	}
	var forced bool
	if f.Endless || f.Lost {
		if _, err := c.Recover(ctx, id); err != nil {
			if err := c.forceEnd(ctx, id); err != nil {
				return false, err
			}
			forced = true
		}
		if f, err = c.audit(ctx, id, math.MaxInt64); err != nil {
			return false, err
		}
	}
	if !f.Lost && !forced {
		return false, nil
	}
	_, err = c.update(ctx, id, giveUp(f.lost), meta.Txn{Then: []meta.Op{auditOp(id)}})
	return err == nil, err
}

// forceEnd closes a ledger on the word of the bookies that are left.
func (c *Client) forceEnd(ctx context.Context, id int64) error {
	rec, err := c.update(ctx, id, beginRecovery, meta.Txn{})
	if err != nil || rec.state == stateClosed {
		return err
	}
	frag := rec.lastFragment()
	fences := c.poll(ctx, frag.ensemble, func(ctx context.Context, bookie bookiewire.Bookie) reply {
		_, err := bookie.Fence(ctx, id)
		return reply{err: err}
	})
	found := c.count(ctx, id, rec, frag, span{frag.first, frag.first})
	for position, bookie := range frag.ensemble {
		if (fences[position].err != nil || found.silent().has(position)) && !c.bookies.Condition(bookie).gone() {
			return fmt.Errorf("%w: bookie %s does not answer, and may hold its last entries; start it, or wait until it counts as lost",
				bookiewire.ErrUnavailable, bookie)
		}
	}
	end := End{LastEntry: max(found.confirmed, found.highest)}
	if end.LastEntry != bookiewire.NoEntry {
		// The length is lost with the last entry. It only sizes the backlog.
		req := bookiewire.Read{Ledger: id, First: end.LastEntry, Last: end.LastEntry}
		if entries, _, err := c.readAny(ctx, rec.writeSet(end.LastEntry), req); err == nil {
			end.Length = entries[0].Length
		}
	}
	_, err = c.update(ctx, id, closeByForce(end), meta.Txn{Then: []meta.Op{auditOp(id)}})
	return err
}

// lossAt returns a LostError if an entry that could not be read was given up.
func (c *Client) lossAt(ctx context.Context, id int64, rec record, entry int64) *LostError {
	if entriesOf(rec.accepted, span{entry, entry}).IsEmpty() {
		return nil
	}
	if rec.released() {
		return rec.lossFrom(entry)
	}
	frag, last := rec.fragmentOf(entry)
	found := c.count(ctx, id, rec, frag, span{entry, last})
	lost := found.lost(nil, c.where(frag.ensemble, Condition.gone))
	lost.And(entriesOf(rec.accepted, found.span))
	if ctx.Err() != nil || !lost.Contains(uint64(entry)) {
		return nil
	}
	through := entry
	for lost.Contains(uint64(through + 1)) {
		through++
	}
	return &LostError{First: entry, Through: through}
}
