package ledger

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/tier"
)

const (
	// While a ledger has two copies, reads go to its bookies. Once those have failed, the
	// object is asked first for bookieShunning, and has tierPatience to answer.
	bookieShunning, tierPatience = time.Minute, 5 * time.Second
	// refreshPatience is how long a read that has its entries waits for the metadata store.
	refreshPatience = time.Second
)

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
// each time before it turns to an object store, and after the hooks that ctx has already.
// An error from hook fails that try.
func WithColdHook(ctx context.Context, hook func(context.Context) error) context.Context {
	return context.WithValue(ctx, coldHookKey{}, func(reading context.Context) error {
		if outer, ok := ctx.Value(coldHookKey{}).(func(context.Context) error); ok {
			if err := outer(reading); err != nil {
				return err
			}
		}
		return hook(reading)
	})
}

// ErrStoreSlow is the cause with which a context from WithColdPatience ends.
var ErrStoreSlow = errors.New("the object store has not answered yet")

// WithColdPatience returns a context that ends a while after a Read under it first turns to
// an object store. The request to the store goes on, and a later Read finds its result.
func WithColdPatience(ctx context.Context, patience time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	start := sync.OnceFunc(func() {
		timer := time.AfterFunc(patience, func() { cancel(ErrStoreSlow) })
		context.AfterFunc(ctx, func() { timer.Stop() })
	})
	return WithColdHook(ctx, func(context.Context) error {
		start()
		return nil
	}), func() { cancel(nil) }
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
	if failed := l.bookiesFailed.Load(); failed != nil && time.Since(*failed) < bookieShunning {
		limited, cancel := context.WithTimeout(ctx, tierPatience)
		entries, err := l.readObject(limited, rec, req)
		cancel()
		if _, gap := errors.AsType[*LostError](err); err == nil || ctx.Err() != nil {
			return entries, err
		} else if !gap {
			l.bookiesFailed.Store(nil)
		}
	}
	entries, hotErr := l.readBookies(ctx, rec, req)
	if hotErr == nil || ctx.Err() != nil {
		return entries, hotErr
	}
	entries, coldErr := l.readObject(ctx, rec, req)
	if _, gap := errors.AsType[*LostError](coldErr); coldErr == nil || gap {
		l.bookiesFailed.Store(new(time.Now()))
		limited, cancel := context.WithTimeout(ctx, refreshPatience)
		defer cancel()
		_ = l.Refresh(limited) // It may have been released. If this fails, it is repeated after the shunning.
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
