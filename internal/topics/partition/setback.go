package partition

import (
	"errors"
	"fmt"
	"time"

	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/ledger"
)

// Setback is why a ledger could not be created or written. It spaces the
// attempts at another. The zero value is no setback.
type Setback struct {
	Cause   error
	Quorums ledger.Quorums
	Until   time.Time
}

// Under returns the cause, unless it was met under other quorums.
func (s *Setback) Under(q ledger.Quorums) error {
	if s.Quorums != q {
		return nil
	}
	return s.Cause
}

// Stands reports whether it is too soon to try for a ledger with these quorums.
func (s *Setback) Stands(q ledger.Quorums, now time.Time) bool {
	return s.Under(q) != nil && now.Before(s.Until)
}

// Explain adds the remedy to an error from reading or recovering a ledger, if
// the trouble is that no copy of some entry is within reach.
func Explain(err error) error {
	away := errors.Is(err, bookiewire.ErrUnavailable) && !errors.Is(err, bookiewire.ErrFull)
	if !away && !errors.Is(err, ledger.ErrDamaged) {
		return err
	}
	return fmt.Errorf("%w; bring back a bookie that has a copy or, if none is left, run `geminga bookies accept-loss`", err)
}
