package ledger

import (
	"context"
	"errors"

	"geminga/internal/base/meta"
	"geminga/internal/storage/tier"
)

// This file deals with objects that turn out missing or damaged.

// maxSpoilages bounds the reports that wait. One that is dropped comes again with the next read.
const maxSpoilages = 64

// spoilage is a reader's report that an object did not yield an entry.
type spoilage struct {
	ledger int64
	object *object
	entry  int64
}

func (c *Client) noteSpoilage(s spoilage) {
	select {
	case c.spoiled <- s:
	default:
	}
}

// recordSpoilages keeps readers from waiting for the metadata store. The mark has a
// ledger offloaded again if its bookies still have it, and reported as lost if not.
func (c *Client) recordSpoilages(ctx context.Context) {
	for {
		select {
		case s := <-c.spoiled:
			if err := c.recordSpoilage(ctx, s); err != nil && !errors.Is(err, ErrNotFound) && ctx.Err() == nil {
				c.opts.Logger.Debug("cannot record that a ledger's object is damaged", "ledger", s.ledger, "error", err)
			}
		case <-ctx.Done():
			return
		}
	}
}

func (c *Client) recordSpoilage(ctx context.Context, s spoilage) error {
	mark := markDamaged(s.object.key, s.entry)
	rec, err := c.loadUndeleted(ctx, s.ledger)
	if _, news := mark(rec); err != nil || !news {
		return err
	}
	// The bytes may have been spoiled on their way.
	cause := c.probeObject(ctx, s)
	if !errors.Is(cause, ErrObjectLost) {
		return cause
	}
	if rec, err = c.update(ctx, s.ledger, mark, meta.Txn{Then: []meta.Op{auditOp(s.ledger)}}); err == nil && rec.object.is(s.object.key) {
		c.opts.Logger.Error("a ledger's object is missing or damaged", "ledger", s.ledger, "bookiesHaveIt", !rec.released(), "error", cause)
	}
	return err
}

// ReportDamage returns the transaction that does what a reader's finding would, for a
// ledger with an object. It holds while the record is as it was read.
func (s Stored) ReportDamage() meta.Txn {
	var entry int64
	if loss := s.rec.lossFrom(0); loss != nil {
		entry = loss.Through + 1
	}
	marked, _ := markDamaged(s.rec.object.key, entry)(s.rec)
	return meta.Txn{
		If:   []meta.Cond{s.Guard(), meta.Absent(intentKey(s.ID))},
		Then: []meta.Op{meta.Put(recordKey(s.ID), marked.encode()), auditOp(s.ID)},
	}
}

// probeObject asks the store, and no cache, for one entry.
func (c *Client) probeObject(ctx context.Context, s spoilage) error {
	store, err := c.openStore(s.object.store)
	if err != nil {
		return err
	}
	fresh := tier.NewCache(0)
	defer fresh.Close()
	_, err = fresh.Reader(store, s.object.ofLedger(s.ledger)).Read(ctx, s.entry, s.entry, 0)
	if _, gap := errors.AsType[*tier.GapError](err); gap || errors.Is(err, tier.ErrOutOfRange) {
		return nil
	}
	return asObjectLoss(err)
}

// reviewDamage notices that an operator has put a released ledger's object back.
func (c *Client) reviewDamage(ctx context.Context, id int64, rec record) error {
	if !rec.object.damaged {
		return nil
	}
	if err := c.probeObject(ctx, spoilage{id, rec.object, rec.object.damagedAt}); err != nil {
		return err
	}
	_, err := c.update(ctx, id, clearDamage, meta.Txn{})
	return err
}

// acceptObjectLoss gives up what a released ledger's object does not yield.
func (c *Client) acceptObjectLoss(ctx context.Context, id int64, rec record) (bool, error) {
	lost, err := c.lostInObject(ctx, id, rec)
	if err != nil {
		return false, err
	}
	_, err = c.update(ctx, id, both(giveUp(lost), clearDamage), meta.Txn{Then: []meta.Op{auditOp(id)}})
	return err == nil && len(lost) > 0, err
}

// lostInObject reads a whole object, and returns its losses that are not yet accepted.
func (c *Client) lostInObject(ctx context.Context, id int64, rec record) (lost []run, err error) {
	store, err := c.openStore(rec.object.store)
	if err != nil {
		return nil, err
	}
	fresh := tier.NewCache(0)
	defer fresh.Close()
	reader := fresh.Reader(store, rec.object.ofLedger(id))
	for next, last := int64(0), rec.end.LastEntry; next <= last; {
		entries, err := reader.Read(ctx, next, last, copyBytes)
		if gap, ok := errors.AsType[*tier.GapError](err); ok {
			next = gap.Through + 1
			continue
		}
		if err == nil {
			next += int64(len(entries))
			continue
		}
		if err = asObjectLoss(err); !errors.Is(err, ErrObjectLost) {
			return nil, err
		}
		through, err := damageEnd(ctx, reader, next, last)
		if err != nil {
			return nil, err
		}
		switch known, n := rec.lossFrom(next), len(lost); {
		case known != nil && known.Through >= through:
		case n > 0 && lost[n-1].last == next-1:
			lost[n-1].last = through
		default:
			lost = append(lost, run{span{next, through}, 1})
		}
		next = through + 1
	}
	return lost, nil
}

// damageEnd returns the last entry that is lost with one that an object did not yield.
func damageEnd(ctx context.Context, reader *tier.Reader, entry, last int64) (int64, error) {
	through, err := reader.BlockEnd(ctx, entry)
	if err = asObjectLoss(err); errors.Is(err, ErrObjectLost) {
		return last, nil // With no index, nothing can be found.
	}
	return through, err
}
