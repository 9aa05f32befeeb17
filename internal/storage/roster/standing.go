package roster

import (
	"context"
	"fmt"

	"geminga/internal/base/meta"
	"geminga/internal/base/wire/bookiewire"
)

// Drain starts to decommission the bookie of a node, running or not. It
// succeeds if that has begun, or ended, already.
func Drain(ctx context.Context, store meta.Store, node string) error {
	return changeStanding(ctx, store, "drain", node, func(r record) (Standing, error) {
		if r.standing == Decommissioned {
			return Decommissioned, nil
		}
		return Draining, nil
	})
}

// Undrain calls a decommission off. It succeeds if none is under way, and fails
// with ErrRefused if it has ended.
func Undrain(ctx context.Context, store meta.Store, node string) error {
	return changeStanding(ctx, store, "stop draining", node, func(r record) (Standing, error) {
		if r.standing == Decommissioned {
			return 0, fmt.Errorf("%w: it is already decommissioned; empty its journal and ledger directories to join as a new bookie", ErrRefused)
		}
		return Active, nil
	})
}

func changeStanding(ctx context.Context, store meta.Store, verb, node string, next func(record) (Standing, error)) error {
	if err := ValidateName(node); err != nil {
		return err
	}
	err := settle(ctx, store, func() (meta.Txn, error) {
		r, _, err := loadCurrent(ctx, store, node)
		switch {
		case err != nil:
			return meta.Txn{}, err
		case !r.exists():
			return meta.Txn{}, fmt.Errorf("%w; `geminga bookies list` shows their names", ErrUnknown)
		case r.standing == Superseded:
			return meta.Txn{}, fmt.Errorf("%w: it has just come back with other disks; check it and try again", ErrRefused)
		}
		standing, err := next(r)
		if err != nil || standing == r.standing {
			return meta.Txn{}, err
		}
		r.standing = standing
		return r.put(), nil
	})
	if err != nil {
		return fmt.Errorf("%s bookie %q: %w", verb, node, err)
	}
	return nil
}

// Decommission retires a Draining bookie for good, running or not. It succeeds
// if that is done already, and fails with ErrRefused in any other standing.
func Decommission(ctx context.Context, store meta.Store, id bookiewire.BookieID) error {
	err := settle(ctx, store, func() (meta.Txn, error) {
		r, err := loadRecord(ctx, store, id)
		switch {
		case err != nil || r.standing == Decommissioned:
			return meta.Txn{}, err
		case !r.exists():
			return meta.Txn{}, ErrUnknown
		case r.standing != Draining:
			return meta.Txn{}, fmt.Errorf("%w: it is %v, and only a draining bookie can be decommissioned", ErrRefused, r.standing)
		}
		r.standing = Decommissioned
		return r.put(), nil
	})
	if err != nil {
		return fmt.Errorf("decommission bookie %q: %w", id, err)
	}
	return nil
}
