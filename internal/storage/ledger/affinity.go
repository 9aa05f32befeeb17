package ledger

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"geminga/internal/base/meta"
	"geminga/internal/base/wire/bookiewire"
)

// Affinity names the groups of bookies that a ledger's copies belong on, separated
// by commas. The zero value names none, and leaves the choice to the Bookies.
type Affinity struct {
	Primary string
	// Secondary groups fill the places that no healthy primary bookie can.
	Secondary string
}

func (a Affinity) String() string {
	if a.Secondary == "" {
		return fmt.Sprintf("bookie group %q", a.Primary)
	}
	return fmt.Sprintf("bookie group %q with secondary %q", a.Primary, a.Secondary)
}

// Rank reports whether a group is among those named, and if so whether only as a secondary.
func (a Affinity) Rank(group string) (named, secondary bool) {
	if lists(a.Primary, group) {
		return true, false
	}
	named = lists(a.Secondary, group)
	return named, named
}

func lists(groups, group string) bool {
	for listed := range strings.SplitSeq(groups, ",") {
		if group != "" && strings.TrimSpace(listed) == group {
			return true
		}
	}
	return false
}

// Groups is a Bookies whose members can be put in groups. Its Replace keeps to a
// vacancy's Affinity. With any other Bookies, a ledger that has one cannot be created.
type Groups interface {
	// PlaceIn is Place for a ledger with an affinity.
	PlaceIn(a Affinity, q Quorums, reserve bool) ([]bookiewire.BookieID, error)
	// Outside reports whether a bookie is known to be in none of the groups that
	// the affinity allows. Changed tells of a change.
	Outside(Affinity, bookiewire.BookieID) bool
}

func (c *Client) placeIn(a Affinity, q Quorums, reserve bool) ([]bookiewire.BookieID, error) {
	if groups, ok := c.bookies.(Groups); ok {
		return groups.PlaceIn(a, q, reserve)
	}
	if a != (Affinity{}) {
		return nil, fmt.Errorf("%w: there is no %v", bookiewire.ErrUnavailable, a)
	}
	return c.bookies.Place(q, reserve)
}

// Strays reports whether any of some bookies is outside an affinity's groups.
func (c *Client) Strays(a Affinity, bookies ...bookiewire.BookieID) bool {
	groups, ok := c.bookies.(Groups)
	return ok && slices.ContainsFunc(bookies, func(id bookiewire.BookieID) bool { return groups.Outside(a, id) })
}

// unwanted returns the positions whose bookies are departing, or outside the groups.
func (c *Client) unwanted(a Affinity, ensemble []bookiewire.BookieID) (p positions) {
	for position, id := range ensemble {
		if c.bookies.Condition(id).Departing() || c.Strays(a, id) {
			p.add(position)
		}
	}
	return p
}

// Regroup gives a ledger the affinity that choose returns for its owner. It moves
// nothing, and never disturbs the writer: the copies that are made later follow it.
func (c *Client) Regroup(ctx context.Context, id int64, choose func(owner string, recorded Affinity) (Affinity, error)) error {
	rec, err := c.load(ctx, id)
	if err != nil {
		return fmt.Errorf("open ledger %d: %w", id, err)
	}
	if rec.released() {
		return nil
	}
	a, err := choose(rec.owner, rec.affinity)
	if err == nil && a != rec.affinity {
		_, err = c.update(ctx, id, regroup(a), meta.Txn{})
	}
	if err != nil {
		return fmt.Errorf("bring the bookie groups of ledger %d up to date: %w", id, err)
	}
	return nil
}

// blame adds to an error that only the affinity's bookies were candidates.
func (a Affinity) blame(err error) error {
	if a == (Affinity{}) {
		return err
	}
	return fmt.Errorf("%w; the ledger is kept to %v", err, a)
}
