package ledgertest

import (
	"fmt"

	"geminga/internal/base/wire/bookiewire"
)

// Cluster is a ledger.Bookies whose members are named b0, b1 and so on.
type Cluster []*Bookie

// NewCluster returns n empty bookies.
func NewCluster(n int) Cluster {
	c := make(Cluster, n)
	for i := range c {
		c[i] = NewBookie()
	}
	return c
}

// ID returns the id of a cluster's i-th bookie.
func ID(i int) bookiewire.BookieID { return bookiewire.BookieID(fmt.Sprintf("b%d", i)) }

// Place picks the first n bookies, so that position i is bookie i.
func (c Cluster) Place(n int) ([]bookiewire.BookieID, error) {
	if n > len(c) {
		return nil, fmt.Errorf("%w: %d bookies wanted, %d exist", bookiewire.ErrUnavailable, n, len(c))
	}
	ids := make([]bookiewire.BookieID, n)
	for i := range ids {
		ids[i] = ID(i)
	}
	return ids, nil
}

// Bookie finds a member by id.
func (c Cluster) Bookie(id bookiewire.BookieID) (bookiewire.Bookie, error) {
	for i, b := range c {
		if ID(i) == id {
			return b, nil
		}
	}
	return nil, fmt.Errorf("%w: no bookie has id %q", bookiewire.ErrUnavailable, id)
}
