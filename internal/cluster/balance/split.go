package balance

import (
	"cmp"
	"fmt"
	"slices"
)

// excess compares one figure of a load with its split limit.
type excess struct {
	value, limit float64
	unit         string
}

func (e excess) times() float64 { return e.value / e.limit }

// excess returns the figure that is furthest over its limit. One topic cannot
// be split, so it exceeds nothing.
func (c *Config) excess(l Load) excess {
	worst := excess{limit: 1}
	if l.Topics < 2 {
		return worst
	}
	for _, e := range [...]excess{
		{float64(l.Topics), float64(c.MaxTopics), "topics"},
		{float64(l.Sessions), float64(c.MaxSessions), "producers and consumers"},
		{l.MessageRate, c.MaxMessageRate, "messages a second"},
		{l.ByteRate / (1 << 20), c.MaxByteRate / (1 << 20), "MiB a second"},
	} {
		if e.times() > worst.times() {
			worst = e
		}
	}
	return worst
}

// splits gives what room a namespace has left to its hottest bundles. It also
// returns the brokers that should not shed until their splits are done.
func (m *model) splits() ([]Split, map[*node]bool) {
	type candidate struct {
		*item
		excess
	}
	var hot []candidate
	for i := range m.items {
		it := &m.items[i]
		h := it.history
		if h == nil || h.overFor < windows || !it.ID.Range.Divisible() || it.stranded() {
			continue
		}
		if n := it.on; n.State != Absent && h.owner == n.history && n.history.known(m.cfg, m.now) {
			hot = append(hot, candidate{it, m.cfg.excess(h.recent)})
		}
	}
	slices.SortFunc(hot, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(b.times(), a.times()), a.ID.compare(b.ID))
	})

	splits, splitting := []Split{}, make(map[*node]bool)
	added := make(map[string]int)
	for _, c := range hot {
		if c.Siblings+added[c.ID.Namespace] < m.cfg.MaxBundles {
			hot[len(splits)] = c
			splits = append(splits, Split{Bundle: c.ID})
			added[c.ID.Namespace]++
		}
	}
	for i, c := range hot[:len(splits)] {
		// Each has one cut, and an equal part of the room that is left.
		splits[i].MaxCuts = max((m.cfg.MaxBundles-c.Siblings)/added[c.ID.Namespace], 1)
		splits[i].Reason = fmt.Sprintf("It has %s %s, and the limit is %s.", figure(c.value), c.unit, figure(c.limit))
		// The algorithm may find no cut, so the wait has an end.
		if c.history.overFor < 2*windows {
			splitting[c.on] = true
		}
	}
	return splits, splitting
}

func figure(v float64) string {
	if v >= 1000 {
		return fmt.Sprintf("%.0f", v)
	}
	return fmt.Sprintf("%.4g", v)
}
