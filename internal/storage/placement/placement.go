// Package placement chooses the bookies of ledgers. It does no I/O, and its
// choices depend only on its arguments and the random source.
//
// Invariants:
//   - An ensemble names distinct bookies, none of them retired.
//   - Every write set of a new ensemble has an ack quorum that can take writes.
//   - Health comes first, then primary groups, then the spread over racks, then
//     free disk and load.
package placement

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"

	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/ledger"
)

// Presence says how sure we are that a bookie is running, from best to worst.
type Presence uint8

// The degrees of presence.
const (
	Live Presence = iota
	// Lapsed bookies have just lost their lease, and may well take writes.
	Lapsed
	Down
	// Lost bookies have been down for so long that their copies are made anew.
	Lost
	// Retired bookies have left the cluster, and are never named.
	Retired
)

// Bookie is what placement knows of a bookie.
type Bookie struct {
	ID       bookiewire.BookieID
	Rack     string
	Presence Presence
	Group    string
	// Secondary bookies come after the others that are as fit. Narrow sets it.
	Secondary bool
	// Suspect bookies have lately failed a write.
	Suspect, Draining, Full        bool
	FreeBytes, WriteBytesPerSecond int64
	// LimboBelow is the lowest id of a ledger for which it takes plain adds.
	LimboBelow int64
}

// rank orders bookies by fitness for a ledger. Lower is better.
type rank uint8

const (
	healthy rank = iota
	// onReserve bookies are full, and the ledger may use their reserve.
	onReserve
	suspect
	draining
	lapsed
	// From here on, a bookie takes no writes. A full one still answers fences.
	full
	down
	lost
	retired
)

func (r rank) writable() bool { return r < full }

func (b *Bookie) rank(reserve bool) rank {
	switch {
	case b.Presence == Retired:
		return retired
	case b.Presence == Lost:
		return lost
	case b.Presence == Down:
		return down
	case b.Full && !reserve:
		return full
	case b.Presence == Lapsed:
		return lapsed
	case b.Draining:
		return draining
	case b.Suspect:
		return suspect
	case b.Full:
		return onReserve
	}
	return healthy
}

// withRank returns the bookies of a rank: first the primary, and then the secondary.
func withRank(bookies []Bookie, r rank, reserve bool) (tiers [2][]*Bookie) {
	for i := range bookies {
		switch b := &bookies[i]; {
		case b.rank(reserve) != r:
		case b.Secondary:
			tiers[1] = append(tiers[1], b)
		default:
			tiers[0] = append(tiers[0], b)
		}
	}
	return tiers
}

// Place picks the ensemble of a new ledger, which may use the disk space that is
// kept from message data if reserve is set. For valid quorums, its errors wrap
// bookiewire.ErrFull if freeing space would do, and else bookiewire.ErrUnavailable.
func Place(rng *rand.Rand, bookies []Bookie, q ledger.Quorums, reserve bool) ([]bookiewire.BookieID, error) {
	if err := q.Validate(); err != nil {
		return nil, err
	}
	if err := takeCensus(bookies, reserve).shortage(q); err != nil {
		return nil, err
	}
	// A rack with this many members can still keep them in separate write sets,
	// so up to there it is as good as an unused one, and weights alone decide.
	apart := q.Ensemble / q.Write
	inRack := map[string]int{}
	crowding := func(b *Bookie) int { return max(inRack[b.Rack]+1, apart) }

	var chosen []*Bookie
	for r := healthy; len(chosen) < q.Ensemble; r++ {
		for _, tier := range withRank(bookies, r, reserve) {
			pool := newPool(tier)
			for len(pool) > 0 && len(chosen) < q.Ensemble {
				b := pool.draw(rng, crowding)
				inRack[b.Rack]++
				chosen = append(chosen, b)
			}
		}
	}
	return arrange(rng, chosen, q, reserve), nil
}

// Replace picks a healthy bookie with room, from outside the ensemble. Its
// errors for want of one are those of Place.
func Replace(rng *rand.Rand, bookies []Bookie, v ledger.Vacancy) (bookiewire.BookieID, error) {
	if err := v.Quorums.Validate(); err != nil {
		return "", err
	}
	if len(v.Ensemble) != v.Quorums.Ensemble || v.Position < 0 || v.Position >= len(v.Ensemble) {
		return "", fmt.Errorf("position %d among %d bookies does not fit the quorums %v", v.Position, len(v.Ensemble), v.Quorums)
	}
	var spares []Bookie
	for _, b := range bookies {
		// A bookie in limbo may have lost the ledger's fence, so it refuses plain adds.
		if !slices.Contains(v.Ensemble, b.ID) && (v.Recovery || v.Ledger >= b.LimboBelow) {
			spares = append(spares, b)
		}
	}
	for _, r := range []rank{healthy, onReserve} {
		for _, tier := range withRank(spares, r, v.Reserve) {
			if pool := newPool(tier); len(pool) > 0 {
				crowding := crowdingAt(bookies, v)
				return pool.draw(rng, func(b *Bookie) int { return crowding[b.Rack] }).ID, nil
			}
		}
	}
	cause := bookiewire.ErrUnavailable
	if slices.ContainsFunc(spares, func(b Bookie) bool { return b.rank(true) == onReserve }) {
		cause = bookiewire.ErrFull
	}
	return "", fmt.Errorf("%w; ledger %d needs 1 healthy bookie with room besides its %d, and %v; add a bookie",
		cause, v.Ledger, len(v.Ensemble), takeCensus(bookies, v.Reserve))
}

// crowdingAt scores each rack for a vacancy: first by the write sets to which it
// would bring no new rack, and then by the members that it has in them.
func crowdingAt(bookies []Bookie, v ledger.Vacancy) map[string]int {
	racks := map[bookiewire.BookieID]string{}
	for _, b := range bookies {
		if b.Presence < Lost { // The others are about to be replaced too.
			racks[b.ID] = b.Rack
		}
	}
	size, write := v.Quorums.Ensemble, v.Quorums.Write
	crowding := map[string]int{}
	for first := v.Position - write + 1; first <= v.Position; first++ {
		members := map[string]int{}
		for at := first; at < first+write; at++ {
			if rack, ok := racks[v.Ensemble[(at+size)%size]]; ok && at != v.Position {
				members[rack]++
			}
		}
		for rack, n := range members {
			crowding[rack] += write*write + n
		}
	}
	return crowding
}

// census counts the bookies that may be named.
type census struct{ writable, full, down int }

func takeCensus(bookies []Bookie, reserve bool) (c census) {
	for i := range bookies {
		switch r := bookies[i].rank(reserve); {
		case r.writable():
			c.writable++
		case r == full:
			c.full++
		case r != retired:
			c.down++
		}
	}
	return c
}

func (c census) String() string {
	return fmt.Sprintf("the cluster has %d live (%d of them full) and %d down", c.writable+c.full, c.full, c.down)
}

// Writers returns how many of a new ensemble must take writes. Each member is in Write of
// the Ensemble write sets, and each of those can spare Write-Ack. Even spacing reaches this bound.
func Writers(q ledger.Quorums) int { return q.Ensemble - (q.Write-q.Ack)*q.Ensemble/q.Write }

// shortage says why no ensemble can be had, if none can.
func (c census) shortage(q ledger.Quorums) error {
	needed := Writers(q)
	var cause error
	remedy := "add bookies"
	switch {
	case c.writable+c.full+c.down < q.Ensemble:
		remedy = "add bookies, or lower the ensemble size and quorums"
	case c.writable >= needed:
		return nil
	case c.writable+c.full >= needed:
		cause = bookiewire.ErrFull
	default:
		remedy = "start the bookies that are down, or add others"
	}
	return fmt.Errorf("%w; quorums %v need an ensemble of %d with %d taking writes, and %v; %s",
		cmp.Or(cause, bookiewire.ErrUnavailable), q, q.Ensemble, needed, c, remedy)
}
