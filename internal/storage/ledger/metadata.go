package ledger

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"geminga/internal/base/meta"
)

const (
	recordPrefix = "ledgers/"
	intentPrefix = "ledger-deletions/"
	counterKey   = "ledger-counter"
)

// writeAttempts is how often a write is tried while its outcome stays unknown.
// Callers would rather hear of an outage than wait it out (P6).
const writeAttempts = 2

func recordKey(id int64) string { return fmt.Sprintf("%s%016x", recordPrefix, id) }
func intentKey(id int64) string { return fmt.Sprintf("%s%016x", intentPrefix, id) }

func (c *Client) load(ctx context.Context, id int64) (record, meta.Revision, error) {
	kv, err := c.store.Get(ctx, recordKey(id))
	if err != nil {
		return record{}, 0, err
	}
	if !kv.Exists() {
		return record{}, 0, ErrNotFound
	}
	rec, err := decodeRecord(kv)
	return rec, kv.Revision, err
}

// update applies a transition by compare-and-set, and returns the stored record.
// Any failed write is read back, since it may have happened. One that lands
// later still is harmless: it holds only for the revision that it was based on.
func (c *Client) update(ctx context.Context, id int64, step transition) (record, error) {
	var (
		based    meta.Revision
		writeErr error
		unknown  int
	)
	for {
		rec, rev, err := c.load(ctx, id)
		if err != nil {
			return record{}, err
		}
		next, changed := step(rec)
		switch {
		case !changed:
			return rec, nil
		case errors.Is(writeErr, meta.ErrConflict) && rev == based:
			return record{}, fmt.Errorf("%w: it is being deleted", ErrNotFound)
		case unknown == writeAttempts:
			return record{}, writeErr
		}
		// Bookies call a deleted ledger's entries absent, so an end that was
		// found after the intent must not be recorded.
		based = rev
		_, writeErr = c.store.Commit(ctx, meta.Txn{
			If:   []meta.Cond{meta.Unchanged(recordKey(id), rev), meta.Absent(intentKey(id))},
			Then: []meta.Op{meta.Put(recordKey(id), next.encode())},
		})
		if writeErr == nil {
			return next, nil
		}
		if !errors.Is(writeErr, meta.ErrConflict) {
			unknown++
		}
	}
}

func putIfAbsent(key string, value []byte) meta.Txn {
	return meta.Txn{If: []meta.Cond{meta.Absent(key)}, Then: []meta.Op{meta.Put(key, value)}}
}

// createOnce succeeds if the key was absent or already has the value.
func createOnce(ctx context.Context, store meta.Store, key string, value []byte) error {
	var writeErr error
	for range writeAttempts {
		if _, writeErr = store.Commit(ctx, putIfAbsent(key, value)); writeErr == nil {
			return nil
		}
		kv, err := store.Get(ctx, key)
		switch {
		case err != nil:
			return err
		case bytes.Equal(kv.Value, value):
			return nil
		case kv.Exists():
			return fmt.Errorf("%w: %q already holds another record", meta.ErrConflict, key)
		}
	}
	return writeErr
}
