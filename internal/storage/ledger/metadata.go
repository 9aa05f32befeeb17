package ledger

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"geminga/internal/base/meta"
)

const (
	recordPrefix = "ledgers/"
	intentPrefix = "ledger-deletions/"
	lockPrefix   = "ledger-repairs/"
	counterKey   = "ledger-counter"
)

// writeAttempts is how often a write is tried while its outcome stays unknown.
// Callers would rather hear of an outage than wait it out (P6).
const writeAttempts = 2

func ledgerKey(prefix string, id int64) string { return fmt.Sprintf("%s%016x", prefix, id) }
func recordKey(id int64) string                { return ledgerKey(recordPrefix, id) }
func intentKey(id int64) string                { return ledgerKey(intentPrefix, id) }

func ledgerOfKey(prefix, key string) (int64, error) {
	id, err := strconv.ParseInt(strings.TrimPrefix(key, prefix), 16, 64)
	if err != nil || ledgerKey(prefix, id) != key {
		return 0, fmt.Errorf("%w: %q does not name a ledger", meta.ErrBadRecord, key)
	}
	return id, nil
}

func (c *Client) load(ctx context.Context, id int64) (record, error) {
	kv, err := c.store.Get(ctx, recordKey(id))
	if err != nil {
		return record{}, err
	}
	if !kv.Exists() {
		return record{}, ErrNotFound
	}
	return decodeRecord(kv)
}

// update applies a transition by compare-and-set, in one transaction with also,
// and returns the stored record. Any failed write is read back, since it may
// have happened. One that lands later still is harmless: it holds only for the
// revision that it was based on.
func (c *Client) update(ctx context.Context, id int64, step transition, also meta.Txn) (record, error) {
	var (
		based    meta.Revision
		writeErr error
		unknown  int
	)
	for {
		rec, err := c.load(ctx, id)
		if err != nil {
			return record{}, err
		}
		next, changed := step(rec)
		switch refused := errors.Is(writeErr, meta.ErrConflict) && rec.revision == based; {
		case !changed:
			return rec, nil
		case refused && len(also.If) == 0:
			return record{}, fmt.Errorf("%w: it is being deleted", ErrNotFound)
		case refused || unknown == writeAttempts:
			return record{}, writeErr
		}
		// Bookies call a deleted ledger's entries absent, so an end that was
		// found after the intent must not be recorded.
		based = rec.revision
		next.revision, writeErr = c.store.Commit(ctx, also.And(meta.Txn{
			If:   []meta.Cond{meta.Unchanged(recordKey(id), based), meta.Absent(intentKey(id))},
			Then: []meta.Op{meta.Put(recordKey(id), next.encode())},
		}))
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
func createOnce(ctx context.Context, store meta.Store, key string, value []byte, also ...meta.Op) error {
	var writeErr error
	for range writeAttempts {
		if _, writeErr = store.Commit(ctx, putIfAbsent(key, value).And(meta.Txn{Then: also})); writeErr == nil {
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
