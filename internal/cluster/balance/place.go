package balance

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// Place chooses owners for bundles that need one now, whether or not they are
// in the Cluster yet. It prefers Open brokers to Cordoned ones, and among
// either uses avoid last. With neither kind it returns no moves. A bundle whose
// owner is not avoided may be given to that owner again.
func (p *Planner) Place(now time.Time, c Cluster, ids []BundleID, avoid string) []Move {
	wanted := make(map[BundleID]bool, len(ids))
	for _, id := range ids {
		wanted[id] = true
	}
	bundles := append(make([]Bundle, 0, len(c.Bundles)+len(ids)), c.Bundles...)
	var indexes []int
	for i, b := range bundles {
		if wanted[b.ID] {
			indexes = append(indexes, i)
			delete(wanted, b.ID)
		}
	}
	for id := range wanted {
		indexes = append(indexes, len(bundles))
		bundles = append(bundles, Bundle{ID: id})
	}

	m := p.newModel(now, c.Brokers, bundles)
	items := make([]*item, len(indexes))
	for i, index := range indexes {
		items[i] = &m.items[index]
	}
	return m.place(items, avoid)
}

// Evacuate chooses owners, as Place does, for the bundles of dead and Leaving
// brokers. They stay where they are if nobody can take them.
func (p *Planner) Evacuate(now time.Time, c Cluster) []Move {
	return p.newModel(now, c.Brokers, c.Bundles).evacuate()
}

func (m *model) evacuate() []Move {
	var items []*item
	for i := range m.items {
		if it := &m.items[i]; it.stranded() {
			items = append(items, it)
		}
	}
	return m.place(items, "")
}

func (it *item) stranded() bool { return it.on == nil || it.on.State == Leaving }

// place puts the heaviest bundles first, so that light ones fill the gaps.
func (m *model) place(items []*item, avoid string) []Move {
	pool := m.takers(avoid)
	if len(pool) == 0 || len(items) == 0 {
		return nil
	}
	slices.SortFunc(items, func(a, b *item) int {
		if a.weight != b.weight {
			return cmp.Compare(b.weight, a.weight)
		}
		return a.ID.compare(b.ID)
	})
	moves := make([]Move, len(items))
	var incoming float64
	for i, it := range items {
		moves[i] = Move{Bundle: it.ID, From: it.Owner, Reason: it.whyPlaced(), Forced: it.Owner != "" && it.stranded()}
		incoming += it.weight
		it.moveTo(nil)
	}
	m.divide(pool, incoming)

	for i, it := range items {
		best, lowest := pool[0], pool[0].score(it.weight)
		for _, n := range pool[1:] {
			if score := n.score(it.weight); score < lowest {
				best, lowest = n, score
			}
		}
		moves[i].To = best.Name
		moves[i].Reason += fmt.Sprintf("; %s has the most room, at %s of an even share.", best.Name, percent(best.weight/best.even))
		it.moveTo(best)
	}
	return moves
}

func (it *item) whyPlaced() string {
	switch {
	case it.Owner == "":
		return "It has no owner"
	case it.on == nil:
		return it.Owner + " is dead"
	case it.on.State == Leaving:
		return it.Owner + " is leaving"
	}
	return "It is being unloaded"
}

func (m *model) takers(avoid string) []*node {
	pool := m.nodesIn(Open)
	if len(pool) == 0 {
		pool = m.nodesIn(Cordoned)
	}
	if len(pool) > 1 {
		pool = slices.DeleteFunc(pool, func(n *node) bool { return n.Name == avoid })
	}
	return pool
}
