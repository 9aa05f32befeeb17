package placement

import (
	"math"
	"math/rand/v2"
	"slices"

	"geminga/internal/base/wire/bookiewire"
	"geminga/internal/storage/ledger"
)

// swapsPerSeat bounds the search for a better order. Most searches end at once.
const swapsPerSeat = 200

// seat is a member of an ensemble.
type seat struct {
	id       bookiewire.BookieID
	rack     int // Below the ensemble's size.
	writable bool
}

// ring is an ensemble in order. Each run of Write seats is a write set.
type ring struct {
	ledger.Quorums
	seats []seat
}

// arrange orders an ensemble, which has enough writable members, so that every
// write set has an ack quorum of them and spans as many racks as it can.
func arrange(rng *rand.Rand, members []*Bookie, q ledger.Quorums, reserve bool) []bookiewire.BookieID {
	// The order of choice favours the heavy, and readers favour early positions.
	rng.Shuffle(len(members), func(i, j int) { members[i], members[j] = members[j], members[i] })
	r := ring{Quorums: q, seats: spaceOut(members, reserve)}
	r.spread(rng)
	ensemble := make([]bookiewire.BookieID, len(r.seats))
	for i, s := range r.seats {
		ensemble[i] = s.id
	}
	return ensemble
}

// spaceOut seats the members that take no writes at even intervals.
func spaceOut(members []*Bookie, reserve bool) []seat {
	var writable, others []seat
	for _, b := range members {
		s := seat{
			id:       b.ID,
			rack:     slices.IndexFunc(members, func(o *Bookie) bool { return o.Rack == b.Rack }),
			writable: b.rank(reserve).writable(),
		}
		if s.writable {
			writable = append(writable, s)
		} else {
			others = append(others, s)
		}
	}
	seats := make([]seat, len(members))
	for i := range seats {
		if seated := i * len(others) / len(seats); (i+1)*len(others)/len(seats) > seated {
			seats[i] = others[seated]
		} else {
			seats[i] = writable[i-seated]
		}
	}
	return seats
}

// spread swaps seats at random, and keeps each swap that does no harm. Those
// that do no good either are its way off a plateau.
func (r ring) spread(rng *rand.Rand) {
	cost, least := r.cost(), r.leastCost()
	for swaps := swapsPerSeat * r.Ensemble; swaps > 0 && cost > least; swaps-- {
		a, b := &r.seats[rng.IntN(r.Ensemble)], &r.seats[rng.IntN(r.Ensemble)]
		*a, *b = *b, *a
		if next := r.cost(); next <= cost {
			cost = next
		} else {
			*a, *b = *b, *a
		}
	}
}

// cost sums, over the write sets, the square of the number of members that
// repeat a rack. The square makes one bad write set worse than two middling
// ones. A write set without an ack quorum costs more than any spread.
func (r ring) cost() int {
	var inRack [ledger.MaxEnsemble]int
	cost, racks, writable := 0, 0, 0
	for last := range r.Ensemble + r.Write - 1 {
		in := r.seats[last%r.Ensemble]
		if inRack[in.rack]++; inRack[in.rack] == 1 {
			racks++
		}
		if in.writable {
			writable++
		}
		first := last - r.Write + 1
		if first < 0 {
			continue
		}
		if writable < r.Ack {
			return math.MaxInt
		}
		cost += (r.Write - racks) * (r.Write - racks)
		out := r.seats[first]
		if inRack[out.rack]--; inRack[out.rack] == 0 {
			racks--
		}
		if out.writable {
			writable--
		}
	}
	return cost
}

// leastCost is a cost that no order can beat: that of each rack being in as many
// write sets as it has members for, with the repeats shared out evenly.
func (r ring) leastCost() int {
	var inRack [ledger.MaxEnsemble]int
	for _, s := range r.seats {
		inRack[s.rack]++
	}
	repeats := 0
	for _, n := range inRack {
		repeats += max(n*r.Write-r.Ensemble, 0)
	}
	each, extra := repeats/r.Ensemble, repeats%r.Ensemble
	return (r.Ensemble-extra)*each*each + extra*(each+1)*(each+1)
}
