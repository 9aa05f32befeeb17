package ledger

import (
	"slices"

	"geminga/internal/base/wire/bookiewire"
)

// Ensemble is the bookies that hold a ledger's entries from First up to the next ensemble's.
type Ensemble struct {
	First   int64
	Bookies []bookiewire.BookieID
}

// Ensembles returns them as far as this handle knows. A ledger that is released has none.
func (l *Ledger) Ensembles() (ensembles []Ensemble) {
	for _, f := range l.record.Load().fragments {
		ensembles = append(ensembles, Ensemble{f.first, slices.Clone(f.ensemble)})
	}
	return ensembles
}
