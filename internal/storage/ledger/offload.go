package ledger

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"geminga/internal/base/meta"
	"geminga/internal/base/removal"
	"geminga/internal/storage/objstore"
	"geminga/internal/storage/tier"
)

const (
	attemptIDBytes = 8
	// attemptCleanup bounds the clearing of a failed attempt, which outlives the
	// caller's patience. The next attempt, or the sweep, does what is left.
	attemptCleanup = 5 * time.Second
)

var (
	// ErrSuperseded means that another attempt has taken the place of this one.
	ErrSuperseded = errors.New("another attempt to offload it has begun")
	// ErrNotOffloaded means that a ledger has no sound object.
	ErrNotOffloaded = errors.New("it is not offloaded")
	// ErrObjectLost means that a store answers, and that an object is missing or damaged.
	ErrObjectLost = errors.New("its object is missing or damaged")
)

// Offload copies a closed ledger to the store at a location, which holds no secret,
// unless it has a sound object already. It prepares a store that is new. The bookies
// keep their copy until Release. After any error it can be called again, on any node.
func (c *Client) Offload(ctx context.Context, id int64, location string) (OffloadStatus, error) {
	rec, err := c.offload(ctx, id, location)
	if err != nil {
		return OffloadStatus{}, fmt.Errorf("offload ledger %d: %w", id, err)
	}
	return rec.offloadStatus(), nil
}

func (c *Client) offload(ctx context.Context, id int64, location string) (record, error) {
	rec, err := c.loadUndeleted(ctx, id)
	switch {
	case err != nil || rec.released() || rec.offloaded():
		return rec, err
	case rec.state != stateClosed:
		return rec, ErrNotClosed
	case len(rec.stores) >= maxStores && !slices.Contains(rec.stores, location):
		return rec, fmt.Errorf("it was tried on %d other stores; use one of them", len(rec.stores))
	}
	cluster, err := meta.EnsureCluster(ctx, c.store)
	if err != nil {
		return rec, err
	}
	// A store that never answered is not recorded, or the ledger's deletion would wait for it.
	store, err := c.reachStore(ctx, location, objectsOf(cluster, id))
	if err != nil {
		return rec, err
	}
	var unique [attemptIDBytes]byte
	_, _ = rand.Read(unique[:]) // It never fails.
	attempt := &object{store: location, key: objectsOf(cluster, id) + hex.EncodeToString(unique[:]), since: time.Now()}
	if rec, err = c.update(ctx, id, beginAttempt(attempt), meta.Txn{}); err != nil || !rec.attempt.is(attempt.key) {
		return rec, err
	}

	done, err := c.upload(ctx, c.handle(id, rec), store, cluster, *attempt)
	if err == nil {
		rec, err = c.update(ctx, id, completeAttempt(done), meta.Txn{})
	}
	if err != nil || !rec.object.is(attempt.key) {
		if rec = c.settleAttempt(ctx, id, store, attempt.key); errors.Is(err, ErrDamaged) {
			rec, _ = c.reclaimObject(ctx, id, location) // If it fails, the first error stands.
		}
		if !rec.offloaded() {
			return rec, cmp.Or(err, ErrSuperseded)
		}
	}
	if rec.object.is(attempt.key) {
		c.offloadedBytes.Add(rec.object.size)
		if err := c.clearEarlierAttempts(ctx, cluster, id, rec); err != nil {
			c.opts.Logger.Debug("earlier attempts to offload a ledger are left to the sweep", "ledger", id, "error", err)
		}
	}
	return rec, nil
}

// upload writes an attempt's object, and checks the size, index and footer that the
// store then has. Its blocks are read back before the release.
func (c *Client) upload(ctx context.Context, l *Ledger, store objstore.Store, cluster meta.ClusterID, o object) (*object, error) {
	var written tier.Summary
	err := store.Put(ctx, o.key, objstore.PutOptions{SizeHint: l.End().Length}, func(w io.Writer) (err error) {
		written, err = l.export(ctx, cluster, 0, l.End().LastEntry, w)
		return err
	})
	if err != nil {
		return nil, err
	}
	o.cluster, o.size, o.checksum, o.since = cluster, written.Size, written.Checksum, time.Now().Truncate(time.Millisecond)
	return &o, checkOutline(ctx, store, o.ofLedger(l.id))
}

// settleAttempt makes sure that an attempt has completed or never can, and in the second
// case removes what it uploaded. It returns the record, or a zero one if that is not known.
func (c *Client) settleAttempt(ctx context.Context, id int64, store objstore.Store, key string) record {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), attemptCleanup)
	defer cancel()
	rec, err := c.update(ctx, id, abandonAttempt(key), meta.Txn{})
	// ErrNotFound shows an intent to delete the ledger, which no completion passes.
	if errors.Is(err, ErrNotFound) || err == nil && !rec.object.is(key) {
		err = objstore.Purge(ctx, store, key)
	}
	if err != nil {
		c.opts.Logger.Debug("a failed attempt to offload a ledger is left to the next", "ledger", id, "error", err)
	}
	return rec
}

// clearEarlierAttempts follows a completion.
func (c *Client) clearEarlierAttempts(ctx context.Context, cluster meta.ClusterID, id int64, completed record) error {
	for _, location := range completed.stores {
		err := c.walkStore(ctx, location, cluster, objectsOf(cluster, id), func(item StoreItem) error {
			if completed.needs(item) {
				return nil
			}
			leaked, err := c.proveLeaked(ctx, cluster, item)
			if leaked {
				return item.remove(ctx)
			}
			return cmp.Or(err, fmt.Errorf("%s may be needed", item.Name()))
		})
		if err != nil {
			return err
		}
	}
	if len(completed.stores) == 1 {
		return nil
	}
	_, err := c.update(ctx, id, forgetOtherStores(completed.revision), meta.Txn{})
	return err
}

// Release reads back all of an offloaded ledger's object, and then has the bookies
// delete their copy. A freeze stops it with removal.ErrFrozen. After ErrObjectLost
// the ledger is NotOffloaded, and is to be offloaded again. It can be repeated.
func (c *Client) Release(ctx context.Context, id int64) (OffloadStatus, error) {
	rec, err := c.release(ctx, id)
	if err != nil {
		return OffloadStatus{}, fmt.Errorf("release ledger %d from its bookies: %w", id, err)
	}
	return rec.offloadStatus(), nil
}

func (c *Client) release(ctx context.Context, id int64) (record, error) {
	held, err := c.loadUndeleted(ctx, id)
	switch {
	case err != nil || held.released():
		return held, err
	case !held.offloaded():
		return held, ErrNotOffloaded
	}
	if err := removal.Allowed(ctx, c.store); err != nil {
		return held, err
	}
	store, err := c.openStore(held.object.store)
	if err != nil {
		return held, err
	}
	if _, err := tier.VerifyStored(ctx, store, held.object.ofLedger(id)); err != nil {
		if err = asObjectLoss(err); errors.Is(err, ErrObjectLost) {
			// If another has released it meanwhile, the auditor is to hear of this.
			_, markErr := c.update(ctx, id, markDamaged(held.object.key, 0), meta.Txn{Then: []meta.Op{auditOp(id)}})
			err = errors.Join(err, markErr)
		}
		return held, err
	}
	order, err := removal.Order{
		Cause: removal.Collection, Kind: removal.Ledger, Why: "its object has been read back",
		Basis: []meta.Cond{meta.Present(recordKey(id))},
	}.Txn()
	if err != nil {
		return held, err
	}
	rec, err := c.update(ctx, id, releaseTo(held.object.key), order)
	switch {
	case errors.Is(err, meta.ErrConflict):
		if _, why := c.loadUndeleted(ctx, id); why != nil {
			return rec, why
		}
		return rec, removal.ErrFrozen
	case err != nil:
		return rec, err
	case !rec.released():
		return rec, ErrNotOffloaded
	}
	if err := c.tombstone(ctx, id, held); err != nil {
		c.opts.Logger.Debug("a bookie will free a released ledger when it next sweeps", "ledger", id, "error", err)
	}
	return rec, nil
}

// OffloadStatus reads where a ledger is.
func (c *Client) OffloadStatus(ctx context.Context, id int64) (OffloadStatus, error) {
	l, err := c.Open(ctx, id)
	if err != nil {
		return OffloadStatus{}, err
	}
	return l.Offload(), nil
}
