package ledger

import (
	"fmt"

	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/ledger/ledgertest"
)

// cluster is a Bookies whose members are named b0, b1 and so on.
type cluster []*ledgertest.Bookie

func newCluster(n int) cluster {
	c := make(cluster, n)
	for i := range c {
		c[i] = ledgertest.NewBookie()
	}
	return c
}

func bookieID(i int) bookiewire.BookieID { return bookiewire.BookieID(fmt.Sprintf("b%d", i)) }

// Place picks the first bookies, so that position i is bookie i.
func (c cluster) Place(q Quorums, _ bool) ([]bookiewire.BookieID, error) {
	if q.Ensemble > len(c) {
		return nil, fmt.Errorf("%w: %d bookies wanted, %d exist", bookiewire.ErrUnavailable, q.Ensemble, len(c))
	}
	ids := make([]bookiewire.BookieID, q.Ensemble)
	for i := range ids {
		ids[i] = bookieID(i)
	}
	return ids, nil
}

func (c cluster) Bookie(id bookiewire.BookieID) (bookiewire.Bookie, error) {
	for i, b := range c {
		if bookieID(i) == id {
			return b, nil
		}
	}
	return nil, fmt.Errorf("%w: no bookie has id %q", bookiewire.ErrUnavailable, id)
}

func neverFull() bool { return false }
