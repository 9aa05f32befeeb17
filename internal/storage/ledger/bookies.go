package ledger

import (
	"context"
	"fmt"
	"net/url"

	"geminga/internal/base/meta"
	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/ledger/ledgerpb"
)

// Bookies is the set of bookies that a client can use. Its methods never block,
// and are safe for concurrent use.
type Bookies interface {
	// Place picks the ensemble of a new ledger, which may use the disk space that
	// is kept from message data if reserve is set. Its errors are kinds of
	// bookiewire.ErrUnavailable.
	Place(q Quorums, reserve bool) ([]bookiewire.BookieID, error)
	// Replace picks a Healthy bookie with room, from outside the ensemble.
	Replace(Vacancy) (bookiewire.BookieID, error)
	// Bookie finds a bookie. An error says nothing about what it holds.
	Bookie(bookiewire.BookieID) (bookiewire.Bookie, error)
	// Condition says what is known of a bookie.
	Condition(bookiewire.BookieID) Condition
	// Suspect notes that a bookie has just failed an add, or been slow with one.
	Suspect(bookiewire.BookieID)
	// Changed returns a channel that is closed when a bookie next comes, goes or
	// changes its Condition, other than to or from Suspect.
	Changed() <-chan struct{}
	// IDFloor returns the lowest id of a new ledger that every bookie will take.
	IDFloor() int64
}

// Vacancy is a place in an ensemble whose bookie is to be replaced.
type Vacancy struct {
	Ledger   int64
	Quorums  Quorums
	Ensemble []bookiewire.BookieID
	Position int
	// Reserve and Recovery are those of the adds that the newcomer will get.
	Reserve, Recovery bool
}

// Condition is a bookie's health, from best to worst for reading. It is a guess,
// which steers traffic and repair. No safety rests on it.
type Condition uint8

// The conditions of a bookie.
const (
	Healthy Condition = iota
	// Leaving bookies work, and are being decommissioned.
	Leaving
	// Suspect bookies are registered as live, and have lately failed this client.
	Suspect
	// Down bookies are not registered as live, or not known at all.
	Down
	// Lost bookies have been down for so long that their copies are made anew.
	Lost
	// Retired bookies were decommissioned, or came back with empty disks.
	Retired
)

// Departing reports whether a bookie's copies belong on another.
func (c Condition) Departing() bool { return c == Leaving || c.gone() }

func (c Condition) gone() bool { return c >= Lost }

// Local returns the Bookies of a cluster of one.
func Local(id bookiewire.BookieID, bookie bookiewire.Bookie, full func() bool) Bookies {
	return &local{id: id, bookie: bookie, full: full}
}

type local struct {
	id     bookiewire.BookieID
	bookie bookiewire.Bookie
	full   func() bool
}

func (l *local) Place(q Quorums, reserve bool) ([]bookiewire.BookieID, error) {
	if !reserve && l.full() {
		return nil, bookiewire.ErrFull
	}
	if n := q.Ensemble; n != 1 {
		return nil, fmt.Errorf("%w: an ensemble of %d needs as many bookies, and this cluster has one; use quorums of 1",
			bookiewire.ErrUnavailable, n)
	}
	return []bookiewire.BookieID{l.id}, nil
}

func (*local) Replace(Vacancy) (bookiewire.BookieID, error) {
	return "", fmt.Errorf("%w: this cluster has no other bookie", bookiewire.ErrUnavailable)
}

func (*local) Condition(bookiewire.BookieID) Condition { return Healthy }
func (*local) Suspect(bookiewire.BookieID)             {}
func (*local) Changed() <-chan struct{}                { return nil }
func (*local) IDFloor() int64                          { return 0 }

func (l *local) Bookie(id bookiewire.BookieID) (bookiewire.Bookie, error) {
	if id != l.id {
		return nil, fmt.Errorf("%w: bookie %q is wanted, but this cluster's only bookie is %q; "+
			"restore the directories that belong with this metadata", bookiewire.ErrUnavailable, id, l.id)
	}
	return l.bookie, nil
}

// Registration is what the cluster remembers of a node's bookie, so that an
// empty or foreign disk cannot pose as it.
type Registration struct {
	ID bookiewire.BookieID
	// Cookie means something only to the bookie.
	Cookie []byte
}

func registrationKey(node string) string { return "bookies/" + url.PathEscape(node) }

// LookupBookie returns the registration of a node's bookie, if there is one.
func LookupBookie(ctx context.Context, store meta.Store, node string) (reg Registration, found bool, err error) {
	kv, err := store.Get(ctx, registrationKey(node))
	if err == nil && !kv.Exists() {
		return Registration{}, false, nil
	}
	var stored ledgerpb.Bookie
	if err == nil {
		err = meta.Decode(kv, &stored)
	}
	if err != nil {
		return Registration{}, false, fmt.Errorf("look up the bookie of node %q: %w", node, err)
	}
	return Registration{ID: bookiewire.BookieID(stored.GetId()), Cookie: stored.GetCookie()}, true, nil
}

// RegisterBookie records a node's bookie. Repeating a registration succeeds;
// a different one for the same node fails with meta.ErrConflict.
func RegisterBookie(ctx context.Context, store meta.Store, node string, reg Registration) error {
	if err := validateBookieID(reg.ID); err != nil {
		return fmt.Errorf("register the bookie of node %q: %w", node, err)
	}
	value := meta.Encode(&ledgerpb.Bookie{Id: string(reg.ID), Cookie: reg.Cookie})
	if err := createOnce(ctx, store, registrationKey(node), value); err != nil {
		return fmt.Errorf("register bookie %q for node %q: %w", reg.ID, node, err)
	}
	return nil
}
