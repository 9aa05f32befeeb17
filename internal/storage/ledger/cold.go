package ledger

import (
	"context"
	"errors"
	"fmt"
	"time"

	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/tier"
)

const (
	// tierPatience is how long a read waits for an object while bookies have the entry
	// too. After a failure the handle asks the bookies first for tierShunning.
	tierPatience, tierShunning = 5 * time.Second, time.Minute
)

// PreferTier sets which copy the handle reads while the ledger has two. The other
// is the fallback. The default is the bookies'.
func (l *Ledger) PreferTier(first bool) { l.tierFirst.Store(first) }

// Refresh has the handle learn of an offload or a release now. Without it, that
// happens when its bookies first fail a read.
func (l *Ledger) Refresh(ctx context.Context) error {
	rec, err := l.client.load(ctx, l.id)
	if err != nil {
		return fmt.Errorf("open ledger %d: %w", l.id, err)
	}
	if rec.object != nil { // An open ledger's record is its writer's to change.
		l.adopt(rec)
	}
	return nil
}

type coldHookKey struct{}

// WithColdHook has a Read under the returned context call hook, on its own goroutine,
// each time before it turns to an object store. An error from hook fails that try.
func WithColdHook(ctx context.Context, hook func(context.Context) error) context.Context {
	return context.WithValue(ctx, coldHookKey{}, hook)
}

// readRecorded tries each copy that a record names.
func (l *Ledger) readRecorded(ctx context.Context, rec record, req bookiewire.Read) ([]bookiewire.Entry, error) {
	switch {
	case rec.object == nil:
		return l.readBookies(ctx, rec, req)
	case rec.released():
		entries, err := l.readObject(ctx, rec, req)
		if !errors.Is(err, ErrObjectLost) {
			return entries, err
		}
		if loss := rec.lossFrom(req.First); loss != nil {
			return nil, loss
		}
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	if failed := l.tierFailed.Load(); l.tierFirst.Load() && rec.offloaded() && (failed == nil || time.Since(*failed) > tierShunning) {
		limited, cancel := context.WithTimeout(ctx, tierPatience)
		entries, err := l.readObject(limited, rec, req)
		cancel()
		if _, gap := errors.AsType[*LostError](err); err == nil || ctx.Err() != nil {
			return entries, err
		} else if !gap {
			l.tierFailed.Store(new(time.Now()))
		}
	}
	entries, hotErr := l.readBookies(ctx, rec, req)
	if hotErr == nil || ctx.Err() != nil {
		return entries, hotErr
	}
	entries, coldErr := l.readObject(ctx, rec, req)
	if _, gap := errors.AsType[*LostError](coldErr); coldErr == nil || gap {
		return entries, coldErr
	}
	if errors.Is(coldErr, ErrObjectLost) {
		return nil, fmt.Errorf("%w; and %w", hotErr, coldErr)
	}
	return nil, fmt.Errorf("%s; and %w", hotErr.Error(), coldErr) // The store may yet answer, so this is no ErrDamaged.
}

func (l *Ledger) readObject(ctx context.Context, rec record, req bookiewire.Read) ([]bookiewire.Entry, error) {
	if hook, ok := ctx.Value(coldHookKey{}).(func(context.Context) error); ok {
		if err := hook(ctx); err != nil {
			return nil, err
		}
	}
	store, err := l.client.openStore(rec.object.store)
	if err != nil {
		return nil, err
	}
	found, err := l.client.cold.Reader(store, rec.object.ofLedger(l.id)).Read(ctx, req.First, req.Last, req.MaxBytes)
	if gap, ok := errors.AsType[*tier.GapError](err); ok {
		return nil, &LostError{First: req.First, Through: gap.Through}
	}
	if err != nil {
		if err = asObjectLoss(err); errors.Is(err, ErrObjectLost) && !rec.object.damaged && rec.lossFrom(req.First) == nil {
			l.client.noteSpoilage(spoilage{l.id, rec.object, req.First})
		}
		return nil, err
	}
	entries := make([]bookiewire.Entry, len(found))
	for i, e := range found {
		entries[i] = bookiewire.Entry{Ledger: l.id, ID: e.ID, LAC: bookiewire.NoEntry, Payload: e.Payload}
	}
	return entries, nil
}
