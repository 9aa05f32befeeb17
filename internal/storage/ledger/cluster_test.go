package ledger

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/ledger/ledgertest"
)

// cluster is a Bookies whose members are named b0, b1 and so on.
type cluster struct {
	members []*ledgertest.Bookie
	floor   int64

	mu         sync.Mutex
	conditions map[bookiewire.BookieID]Condition
	suspected  map[bookiewire.BookieID]time.Time
	changed    chan struct{}
}

func newCluster(n int) *cluster {
	c := &cluster{
		conditions: map[bookiewire.BookieID]Condition{}, suspected: map[bookiewire.BookieID]time.Time{},
		changed: make(chan struct{}),
	}
	for range n {
		c.members = append(c.members, ledgertest.NewBookie())
	}
	return c
}

func bookieID(i int) bookiewire.BookieID { return bookiewire.BookieID(fmt.Sprintf("b%d", i)) }

// Place picks the first bookies, so that position i is bookie i.
func (c *cluster) Place(q Quorums, _ bool) ([]bookiewire.BookieID, error) {
	if q.Ensemble > len(c.members) {
		return nil, fmt.Errorf("%w: %d bookies wanted, %d exist", bookiewire.ErrUnavailable, q.Ensemble, len(c.members))
	}
	ids := make([]bookiewire.BookieID, q.Ensemble)
	for i := range ids {
		ids[i] = bookieID(i)
	}
	return ids, nil
}

// Replace picks the first bookie that will do.
func (c *cluster) Replace(v Vacancy) (bookiewire.BookieID, error) {
	for i := range c.members {
		if id := bookieID(i); !slices.Contains(v.Ensemble, id) && c.Condition(id) == Healthy {
			return id, nil
		}
	}
	return "", bookiewire.ErrUnavailable
}

func (c *cluster) Bookie(id bookiewire.BookieID) (bookiewire.Bookie, error) {
	for i, b := range c.members {
		if bookieID(i) == id {
			return b, nil
		}
	}
	return nil, fmt.Errorf("%w: no bookie has id %q", bookiewire.ErrUnavailable, id)
}

func (c *cluster) Condition(id bookiewire.BookieID) Condition {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conditions[id] == Healthy && time.Since(c.suspected[id]) < 5*time.Second {
		return Suspect
	}
	return c.conditions[id]
}

func (c *cluster) Suspect(id bookiewire.BookieID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.suspected[id] = time.Now()
}

func (c *cluster) Changed() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.changed
}

func (c *cluster) IDFloor() int64 { return c.floor }

func (c *cluster) set(id bookiewire.BookieID, condition Condition) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.conditions[id] = condition
	delete(c.suspected, id)
	close(c.changed)
	c.changed = make(chan struct{})
}
