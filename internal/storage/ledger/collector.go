package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/removal"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/ledger/ledgerpb"
)

// collectBatch is how many ledgers are deleted at once. Their tombstones can
// share a sync, and their two keys each fit well within one transaction.
const collectBatch = meta.MaxTxnOps / 4

// DeleteOp records the intent to delete a ledger. The caller commits it in the
// transaction that drops its reference to the ledger, and then calls Collect.
func DeleteOp(id int64) meta.Op {
	return meta.Put(intentKey(id), meta.Encode(&ledgerpb.Deletion{}))
}

// Free is the step of a removal that records the intent to delete a ledger. The same
// order drops the reference to the ledger, and the caller then calls Collect.
func Free(id int64) removal.Step {
	return removal.Put(intentKey(id), meta.Encode(&ledgerpb.Deletion{}))
}

// Collect wakes the collector, which carries out every recorded intent to
// delete. It never blocks.
func (c *Client) Collect() {
	select {
	case c.collector.wake <- struct{}{}:
	default: // The pass that is due will see the caller's intent.
	}
}

// collector deletes ledgers. Every step can be repeated, so collectors on
// several nodes may race, and any of them may die at any point.
type collector struct {
	client *Client
	wake   chan struct{}
	frozen bool // As last heard. Only run uses it.
	purges purges
}

func (c *collector) run(ctx context.Context) {
	opts := c.client.opts
	var pause time.Duration
	// A pass that fails while a retry is due neither puts it off nor logs again.
	var retry <-chan time.Time
	for {
		if err := c.pass(ctx); err == nil {
			pause, retry = 0, nil
		} else if retry == nil && ctx.Err() == nil {
			pause = min(max(2*pause, opts.MinBackoff), opts.MaxBackoff)
			retry = time.After(pause)
			// A conflict is most often another node's collector, which has done the work.
			if !errors.Is(err, meta.ErrConflict) && !errors.Is(err, removal.ErrFrozen) && !errors.Is(err, errPinned) {
				opts.Logger.Warn("deleted ledgers are not yet freed", "error", err, "retry_in", pause)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-c.wake:
		case <-retry:
			retry = nil
		}
	}
}

// pass tries every intent, so that one stuck ledger holds up no other, and
// returns the first error.
func (c *collector) pass(ctx context.Context) error {
	if c.frozen { // Intents pile up meanwhile, so they are not listed at each call.
		if err := c.allowed(ctx); err != nil {
			return err
		}
	}
	intents, _, err := c.client.store.List(ctx, intentPrefix)
	if err != nil {
		return fmt.Errorf("list deletions: %w", err)
	}
	if len(intents) == 0 {
		return nil
	}
	// Pins are read after the intents. Whoever pins later finds the intent.
	pinned, err := c.client.pinnedLedgers(ctx)
	if err != nil {
		return err
	}
	var held error
	intents = slices.DeleteFunc(intents, func(intent meta.KV) bool {
		id, err := ledgerOfKey(intentPrefix, intent.Key)
		if err == nil && pinned.Contains(uint64(id)) {
			held = errPinned
			return true
		}
		return err == nil && c.purges.has(id)
	})
	for batch := range slices.Chunk(intents, collectBatch) {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err := c.allowed(ctx); err != nil {
			return err
		}
		err = cmp.Or(err, c.collect(ctx, batch))
	}
	return cmp.Or(err, held)
}

// allowed comes before each batch, since it is the tombstones that destroy, and no
// transaction can guard those.
func (c *collector) allowed(ctx context.Context) error {
	err := removal.Allowed(ctx, c.client.store)
	c.frozen = errors.Is(err, removal.ErrFrozen)
	return err
}

func (c *collector) collect(ctx context.Context, intents []meta.KV) error {
	removals, errs := make([]meta.Txn, len(intents)), make([]error, len(intents))
	var working sync.WaitGroup
	for i, intent := range intents {
		working.Go(func() { removals[i], errs[i] = c.prepare(ctx, intent) })
	}
	working.Wait()

	var txn meta.Txn
	for _, one := range removals {
		txn = txn.And(one)
	}
	if len(txn.Then) > 0 {
		if _, err := c.client.store.Commit(ctx, txn); err != nil {
			return fmt.Errorf("remove ledger records: %w", err)
		}
	}
	return cmp.Or(errs...)
}

// prepare tombstones an intent's ledger, and returns the transaction that forgets it. That
// is empty for one that may have objects, whose record goes when those have.
func (c *collector) prepare(ctx context.Context, intent meta.KV) (meta.Txn, error) {
	id, err := decodeIntent(intent)
	if err != nil {
		return meta.Txn{}, err
	}
	kv, err := c.client.store.Get(ctx, recordKey(id))
	var rec record
	if err == nil && kv.Exists() {
		if rec, err = decodeRecord(kv); err == nil {
			err = c.client.tombstone(ctx, id, rec)
		}
	}
	if err != nil {
		return meta.Txn{}, fmt.Errorf("delete ledger %d: %w", id, err)
	}
	if len(rec.stores) > 0 {
		c.purgeLater(ctx, id, rec)
		return meta.Txn{}, nil
	}
	return forgetLedger(id, kv.Revision)
}

func forgetLedger(id int64, revision meta.Revision) (meta.Txn, error) {
	return removal.Order{
		Cause: removal.Superseded, Kind: removal.Ledger, Why: "its bookies have deleted it",
		// A changed record may name a bookie that has no tombstone.
		Basis: []meta.Cond{meta.Unchanged(recordKey(id), revision)},
	}.Txn(removal.Key(recordKey(id)), removal.Key(intentKey(id)))
}

// tombstone tells every bookie that it can reach. One that is down finds out
// when it next sweeps, but a writer must be shut out before the record goes.
func (c *Client) tombstone(ctx context.Context, id int64, rec record) error {
	all := rec.bookies()
	var replies []reply
	for some := range slices.Chunk(all, MaxEnsemble) {
		replies = append(replies, c.poll(ctx, some, func(ctx context.Context, bookie bookiewire.Bookie) reply {
			return reply{err: bookie.Delete(ctx, id)}
		})...)
	}

	var failed failures
	var refusing positions
	excused := true
	for i, bookie := range all {
		condition := c.bookies.Condition(bookie)
		if replies[i].err != nil && condition != Retired {
			failed.add(c.bookies, bookie, replies[i].err)
			excused = excused && condition >= Down
		} else if position := slices.Index(rec.lastFragment().ensemble, bookie); position >= 0 {
			refusing.add(position)
		}
	}
	if excused && (rec.state == stateClosed || rec.quorums.vetoesAll(refusing)) {
		return nil
	}
	return failed.err
}

func decodeIntent(kv meta.KV) (int64, error) {
	id, err := ledgerOfKey(intentPrefix, kv.Key)
	if err != nil {
		return 0, err
	}
	return id, meta.Decode(kv, &ledgerpb.Deletion{})
}
