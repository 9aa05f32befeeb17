package balance

import (
	"math"
)

// unproven reports whether bundles too new to have lasted Patience weigh enough to
// put the shares out of tolerance. Their first reports may be no more than a burst.
func unproven(pool []*node, tolerance float64) bool {
	var young, total float64
	for _, n := range pool {
		total += n.weight
		for _, it := range n.items {
			if it.history != nil && !it.history.measured() {
				young += it.weight
			}
		}
	}
	return young > tolerance*total
}

// evidence is what the bundles that a broker now has weighed in each window.
type evidence struct {
	past  [windows]float64
	doubt float64
}

func (m *model) gatherEvidence(pool []*node) map[*node]*evidence {
	seen := make(map[*node]*evidence, len(pool))
	for _, n := range pool {
		seen[n] = new(evidence)
	}
	for i := range m.items {
		it := &m.items[i]
		e := seen[it.on]
		if e == nil {
			continue
		}
		for w := range e.past {
			e.past[w] += bundleWeight + it.assumed
		}
		if h := it.history; h != nil {
			e.doubt += math.Round(h.doubt)
			for w, weight := range h.past {
				e.past[w] += weight
			}
		}
	}
	return seen
}
