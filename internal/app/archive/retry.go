package archive

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"geminga/internal/base/sleep"
	"geminga/internal/cluster/backup"
	"geminga/internal/storage/objstore"
	"geminga/internal/storage/tier"
)

const (
	firstPause = 100 * time.Millisecond
	maxPause   = 5 * time.Second
	// tidyTimeout bounds the cleaning up after work that failed or was interrupted.
	tidyTimeout = 15 * time.Second
)

var errGaveUp = errors.New("gave up")

var finalErrors = []error{
	errGaveUp, ErrDamaged, ErrNewer, backup.ErrRefused,
	objstore.ErrNotFound, objstore.ErrDenied, objstore.ErrBadKey, objstore.ErrNoStore, tier.ErrVersion,
}

// retry runs a step until it succeeds, fails for good, or has failed for too long.
func (a *Archive) retry(ctx context.Context, step func() error) error {
	var failingSince time.Time
	for pause := firstPause; ctx.Err() == nil; pause = min(2*pause, maxPause) {
		err := step()
		if err == nil || backup.Final(err) || slices.ContainsFunc(finalErrors, func(final error) bool { return errors.Is(err, final) }) {
			return err
		}
		if ctx.Err() != nil {
			break
		}
		a.meter.troubledBy(err, failingSince.IsZero())
		if failingSince.IsZero() {
			failingSince = time.Now()
			defer a.meter.troubledBy(nil, false)
		} else if time.Since(failingSince) >= a.opts.Patience {
			return fmt.Errorf("%w after trying for %v: %w", errGaveUp, a.opts.Patience, err)
		}
		sleep.For(ctx, pause)
	}
	return context.Cause(ctx)
}

// retryRead is retry for a step that reads the store. It believes damage only the
// second time, since bytes can also go wrong on their way.
func (a *Archive) retryRead(ctx context.Context, step func() error) error {
	err := a.retry(ctx, step)
	if isFlaw(err) {
		return a.retry(ctx, step)
	}
	return err
}

// blame turns a failure to read an object into ErrDamaged or ErrNewer, where it is one.
func (a *Archive) blame(key string, err error) error {
	switch name := objstore.Name(a.store, key); {
	case errors.Is(err, objstore.ErrNotFound):
		return a.damage(key, "is missing")
	case errors.Is(err, tier.ErrVersion), errors.Is(err, ErrNewer):
		return fault{ErrNewer, fmt.Sprintf("%s is in a newer format than this geminga reads (%v); use the release that wrote it", name, err)}
	case errors.Is(err, tier.ErrDamaged), errors.Is(err, objstore.ErrShort), errors.Is(err, ErrDamaged):
		return a.damage(key, "is damaged (%v)", err)
	}
	return err
}

func (a *Archive) damage(key, format string, args ...any) error {
	return fault{ErrDamaged, objstore.Name(a.store, key) + " " + fmt.Sprintf(format, args...)}
}

// fault is an error of some kind, in its own words.
type fault struct {
	kind error
	text string
}

func (f fault) Error() string { return f.text }
func (f fault) Unwrap() error { return f.kind }

func faultf(kind error, format string, args ...any) error {
	return fault{kind, fmt.Sprintf(format, args...)}
}

// isFlaw tells what is wrong with a backup from a failure to reach it.
func isFlaw(err error) bool { return errors.Is(err, ErrDamaged) || errors.Is(err, ErrNewer) }

// tidying returns a context for cleaning up, which outlasts an interruption.
func tidying(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), tidyTimeout)
}
