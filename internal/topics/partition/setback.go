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
	Cause  error
	Layout Layout
	Until  time.Time
}

// Under returns the cause, unless it was met under another layout.
func (s *Setback) Under(l Layout) error {
	if s.Layout != l {
		return nil
	}
	return s.Cause
}

// Stands reports whether it is too soon to try for a ledger with this layout.
func (s *Setback) Stands(l Layout, now time.Time) bool {
	return s.Under(l) != nil && now.Before(s.Until)
}

// Explain adds the remedy to an error from reading or recovering a ledger, if
// the trouble is that no copy of some entry is within reach.
func Explain(err error) error {
	away := errors.Is(err, bookiewire.ErrUnavailable) && !errors.Is(err, bookiewire.ErrFull)
	if !away && !errors.Is(err, ledger.ErrDamaged) {
		return err
	}
	if errors.Is(err, ledger.ErrObjectLost) && !away {
		return fmt.Errorf("%w; put the object back or, if no copy is left, run `geminga bookies accept-loss`", err)
	}
	return fmt.Errorf("%w; bring back a bookie that has a copy or, if none is left, run `geminga bookies accept-loss`", err)
}
