package balance

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
)

// These bound the search of one round. What it misses is left for the next.
const (
	maxPasses           = 4
	maxExchangePartners = 8
	maxExchangeOffers   = 32
	maxExchangeReturns  = 64
)

// latelyRests is for how many Rests after its own a bundle is a last resort.
const latelyRests = 10

// stage says whether a round has already disturbed a broker. It takes a larger
// gain to start than to go on, so a round leaves no move behind that a little
// noise would set off later.
type stage int

const (
	starting stage = iota
	going
	stages
)

// trader is a broker in a round of shedding.
type trader struct {
	*node
	movable []*item // Lightest first.
	// floor is the lightest bundle worth moving. All lighter ones together would
	// not make a difference.
	floor  [stages]float64
	stage  stage
	uneven bool // It is to be brought to its share.
	stuck  bool
	before float64 // Its weight at the start.
	usual  float64 // The sum of its bundles' usual weights.
}

// shedder evens a pool of brokers. Each step lowers the higher score of a pair,
// so it cannot go in circles.
type shedder struct {
	tolerance float64
	margin    [stages]float64
	traders   []*trader // Lowest score first.
	// bound means that some bundles have rules, and yielding that anti-affinity
	// now gives way to an overload.
	bound, yielding bool
}

func (m *model) shed(pool []*node) (moves []Move) {
	m.findLargest()
	seen := m.gatherEvidence(pool)
	for _, market := range m.markets(pool) {
		if len(market) > 1 {
			moves = append(moves, m.shedWithin(market, seen)...)
		}
	}
	return moves
}

func (m *model) shedWithin(pool []*node, seen map[*node]*evidence) []Move {
	m.divide(pool, 0)
	tolerance := m.cfg.tolerance()
	s := &shedder{bound: m.bound(), tolerance: tolerance, margin: [stages]float64{starting: 0.6 * tolerance, going: 0.2 * tolerance}}
	byNode := make(map[*node]*trader, len(pool))
	for _, n := range pool {
		byNode[n] = &trader{node: n, before: n.weight}
		for _, it := range n.items {
			byNode[n].usual += it.usual()
		}
		s.traders = append(s.traders, byNode[n])
	}
	if unproven(pool, tolerance) || !s.markUneven(seen) {
		return nil
	}
	slices.SortFunc(s.traders, byScore)

	// Clients that were disturbed lately are disturbed again only if the
	// tolerance cannot be met otherwise.
	lately := func(h *bundleHistory) bool { return h.restUntil > 0 && m.now < h.restUntil+latelyRests*m.cfg.Rest }
	s.stock(func(h *bundleHistory) bool { return h == nil || (h.measured() && !lately(h)) })
	s.run(2 * len(m.items))
	for _, t := range s.traders {
		t.uneven, t.stuck = t.uneven && s.outside(t), false
	}
	if s.worst() != nil {
		s.stock(func(h *bundleHistory) bool { return h != nil && h.measured() && lately(h) && m.now >= h.restUntil })
		s.run(2 * len(m.items))
	}
	if s.bound {
		for _, t := range s.traders {
			t.uneven, t.stuck = t.uneven && t.history.strained && t.score(0) > 1+tolerance, false
		}
		s.yielding = true
		s.run(2 * len(m.items))
	}

	var moves []Move
	for _, n := range pool {
		for _, it := range n.items {
			if it.on != n {
				moves = append(moves, Move{Bundle: it.ID, From: n.Name, To: it.on.Name, Reason: whyShed(byNode[n], byNode[it.on])})
			}
		}
	}
	return moves
}

func whyShed(from, to *trader) string {
	high, low := from.before/from.even, to.before/to.even
	switch {
	case high <= low:
		return fmt.Sprintf("It makes room on %s for a heavier bundle; %s goes from %s to %s of an even share.",
			from.Name, to.Name, percent(low), percent(to.weight/to.even))
	case from.history.strained:
		return fmt.Sprintf("%s uses %s; %s is at %s of an even share.", from.Name, from.history.usage.scarcest(), to.Name, percent(low))
	}
	return fmt.Sprintf("%s is at %s of an even share, and %s at %s.", from.Name, percent(high), to.Name, percent(low))
}

// markUneven marks the brokers that are near the edge of the tolerance or past
// it, and would have been well to the same side in every window, had they owned
// what they own now. It reports whether one is past it by more than noise
// explains. Only that starts a round, which then takes the others along.
func (s *shedder) markUneven(seen map[*node]*evidence) (found bool) {
	// When the whole cluster is busier, so is each share. A broker that holds
	// an outsize bundle has no say in that.
	var tide [windows]float64
	var present float64
	for _, t := range s.traders {
		if t.largest <= t.share {
			present += t.weight
			for w, weight := range seen[t.node].past {
				tide[w] += weight
			}
		}
	}
	for _, t := range s.traders {
		e, off := seen[t.node], t.score(0)-1
		var then [windows]float64 // How far it was off, to the side that it is now.
		for w, weight := range e.past {
			if present > 0 {
				weight *= present / tide[w]
			}
			then[w] = (weight/t.share - 1) * math.Copysign(1, off)
		}
		slices.Sort(then[:])
		t.uneven = math.Abs(off) > 0.9*s.tolerance && then[0] > s.tolerance/2
		surely := math.Abs(off)-2*math.Sqrt(e.doubt)/t.share > s.tolerance && then[1] > s.tolerance
		found = found || (t.uneven && surely)
	}
	return found
}

// stock adds to what the brokers can give.
func (s *shedder) stock(admit func(*bundleHistory) bool) {
	for _, t := range s.traders {
		for _, it := range t.items {
			if admit(it.history) {
				t.movable = append(t.movable, it)
			}
		}
		slices.SortFunc(t.movable, byWeight)
		for stage, margin := range s.margin {
			t.floor[stage] = t.lightestOfNote(margin)
		}
	}
}

func (t *trader) lightestOfNote(margin float64) float64 {
	var sum float64
	for _, it := range t.movable {
		if sum += it.weight; sum >= margin*t.weight {
			return it.weight
		}
	}
	return math.Inf(1)
}

func (s *shedder) outside(t *trader) bool { return math.Abs(t.score(0)-1) > s.tolerance }

func (s *shedder) run(steps int) {
	for range maxPasses {
		progress := false
		for t := s.worst(); t != nil && steps > 0; t = s.worst() {
			if s.withPartners(t, len(s.traders), s.give) ||
				(s.outside(t) && s.withPartners(t, maxExchangePartners, s.exchange)) {
				progress = true
				steps--
			} else {
				t.stuck = true
			}
		}
		if !progress {
			return
		}
		for _, t := range s.traders {
			t.stuck = false
		}
	}
}

// worst returns the uneven broker that is furthest from its share, if any is
// further than half the tolerance.
func (s *shedder) worst() *trader {
	var worst *trader
	furthest := s.tolerance / 2
	for _, t := range s.traders {
		if t.uneven && !t.stuck {
			if off := math.Abs(t.score(0) - 1); off > furthest {
				worst, furthest = t, off
			}
		}
	}
	return worst
}

// withPartners tries a trade with the brokers at the far end, until one works.
func (s *shedder) withPartners(t *trader, limit int, trade func(from, to *trader, stage stage) bool) bool {
	for i := range min(limit, len(s.traders)) {
		from, to := t, s.traders[i]
		if t.score(0) < 1 {
			from, to = s.traders[len(s.traders)-1-i], t
		}
		if !s.helps(from, to, 0, t.stage) {
			return false
		}
		if trade(from, to, t.stage) {
			for _, party := range []*trader{from, to} {
				party.stage = going
				party.uneven = party.uneven || s.outside(party)
			}
			s.reorder(from, to)
			return true
		}
	}
	return false
}

// helps reports whether the taker of that weight would stay clearly below where
// the giver is now.
func (s *shedder) helps(from, to *trader, weight float64, stage stage) bool {
	return to.score(weight)*(1+s.margin[stage]) < from.score(0)
}

// lasts reports whether a trade would help by usual weights too, as the first of
// a round must. A mean holds on to a burst for some rounds after it has passed.
func (s *shedder) lasts(from, to *trader, stage stage, given *item, returns ...*item) bool {
	if stage != starting {
		return true
	}
	net := given.usual()
	for _, it := range returns {
		net -= it.usual()
	}
	return net > 0 && (to.usual+net)/to.share < from.usual/from.share
}

// usual is a bundle's weight in its median window, or its mean until it has one.
func (it *item) usual() float64 {
	if it.history == nil || !it.history.measured() {
		return it.weight
	}
	past := it.history.past
	slices.Sort(past[:])
	return bundleWeight + past[windows/2]
}

// give moves one bundle: the heaviest with which neither broker overshoots, or
// failing that the lightest.
func (s *shedder) give(from, to *trader, stage stage) bool {
	fits := min((1+s.tolerance/2)*to.share-to.weight, from.weight-(1-s.tolerance/2)*from.share)
	offers := s.offers(from, to, stage)
	heavier := upTo(offers, fits)
	choices := offers[max(heavier-1, 0):min(heavier+1, len(offers))]
	if len(choices) == 2 && 2*(choices[1].weight-fits) < fits-choices[0].weight {
		choices = []*item{choices[1], choices[0]} // A slight overshoot saves moves.
	}
	for _, it := range choices {
		if s.helps(from, to, it.weight, stage) && s.lasts(from, to, stage, it) {
			hand(it, from, to)
			return true
		}
	}
	return false
}

// exchange moves a bundle that is too heavy to give, and takes as few lighter
// ones back as it can.
func (s *shedder) exchange(from, to *trader, stage stage) bool {
	if from.rank != to.rank {
		return false // One way or the other leads to an older build.
	}
	// Moving this much would give both the same score.
	ideal := (from.weight*to.share - to.weight*from.share) / (from.share + to.share)
	offers := s.offers(from, to, stage)
	offers = offers[upTo(offers, ideal):upTo(offers, max(ideal, (1+s.tolerance)*to.share))]

	// Bundles in groups are not returned, since each would change what the next is beside.
	returnable := s.without(to.movable, func(it *item) bool { return it.group() != nil || !it.fence().allows(from.node) })

	var best *item
	var bestReturns []*item
	for _, it := range offers[:min(len(offers), maxExchangeOffers)] {
		net, stock := it.weight, returnable
		var returns []*item
		for net > 1.25*ideal && len(returns) < maxExchangeReturns {
			n := upTo(stock, net-0.5*ideal)
			if n == 0 || stock[n-1].weight < to.floor[going] {
				break
			}
			returns, net, stock = append(returns, stock[n-1]), net-stock[n-1].weight, stock[:n-1]
		}
		if net <= 1.5*ideal && s.helps(from, to, net, stage) && s.lasts(from, to, stage, it, returns...) &&
			(best == nil || len(returns) < len(bestReturns)) {
			best, bestReturns = it, returns
		}
	}
	if best == nil {
		return false
	}
	hand(best, from, to)
	for _, it := range bestReturns {
		hand(it, to, from)
	}
	return true
}

// offers returns the bundles that are worth moving and may go, lightest first.
func (s *shedder) offers(from, to *trader, stage stage) []*item {
	if to.rank < from.rank {
		return nil
	}
	desperate := s.yielding && from.history.strained
	return s.without(from.movable[upTo(from.movable, from.floor[stage]-1):], func(it *item) bool {
		return !it.fence().allows(to.node) || !desperate && it.crowdingOn(to.node).compare(it.crowdingOn(from.node)) > 0
	})
}

// without leaves items as it is.
func (s *shedder) without(items []*item, barred func(*item) bool) []*item {
	if !s.bound || !slices.ContainsFunc(items, barred) {
		return items
	}
	return slices.DeleteFunc(slices.Clone(items), barred)
}

// hand leaves the bundle movable. Only its last place in a round is a move.
func hand(it *item, from, to *trader) {
	i, _ := slices.BinarySearchFunc(from.movable, it, byWeight)
	from.movable = slices.Delete(from.movable, i, i+1)
	i, _ = slices.BinarySearchFunc(to.movable, it, byWeight)
	to.movable = slices.Insert(to.movable, i, it)
	it.moveTo(to.node)
	from.usual, to.usual = from.usual-it.usual(), to.usual+it.usual()
	for stage := range to.floor {
		to.floor[stage] = min(to.floor[stage], it.weight)
	}
}

func (s *shedder) reorder(a, b *trader) {
	s.traders = slices.DeleteFunc(s.traders, func(t *trader) bool { return t == a || t == b })
	for _, t := range []*trader{a, b} {
		i, _ := slices.BinarySearchFunc(s.traders, t, byScore)
		s.traders = slices.Insert(s.traders, i, t)
	}
}

// upTo counts the bundles, lightest first, that weigh no more than that.
func upTo(items []*item, weight float64) int {
	n, _ := slices.BinarySearchFunc(items, weight, func(it *item, weight float64) int {
		if it.weight <= weight {
			return -1
		}
		return 1
	})
	return n
}

func byWeight(a, b *item) int {
	if a.weight != b.weight {
		return cmp.Compare(a.weight, b.weight)
	}
	return a.ID.compare(b.ID)
}

func byScore(a, b *trader) int {
	return cmp.Or(cmp.Compare(a.score(0), b.score(0)), strings.Compare(a.Name, b.Name))
}
