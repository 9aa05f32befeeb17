// Package roster keeps the cluster's records of its bookies: which exist, where
// they are, and which are running.
//
// Invariants:
//   - A name points to one id, and an id keeps its name for ever, but for
//     one change when a standalone server becomes a node.
//   - Every id that its name has left is Superseded or Decommissioned.
//   - A bookie's lasting record is never removed, and Decommissioned is final.
//   - Of two nodes that start under one name, at most one gets past Announce
//     while the other's lease lasts.
//   - A live record says that a bookie lately reached the store. Its absence
//     proves nothing about the bookie or what it holds.
package roster

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"

	"geminga/internal/base/formats"
	"geminga/internal/base/meta"
	"geminga/internal/base/wire/bookiewire"
)

// Standing is a bookie's place in the cluster, whether or not it is running.
type Standing uint8

// The standings of a bookie.
const (
	// Active bookies take new ledgers.
	Active Standing = iota + 1
	// Draining bookies work while their copies are moved to others.
	Draining
	// Decommissioned bookies have been drained, and never come back.
	Decommissioned
	// Superseded bookies have lost their name to another set of disks.
	Superseded
)

func (s Standing) String() string {
	switch s {
	case Active:
		return "active"
	case Draining:
		return "draining"
	case Decommissioned:
		return "decommissioned"
	case Superseded:
		return "superseded"
	}
	return fmt.Sprintf("standing(%d)", uint8(s))
}

// Retired reports whether the bookie has left the cluster.
func (s Standing) Retired() bool { return s == Decommissioned || s == Superseded }

// Report is what a running bookie says of itself.
type Report struct {
	// Incarnation is random for each start, and never 0.
	Incarnation uint64
	// Full means that it refuses message data.
	Full                               bool
	FreeBytes, TotalBytes, StoredBytes int64
	WriteBytesPerSecond                int64
	// LimboBelow, if not 0, means that ledgers with lower ids may have lost data.
	LimboBelow int64
	// Damage changes when the bookie finds damage.
	Damage int64
}

// SameState reports whether two reports differ at most in space and load.
func (r Report) SameState(o Report) bool {
	return r.Incarnation == o.Incarnation && r.Full == o.Full && r.LimboBelow == o.LimboBelow && r.Damage == o.Damage
}

// Member is one bookie, of the past or the present. Several may have one name,
// and all but one of those are retired.
type Member struct {
	ID                  bookiewire.BookieID
	Name, Address, Rack string
	// Group is empty unless the bookie has a Location, which may give its Rack too.
	// It is UnknownGroup if that cannot be read, and Rack is then only a guess.
	Group    string
	Standing Standing
	Build    formats.Build
	// Live means that it holds a lease. Otherwise Report is zero.
	Live bool
	Report
}

// Roster follows the records of all bookies. While the store is away it shows
// them as they last were. It is safe for concurrent use.
type Roster struct {
	store meta.Store
	cache *meta.Cache[part]
}

// Open starts loading the roster and returns at once. log may be nil.
func Open(backend meta.Backend, log *slog.Logger) *Roster {
	return &Roster{store: backend, cache: meta.NewCache(backend, prefix, sparingLocations(log), log)}
}

// Close stops following the store.
func (r *Roster) Close() { r.cache.Close() }

// Changed returns a channel that is closed at the next change, which may be no
// more than a report of load. Take it before calling Members.
func (r *Roster) Changed() <-chan struct{} { return r.cache.Changed() }

// Barrier waits until Members shows every write that finished before the call.
func (r *Roster) Barrier(ctx context.Context) error { return r.cache.Barrier(ctx) }

// Members returns every bookie that ever registered, sorted by id. It fails
// with meta.ErrNotLoaded at first, and rather than leave out an unreadable one.
func (r *Roster) Members() ([]Member, error) {
	var members []Member
	err := r.cache.Read(func(view *meta.View[part]) error {
		records, err := view.List(bookiePrefix)
		if err != nil {
			return err
		}
		for _, record := range records {
			if record.Key == barKey {
				continue
			}
			m := record.Value.member
			live, err := view.Get(liveKey(m.ID))
			if err := cmp.Or(err, locate(view, &m)); err != nil {
				return err
			}
			m.Live, m.Report = live.Exists(), live.Value.member.Report
			members = append(members, m)
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("list the bookies: %w", err)
	}
	slices.SortFunc(members, func(a, b Member) int { return cmp.Compare(a.ID, b.ID) })
	return members, nil
}
